//! `backup` and `restore`, with nodes running and traffic flowing.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use selvedge_testkit::{Fleet, Flow, Postgres, Result};

use super::{records, text, wait_until_kept};
use crate::BIN;
use crate::certificates::wait_for_rollover;
use crate::sites::{NODES, ThreeSites, wait_for_echo, wait_until_closed};

/// Takes a backup, and loses the controller with its directory and key.
fn lose_controller(fleet: &Fleet, meanwhile: impl FnOnce() -> Result<()>) -> Result<String> {
    let file = text(&fleet.dir("backup"));
    fleet.cli(&["backup", &file])?.ok()?;
    assert_eq!(fs::metadata(&file)?.permissions().mode() & 0o777, 0o600);
    meanwhile()?;
    fleet.kill_controller()?;
    fs::remove_dir_all(fleet.dir("controller"))?;
    Ok(file)
}

fn restore(fleet: &mut Fleet, file: &str, storage: &[&str]) -> Result<()> {
    let directory = text(&fleet.dir("controller"));
    let said =
        fleet.cli(&[&["restore", file, "--data-dir", &directory], storage].concat())?.ok()?;
    assert!(said.stdout.contains("`selvedge revoke` for each node"), "{said:?}");
    fleet.start_controller_with(storage)
}

#[test]
fn nodes_follow_a_restored_controller_back_in_time_and_to_a_new_address() -> Result<()> {
    let ThreeSites { mut fleet, backend: _backend, front } = ThreeSites::start()?;
    let flow = Flow::start(fleet.front("hub", "echo")?)?;
    let withdraw = |fleet: &Fleet| {
        fleet.apply(&fleet.edge_yaml("office", &[]))?;
        wait_until_closed(front)
    };
    let file = lose_controller(&fleet, || withdraw(&fleet))?;
    restore(&mut fleet, &file, &[])?;
    wait_for_echo(front)?;
    withdraw(&fleet)?;

    // The same file again: this epoch must be later than that of the first restore too.
    fleet.kill_controller()?;
    let directory = text(&fleet.dir("controller"));
    fleet.cli(&["restore", &file, "--data-dir", &directory, "--replace"])?.ok()?;
    let moved = selvedge_testkit::free_address(fleet.ip("moved"))?;
    fleet.start_controller_with(&["--listen", &moved.to_string()])?;
    flow.finish()?;
    for node in NODES {
        fleet.kill(node)?;
        fleet.start_agent_with(node, &["--controller", &format!("https://{moved}")])?;
    }
    wait_for_echo(front)?;

    // Once is enough: the node has kept the address.
    fleet.settle()?;
    wait_until_kept(&fleet, "office", "moved")?;
    fleet.kill("office")?;
    fleet.start_agent("office")?;
    withdraw(&fleet)
}

#[test]
fn a_node_that_joined_after_the_backup_runs_on_and_a_new_join_retires_its_keys() -> Result<()> {
    let ThreeSites { mut fleet, backend: _backend, .. } = ThreeSites::start()?;
    fleet.apply(&fleet.edge_yaml("lab", &["echo"]))?;
    let (file, front) = (text(&fleet.dir("backup")), fleet.front("lab", "echo")?);
    fleet.cli(&["backup", &file])?.ok()?;
    fleet.join("lab")?;
    wait_for_echo(front)?;
    let mut flow = Flow::start(front)?;
    let key_file = fleet.dir("lab").join("certs/router-local-agent-lab/tls.key");
    let key = fs::read(&key_file)?;

    fleet.kill_controller()?;
    fs::remove_dir_all(fleet.dir("controller"))?;
    restore(&mut fleet, &file, &[])?;
    fleet.process("lab").wait_for_line(&["no record of this agent's joining"])?;
    flow.wait_for_progress()?;
    flow.finish()?;

    fleet.kill("lab")?;
    fleet.join("lab")?;
    assert!(fs::read(&key_file)? != key);
    wait_for_echo(front)
}

#[test]
fn a_restore_undoes_a_rollover_under_traffic_and_it_can_be_made_again() -> Result<()> {
    let ThreeSites { mut fleet, backend: _backend, front } = ThreeSites::start()?;
    let (flow, first_roots) = (Flow::start(front)?, records(&fleet, "controller", "authority")?);
    let roll = |fleet: &Fleet| {
        fleet.cli(&["ca", "roll", "controller-api-ca"])?.ok()?;
        fleet.process("controller").wait_for_line(&["the API has a new certificate"])?;
        fleet.cli(&["ca", "roll", "router-site-ca"])?.ok()?;
        wait_for_rollover(fleet, "router-site-ca", &[])?;
        fleet.cli(&["ca", "retire", "router-site-ca"])?.ok()?;
        fleet.settle()
    };
    let file = lose_controller(&fleet, || roll(&fleet))?;
    restore(&mut fleet, &file, &[])?;
    fleet.settle()?;
    assert!(records(&fleet, "controller", "authority")? == first_roots);
    roll(&fleet)?;
    flow.finish()?;

    // Links that were up prove nothing about the certificates, so one is made anew.
    fleet.kill("office")?;
    fleet.start_agent("office")?;
    wait_for_echo(front)
}

#[test]
fn a_restore_that_is_refused_changes_nothing() -> Result<()> {
    let mut fleet = Fleet::start(BIN)?;
    let backup = fleet.cli(&["backup", "-"])?.ok()?.stdout;
    fleet.apply(&fleet.hub_yaml("hub"))?;
    let directory = text(&fleet.dir("controller"));
    fleet.cli(&["backup", &format!("{directory}/master.key")])?.refused(&["not a backup"])?;
    let restore = |input: &str, flags: &[&str]| {
        fleet.cli_with_input(&[&["restore", "-", "--data-dir", &directory], flags].concat(), input)
    };
    restore(&backup, &["--replace"])?.refused(&["controller is running"])?;
    fleet.stop("controller")?;
    restore(&backup, &[])?.refused(&["--replace"])?;
    restore(&backup[..backup.len() / 2], &["--replace"])?.refused(&["cut short"])?;
    restore(&fleet.hub_yaml("hub"), &["--replace"])?.refused(&["not a file from"])?;
    fleet.start_controller()?;
    fleet.get("agent", "hub").map(drop)
}

#[test]
#[ignore = "needs root and postgresql"]
fn a_fleet_moves_from_sqlite_to_postgres_and_back() -> Result<()> {
    let server = Postgres::start()?;
    let ThreeSites { mut fleet, backend, front } = ThreeSites::start()?;
    let (flow, certificates) = (Flow::start(front)?, records(&fleet, "controller", "certificate")?);
    let url = server.url();
    for (service, storage) in [("one", &["--database", &url][..]), ("two", &[])] {
        let file = lose_controller(&fleet, || Ok(()))?;
        restore(&mut fleet, &file, storage)?;
        assert_eq!(fleet.dir("controller").join("controller.db").exists(), storage.is_empty());
        fleet.apply(&fleet.service_yaml(service, "plant", backend.address()))?;
        wait_for_echo(fleet.front("hub", service)?)?;
    }
    fleet.settle()?;
    wait_for_echo(fleet.front("hub", "one")?)?;
    assert!(certificates.len() >= NODES.len());
    assert!(records(&fleet, "controller", "certificate")? == certificates);
    flow.finish().map(drop)
}
