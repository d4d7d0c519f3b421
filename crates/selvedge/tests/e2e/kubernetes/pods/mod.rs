//! The chart in real pods. There is no load balancer: the test writes each Service's address, and
//! kube-proxy serves it.

mod replicated;
mod site;
mod upgrade;

use selvedge_testkit::pods::Pods;
use selvedge_testkit::{Context, Result};

use super::client::Client;
use crate::BIN;

const IMAGE: &str = "localhost/selvedge";
const SETTINGS: &[&str] =
    &["operator.enabled=false", "image.repository=localhost/selvedge", "image.tag=new"];

#[test]
#[ignore = "needs root, containerd, Kubernetes' programs and helm"]
fn an_upgrade_a_restore_and_an_uninstall_lose_no_node_and_leave_no_key() -> Result<()> {
    in_a_cluster(upgrade::run)
}

#[test]
#[ignore = "needs root, containerd, Kubernetes' programs, helm and PostgreSQL"]
fn streams_and_requests_outlast_restarts_of_the_hubs_and_the_controllers() -> Result<()> {
    in_a_cluster(|_, cluster| replicated::run(cluster))
}

fn in_a_cluster(test: impl FnOnce(&Pods, &Client) -> Result<()> + Send) -> Result<()> {
    let pods = Pods::start()?;
    pods.import_program(&format!("{IMAGE}:new"), BIN.as_ref())?;
    let cluster = Client { directory: pods.directory().into() };
    pods.outside.enter(|| {
        site::start_client(&cluster)?;
        test(&pods, &cluster).with_context(|| site::describe(&cluster))
    })
}
