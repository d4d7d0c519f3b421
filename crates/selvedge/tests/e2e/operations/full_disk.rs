//! A real file system that runs out of space.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::process::Command;

use selvedge_testkit::process::run;
use selvedge_testkit::{Fleet, Flow, Result};

use super::{records, text};
use crate::BIN;
use crate::sites::{ThreeSites, wait_for_description, wait_for_echo, wait_until_closed};

const DISK_BYTES: u64 = 8 << 20;

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(path: PathBuf) -> Result<Self> {
        fs::create_dir(&path)?;
        let size = format!("size={DISK_BYTES}");
        run(Command::new("mount").args(["-t", "tmpfs", "-o", &size, "small"]).arg(&path))?;
        Ok(Self(path))
    }

    fn fill(&self) -> Result<()> {
        let mut filler = File::options().create(true).append(true).open(self.0.join("filler"))?;
        let outcome = io::copy(&mut io::repeat(1).take(DISK_BYTES + 1), &mut filler);
        assert_eq!(outcome.map_err(|error| error.kind()), Err(ErrorKind::StorageFull));
        Ok(())
    }

    fn free(&self) -> Result<()> {
        Ok(fs::remove_file(self.0.join("filler"))?)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = run(Command::new("umount").arg("--lazy").arg(&self.0));
    }
}

#[test]
#[ignore = "needs root"]
fn a_controller_with_a_full_disk_refuses_changes_serves_on_and_loses_nothing() -> Result<()> {
    let mut fleet = Fleet::prepare(BIN)?;
    let disk = SmallDisk::mount(fleet.dir("controller"))?;
    fleet.start_controller_with(&[])?;
    let ThreeSites { mut fleet, backend, front } = ThreeSites::on(fleet)?;
    // Rebound, so that it is unmounted before the fleet's directory is removed.
    let disk = { disk };
    let flow = Flow::start(front)?;
    let backup = text(&disk.0.join("backup"));
    fleet.cli(&["backup", &backup])?.ok()?;
    let (saved, services) = (fs::read(&backup)?, records(&fleet, "controller", "service")?);

    let yaml = fleet.service_yaml("late", "plant", backend.address());
    for _before_and_after_a_crash in 0..2 {
        disk.fill()?;
        let refused = fleet.cli_with_input(&["apply", "-f", "-"], &yaml)?;
        refused.refused(&["not stored", "disk is full"])?;
        fleet.cli(&["backup", &backup])?.refused(&["No space left"])?;
        assert!(fs::read(&backup)? == saved);
        fleet.kill_controller()?;
        fleet.start_controller()?;
        fleet.settle()?;
        assert_eq!(records(&fleet, "controller", "service")?, services);
    }

    disk.free()?;
    fleet.apply(&yaml)?;
    fleet.kill_controller()?;
    fleet.start_controller()?;
    wait_for_echo(fleet.front("hub", "late")?)?;
    flow.finish().map(drop)
}

#[test]
#[ignore = "needs root"]
fn a_node_with_a_full_disk_keeps_its_invite_and_still_withdraws_access() -> Result<()> {
    let ThreeSites { mut fleet, backend: _backend, .. } = ThreeSites::start()?;
    let disk = SmallDisk::mount(fleet.dir("small"))?;
    fleet.apply(&fleet.edge_yaml("small", &["echo"]))?;
    let (front, invite) = (fleet.front("small", "echo")?, fleet.invite("small")?);
    disk.fill()?;
    fleet.begin_join_by("small", &invite)?.wait_for_line(&["No space left"])?;
    disk.free()?;
    fleet.begin_join_by("small", &invite)?;
    wait_for_echo(front)?;
    fleet.settle()?;

    let plan = || fs::read(disk.0.join("plan"));
    let before = plan()?;
    disk.fill()?;
    fleet.cli_with_input(&["apply", "-f", "-"], &fleet.edge_yaml("small", &[]))?.ok()?;
    wait_until_closed(front)?;
    wait_for_description(&fleet, "agent", "small", &["would lose the plan", "No space left"])?;
    assert!(plan()? == before);
    disk.free()?;
    selvedge_testkit::wait_until("the plan to be stored", || plan().is_ok_and(|now| now != before))
}
