//! Nodes whose clocks are wrong.

use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use selvedge_testkit::mesh::replace_file;
use selvedge_testkit::process::faketime_library;
use selvedge_testkit::{Process, Result};

use super::managed::{Branch, Headquarters};

/// A wall clock that libfaketime shows to an agent, and that can be set while it runs.
struct Clock(PathBuf);

impl Clock {
    fn set(&self, seconds_ahead: i64) -> Result<()> {
        replace_file(&self.0, format!("{seconds_ahead:+}\n"))
    }

    fn set_to_1970(&self) -> Result<()> {
        self.set(3600 - i64::try_from(UNIX_EPOCH.elapsed()?.as_secs())?)
    }

    fn run_agent(&self, headquarters: &Headquarters, branch: &Branch) -> Result<Process> {
        let library = faketime_library()?;
        let env = [
            ("LD_PRELOAD", &*library),
            ("FAKETIME_TIMESTAMP_FILE", &self.0.display().to_string()),
            ("FAKETIME_NO_CACHE", "1"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        ];
        headquarters.run_agent(branch, &env)
    }
}

#[test]
#[ignore = "needs root, iproute2, nftables and faketime"]
fn a_clock_that_is_five_minutes_off_does_no_harm() -> Result<()> {
    let headquarters = Headquarters::start()?;
    for (name, seconds_ahead) in [("slow", -300), ("fast", 300)] {
        let (branch, clock) =
            (headquarters.branch(name)?, Clock(headquarters.dir.path().join("clock")));
        clock.set(seconds_ahead)?;
        let _agent = clock.run_agent(&headquarters, &branch)?;
        branch.wait_for_echo(0)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs root, iproute2, nftables and faketime"]
fn a_clock_in_1970_is_named_and_the_node_recovers_once_it_is_set() -> Result<()> {
    let headquarters = Headquarters::start()?;
    let (branch, clock) =
        (headquarters.branch("edge")?, Clock(headquarters.dir.path().join("clock")));
    clock.set_to_1970()?;
    let agent = clock.run_agent(&headquarters, &branch)?;
    agent.wait_for_line(&["clock", "1970"])?;
    clock.set(0)?;
    branch.wait_for_echo(0)?;

    // A reboot without a battery: now the link meets the wrong clock too.
    agent.wait_for_line(&["plan stored"])?;
    drop(agent);
    clock.set_to_1970()?;
    let agent = clock.run_agent(&headquarters, &branch)?;
    agent.wait_for_line(&["link", "clock"])?;
    headquarters.add_echo("later")?;
    clock.set(0)?;
    branch.wait_for_echo(1)
}
