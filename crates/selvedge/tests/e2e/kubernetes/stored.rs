//! The database of an earlier release's Kubernetes control plane.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;

use selvedge_testkit::{Backend, Context, Fleet, Result, ensure, free_address};
use serde_json::{Value, json};

use super::cluster::NAMESPACE;
use crate::BIN;
use crate::gateway::http::read_head;

const BACKUP: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/kubernetes/fixtures/backup-0.1.0.jsonl");

/// So an edge that has not heard of the upgrade links to the new pod.
#[test]
fn the_hub_of_0_1_0_becomes_a_node_with_the_same_id_key_and_address() -> Result<()> {
    let mut fleet = Fleet::prepare(BIN)?;
    let [data, export] = ["controller", "export"].map(|it| fleet.dir(it).display().to_string());
    fleet.cli(&["restore", BACKUP, "--data-dir", &data])?.ok()?;
    // Nothing answers there, and the controller needs no answer.
    let server = free_address(fleet.ip("api-server"))?;
    start_controller(&mut fleet, server)?;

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

#[test]
fn a_backup_replaces_a_new_installation_that_has_only_its_hubs() -> Result<()> {
    let mut fleet = Fleet::prepare(BIN)?;
    let empty = Backend::serve(free_address(fleet.ip("api-server"))?, |mut stream| {
        let body = json!({"status": "Failure", "reason": "NotFound", "code": 404}).to_string();
        read_head(stream)?;
        let head = format!("Connection: close\r\nContent-Length: {}", body.len());
        Ok(stream
            .write_all(format!("HTTP/1.1 404 Not Found\r\n{head}\r\n\r\n{body}").as_bytes())?)
    })?;
    start_controller(&mut fleet, empty.address())?;
    fleet.get("agent", "default-router")?;
    fleet.kill_controller()?;
    let data = fleet.dir("controller").display().to_string();
    let restored = fleet.cli(&["restore", BACKUP, "--data-dir", &data, "--replace"])?.ok()?;
    let said = restored.stdout + &restored.stderr;
    ensure!(said.contains("no database of this fleet"), "{said}");
    Ok(())
}

fn start_controller(fleet: &mut Fleet, api_server: SocketAddr) -> Result<()> {
    let config = json!({
        "clusters": [{"name": "it", "cluster": {"server": format!("http://{api_server}")}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "namespace": NAMESPACE}}],
        "current-context": "it",
    });
    let kubeconfig = fleet.dir("kubeconfig").display().to_string();
    fs::write(&kubeconfig, config.to_string())?;
    fleet.set_variable("KUBECONFIG", &kubeconfig);
    fleet.start_controller_with(&["--control-plane=kubernetes"])
}
