//! SIGTERM and a start, with a connection held open. The benchmark `restart` times it.

use selvedge_testkit::Result;
use selvedge_testkit::net::{connect_echo, echoes, expect_reset};

use crate::sites::{NODES, ThreeSites, wait_for_echo};

#[test]
fn a_held_connection_keeps_no_node_from_stopping_and_serving_again() -> Result<()> {
    let ThreeSites { mut fleet, backend: _backend, front } = ThreeSites::start()?;
    fleet.kill_controller()?;
    for node in NODES {
        let held = connect_echo(front)?;
        fleet.stop(node)?;
        fleet.start_agent(node)?;
        wait_for_echo(front)?;
        // It only crosses the hub.
        if node == "hub" { echoes(&held) } else { expect_reset(&held) }?;
    }
    Ok(())
}
