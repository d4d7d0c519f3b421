//! Makes what `formats` opens. See `fixtures/README.md`.

use std::fs;
use std::path::Path;
use std::process::Command;

use selvedge_testkit::process::{faketime_library, run};
use selvedge_testkit::{Fleet, Postgres, Result};
use serde_json::json;
use tempfile::TempDir;

use super::formats::{FIXTURES, PASSWORD, copy_files, opens_in_sqlite};
use super::text;
use crate::BIN;
use crate::sites::list;

const FLEET: &str = include_str!("fixtures/fleet.yaml");
/// The URL that the hub keeps. Nothing can listen there.
const NOWHERE: &str = "https://127.0.0.1:0";

#[test]
#[ignore = "needs root, postgresql and faketime"]
fn what_this_release_stores_opens_ten_years_later() -> Result<()> {
    let scratch = TempDir::new()?;
    let fixture = match std::env::var_os("NEW_FIXTURE") {
        Some(name) => Path::new(FIXTURES).join(name),
        None => scratch.path().join("fixture"),
    };
    fs::create_dir(&fixture)?;
    make(&fixture)?;
    opens_in_sqlite(&fixture)
}

fn make(fixture: &Path) -> Result<()> {
    let mut fleet = Fleet::prepare(BIN)?;
    fleet.set_variable("LD_PRELOAD", &faketime_library()?);
    fleet.set_variable("FAKETIME", "-10y");
    fleet.set_variable("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    fleet.start_controller_with(&["--public-url", NOWHERE])?;
    let say = |fleet: &Fleet, line: &str| -> Result<String> {
        let words: Vec<_> = line.split(' ').collect();
        Ok(fleet.cli_with_input(&words, PASSWORD)?.ok()?.stdout.trim().to_owned())
    };

    fleet.apply(FLEET)?;
    fleet.apply(&fleet.edge_yaml("gone", &[]))?;
    say(&fleet, "delete agent gone")?;
    say(&fleet, "invite mill")?;
    say(&fleet, "revoke stolen")?;
    say(&fleet, "user create dana --role viewer --password-stdin")?;
    let viewer = say(&fleet, "token create --role viewer --name dashboard")?;
    let expired = say(&fleet, "token create --role admin --name contractor --days 30")?;
    let url = format!("https://{}", fleet.controller_address());
    fleet.join_with("hub", &["--controller", &url], &[])?;
    let known = json!({"viewerToken": viewer, "expiredToken": expired,
        "services": list(&fleet, "services")?.as_array().unwrap().iter()
            .map(|service| json!([service["name"], service["bridgePort"]])).collect::<Vec<_>>()});
    fs::write(fixture.join("known.json"), format!("{known:#}\n"))?;
    fs::write(fixture.join("fleet.yaml"), FLEET)?;

    let backup = text(&fixture.join("backup.jsonl"));
    fleet.cli(&["backup", &backup])?.ok()?;
    fleet.stop("hub")?;
    fleet.stop("controller")?;
    copy_files(&fleet.dir("hub"), &fixture.join("hub"))?;
    for name in ["controller.db", "master.key"] {
        fs::copy(fleet.dir("controller").join(name), fixture.join(name))?;
    }

    let server = Postgres::start()?;
    let url = server.url_through(server.address());
    let directory = text(&fleet.dir("controller"));
    fleet.cli(&["restore", &backup, "--data-dir", &directory, "--database", &url])?.ok()?;
    let dump = run(Command::new("pg_dump").args(["--no-owner", &url]))?;
    Ok(fs::write(fixture.join("postgres.sql"), dump)?)
}
