//! The fleet that most tests of the controller, the agent and the command line start from.

use std::net::{SocketAddr, TcpStream};

use selvedge_testkit::net::{connect, echoes, read_line};
use selvedge_testkit::{Backend, Fleet, Result, ensure, retry, wait_until};
use serde_json::Value;

use crate::BIN;

pub const NODES: [&str; 3] = ["hub", "plant", "office"];
/// The part of an agent's `spec` that makes it an interior.
pub const INTERIOR: &str =
    "routerConfig: {routerMode: interior, edgeRouterPort: 45671, interRouterPort: 55671}";

/// `office` reaches the Service `echo` at `plant`, through `hub`.
pub struct ThreeSites {
    pub fleet: Fleet,
    pub backend: Backend,
    /// The Service's port at `office`.
    pub front: SocketAddr,
}

impl ThreeSites {
    pub fn start() -> Result<Self> {
        Self::on(Fleet::start(BIN)?)
    }

    /// `fleet` has its controller running.
    pub fn on(mut fleet: Fleet) -> Result<Self> {
        let backend = Backend::echo(fleet.ip("backend"))?;
        let yaml = [
            fleet.hub_yaml("hub"),
            fleet.edge_yaml("plant", &[]),
            fleet.edge_yaml("office", &["echo"]),
            fleet.service_yaml("echo", "plant", backend.address()),
        ];
        fleet.apply(&yaml.concat())?;
        for node in NODES {
            fleet.join(node)?;
        }
        let front = fleet.front("office", "echo")?;
        wait_for_echo(front)?;
        // Each join changes the hub's plan, and tests go on to restart nodes from their disks.
        fleet.settle()?;
        Ok(Self { fleet, backend, front })
    }
}

pub fn wait_for_echo(front: SocketAddr) -> Result<()> {
    retry(&format!("an echo through {front}"), || echoes(&connect(front)?))
}

pub fn wait_until_closed(front: SocketAddr) -> Result<()> {
    wait_until(&format!("{front} to close"), || TcpStream::connect(front).is_err())
}

/// The name of the [`Backend::named`] that a new connection reaches.
pub fn who_answers(front: SocketAddr) -> Result<String> {
    read_line(&connect(front)?)
}

/// Waits until `selvedge describe KIND NAME` prints a line with every one of `words`.
pub fn wait_for_description(fleet: &Fleet, kind: &str, name: &str, words: &[&str]) -> Result<()> {
    retry(&format!("{words:?} in the description of {name}"), || {
        let text = fleet.cli(&["describe", kind, name])?.ok()?.stdout;
        ensure!(text.lines().any(|line| words.iter().all(|word| line.contains(word))), "{text}");
        Ok(())
    })
}

pub fn list(fleet: &Fleet, kind: &str) -> Result<Value> {
    Ok(serde_json::from_str(&fleet.cli(&["get", kind, "-o", "json"])?.ok()?.stdout)?)
}
