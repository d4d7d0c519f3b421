//! Renewal, rollover and revocation, under traffic.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use selvedge_pki::CertificateInfo;
use selvedge_testkit::fleet::Output;
use selvedge_testkit::net::{connect_echo, expect_reset};
use selvedge_testkit::process::faketime_library;
use selvedge_testkit::{Context, Fleet, Flow, Process, Result, Signal, ensure, retry, wait_until};
use serde_json::{Value, json};

use crate::BIN;
use crate::sites::{ThreeSites, wait_for_description, wait_for_echo};

const SITE_CA: &str = "router-site-ca";
const LOCAL_CA: &str = "default-router-local-ca";
const API_CA: &str = "controller-api-ca";

/// The certificate that the node has on disk for its own clients.
fn stored(fleet: &Fleet, node: &str) -> Result<CertificateInfo> {
    let path = fleet.dir(node).join(format!("certs/router-local-agent-{node}/tls.crt"));
    Ok(CertificateInfo::from_pem(&fs::read_to_string(path)?)?)
}

fn run(fleet: &Fleet, args: &[&str]) -> Result<String> {
    Ok(fleet.cli(args)?.ok()?.stdout)
}

fn authority(fleet: &Fleet, name: &str) -> Result<Value> {
    let list: Value = serde_json::from_str(&run(fleet, &["ca", "list", "-o", "json"])?)?;
    let mut all = list["authorities"].as_array().into_iter().flatten();
    all.find(|one| one["name"] == name).cloned().context("no such authority")
}

pub fn wait_for_rollover(fleet: &Fleet, name: &str, left_behind: &[&str]) -> Result<()> {
    retry(&format!("the nodes to move to the new root of {name}"), || {
        let authority = authority(fleet, name)?;
        ensure!(authority["previous"]["waitingFor"] == json!(left_behind), "{authority}");
        Ok(())
    })
}

fn assert_never_cut_off(fleet: &Fleet, nodes: &[&str]) {
    for node in nodes {
        assert_eq!(fleet.process(node).lines_with(&["link down"]), [""; 0], "{node}");
    }
}

/// A further edge with a listener for `echo`, which has joined and is now switched off.
fn add_absent_lab(fleet: &mut Fleet) -> Result<std::net::SocketAddr> {
    fleet.apply(&fleet.edge_yaml("lab", &["echo"]))?;
    fleet.join("lab")?;
    fleet.stop("lab")?;
    fleet.front("lab", "echo")
}

#[test]
fn a_stream_outlives_five_renewals_and_a_node_that_was_off_past_expiry_returns() -> Result<()> {
    let ThreeSites { mut fleet, backend: _backend, front } =
        ThreeSites::on(Fleet::start_with(BIN, &["--certificate-seconds=8"])?)?;
    let mut flow = Flow::start(front)?;
    let lab = add_absent_lab(&mut fleet)?;
    let before = stored(&fleet, "lab")?;

    let mut serials = std::collections::BTreeSet::new();
    retry("five renewals", || {
        serials.insert(stored(&fleet, "office")?.serial);
        ensure!(serials.len() > 5, "there were {}", serials.len() - 1);
        Ok(())
    })?;
    flow.wait_for_progress()?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    assert!(before.validity.until < now.cast_signed());

    // Its new handshakes succeed only if the API and the hub show renewed certificates too.
    fleet.start_agent("lab")?;
    wait_for_echo(lab)?;
    wait_until("the new certificate to be stored", || {
        stored(&fleet, "lab").is_ok_and(|now| now.serial != before.serial)
    })?;
    assert_never_cut_off(&fleet, &["plant", "office"]);
    flow.finish().map(drop)
}

#[test]
fn the_old_certificate_works_until_the_new_one_is_stored() -> Result<()> {
    let ThreeSites { mut fleet, backend: _backend, front } = ThreeSites::start()?;
    let renew = |fleet: &Fleet| run(fleet, &["renew", "router-site-server-office"]);
    let start_alone = |fleet: &mut Fleet| {
        fleet.kill("office")?;
        fleet.kill_controller()?;
        fleet.start_agent("office")?;
        wait_for_echo(front)?;
        fleet.start_controller()?;
        wait_for_description(fleet, "agent", "office", &["State", "ready"])
    };

    // Permissions do not stop root, and a file in the directory's place stops anyone.
    let (directory, aside) = (fleet.dir("office"), fleet.dir("aside"));
    let old_plan = fs::read(directory.join("plan"))?;
    fs::rename(&directory, &aside)?;
    fs::write(&directory, "")?;
    let flow = Flow::start(front)?;
    renew(&fleet)?;
    wait_for_description(&fleet, "agent", "office", &["Error", "cannot write"])?;
    flow.finish()?;
    fleet.kill("office")?;
    fs::remove_file(&directory)?;
    fs::rename(&aside, &directory)?;
    assert!(fs::read(directory.join("plan"))? == old_plan);
    start_alone(&mut fleet)?;
    wait_until("the new plan to be stored", || {
        fs::read(directory.join("plan")).is_ok_and(|now| now != old_plan)
    })?;
    assert_eq!(fs::metadata(directory.join("plan"))?.permissions().mode() & 0o777, 0o600);

    // Killed as the renewal arrives, a little later each time.
    for microseconds in [0, 1000, 5000] {
        fleet.process("office").signal(Signal::STOP)?;
        renew(&fleet)?;
        fleet.process("office").signal(Signal::CONT)?;
        std::thread::sleep(Duration::from_micros(microseconds));
        start_alone(&mut fleet)?;
    }
    Ok(())
}

