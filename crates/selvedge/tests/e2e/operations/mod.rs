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

/// A node writes down the controller's URLs in the background.
fn wait_until_kept(fleet: &Fleet, node: &str, controller: &str) -> Result<()> {
    let host = format!("//{}:", fleet.ip(controller));
    selvedge_testkit::wait_until(&format!("{node} to keep the URL of {controller}"), || {
        let urls = std::fs::read_to_string(fleet.dir(node).join("controllers"));
        urls.is_ok_and(|urls| urls.contains(&host))
    })
}
