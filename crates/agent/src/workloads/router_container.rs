//! What passes between the agent and a router in a container: config and policy in, status out.

use std::sync::Arc;
use std::time::Duration;

use selvedge_model::node_plan::NodePlan;
use selvedge_model::router_config::RouterConfig;
use selvedge_model::workload::{FileContent, Volume, VolumeSource, Workload};
use selvedge_router::StatusReader;
use serde_json::json;
use tokio::sync::watch;

use super::disk::Disk;
use super::{Desired, View, names};

const CONFIG_DIRECTORY: &str = "/tmp";
const STATUS_DIRECTORY: &str = "/run/selvedge";
pub const STATUS_FILE: &str = "status.json";
const SERVICE_ACCOUNT: &str = "/var/run/secrets/edgelet.iofog.org/serviceaccount";
const POLL: Duration = Duration::from_millis(250);

/// One that the plan lacks stays as it is, and the workload then says so.
pub fn resolve_credentials(workload: &mut Workload, plan: &NodePlan) {
    for volume in &mut workload.volumes {
        if let VolumeSource::Credentials(name) = &volume.source
            && let Some(pem) = plan.credentials.get(name)
        {
            let (ca, certificate, key) = (pem.ca.clone(), pem.certificate.clone(), pem.key.clone());
            volume.source = files([("ca.crt", ca), ("tls.crt", certificate), ("tls.key", key)]);
        }
    }
}

pub fn complete(
    mut router: Workload,
    config: &RouterConfig,
    plan: &NodePlan,
    disk: &Disk,
) -> Workload {
    // Config and policy share a volume, so that they change together.
    let settings = files([
        ("skrouterd.json", config.clone().for_export().to_pairs().to_string()),
        ("policy.json", json!(plan.policy).to_string()),
    ]);
    let local = plan.credentials.get(&format!("router-local-agent-{}", plan.name));
    let account = files([
        ("name", router.name.clone()),
        ("namespace", router.application.clone()),
        ("ca.crt", local.map(|pem| pem.ca.clone()).unwrap_or_default()),
    ]);
    let status = VolumeSource::Bind(disk.status_directory().to_string_lossy().into_owned());
    let volumes =
        [(settings, CONFIG_DIRECTORY), (account, SERVICE_ACCOUNT), (status, STATUS_DIRECTORY)];
    for (source, target) in volumes {
        router.volumes.retain(|volume| volume.target != target);
        router.volumes.push(Volume { source, target: target.into(), read_only: false });
    }
    for (key, value) in [
        ("SELVEDGE_POLICY", format!("{CONFIG_DIRECTORY}/policy.json")),
        ("SELVEDGE_STATUS", format!("{STATUS_DIRECTORY}/{STATUS_FILE}")),
    ] {
        router.env.insert(key.into(), value.into());
    }
    router.dns_names.push(names::ROUTER.into());
    router
}

/// Keeps `view.router` current for as long as the plan has a router's container.
pub async fn follow_status(
    disk: &Disk,
    mut desired: watch::Receiver<Arc<Desired>>,
    view: &watch::Sender<View>,
) {
    let mut reader = StatusReader::new(disk.status_directory().join(STATUS_FILE));
    loop {
        let is_wanted = desired.borrow_and_update().plan.router.is_some();
        let status = if is_wanted { reader.read() } else { None };
        if view.borrow().router.as_ref() != status {
            view.send_modify(|view| view.router = status.cloned());
        }
        if is_wanted {
            tokio::time::sleep(POLL).await;
        } else if desired.changed().await.is_err() {
            return;
        }
    }
}

fn files<const N: usize>(entries: [(&str, String); N]) -> VolumeSource {
    VolumeSource::Files(entries.map(|(name, text)| (name.into(), FileContent(text.into()))).into())
}
