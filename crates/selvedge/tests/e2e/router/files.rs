//! What a router makes of the files that it is started on.

use std::io::{Read, Write};

use selvedge_testkit::mesh::{replace_file, wait_for_echo};
use selvedge_testkit::net::{connect_echo, expect_reset, expect_reset_on_connect};
use selvedge_testkit::{Mesh, Process, Result, connect, free_address, wait_until};
use serde_json::json;

use super::Chain;
use crate::BIN;
use crate::gateway::http::get;

#[test]
fn a_policy_beside_the_config_applies_unasked_and_its_loss_opens_nothing() -> Result<()> {
    let mut chain = Chain::open()?;
    chain.start()?;
    let (path, allowing) = (chain.mesh["hub"].policy_path(), chain.mesh.policy()?);
    let mut refusing = allowing.clone();
    refusing.services.get_mut("echo").unwrap().exposed_on.clear();

    let held = connect_echo(chain.echo)?;
    replace_file(&path, serde_json::to_vec(&refusing)?)?;
    wait_until("the policy to apply", || connect_echo(chain.echo).is_err())?;
    expect_reset(&held)?;
    replace_file(&path, serde_json::to_vec(&allowing)?)?;
    wait_for_echo(chain.echo)?;
    std::fs::remove_file(&path)?;
    wait_until("the hub to close", || connect_echo(chain.echo).is_err())?;

    replace_file(&path, "{")?;
    chain.mesh.launch("hub")?;
    chain.mesh["hub"].process().wait_for_line(&["missing or damaged", "policy.json"])?;
    expect_reset_on_connect(chain.echo)
}

#[test]
fn a_health_port_speaks_no_amqp_and_a_foreign_entry_is_a_warning() -> Result<()> {
    let mut mesh = Mesh::open(BIN)?;
    let node = mesh.interior("hub", &[])?;
    let (path, port) = (node.config_path(), free_address(node.ip)?);
    let router = json!(["router", {"id": "hub", "mode": "interior"}]);
    let health = json!({"host": port.ip(), "port": port.port(), "http": true, "healthz": true});
    replace_file(&path, json!([router, ["network", {}], ["listener", health]]).to_string())?;
    let process = Process::spawn("hub", node.command(BIN).args(["router", "--config"]).arg(&path))?;
    process.wait_for_line(&["WARN", "\"network\""])?;
    process.wait_for_line(&["listening"])?;
    assert_eq!(get(port, "/healthz", &[])?.status(), "200");

    let (mut client, mut answer) = (connect(port)?, [0; 4]);
    client.write_all(b"AMQP\0\x01\0\0")?;
    client.read_exact(&mut answer)?;
    assert_eq!(&answer, b"HTTP");

    replace_file(&path, json!([router]).to_string())?;
    wait_until("the port to close", || connect(port).is_err())
}

#[test]
fn the_error_that_ends_a_router_is_its_last_line_in_either_format() -> Result<()> {
    let mut mesh = Mesh::open(BIN)?;
    let node = mesh.interior("hub", &[])?;
    replace_file(&node.config_path(), r#"[["network", {}]]"#)?;
    for format in ["text", "json"] {
        let mut command = node.command(BIN);
        command.args(["router", "--log-format", format, "--config"]).arg(node.config_path());
        let process = Process::spawn("hub", &mut command)?;
        assert!(!process.wait()?.success());
        let log = process.log();
        let lines: Vec<_> = log.lines().collect();
        assert!(matches!(lines[..], [.., a, b] if a.contains("skipped") && b.contains("add one")));
    }
    Ok(())
}
