//! Users, tokens and the record of changes, from the command line.

use selvedge_testkit::fleet::Output;
use selvedge_testkit::{Context, Fleet, Result};

use crate::BIN;

#[test]
fn a_viewer_logs_in_looks_and_logs_out_and_the_record_says_who_did_what() -> Result<()> {
    let fleet = Fleet::start(BIN)?;
    fleet.apply(&fleet.hub_yaml("hub"))?;
    let create = ["user", "create", "vera", "--role", "viewer", "--password-stdin"];
    fleet.cli_with_input(&create, "\u{feff}a long password\r\n")?.ok()?;

    let vera =
        |args: &[&str], input| Output::of(fleet.command(args).env_remove("SELVEDGE_CONFIG"), input);
    let (url, ca) =
        (fleet.controller_address().to_string(), fleet.dir("controller").join("ca.crt"));
    let login = ["login", &url, "-u", "vera", "--password-stdin", "--ca", &ca.to_string_lossy()];
    vera(&login, "a long password\n")?.ok()?;
    for look in [
        &["get", "agents", "-o", "yaml"][..],
        &["describe", "agent", "hub"],
        &["get", "certificates"],
    ] {
        assert!(vera(look, "")?.ok()?.stdout.contains("hub"));
    }
    for touch in [
        &["invite", "hub"][..],
        &["revoke", "hub"],
        &["token", "create", "--role=viewer"],
        &["user", "list"],
    ] {
        vera(touch, "")?.refused(&["role admin"])?;
    }
    vera(&["user", "password", "--password-stdin"], "a long password\nanother long one\n")?.ok()?;
    vera(&["get", "agents"], "")?.refused(&["selvedge login"])?;
    vera(&login, "another long one\n")?.ok()?;
    let tokens = || Ok::<_, anyhow::Error>(fleet.cli(&["token", "list"])?.ok()?.stdout);
    assert!(tokens()?.contains("vera"));
    vera(&["logout"], "")?.ok()?;
    assert!(!tokens()?.contains("vera"));

    let token = fleet
        .cli(&["token", "create", "--role", "viewer", "--name", "wall", "--days", "2"])?
        .ok()?;
    assert!(token.stdout.starts_with("svt_") && token.stdout.lines().count() == 1);
    let listed = tokens()?;
    let id =
        listed.lines().find(|line| line.ends_with("wall")).and_then(|line| line.split(' ').next());
    let id = id.context("the token is not listed")?;
    fleet.cli(&["token", "revoke", id])?.ok()?;

    let record = fleet.cli(&["audit"])?.ok()?.stdout;
    for (who, what) in [
        ("admin", "Agent/hub created"),
        ("vera", "User/vera updated"),
        ("admin", &format!("Token/{id} deleted")),
    ] {
        assert!(record.lines().any(|line| line.contains(who) && line.contains(what)), "{record}");
    }
    fleet.process("controller").wait_for_line(&["change stored", "admin", "Agent/hub created"])?;
    let log = fleet.process("controller").log();
    assert!(!log.contains("a long password") && !log.contains(token.stdout.trim()));
    Ok(())
}
