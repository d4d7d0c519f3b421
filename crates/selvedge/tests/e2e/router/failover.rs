//! Streams outlive the links and hubs that carry them. The benchmark measures the pauses.

use std::net::Shutdown;

use selvedge_testkit::backend::ManualBackend;
use selvedge_testkit::mesh::TwoHubs;
use selvedge_testkit::net::{connect_echo, echoes};
use selvedge_testkit::{Backend, Flow, Loopback, Pattern, Result, Signal, connect};

use super::Chain;
use crate::BIN;

#[test]
fn a_stream_survives_the_death_of_its_hub_again_and_again() -> Result<()> {
    let echo = Backend::echo(Loopback::random().ip(1))?;
    let mut fabric = TwoHubs::start(BIN, echo.address())?;
    let (mut flow, quiet) = (Flow::start(fabric.front)?, connect_echo(fabric.front)?);
    for _ in 0..6 {
        let hub = fabric.hub_in_use()?;
        fabric.mesh[hub].process().kill()?;
        flow.wait_for_progress()?;
        fabric.revive(hub)?;
    }
    echoes(&quiet)?;
    assert_eq!(echo.accepted(), 2, "a resumed stream must not dial the backend again");
    flow.finish().map(drop)
}

#[test]
fn a_stream_leaves_a_frozen_hub_again_and_again() -> Result<()> {
    let echo = Backend::echo(Loopback::random().ip(1))?;
    let fabric = TwoHubs::start(BIN, echo.address())?;
    let mut flow = Flow::start(fabric.front)?;
    for round in 1..=3 {
        let hub = fabric.mesh[fabric.hub_in_use()?].process();
        hub.signal(Signal::STOP)?;
        // Opened before the freeze is noticed, so its opening may be stuck in the hub.
        let newcomer = connect_echo(fabric.front)?;
        flow.wait_for_progress()?;
        // The hub now delivers the stale bytes and openings that it held.
        hub.signal(Signal::CONT)?;
        flow.wait_for_progress()?;
        echoes(&newcomer)?;
        assert_eq!(echo.accepted(), 1 + round, "a connection reached the backend twice");
    }
    assert_eq!(fabric.mesh["near"].links_lost(), 0, "traffic must move before the link is dropped");
    flow.finish().map(drop)
}

#[test]
fn a_transfer_at_full_speed_survives_with_its_windows_full() -> Result<()> {
    const PART: u64 = 8 * 1024 * 1024;
    const KILLS: u64 = 4;
    let backend = ManualBackend::start(Loopback::random().ip(1))?;
    let mut fabric = TwoHubs::start(BIN, backend.address())?;
    let (client, server) = (connect(fabric.front)?, backend.accept()?);
    let sender = std::thread::spawn(move || Pattern::new(5).send(client, PART * (KILLS + 1)));
    let mut pattern = Pattern::new(5);
    // Taking turns, every kill after the first hits the hub in use.
    for hub in TwoHubs::HUBS.iter().cycle().take(KILLS as usize) {
        pattern.expect(&server, PART / 2)?;
        fabric.mesh[hub].process().kill()?;
        pattern.expect(&server, PART / 2)?;
        fabric.revive(hub)?;
    }
    assert_eq!(pattern.check_to_end(&server, |_| {})?, PART);
    sender.join().unwrap()
}

#[test]
fn open_and_half_closed_streams_survive_a_restart_of_the_only_hub() -> Result<()> {
    let mut chain = Chain::with_policy()?;
    let backend = ManualBackend::start(chain.mesh.spare_ip())?;
    let front = chain.bridge("manual", backend.address())?;
    chain.start()?;
    let mut flow = Flow::start(chain.echo)?;
    for _ in 0..3 {
        let (client, server) = (connect(front)?, backend.accept()?);
        client.shutdown(Shutdown::Write)?;
        assert_eq!(Pattern::new(0).check_to_end(&server, |_| {})?, 0);

        // The whole reply and its end are written while there is no hub.
        chain.mesh["hub"].process().kill()?;
        Pattern::new(2).send(&server, 30_000)?;
        drop(server);
        chain.mesh.launch("hub")?;
        assert_eq!(Pattern::new(2).check_to_end(&client, |_| {})?, 30_000);
        flow.wait_for_progress()?;
    }
    flow.finish().map(drop)
}

#[test]
fn a_stream_survives_cuts_of_either_link() -> Result<()> {
    let mut chain = Chain::with_policy()?;
    let relays = [chain.mesh.relay("near", "hub")?, chain.mesh.relay("far", "hub")?];
    chain.start()?;
    let mut flow = Flow::start(chain.echo)?;
    for relay in relays.iter().cycle().take(6) {
        let links = relay.accepted();
        relay.cut();
        flow.wait_for_progress()?;
        assert!(relay.accepted() > links);
    }
    flow.finish().map(drop)
}
