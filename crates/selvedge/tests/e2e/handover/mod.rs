//! SIGHUP hands a node to a new process, and its connections carry on.

mod failures;
mod process;
mod real_clients;
mod router;
mod stalled;
mod streams;

use std::net::SocketAddr;

use selvedge_testkit::mesh::wait_for_echo;
use selvedge_testkit::{Backend, Fleet, Result};

use crate::BIN;

const NODES: [&str; 3] = ["office", "hub", "plant"];

/// `office` reaches two Services on `plant`, through `hub`.
struct Site {
    fleet: Fleet,
    /// Leads to the backend that the test gave.
    front: SocketAddr,
    echo: SocketAddr,
    _echo: Backend,
}

impl Site {
    fn start(backend: SocketAddr) -> Result<Self> {
        Self::on(Fleet::start(BIN)?, backend)
    }

    fn on(mut fleet: Fleet, backend: SocketAddr) -> Result<Self> {
        let echo = Backend::echo(fleet.ip("backend"))?;
        let yaml = [
            fleet.hub_yaml("hub"),
            fleet.edge_yaml("plant", &[]),
            fleet.edge_yaml("office", &["echo", "work"]),
            fleet.service_yaml("echo", "plant", echo.address()),
            fleet.service_yaml("work", "plant", backend),
        ];
        fleet.apply(&yaml.concat())?;
        ["hub", "plant", "office"].into_iter().try_for_each(|name| fleet.join(name))?;
        let (front, echo_front) = (fleet.front("office", "work")?, fleet.front("office", "echo")?);
        wait_for_echo(echo_front)?;
        fleet.settle()?;
        Ok(Self { fleet, front, echo: echo_front, _echo: echo })
    }
}