#[test]
fn every_root_rolls_under_traffic_with_one_node_offline() -> Result<()> {
    let ThreeSites { mut fleet, backend: _backend, front } = ThreeSites::start()?;
    let mut flow = Flow::start(front)?;
    let lab = add_absent_lab(&mut fleet)?;

    for name in [API_CA, SITE_CA, LOCAL_CA] {
        run(&fleet, &["ca", "roll", name])?;
    }
    wait_for_rollover(&fleet, SITE_CA, &["lab"])?;
    fleet.cli(&["ca", "retire", SITE_CA])?.refused(&[": lab\n", "force"])?;
    flow.wait_for_progress()?;

    // It has heard of no new root, and still links to a hub that has moved.
    fleet.kill_controller()?;
    fleet.start_agent("lab")?;
    wait_for_echo(lab)?;
    fleet.stop("lab")?;
    fleet.start_controller()?;

    run(&fleet, &["ca", "retire", SITE_CA, "--force"])?;
    run(&fleet, &["ca", "retire", API_CA])?;
    wait_for_description(&fleet, "agent", "hub", &["State", "ready"])?;
    fleet.kill_controller()?;
    fleet.start_agent("lab")?;
    fleet.process("lab").wait_for_line(&["certificates from the same CA"])?;

    // The controller shows it a way from the root that it pins, and then names the new one.
    fleet.start_controller()?;
    wait_for_echo(lab)?;
    let root = authority(&fleet, API_CA)?["fingerprint"].to_string();
    wait_until("the node to pin only the new root", || {
        let pins = fs::read(fleet.dir("lab").join("authorities")).unwrap_or_default();
        String::from_utf8_lossy(&pins).contains(&format!("[{root}]"))
    })?;
    wait_for_rollover(&fleet, LOCAL_CA, &[])?;
    run(&fleet, &["ca", "retire", LOCAL_CA])?;

    fleet.settle()?;
    connect_echo(front)?;
    assert_never_cut_off(&fleet, &["plant", "office"]);
    flow.finish().map(drop)
}

#[test]
fn a_revoked_node_is_cut_off_without_its_help_and_can_be_invited_again() -> Result<()> {
    let ThreeSites { mut fleet, backend: _backend, front } = ThreeSites::start()?;
    let flow = Flow::start(front)?;
    let lab = add_absent_lab(&mut fleet)?;
    // A router on a copy of the node's files, which no controller can tell to stop.
    let copy = fleet.dir("copy");
    run(&fleet, &["export-router", "lab", "--dir", &copy.to_string_lossy()])?;
    let config = copy.join("skrouterd.json");
    let mut entries: Vec<(String, Value)> = serde_json::from_slice(&fs::read(&config)?)?;
    entries.retain(|(kind, _)| kind != "listener");
    for (_, listener) in entries.iter_mut().filter(|(kind, _)| kind == "tcpListener") {
        listener["host"] = json!(lab.ip());
    }
    fs::write(&config, json!(entries).to_string())?;
    let mut command = fleet.command(&["router", "--grace-seconds=1", "--config"]);
    let router = Process::spawn("copy", command.arg(config))?;
    wait_for_echo(lab)?;
    let (held, unused_invite) = (connect_echo(lab)?, fleet.invite("lab")?);

    run(&fleet, &["revoke", "lab", "--wait"])?;
    expect_reset(&held)?;
    fleet.process("hub").wait_for_line(&["key has been retired"])?;
    wait_for_description(&fleet, "agent", "lab", &["State", "revoked"])?;
    let elsewhere = fleet.dir("elsewhere");
    fleet
        .cli(&["agent", "--join", &unused_invite, "--data-dir", &elsewhere.to_string_lossy()])?
        .refused(&["refused the invite"])?;
    drop(router);
    fleet.start_agent("lab")?;
    assert!(!fleet.process("lab").wait()?.success());
    fleet.process("lab").wait_for_line(&["was revoked"])?;

    fleet.join("lab")?;
    wait_for_echo(lab)?;
    wait_for_description(&fleet, "agent", "lab", &["State", "ready"])?;
    assert_never_cut_off(&fleet, &["plant", "office"]);
    flow.finish().map(drop)
}

#[test]
#[ignore = "needs faketime"]
fn a_controller_that_was_off_for_years_rolls_its_roots_unasked() -> Result<()> {
    let mut fleet = Fleet::prepare(BIN)?;
    let library = faketime_library()?;
    let back_then =
        [("LD_PRELOAD", &*library), ("FAKETIME", "-1300d"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")];
    let mut past =
        fleet.command(&["controller", "--listen", &fleet.controller_address().to_string()]);
    past.arg("--data-dir").arg(fleet.dir("controller")).envs(back_then);
    let controller = Process::spawn("controller", &mut past)?;
    controller.wait_for_line(&["controller listening"])?;
    let mut apply = fleet.command(&["apply", "-f", "-"]);
    apply.envs(back_then);
    Output::of(&mut apply, &fleet.hub_yaml("hub"))?.ok()?;
    drop(controller);

    fleet.start_controller_with(&[])?;
    for name in [API_CA, SITE_CA, LOCAL_CA] {
        wait_for_rollover(&fleet, name, &[])?;
    }
    assert!(run(&fleet, &["audit", SITE_CA])?.contains("renewal"));
    fleet.join("hub")
}
