//! Running a controller for years: replicas, backups, full disks and upgrades.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod backup;
mod formats;
mod full_disk;
mod new_fixture;
mod replicas;

use std::path::Path;

use selvedge_testkit::{Fleet, Result};
use serde_json::Value;

fn text(path: &Path) -> String {
    path.display().to_string()
}

/// The records of one kind that a controller has stored.
fn records(fleet: &Fleet, controller: &str, kind: &str) -> Result<Vec<Value>> {
    let backup = fleet.cli_at(controller, &["backup", "-"], "")?.ok()?.stdout;
    let lines: Vec<Value> = backup.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    Ok(lines.into_iter().filter(|line| line["kind"] == kind).collect())
}
