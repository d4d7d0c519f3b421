//! The database of an earlier release's Kubernetes control plane.

use std::fs;

use selvedge_testkit::{Context, Fleet, Result, ensure, free_address};
use serde_json::{Value, json};

use super::cluster::NAMESPACE;
use crate::BIN;

const BACKUP: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/kubernetes/fixtures/backup-0.1.0.jsonl");

/// So an edge that has not heard of the upgrade links to the new pod.
#[test]
fn the_hub_of_0_1_0_becomes_a_node_with_the_same_id_key_and_address() -> Result<()> {
    let mut fleet = Fleet::prepare(BIN)?;
    let [data, kubeconfig, export] =
        ["controller", "kubeconfig", "export"].map(|it| fleet.dir(it).display().to_string());
    fleet.cli(&["restore", BACKUP, "--data-dir", &data])?.ok()?;
    // Nothing answers there, and the controller needs no answer.
    let server = format!("http://{}", free_address(fleet.ip("api-server"))?);
    let config = json!({
        "clusters": [{"name": "it", "cluster": {"server": server}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "namespace": NAMESPACE}}],
        "current-context": "it",
    });
    fs::write(&kubeconfig, config.to_string())?;
    fleet.set_variable("KUBECONFIG", &kubeconfig);
    fleet.start_controller_with(&["--control-plane=kubernetes"])?;

    let hub = fleet.get("agent", "default-router")?;
    ensure!(hub["uuid"] == "default-router" && hub["host"] == "192.168.78.2", "{hub}");
    for edge in ["plant", "office"] {
        ensure!(fleet.get("agent", edge)?["state"] == "offline", "{edge} is no longer joined");
    }
    fleet.cli(&["export-router", "plant", "--dir", &export])?.ok()?;
    let policy: Value = serde_json::from_slice(&fs::read(format!("{export}/policy.json"))?)?;
    let key = policy["nodes"]["default-router"]["keys"][0].as_str().context("it has no key")?;
    ensure!(fs::read_to_string(BACKUP)?.contains(key), "the hub has another key");
    Ok(())
}
