//! The program as it is installed, with no checkout beside it.

use std::fs;
use std::path::Path;
use std::process::Command;

use selvedge_testkit::process::run;
use selvedge_testkit::{Fleet, Process, Result, Signal};

use crate::BIN;
use crate::up::{at_own_addresses, up};

const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

#[test]
fn every_example_is_in_the_program() -> Result<()> {
    let examples: Vec<_> =
        fs::read_dir(Path::new(PROJECT).join("examples"))?.collect::<Result<_, _>>()?;
    assert!(!examples.is_empty());
    for path in examples.iter().map(fs::DirEntry::path) {
        let printed = run(Command::new(BIN).arg("example").args(path.file_stem()))?;
        assert_eq!(printed, fs::read_to_string(&path)?);
    }
    Ok(())
}

#[test]
fn bash_completes_a_command_and_a_flag() -> Result<()> {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(selvedge "$@"); COMP_CWORD=$#
        _selvedge selvedge "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    let complete = |words: &[&str]| run(Command::new("bash").args(["-c", script, BIN]).args(words));
    assert_eq!(complete(&["inv"])?.trim(), "invite");
    assert_eq!(complete(&["apply", "--dr"])?.trim(), "--dry-run");
    Ok(())
}

#[test]
#[ignore = "needs util-linux's script, for a terminal"]
fn waiting_names_the_slow_node_on_a_terminal() -> Result<()> {
    let mut fleet = Fleet::start(BIN)?;
    fleet.apply(&fleet.hub_yaml("hub"))?;
    fleet.join("hub")?;
    fleet.process("hub").signal(Signal::STOP)?;
    let file = fleet.dir("more.yaml");
    fs::write(&file, fleet.service_yaml("late", "hub", (fleet.ip("backend"), 9).into()))?;

    let mut terminal = Command::new("script");
    terminal.args(["-qfec", r#"stty cols 200; "$BIN" apply --wait -f "$FILE""#, "/dev/null"]);
    terminal.env("BIN", BIN).env("FILE", &file).env("TERM", "xterm").env("SHELL", "/bin/sh");
    terminal.env("SELVEDGE_CONFIG", fleet.dir("controller").join("admin.yaml"));
    let waiting = Process::spawn_with_input("apply", &mut terminal)?;
    waiting.wait_for_line(&["To go: 1. hub"])?;
    fleet.process("hub").signal(Signal::CONT)?;
    waiting.finish().map(drop)
}

#[test]
#[ignore = "needs dpkg-dev and systemd"]
fn the_debian_package_has_sound_units_and_runs_a_fleet() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let root = scratch.path().join("root");
    let mut build = Command::new(Path::new(PROJECT).join("packaging/debian/build"));
    build.arg(BIN).arg(scratch.path()).env("DPKG_DEB_COMPRESSOR_TYPE", "none");
    let package = run(&mut build)?;
    run(Command::new("dpkg-deb").arg("--extract").arg(package.trim()).arg(&root))?;

    // What the package depends on for a reload.
    run(Command::new("install").args(["-D", "/bin/true"]).arg(root.join("bin/kill")))?;
    for role in ["agent", "controller"] {
        let mut verify = Command::new("systemd-analyze");
        verify.args(["verify", "--man=no", "--recursive-errors=no", "--root"]).arg(&root);
        run(verify.arg(format!("selvedge-{role}.service")))?;
    }

    let fleet = Fleet::prepare(root.join("usr/bin/selvedge"))?;
    let example = fleet.cli(&["example", "hello"])?.ok()?.stdout;
    let up = up(&fleet, &at_own_addresses(&fleet, &example))?;
    up.wait_for_line(&["Hello from dashboard on plant"]).map(drop)
}
