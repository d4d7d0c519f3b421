use std::process::Command;

use selvedge_testkit::{Process, Result, free_address};

use super::{Site, service};

/// Longer than the gateway's limit for a request head, and than the age at which it retires a
/// backend connection.
const QUIET_SECONDS: &str = "12";

fn peer(args: &[&str]) -> Result<Process> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/gateway/socketio_peer.py");
    Process::spawn(args[0], Command::new("python3").arg(script).args(args))
}

#[test]
#[ignore = "needs python3 with the packages of tests/e2e/gateway/requirements.txt"]
fn real_socket_io_sessions_stay_on_their_robot_by_every_transport_and_identifier() -> Result<()> {
    let site = Site::start(&["a"])?;
    let mut robots = Vec::new();
    for id in ["r1", "r2"] {
        let address = free_address(site.fleet.ip("backends"))?;
        let robot = peer(&["robot", id, &address.ip().to_string(), &address.port().to_string()])?;
        robot.wait_for_line(&["Uvicorn running"])?;
        site.fleet.apply(&service(&format!("tf-robot-{id}"), "a", address))?;
        robots.push(robot);
    }
    let log = peer(&["client", &format!("http://{}", site.gateway), QUIET_SECONDS])?.finish()?;
    assert_eq!(log.matches("passed:").count(), 2 * 3 * 3, "{log}");
    Ok(())
}
