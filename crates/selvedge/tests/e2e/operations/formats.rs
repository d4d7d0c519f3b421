//! What earlier releases stored still opens, and what later ones store is refused.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use selvedge_testkit::postgres::{psql, sql};
use selvedge_testkit::process::run;
use selvedge_testkit::{Backend, Fleet, Postgres, Result, connect, ensure, retry};
use serde_json::Value;

use super::text;
use crate::BIN;
use crate::sites::{list, wait_for_echo};

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/operations/fixtures");
pub const PASSWORD: &str = "only-a-fixture";

fn fixtures() -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(FIXTURES)? {
        found.extend(Some(entry?.path()).filter(|path| path.is_dir()));
    }
    ensure!(!found.is_empty(), "there are no fixtures");
    Ok(found)
}

/// Leaves out subdirectories.
pub fn copy_files(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.path().is_file() {
            fs::write(to.join(entry.file_name()), fs::read(entry.path())?)?;
        }
    }
    Ok(())
}

/// Checks the running controller, and then runs the fixture's hub and a new node under it.
fn holds_the_fleet(mut fleet: Fleet, fixture: &Path) -> Result<()> {
    let known: Value = serde_json::from_slice(&fs::read(fixture.join("known.json"))?)?;
    let again = fleet.cli(&["apply", "-f", &text(&fixture.join("fleet.yaml"))])?.ok()?.stdout;
    // Format 1 had Services open on the hub, which the same file now closes.
    let (changes, closed) = again.split_once("\nPorts that ").unwrap_or((&again, ""));
    assert_eq!(closed.contains("the network"), fixture.ends_with("0.1.0"), "{again}");
    let unchanged = changes.lines().find_map(|it| it.strip_suffix(" unchanged")?.parse().ok());
    assert!(changes.lines().count() + unchanged.unwrap_or(0) > 10, "{again}");
    for line in changes.lines().filter(|line| !line.ends_with("unchanged")) {
        let name = line.strip_prefix("Service/").and_then(|it| it.strip_suffix(" updated"));
        assert!(line.is_empty() || name.is_some_and(|name| closed.contains(name)), "{again}");
    }
    let services = list(&fleet, "services")?;
    for (now, then) in
        services.as_array().unwrap().iter().zip(known["services"].as_array().unwrap())
    {
        assert_eq!((&now["name"], &now["bridgePort"]), (&then[0], &then[1]));
    }
    assert!(fleet.get("agent", "stolen")?["revokedAt"].is_i64());

    let url = format!("https://{}", fleet.controller_address());
    let ca = text(&fleet.dir("controller").join("ca.crt"));
    let login = ["login", &url, "--ca", &ca, "--username", "dana", "--password-stdin"];
    fs::create_dir(fleet.dir("guest"))?;
    fleet.cli_at("guest", &login, PASSWORD)?.ok()?;
    let with_token = |name: &str, args: &[&str]| {
        let config = fs::read_to_string(fleet.dir("controller").join("admin.yaml"))?;
        let own = config.lines().find(|line| line.starts_with("token:")).unwrap();
        let config = config.replace(own, &format!("token: {}", known[name]));
        fs::write(fleet.dir("guest").join("admin.yaml"), config)?;
        fleet.cli_at("guest", args, "")
    };
    with_token("viewerToken", &["get", "agents"])?.ok()?;
    with_token("viewerToken", &["backup", "-"])?.refused(&["role admin"])?;
    with_token("expiredToken", &["get", "agents"])?.refused(&["expired"])?;

    let backend = Backend::echo(fleet.ip("backend"))?;
    let meter = fleet.service_yaml("meter", "mill", backend.address());
    fleet.apply(&[fleet.hub_yaml("hub"), meter].concat())?;
    copy_files(&fixture.join("hub"), &fleet.dir("hub"))?;
    fleet.start_agent_with("hub", &["--controller", &url])?;
    fleet.join("mill")?;
    wait_for_echo(fleet.front("hub", "meter")?)
}

pub fn opens_in_sqlite(fixture: &Path) -> Result<()> {
    let mut fleet = Fleet::prepare(BIN)?;
    copy_files(fixture, &fleet.dir("controller"))?;
    fleet.start_controller_with(&[])?;
    holds_the_fleet(fleet, fixture)
}

#[test]
fn a_sqlite_database_opens() -> Result<()> {
    fixtures()?.iter().try_for_each(|fixture| opens_in_sqlite(fixture))
}

#[test]
#[ignore = "needs root and postgresql"]
fn a_postgres_database_opens_and_a_newer_one_is_refused() -> Result<()> {
    let server = Postgres::start()?;
    for fixture in fixtures()? {
        let url = server.new_database()?;
        run(psql(&url).arg("-f").arg(fixture.join("postgres.sql")))?;
        let storage = ["--database", &url, "--key-file", &text(&fixture.join("master.key"))];
        let mut fleet = Fleet::prepare(BIN)?;
        fleet.start_controller_with(&storage)?;
        holds_the_fleet(fleet, &fixture)?;

        sql(&url, "INSERT INTO _sqlx_migrations VALUES (999, 'later', now(), true, '', 0)")?;
        let refusal = Fleet::start_with(BIN, &storage).err().unwrap().to_string();
        assert!(refusal.contains("format 999") && refusal.contains("upgrade"), "{refusal}");
    }
    Ok(())
}

#[test]
fn a_backup_restores_and_a_newer_one_is_refused() -> Result<()> {
    for fixture in fixtures()? {
        let mut fleet = Fleet::prepare(BIN)?;
        let backup = fs::read_to_string(fixture.join("backup.jsonl"))?;
        let restore = ["restore", "-", "--data-dir", &text(&fleet.dir("controller"))];
        let newer = backup.replacen("\"selvedgeBackup\":", "\"selvedgeBackup\":99", 1);
        fleet.cli_with_input(&restore, &newer)?.refused(&["format 99", "upgrade"])?;
        fleet.cli_with_input(&restore, &backup)?.ok()?;
        fleet.start_controller_with(&[])?;
        holds_the_fleet(fleet, &fixture)?;
    }
    Ok(())
}

#[test]
fn a_node_runs_from_its_directory_alone_and_refuses_a_newer_one() -> Result<()> {
    for fixture in fixtures()? {
        let mut fleet = Fleet::prepare(BIN)?;
        copy_files(&fixture.join("hub"), &fleet.dir("hub"))?;
        fleet.start_agent("hub")?;
        fleet.process("hub").wait_for_line(&["plan applied"])?;
        let links = SocketAddr::new(fleet.ip("hub"), 45671);
        retry("the hub to listen", || connect(links))?;

        for name in ["plan", "identity"] {
            fleet.kill("hub")?;
            let path = fleet.dir("hub").join(name);
            let newer = fs::read_to_string(&path)?.replacen("\"format\":", "\"format\":99", 1);
            fs::write(&path, newer)?;
            fleet.start_agent("hub")?;
            fleet.process("hub").wait_for_line(&[name, "format 99", "newer release"])?;
            assert!(connect(links).is_err());
        }
        assert!(!fleet.process("hub").wait()?.success());
    }
    Ok(())
}
