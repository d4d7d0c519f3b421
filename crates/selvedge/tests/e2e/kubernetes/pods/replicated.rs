//! Two controllers on PostgreSQL, behind a node port, and two hubs that run the gateway.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use selvedge_testkit::pods::{NODE, OUTSIDE, balancer};
use selvedge_testkit::{Postgres, Relay, Result, ensure, retry};
use serde_json::json;

use super::SETTINGS;
use super::site::{Site, document};
use crate::gateway::http::{get, mirror};
use crate::health::{Operator, hops};
use crate::kubernetes::client::Client;
use crate::kubernetes::cluster::NAMESPACE;

pub fn run(cluster: &Client) -> Result<()> {
    let (mut site, postgres) = (Site::new(cluster)?, Postgres::start()?);
    // Kubernetes draws the load balancers' node ports from above this one.
    let (database, controller) =
        (Relay::start(OUTSIDE, postgres.address())?, SocketAddr::new(NODE, 30021));
    let url = postgres.url_through(database.address());
    cluster.kubectl(&["create", "namespace", NAMESPACE])?;
    cluster.store("db", json!({"url": url, "key": "5e".repeat(32)}))?;
    let own = [
        &format!("controller.publicUrl=https://{controller}"),
        "controller.service.type=NodePort",
        "controller.replicas=2",
        "database.existingSecret=db",
        "router.gateway.enabled=true",
    ];
    cluster.install_chart(&[SETTINGS, &own].concat())?;
    for (service, number) in [("router", 2), ("router-standby", 3), ("router-gateway", 4)] {
        cluster.give_address(service, balancer(number))?;
    }
    site.log_in(controller)?;
    let said = site.declare()?;
    ["plant", "office"].into_iter().try_for_each(|edge| site.fleet.join(edge))?;
    site.expect_whole()?;
    shows_the_address_in_the_cluster(&site, &said)?;
    outlasts_rollouts(&site)?;
    gives_a_revoked_hub_new_keys(&site)?;
    has_one_front_door(&mut site)
}

fn shows_the_address_in_the_cluster(site: &Site, applied: &str) -> Result<()> {
    let say = |args: &[&str]| site.fleet.cli(args)?.ok().map(|output| output.stdout);
    let (listed, described) = (say(&["get", "services"])?, say(&["describe", "service", "press"])?);
    for said in [applied, &listed, &described, &say(&["trace", "press"])?] {
        ensure!(said.contains("press.selvedge.svc:502"), "{said}");
    }
    let trace = site.fleet.trace("press", "default-router", "ok", &[])?;
    ensure!(
        hops(&trace).ends_with(&["default-router>plant ok".into(), "plant ok".into()]),
        "{trace}"
    );
    site.fleet.cli(&["invite", "default-router"])?.refused(&["needs no invite"]).map(drop)
}

fn outlasts_rollouts(site: &Site) -> Result<()> {
    let (mut stream, is_over) = (site.start_stream()?, AtomicBool::new(false));
    let pods = || site.kubectl("get pods -ojsonpath={.items[*].metadata.uid}");
    let old = pods()?;
    let restart = || {
        // Together, as `helm upgrade` does.
        site.kubectl("rollout restart statefulset/router deployment/controller")?;
        site.wait_for_rollout("deployment/controller")?;
        site.wait_for_rollout("statefulset/router")?;
        retry("the old pods to be gone", || {
            ensure!(pods()?.split(' ').all(|pod| !old.contains(pod)), "one is left");
            Ok(())
        })
    };
    let repeat = |attempt: &dyn Fn() -> Result<()>| {
        while !is_over.load(Ordering::SeqCst) {
            attempt()?;
            std::thread::sleep(Duration::from_millis(250));
        }
        anyhow::Ok(())
    };
    std::thread::scope(|scope| {
        let requests = scope.spawn(|| repeat(&|| site.fleet.get("agent", "plant").map(drop)));
        let clients = scope.spawn(|| repeat(&|| site.echo_from_a_pod()));
        let restarted = restart();
        is_over.store(true, Ordering::SeqCst);
        [requests, clients].into_iter().try_for_each(|it| it.join().expect("it does not panic"))?;
        restarted
    })?;
    stream.wait_for_progress()?;
    println!("the rollouts paused a stream for at most {:.1?}", stream.take_longest_pause());
    stream.finish()?;
    site.expect_whole()
}

fn gives_a_revoked_hub_new_keys(site: &Site) -> Result<()> {
    let stream = site.start_stream()?;
    let keys = || {
        let identity = site.cluster.secret_files("router-identity")?.remove("router-0");
        anyhow::Ok([identity, site.cluster.secret_files("router-site-server")?.remove("tls.key")])
    };
    let old = keys()?;
    site.fleet.cli(&["revoke", "default-router"])?.ok()?;
    retry("the hub to be back", || {
        ensure!(keys()?.iter().zip(&old).all(|(new, old)| new != old), "it has an old key");
        let hub = site.fleet.get("agent", "default-router")?;
        ensure!(hub["state"] == "ready", "it is {hub}");
        Ok(())
    })?;
    site.expect_whole()?;
    stream.finish().map(drop)
}

/// For a tenant in the cluster, and one on its own machine.
fn has_one_front_door(site: &mut Site) -> Result<()> {
    let backend = mirror(site.fleet.ip("web"), "on premises")?;
    let named = |name| json!({"name": name});
    let (ip, port) = (backend.address().ip(), backend.address().port());
    let documents = [
        document("TFRCluster", named("main"), json!({})),
        document("TFRTenant", named("near"), json!({})),
        document("TFRTenant", named("far"), json!({})),
        document("Agent", named("shop"), json!({"host": site.fleet.ip("shop"), "tenant": "far"})),
        document(
            "Service",
            named("tfrobot-http"),
            json!({"tenant": "near", "type": "k8s", "resource": "client.default", "targetPort": 8080}),
        ),
        document(
            "Service",
            named("tfrobot-http"),
            json!({"tenant": "far", "type": "agent", "resource": "shop", "targetHost": ip, "targetPort": port}),
        ),
    ];
    site.fleet.apply(&documents.concat())?;
    site.fleet.join("shop")?;
    let ask = |tenant: &str| {
        let header = format!("X-TF-Namespace: {tenant}");
        retry(&format!("an answer from {tenant}"), || {
            let headers = [&header, "X-TF-RobotId: r", "X-TF-RobotType: tfrobot"];
            let answer = get(SocketAddr::new(balancer(4), 80), "/", &headers)?;
            ensure!(answer.status() == "200", "{answer:?}");
            Ok(answer)
        })
    };
    ensure!(ask("near")?.body == "in the cluster\n");
    let answer = ask("far")?.came_from("on premises")?;
    ensure!(answer.seen("x-real-ip") == [OUTSIDE.to_string()], "{answer:?}");
    let budgets =
        site.cluster.kubectl(&["get", "pdb", "-n", NAMESPACE, "-ojsonpath={..expectedPods}"])?;
    ensure!(budgets == "2 2", "the disruption budgets cover {budgets} pods");
    Ok(())
}
