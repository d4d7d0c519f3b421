//! An agent's life: joining, its directory, and leaving.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use selvedge_model::invite::Invite;
use selvedge_testkit::fleet::Output;
use selvedge_testkit::{Fleet, Process, Result};

use crate::BIN;
use crate::sites::{ThreeSites, wait_for_description, wait_for_echo, wait_until_closed};

fn with_hub() -> Result<Fleet> {
    let fleet = Fleet::start(BIN)?;
    fleet.apply(&fleet.hub_yaml("hub"))?;
    Ok(fleet)
}

fn agent(fleet: &Fleet, dir: &str, args: &[&str]) -> std::process::Command {
    let mut command = fleet.command(&["agent", "--bind", &fleet.ip(dir).to_string()]);
    command.arg("--data-dir").arg(fleet.dir(dir)).args(args);
    command
}

#[test]
fn an_invite_joins_one_machine_and_may_stay_in_its_command_line() -> Result<()> {
    let fleet = with_hub()?;
    let token = fleet.invite("hub")?;
    for _ in 0..2 {
        let hub = Process::spawn("hub", &mut agent(&fleet, "hub", &["--join", &token]))?;
        hub.wait_for_line(&["plan applied"])?;
        selvedge_testkit::wait_until("the plan to be stored", || {
            fleet.dir("hub").join("plan").exists()
        })?;
        Output::of(&mut agent(&fleet, "hub", &[]), "")?.refused(&["another agent is running"])?;
        assert!(!hub.log().contains(&token) && !hub.log().contains("PRIVATE KEY"));
    }
    Output::of(&mut agent(&fleet, "other", &["--join", &token]), "")?.refused(&["works once"])?;
    for (file, mode) in [("", 0o700), ("identity", 0o600), ("plan", 0o600)] {
        assert_eq!(fs::metadata(fleet.dir("hub").join(file))?.permissions().mode() & 0o777, mode);
    }
    Ok(())
}

#[test]
fn a_bad_token_is_named_and_the_key_goes_to_no_other_controller() -> Result<()> {
    let (mut fleet, stranger) = (with_hub()?, with_hub()?);
    let token = fleet.invite("hub")?;
    let join = |token: &str| Output::of(&mut agent(&fleet, "hub", &["--join", token]), "");
    Output::of(&mut agent(&fleet, "hub", &[]), "")?.refused(&["selvedge invite"])?;
    join("")?.refused(&["empty"])?;
    let cut = &token[..token.len() - 9];
    assert!(!join(cut)?.refused(&["cut short"])?.stderr.contains(cut));

    let ca_fingerprint = stranger.invite("hub")?.parse::<Invite>()?.ca_fingerprint;
    join(&Invite { ca_fingerprint, ..token.parse()? }.token())?.refused(&["expected authority"])?;

    // The key is still unused, and a join outlasts a controller that is away.
    fleet.kill_controller()?;
    let hub = Process::spawn("hub", &mut agent(&fleet, "hub", &["--join", &token]))?;
    hub.wait_for_line(&["cannot reach the controller"])?;
    fleet.start_controller()?;
    hub.wait_for_line(&["plan applied"]).map(drop)
}

#[test]
fn a_replaced_or_deleted_node_stops_and_forgets_its_plan() -> Result<()> {
    let ThreeSites { fleet, backend: _backend, front } = ThreeSites::start()?;
    let token = fleet.invite("office")?;
    let replacement = Process::spawn("new", &mut agent(&fleet, "new", &["--join", &token]))?;
    assert!(!fleet.process("office").wait()?.success());
    fleet.process("office").wait_for_line(&["another machine has joined"])?;
    assert!(!fleet.dir("office").join("plan").exists());
    wait_for_echo((fleet.ip("new"), front.port()).into())?;

    fleet.cli(&["delete", "agent", "office"])?.ok()?;
    assert!(!replacement.wait()?.success());
    replacement.wait_for_line(&["was deleted"])?;
    assert!(!fleet.dir("new").join("plan").exists() && !fleet.dir("new").join("certs").exists());
    Ok(())
}

#[test]
fn a_node_without_a_router_gets_client_credentials_and_can_be_given_a_router() -> Result<()> {
    let ThreeSites { mut fleet, backend: _backend, .. } = ThreeSites::start()?;
    let lab = fleet.edge_yaml("lab", &["echo"]);
    let with_mode = |mode| {
        lab.replace(
            "spec: {",
            &format!("spec: {{config: {{routerConfig: {{routerMode: {mode}}}}}, "),
        )
    };
    fleet.apply(&with_mode("none"))?;
    fleet.join("lab")?;
    let dir = fleet.dir("lab").join("certs/router-local-agent-lab");
    for (file, label) in [("ca.crt", "CERTIFICATE"), ("tls.crt", "CERTIFICATE"), ("tls.key", "KEY")]
    {
        assert!(fs::read_to_string(dir.join(file))?.contains(label));
    }

    let front = fleet.front("lab", "echo")?;
    for _ in 0..2 {
        wait_until_closed(front)?;
        fleet.apply(&with_mode("edge"))?;
        wait_for_echo(front)?;
        fleet.apply(&with_mode("none"))?;
    }
    Ok(())
}

#[test]
fn a_controller_on_plain_http_can_be_joined() -> Result<()> {
    let mut fleet = Fleet::start_with(BIN, &["--plain-http"])?;
    fleet.apply(&fleet.hub_yaml("hub"))?;
    assert!(fleet.invite("hub")?.parse::<Invite>()?.url.starts_with("http://"));
    fleet.join("hub")
}

#[test]
fn a_plan_that_cannot_be_stored_is_still_applied_and_is_stored_later() -> Result<()> {
    let ThreeSites { mut fleet, backend: _backend, front } = ThreeSites::start()?;
    // No file can replace a directory, even for root.
    let path = fleet.dir("office").join("plan");
    fs::remove_file(&path)?;
    fs::create_dir(&path)?;
    fleet.cli_with_input(&["apply", "-f", "-"], &fleet.edge_yaml("office", &[]))?.ok()?;
    wait_until_closed(front)?;
    wait_for_description(&fleet, "agent", "office", &["Error", "cannot write"])?;

    fs::remove_dir(&path)?;
    wait_for_description(&fleet, "agent", "office", &["State", "ready"])?;
    fleet.kill_controller()?;
    fleet.start_agent("office")?;
    fleet.process("office").wait_for_line(&["plan applied"])?;
    assert!(std::net::TcpStream::connect(front).is_err());
    Ok(())
}
