//! The operator, the Kubernetes control plane and the chart, against a real API server.

mod cluster;
mod control_plane;
mod operator;

use std::net::SocketAddr;
use std::process::Command;

use cluster::{CHART, Cluster, items, text};
use selvedge_testkit::process::run;
use selvedge_testkit::{Loopback, Process, Result, ensure, free_address};
use serde_json::Value;

use crate::BIN;

/// A Deployment's container, as a process with an address of its own.
struct Pod {
    process: Process,
    spec: Value,
    probes: SocketAddr,
}

impl Pod {
    /// `adapt` may change the command, as the paths and addresses of a pod are not to be had.
    fn start(cluster: &Cluster, name: &str, adapt: impl FnOnce(&mut Command)) -> Result<Self> {
        let (mut spec, variables) = cluster.pod(name)?;
        let spec = spec["containers"][0].take();
        let probes = free_address(Loopback::random().ip(1))?;
        let mut command = Command::new(BIN);
        command.args(items(&spec["args"]).map(text)).env_clear().envs(variables);
        command.env("SELVEDGE_METRICS_LISTEN", probes.to_string());
        adapt(&mut command);
        Ok(Self { process: Process::spawn(name, &mut command)?, spec, probes })
    }
}

#[test]
fn the_chart_has_the_current_crds_and_version() -> Result<()> {
    let in_chart = |file| std::fs::read_to_string(format!("{CHART}/{file}"));
    ensure!(
        run(Command::new(BIN).arg("crds"))? == in_chart("crds/selvedge.yaml")?,
        "run: selvedge crds > charts/selvedge/crds/selvedge.yaml"
    );
    let version = format!("appVersion: {}\n", env!("CARGO_PKG_VERSION"));
    ensure!(in_chart("Chart.yaml")?.contains(&version), "Chart.yaml lacks {version}");
    Ok(())
}
