//! What `connect` carries, what it survives, what ends it, and what is recorded of it.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::process::Stdio;

use jiff::{SignedDuration, Timestamp};
use selvedge_testkit::fleet::Output;
use selvedge_testkit::net::{connect, connect_echo, echoes, expect_reset, expect_reset_on_connect};
use selvedge_testkit::{Context, Flow, Result, wait_until};
use serde_json::json;

use super::{Plant, grant};

#[test]
fn a_stream_outlives_renewals_handovers_and_its_hub_and_is_one_entry_with_every_byte() -> Result<()>
{
    let mut plant = Plant::start(&["--connect-seconds", "20"])?;
    let tunnel = plant.connect()?;
    let mut flow = Flow::start(tunnel.front)?;
    plant.recorded(
        json!({"user": "vera", "service": "echo.acme", "outcome": "open", "node": "hub"}),
    )?;
    // Each renewal is a new link, and the sixth comes after the first certificate has expired.
    plant.fleet.process("hub").wait_for_nth_line(6, &["link up", "person-"])?;
    for node in ["hub", "mill"] {
        plant.fleet.process(node).hand_over()?;
        flow.wait_for_progress()?;
    }
    plant.fleet.join("spare")?;
    plant.fleet.settle()?;
    plant.fleet.process("spare").wait_for_line(&["link up", "person-"])?;
    plant.fleet.kill("hub")?;
    flow.wait_for_progress()?;
    let bytes = flow.finish()?;
    plant.recorded(
        json!({"outcome": "closed", "node": "spare", "sent": bytes, "received": bytes}),
    )?;
    let table = plant.fleet.cli(&["connections", "--user", "vera", "--since", "1h"])?.ok()?.stdout;
    assert_eq!((table.lines().count(), plant.echo.accepted()), (2, 1), "{table}");
    Ok(())
}

#[test]
fn standard_input_and_output_carry_both_directions_to_their_ends() -> Result<()> {
    let plant = Plant::start(&[])?;
    let text = "no line ends here ".repeat(200_000);
    let echoed = Output::of(&mut plant.vera(&["connect", "echo.acme", "--stdio"]), &text)?.ok()?;
    assert!(echoed.stdout == text && echoed.stderr.is_empty(), "{}", echoed.stderr);
    plant.recorded(json!({"outcome": "closed", "sent": text.len(), "received": text.len()}))?;
    plant.fleet.process("controller").wait_for_line(&[
        "connection",
        "vera",
        "echo.acme",
        "closed",
    ])?;

    let mut command = plant.vera(&["connect", "echo.acme", "--stdio"]);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut input = child.stdin.take().context("no stdin")?;
    input.write_all(b"?")?;
    child.stdout.as_mut().context("no stdout")?.read_exact(&mut [0])?;
    plant.fleet.cli(&["delete", "grant", "support"])?.ok()?;
    let ended = child.wait_with_output()?;
    assert!(!ended.status.success() && String::from_utf8(ended.stderr)?.contains("Grant"));
    Ok(())
}

#[test]
fn a_refusal_names_the_grant_and_is_recorded_and_a_listeners_clients_are_summed() -> Result<()> {
    let plant = Plant::start(&[])?;
    Output::of(&mut plant.vera(&["connect", "vault.acme"]), "")?
        .refused(&["no Grant lets vera", "services: [vault]"])?;
    plant.recorded(json!({"user": "vera", "service": "vault.acme", "outcome": "refused"}))?;
    let taken = plant.echo.address().to_string();
    Output::of(&mut plant.vera(&["connect", "echo.acme", "--listen", &taken]), "")?.refused(&[
        "cannot listen",
        &taken,
        "--listen",
        "or choose another",
    ])?;
    let me = Output::of(&mut plant.vera(&["whoami"]), "")?.ok()?.stdout;
    assert!(me.contains("vera") && me.contains("echo.acme") && !me.contains("vault"), "{me}");

    let front = plant.fleet.front("mill", "echo.acme")?;
    for _ in 0..50 {
        let mut client = connect(front)?;
        client.write_all(b"abc")?;
        client.shutdown(Shutdown::Write)?;
        client.read_to_end(&mut Vec::new())?;
    }
    // What is left of the minute's sums goes with the agent's last report.
    plant.fleet.stop("mill")?;
    let list =
        plant.fleet.cli(&["connections", "--service", "echo", "--tenant", "acme", "-o", "json"])?;
    let list: selvedge_model::api::ConnectionList = serde_json::from_str(&list.ok()?.stdout)?;
    let sums = list
        .connections
        .iter()
        .fold((0, 0), |(count, sent), it| (count + it.count, sent + it.sent));
    assert!(sums == (50, 150) && list.connections.len() <= 2, "{list:?}");
    Ok(())
}

#[test]
fn a_withdrawn_grant_a_logout_and_a_deleted_user_each_reset_both_ends() -> Result<()> {
    let plant = Plant::start(&[])?;
    let ends_by = |withdraw: &dyn Fn() -> Result<Output>, words: &[&str]| -> Result<()> {
        let tunnel = plant.connect()?;
        let client = connect_echo(tunnel.front)?;
        withdraw()?.ok()?;
        expect_reset(&client)?;
        wait_until("the backend's connection to end", || plant.echo.open() == 0)?;
        assert!(!tunnel.process.wait()?.success());
        tunnel.process.wait_for_line(words).map(drop)
    };
    let nobody = grant("").replace("vera", "otto");
    ends_by(&|| plant.fleet.apply(&nobody), &["no Grant lets vera"])?;
    assert!(plant.recorded(json!({"outcome": "reset"}))?["reason"].to_string().contains("rule 9"));
    plant.fleet.apply(&grant(""))?;
    // The connection rests on the first of two logins.
    let log_out = || plant.log_in().and_then(|()| Output::of(&mut plant.vera(&["logout"]), ""));
    ends_by(&log_out, &["selvedge login"])?;
    assert!(!plant.fleet.cli(&["token", "list"])?.ok()?.stdout.contains("vera"));
    plant.log_in()?;
    ends_by(&|| plant.fleet.cli(&["user", "delete", "vera"]), &["log in again"])
}

#[test]
fn a_grant_ends_at_its_time_while_the_controller_is_down() -> Result<()> {
    let mut plant = Plant::start(&[])?;
    let tunnel = plant.connect()?;
    let client = connect_echo(tunnel.front)?;
    let until = Timestamp::now() + SignedDuration::from_secs(10);
    plant.fleet.apply(&grant(&format!("until: {until}")))?;
    plant.fleet.kill_controller()?;
    wait_until("the reset", || echoes(&client).is_err())?;
    assert!(Timestamp::now() >= until);
    wait_until("the backend's connection to end", || plant.echo.open() == 0)?;
    expect_reset_on_connect(tunnel.front)?;
    // The hub has kept what it saw meanwhile.
    plant.fleet.start_controller()?;
    plant.recorded(json!({"user": "vera", "outcome": "reset"})).map(drop)
}
