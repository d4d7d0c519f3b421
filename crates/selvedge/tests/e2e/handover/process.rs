//! What a service manager sees: one process id, its exit status and its notifications.

use std::os::unix::net::UnixDatagram;

use selvedge_testkit::net::{connect_echo, echoes, expect_reset};
use selvedge_testkit::{
    Backend, Fleet, PATIENCE, Result, Signal, connect, ensure, retry, wait_until,
};

use super::{NODES, Site};
use crate::BIN;
use crate::health::Operator;

/// The exit status after which the packaged unit does not restart the agent.
const NEEDS_INVITE: i32 = 78;

#[test]
fn the_first_process_id_stands_for_the_node_after_handovers() -> Result<()> {
    let fleet = Fleet::start(BIN)?;
    let backend = Backend::echo(fleet.ip("backend"))?;
    let Site { mut fleet, echo, _echo, .. } = Site::on(fleet, backend.address())?;
    let handed_over_twice = |fleet: &Fleet| {
        let client = retry("a connection", || connect_echo(echo))?;
        (0..2).try_for_each(|_| fleet.process("office").hand_over())?;
        echoes(&client).map(|()| client)
    };

    let client = handed_over_twice(&fleet)?;
    let office = fleet.dir("office").display().to_string();
    fleet.cli(&["agent", "--data-dir", &office])?.refused(&["another agent is running"])?;
    let doctor = fleet.cli(&["doctor", "--data-dir", &office])?;
    assert!(doctor.stdout.contains("running, release"), "{doctor:?}");
    fleet.stop("office")?;
    expect_reset(&client)?;
    assert!(connect(echo).is_err());

    fleet.start_agent("office")?;
    let client = handed_over_twice(&fleet)?;
    fleet.kill("office")?;
    expect_reset(&client)?;
    wait_until("the port to close", || connect(echo).is_err())?;

    fleet.start_agent("office")?;
    handed_over_twice(&fleet)?;
    fleet.settle()?;
    fleet.wait_for_only(&[])?;
    retry("every node's release", || {
        let agents = fleet.cli(&["get", "agents"])?.ok()?.stdout;
        let versions =
            agents.lines().filter(|row| row.trim_end().ends_with(env!("CARGO_PKG_VERSION")));
        ensure!(agents.contains("VERSION") && versions.count() == NODES.len(), "{agents}");
        Ok(())
    })?;
    fleet.cli(&["revoke", "office"])?.ok()?;
    assert_eq!(fleet.process("office").wait()?.code(), Some(NEEDS_INVITE));
    fleet.start_agent("office")?;
    assert_eq!(fleet.process("office").wait()?.code(), Some(NEEDS_INVITE));
    Ok(())
}

#[test]
fn systemd_hears_when_each_server_is_ready_and_when_a_reload_is_over() -> Result<()> {
    let mut fleet = Fleet::prepare(BIN)?;
    let path = fleet.dir("notify");
    let manager = UnixDatagram::bind(&path)?;
    manager.set_read_timeout(Some(PATIENCE))?;
    let expect = |state: &str| -> Result<()> {
        let mut buffer = [0; 256];
        loop {
            match manager.recv(&mut buffer) {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                count => {
                    let said = String::from_utf8_lossy(&buffer[..count?]);
                    ensure!(said.starts_with(state), "{said:?} came in place of {state}");
                    return Ok(());
                }
            }
        }
    };
    fleet.set_variable("NOTIFY_SOCKET", &path.to_string_lossy());
    fleet.begin_replica("controller", &[])?;
    expect("READY=1")?;
    fleet.apply(&fleet.hub_yaml("hub"))?;

    fleet.begin_join("hub", &[], &[])?;
    expect("READY=1")?;
    fleet.process("hub").wait_for_line(&["plan applied"])?;
    fleet.process("hub").signal(Signal::HUP)?;
    expect("RELOADING=1")?;
    expect("READY=1")?;
    fleet.process("hub").wait_for_line(&["took over"]).map(drop)
}
