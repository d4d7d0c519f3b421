//! Standalone routers, as real processes on config files.

mod bridges;
mod failover;
mod files;
mod guards;
mod lanes;
mod real_clients;
mod reload;
mod routing;
mod spread;
mod visitor;

use std::net::SocketAddr;

use selvedge_testkit::mesh::wait_for_echo;
use selvedge_testkit::{Backend, Mesh, Result};

use crate::BIN;

/// The edges `near` and `far` on one `hub`, with an echo behind `far`.
struct Chain {
    mesh: Mesh,
    /// The listener on `near` that leads to the echo.
    echo: SocketAddr,
    _backend: Backend,
}

impl Chain {
    fn with_policy() -> Result<Self> {
        Self::declare(Mesh::with_policy(BIN)?)
    }

    fn open() -> Result<Self> {
        Self::declare(Mesh::open(BIN)?)
    }

    fn declare(mut mesh: Mesh) -> Result<Self> {
        mesh.interior("hub", &[])?;
        mesh.edge("near", &["hub"])?;
        mesh.edge("far", &["hub"])?;
        let backend = Backend::echo(mesh.spare_ip())?;
        let echo = mesh.bridge("echo", "near", "far", backend.address())?;
        Ok(Self { mesh, echo, _backend: backend })
    }

    /// Declares a further address from `near` to `far`.
    fn bridge(&mut self, address: &str, backend: SocketAddr) -> Result<SocketAddr> {
        self.mesh.bridge(address, "near", "far", backend)
    }

    fn start(&mut self) -> Result<()> {
        self.mesh.start()?;
        wait_for_echo(self.echo)
    }

    fn links_lost(&self) -> usize {
        ["near", "hub", "far"].iter().map(|name| self.mesh[name].links_lost()).sum()
    }
}
