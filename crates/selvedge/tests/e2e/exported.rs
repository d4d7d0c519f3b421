//! Routers run by hand on exported configs. A valid certificate gives only the node's own rights.

use std::fs;
use std::net::SocketAddr;

use selvedge_testkit::net::{connect_echo, expect_reset};
use selvedge_testkit::{Backend, Fleet, Process, Result, free_address};
use serde_json::{Value, json};

use crate::sites::{ThreeSites, wait_for_echo};

/// Runs `node`'s exported config with no policy of its own, after `edit` has seen each entry.
fn run_exported(
    fleet: &Fleet,
    node: &str,
    extra: &[Value],
    edit: impl Fn(&str, &mut Value),
) -> Result<Process> {
    let dir = fleet.dir("exported");
    let printed = fleet.cli(&["export-router", node, "--dir", &dir.to_string_lossy()])?.ok()?;
    let path = printed.stdout.trim();
    fs::remove_file(dir.join("policy.json"))?;
    let mut pairs: Vec<(String, Value)> = serde_json::from_slice(&fs::read(path)?)?;
    for (kind, entry) in &mut pairs {
        if matches!(kind.as_str(), "listener" | "tcpListener") {
            entry["host"] = json!(fleet.ip(node));
        }
        edit(kind, entry);
    }
    let pairs: Vec<_> = pairs.iter().map(|pair| json!(pair)).chain(extra.to_vec()).collect();
    fs::write(path, json!(pairs).to_string())?;
    Process::spawn(node, &mut fleet.command(&["router", "--config", path]))
}

fn bridge(kind: &str, address: &str, at: SocketAddr) -> Value {
    json!([kind, {"name": kind, "address": address, "host": at.ip(), "port": at.port()}])
}

#[test]
fn a_node_cannot_serve_an_address_that_is_not_its_own() -> Result<()> {
    let ThreeSites { fleet, backend, front } = ThreeSites::start()?;
    let (own, impostor) = (Backend::echo(fleet.ip("lab"))?, Backend::echo(fleet.ip("lab"))?);
    fleet
        .apply(&(fleet.edge_yaml("lab", &[]) + &fleet.service_yaml("own", "lab", own.address())))?;
    let claim = bridge("tcpConnector", "echo", impostor.address());
    let _lab = run_exported(&fleet, "lab", &[claim], |_, _| {})?;
    // Its own Service works, so the hub has heard all that it offers.
    wait_for_echo(fleet.front("hub", "own")?)?;

    let before = backend.accepted();
    for _ in 0..10 {
        connect_echo(front)?;
    }
    assert_eq!(backend.accepted(), before + 10);
    fleet.stop("plant")?;
    assert!(connect_echo(front).is_err());
    assert_eq!(impostor.accepted(), 0);
    Ok(())
}

#[test]
fn a_node_cannot_dial_a_service_that_it_has_no_listener_for() -> Result<()> {
    let ThreeSites { fleet, backend, .. } = ThreeSites::start()?;
    fleet.apply(&fleet.edge_yaml("lab", &[]))?;
    let front = free_address(fleet.ip("lab"))?;
    let lab = run_exported(&fleet, "lab", &[bridge("tcpListener", "echo", front)], |_, _| {})?;
    lab.wait_for_line(&["link up peer="])?;
    let before = backend.accepted();
    assert!(connect_echo(front).is_err());
    assert_eq!(backend.accepted(), before);

    fleet.apply(&fleet.edge_yaml("lab", &["echo"]))?;
    wait_for_echo(front)
}

#[test]
fn an_edge_cannot_join_as_an_interior() -> Result<()> {
    let ThreeSites { fleet, backend: _backend, .. } = ThreeSites::start()?;
    fleet.apply(&fleet.edge_yaml("lab", &["echo"]))?;
    let _lab = run_exported(&fleet, "lab", &[], |kind, entry| match kind {
        "router" => entry["mode"] = json!("interior"),
        "connector" => (entry["role"], entry["port"]) = (json!("inter-router"), json!("55671")),
        _ => {}
    })?;
    fleet.process("hub").wait_for_line(&["only an interior"])?;
    assert!(connect_echo(fleet.front("lab", "echo")?).is_err());
    Ok(())
}

#[test]
fn a_deleted_node_loses_its_streams_and_cannot_link_again() -> Result<()> {
    let ThreeSites { fleet, backend, .. } = ThreeSites::start()?;
    fleet.apply(&fleet.edge_yaml("lab", &["echo"]))?;
    let _lab = run_exported(&fleet, "lab", &[], |_, _| {})?;
    let front = fleet.front("lab", "echo")?;
    wait_for_echo(front)?;
    let held = connect_echo(front)?;

    fleet.cli(&["delete", "agent", "lab"])?.ok()?;
    expect_reset(&held)?;
    selvedge_testkit::wait_until("the backend's side to end", || backend.open() == 0)?;
    fleet.process("hub").wait_for_line(&["the node is not declared"])?;
    assert!(connect_echo(front).is_err());
    Ok(())
}

#[test]
fn a_wrong_host_name_gives_the_expected_and_the_presented_names() -> Result<()> {
    let ThreeSites { fleet, backend: _backend, .. } = ThreeSites::start()?;
    fleet.apply(&fleet.edge_yaml("lab", &[]))?;
    let relay = selvedge_testkit::Relay::start(fleet.ip("other"), (fleet.ip("hub"), 45671).into())?;
    let lab = run_exported(&fleet, "lab", &[], |kind, entry| {
        if kind == "connector" {
            entry["host"] = json!(relay.address().ip());
            entry["port"] = json!(relay.address().port());
        }
    })?;
    lab.wait_for_line(&[&fleet.ip("other").to_string(), &fleet.ip("hub").to_string()]).map(drop)
}
