//! Real AMQP clients, from edge to hub to edge.

mod access;
pub mod client;
mod delivery;
mod faults;
mod proton;

use std::net::SocketAddr;

use selvedge_testkit::{Mesh, Result};

/// The edges `near`, `far` and `other` on one hub, and the plain AMQP port of each.
struct Star {
    mesh: Mesh,
    hub: SocketAddr,
    near: SocketAddr,
    far: SocketAddr,
    other: SocketAddr,
}

impl Star {
    fn declare() -> Result<Self> {
        let mut mesh = Mesh::with_policy(crate::BIN)?;
        let hub = mesh.interior("hub", &[])?.listen_amqp()?;
        let mut edge = |name| mesh.edge(name, &["hub"])?.listen_amqp();
        let (near, far, other) = (edge("near")?, edge("far")?, edge("other")?);
        Ok(Self { mesh, hub, near, far, other })
    }

    fn start() -> Result<Self> {
        let mut star = Self::declare()?;
        star.mesh.start()?;
        Ok(star)
    }
}

/// Runs a test's clients, and fails it if they hang.
fn run(clients: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    runtime.block_on(async { tokio::time::timeout(5 * selvedge_testkit::PATIENCE, clients).await? })
}
