//! The operator, the Kubernetes control plane and the chart, against a real API server and in pods.

mod client;
mod cluster;
mod control_plane;
mod operator;
mod pods;
mod stored;

use std::net::SocketAddr;
use std::process::Command;

use cluster::{CHART, Cluster, items, text};
use selvedge_testkit::process::run;
use selvedge_testkit::{Loopback, Process, Result, ensure, free_address, retry};
use serde_json::Value;

use crate::BIN;
use crate::gateway::http::get;

const METRICS_LISTEN: &str = "SELVEDGE_METRICS_LISTEN";

/// A Deployment's container, as a process with an address of its own.
struct Container {
    process: Process,
    spec: Value,
    probes: SocketAddr,
}

impl Container {
    /// `adapt` may change the command, as the paths and addresses of a pod are not to be had.
    fn start(
        cluster: &Cluster,
        [deployment, name]: [&str; 2],
        adapt: impl FnOnce(&mut Command),
    ) -> Result<Self> {
        let (spec, variables) = cluster.container(deployment, name)?;
        let listen = format!("0.0.0.0:{}", spec["ports"][0]["containerPort"]);
        ensure!(variables.contains(&(METRICS_LISTEN.into(), listen)), "its probes miss its port");
        let probes = free_address(Loopback::random().ip(1))?;
        let mut command = Command::new(BIN);
        command.args(items(&spec["args"]).map(text)).env_clear().envs(variables);
        command.env(METRICS_LISTEN, probes.to_string());
        adapt(&mut command);
        Ok(Self { process: Process::spawn(name, &mut command)?, spec, probes })
    }

    /// As the kubelet would ask.
    fn passes_its_probes(&self) -> Result<()> {
        let probes = ["startupProbe", "livenessProbe", "readinessProbe"];
        let probes = probes.map(|probe| &self.spec[probe]["httpGet"]);
        ensure!(!probes[0].is_null() && !probes[1].is_null(), "it lacks a probe");
        for probe in probes.into_iter().filter(|probe| !probe.is_null()) {
            ensure!(probe["port"] == self.spec["ports"][0]["name"]);
            self.answers(text(&probe["path"]), "200", "ok")?;
        }
        Ok(())
    }

    fn answers(&self, path: &str, status: &str, words: &str) -> Result<()> {
        retry(&format!("{path} of {} to give {status} with {words}", self.spec["name"]), || {
            let answer = get(self.probes, path, &[])?;
            ensure!(answer.status() == status && answer.body.contains(words), "{answer:?}");
            Ok(())
        })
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
