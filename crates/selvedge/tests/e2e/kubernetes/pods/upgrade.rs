//! One controller on SQLite: upgraded from the chart of 0.1.0, restored, and uninstalled.

use std::net::SocketAddr;

use selvedge_testkit::pods::{Pods, balancer};
use selvedge_testkit::{Result, ensure, retry};
use serde_json::json;

use super::site::Site;
use super::{IMAGE, SETTINGS};
use crate::kubernetes::client::Client;
use crate::kubernetes::cluster::NAMESPACE;

const OLD_CHART: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/kubernetes/fixtures/chart-0.1.0");
/// The path of a build of 0.1.0. Without one, the old chart runs today's program, and so no hub.
const OLD_PROGRAM: &str = "SELVEDGE_0_1_0";

pub fn run(pods: &Pods, cluster: &Client) -> Result<()> {
    let (mut site, controller) = (Site::new(cluster)?, SocketAddr::new(balancer(1), 51121));
    let old = std::env::var_os(OLD_PROGRAM).map(std::path::PathBuf::from);
    let url = format!("controller.publicUrl=https://{controller}");
    let mut settings = [SETTINGS, &[&url]].concat();
    if let Some(program) = &old {
        pods.import_program(&format!("{IMAGE}:old"), program)?;
        settings.push("image.tag=old");
        ["plant", "office"].into_iter().for_each(|edge| site.fleet.set_program(edge, program));
    }
    make_volume(cluster)?;
    cluster.release(OLD_CHART, &settings)?;
    cluster.give_address("controller", controller.ip())?;
    cluster.give_address("router", balancer(2))?;
    site.log_in(controller)?;
    site.declare()?;
    for edge in ["plant", "office"] {
        site.fleet.begin_join(edge, &[], &[])?.wait_for_line(&["plan applied"])?;
    }
    let old_hub = old.map(|_| site.start_stream()).transpose()?;
    let service = || site.kubectl("get service/router -ojsonpath={.metadata.uid}");
    let before = service()?;

    cluster.install_chart(&["image.tag=new"])?;
    cluster.give_address("router-standby", balancer(3))?;
    site.wait_for_rollout("deployment/controller")?;
    site.expect_whole()?;
    ensure!(service()? == before, "the first hub has another Service");
    ensure!(cluster.get(NAMESPACE, "deployment", "router")?.is_null(), "the old hub is left");
    if let Some(mut stream) = old_hub {
        stream.wait_for_progress()?;
        println!("the upgrade paused a stream for {:.1?}", stream.take_longest_pause());
    }

    restores(&site)?;
    let balanced = super::site::document(
        "Service",
        json!({"name": "outside"}),
        json!({"type": "agent", "resource": "plant", "targetPort": 9, "k8sType": "LoadBalancer", "servicePort": 9}),
    );
    site.fleet.cli_with_input(&["apply", "-f", "-"], &balanced)?.ok()?;
    cluster.expect(NAMESPACE, "service/outside", "/spec/type", json!("LoadBalancer"))?;
    site.uninstall()?;
    ensure!(!cluster.get(NAMESPACE, "pvc", "controller")?.is_null(), "the database is gone");
    Ok(())
}

/// By the guide's steps. Meanwhile a hub's container restarts, with no controller to ask.
fn restores(site: &Site) -> Result<()> {
    let backup = site.kubectl("exec deploy/controller -- selvedge backup -")?;
    let stream = site.start_stream()?;
    let extra = site.fleet.edge_yaml("extra", &[]);
    site.fleet.apply(&extra)?;
    site.cluster.install_chart(&["controller.restoring=true"])?;
    site.kubectl("wait --for=delete pod -l app.kubernetes.io/component=controller --timeout=60s")?;

    // The signal may end the command before it has answered.
    let _ = site.kubectl("exec router-0 -- kill 1");
    retry("the hub to be ready again", || {
        let pod = site.cluster.get(NAMESPACE, "pod", "router-0")?;
        let container = &pod["status"]["containerStatuses"][0];
        ensure!(container["restartCount"] == 1 && container["ready"] == true, "it is {container}");
        Ok(())
    })?;

    site.kubectl("wait --for=condition=Ready pod/restore --timeout=60s")?;
    site.cluster.kubectl_with(&["-n", NAMESPACE, "attach", "-i", "restore"], &backup)?.ok()?;
    site.kubectl("wait --for=jsonpath={.status.phase}=Succeeded pod/restore --timeout=60s")?;
    // The hubs roll too, as in any upgrade on SQLite: under a controller that has heard of nobody.
    site.cluster.install_chart(&["controller.restoring=false", "router.drainSeconds=1"])?;
    site.wait_for_rollout("deployment/controller")?;
    site.expect_whole()?;
    site.fleet.cli(&["get", "agent", "extra"])?.refused(&["extra"])?;
    stream.finish().map(drop)
}

fn make_volume(cluster: &Client) -> Result<()> {
    let path = cluster.file("volume");
    std::fs::create_dir(&path)?;
    let node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["node"]});
    let spec = json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": path},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [node]}]}},
    });
    cluster.apply(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "volume"}, "spec": spec}))
}
