//! New programs that fail at each step, played by shell scripts. The old one serves on, and says why.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use selvedge_testkit::net::connect_echo;
use selvedge_testkit::process::run;
use selvedge_testkit::{Fleet, Flow, Result, Signal, wait_until};
use serde_json::{Value, json};

use super::Site;
use crate::BIN;
use crate::health::Operator;

/// A site whose `office` was started by way of a link, which the test points at other programs.
struct Upgrade {
    site: Site,
    link: PathBuf,
    flow: Flow,
}

impl Upgrade {
    fn start() -> Result<Self> {
        let mut fleet = Fleet::start(BIN)?;
        let link = fleet.dir("selvedge");
        symlink(BIN, &link)?;
        fleet.set_program("office", &link);
        let unused = (fleet.ip("backend"), 9).into();
        let site = Site::on(fleet, unused)?;
        Ok(Self { flow: Flow::start(site.echo)?, site, link })
    }

    /// The new program sends `answers`, and then runs `script`. Its socket is its standard input.
    fn install(&self, answers: &[Value], script: &str) -> Result<()> {
        let [packets, text] = ["packets", "script"].map(|name| self.site.fleet.dir(name));
        fs::write(&packets, answers.iter().flat_map(packet).collect::<Vec<u8>>())?;
        let pid = self.site.fleet.dir("pid");
        let start = format!("echo $$ > '{}'\ncat '{}' >&0", pid.display(), packets.display());
        fs::write(&text, format!("#!/bin/sh\n{start}\n{script}\n"))?;
        // By another process: a file that this one's children inherit open could not be run.
        run(std::process::Command::new("install").arg(text).arg(&self.link)).map(drop)
    }

    fn fails_with(&mut self, words: &[&str]) -> Result<()> {
        self.site.fleet.process("office").signal(Signal::HUP)?;
        self.site.fleet.wait_for_problem("handoverFailed", &[&["office"], words].concat())?;
        self.flow.wait_for_progress()?;
        connect_echo(self.site.echo).map(drop)
    }

    fn the_hung_program_is_killed(&self) -> Result<()> {
        let pid = fs::read_to_string(self.site.fleet.dir("pid"))?;
        wait_until("the new program to go", || !PathBuf::from("/proc").join(pid.trim()).exists())
    }

    fn succeeds(self) -> Result<()> {
        fs::remove_file(&self.link)?;
        symlink(BIN, &self.link)?;
        self.site.fleet.process("office").hand_over()?;
        wait_until("the problem to end", || {
            let problems = self.site.fleet.problems();
            problems.is_ok_and(|all| all.iter().all(|it| it["kind"] != "handoverFailed"))
        })?;
        self.flow.finish().map(drop)
    }
}

fn packet(message: &Value) -> Vec<u8> {
    let message = message.to_string().into_bytes();
    let header = [message.len() as u64, 0, 0, 0].map(u64::to_be_bytes);
    [header.as_flattened(), &message].concat()
}

fn hello(format: u32) -> Value {
    json!({"type": "hello", "formats": [format], "release": "9.0.0"})
}

/// Reads until the old program has sent the message of this type.
fn after(message: &str, script: &str) -> String {
    format!("LC_ALL=C grep -qaF '\"type\":\"{message}\"'\n{script}")
}

#[test]
fn a_program_that_is_missing_crashes_or_has_a_newer_format() -> Result<()> {
    let (mut upgrade, ready) = (Upgrade::start()?, json!({"type": "ready"}));
    fs::remove_file(&upgrade.link)?;
    upgrade.fails_with(&["cannot start", "No such file"])?;
    upgrade.install(&[], "kill -9 $$")?;
    upgrade.fails_with(&["ended while starting"])?;
    upgrade.install(&[hello(2)], "exec sleep 600")?;
    upgrade.fails_with(&["release 9.0.0 reads the state formats [2]"])?;
    upgrade.install(&[hello(1)], &after("offer", "kill -9 $$"))?;
    upgrade.fails_with(&["ended while reading the settings"])?;
    upgrade.install(&[hello(1), ready.clone()], &after("snapshot", "kill -9 $$"))?;
    upgrade.fails_with(&["ended while taking the connections"])?;
    upgrade.install(&[hello(1), ready.clone(), ready], "exec cat > /dev/null")?;
    upgrade.fails_with(&["makes no sense while taking the connections"])?;
    upgrade.succeeds()
}

#[test]
fn a_program_that_hangs_as_it_starts() -> Result<()> {
    let mut upgrade = Upgrade::start()?;
    fs::remove_file(&upgrade.link)?;
    upgrade.install(&[], "exec sleep 600")?;
    upgrade.fails_with(&["hung for 20 s while starting"])?;
    upgrade.the_hung_program_is_killed()?;
    upgrade.succeeds()
}

#[test]
fn a_program_that_hangs_as_it_reads_the_settings() -> Result<()> {
    let mut upgrade = Upgrade::start()?;
    fs::remove_file(&upgrade.link)?;
    upgrade.install(&[hello(1)], &after("offer", "exec sleep 600"))?;
    upgrade.fails_with(&["hung for 20 s while reading the settings"])?;
    upgrade.the_hung_program_is_killed()?;
    upgrade.succeeds()
}

#[test]
fn a_program_that_hangs_in_the_pause() -> Result<()> {
    let mut upgrade = Upgrade::start()?;
    fs::remove_file(&upgrade.link)?;
    upgrade.install(&[hello(1), json!({"type": "ready"})], &after("snapshot", "exec sleep 600"))?;
    upgrade.fails_with(&["hung for 10 s while taking the connections"])?;
    upgrade.the_hung_program_is_killed()?;
    upgrade.succeeds()
}

#[test]
fn sigterm_does_not_wait_for_a_program_that_hangs() -> Result<()> {
    // Whether the supervisor is itself in charge, and what the new program says before it hangs.
    for (is_first, answers) in [(false, vec![]), (true, vec![hello(1)])] {
        let upgrade = Upgrade::start()?;
        let (fleet, hung) = (&upgrade.site.fleet, upgrade.site.fleet.dir("hung"));
        if !is_first {
            fleet.process("office").hand_over()?;
        }
        fs::remove_file(&upgrade.link)?;
        let hang = format!("touch '{}'\nexec sleep 600", hung.display());
        upgrade.install(&answers, &if is_first { after("offer", &hang) } else { hang })?;
        fleet.process("office").signal(Signal::HUP)?;
        wait_until("the new program to hang", || hung.exists())?;
        fleet.stop("office")?;
        assert_eq!(fleet.process("office").lines_with(&["hung for"]), [""; 0]);
    }
    Ok(())
}
