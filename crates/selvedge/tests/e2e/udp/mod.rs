//! UDP Services.

mod fleet;
mod flows;
mod real_clients;

use std::net::SocketAddr;

use selvedge_testkit::udp::{UdpEcho, wait_for_echo};
use selvedge_testkit::{Mesh, Result, free_address};

use crate::BIN;

/// The edges `near` and `far` on one `hub`, with a UDP echo behind `far`.
struct Chain {
    mesh: Mesh,
    /// The listener on `near` that leads to the echo.
    front: SocketAddr,
    /// Where `near` serves its metrics.
    metrics: SocketAddr,
    echo: UdpEcho,
}

impl Chain {
    fn declare() -> Result<Self> {
        let mut mesh = Mesh::with_policy(BIN)?;
        let echo = UdpEcho::start(mesh.spare_ip())?;
        mesh.interior("hub", &[])?;
        mesh.edge("far", &["hub"])?.serve_udp("echo", echo.address());
        let near = mesh.edge("near", &["hub"])?;
        let (front, metrics) = (near.listen_udp("echo")?, free_address(near.ip)?);
        near.args = vec![format!("--metrics-listen={metrics}")];
        Ok(Self { mesh, front, metrics, echo })
    }

    fn start(mut self) -> Result<Self> {
        self.mesh.start()?;
        wait_for_echo(self.front).map(|()| self)
    }

    fn metric(&self, series: &str) -> Result<f64> {
        crate::health::metrics::value(self.metrics, series)
    }

    fn dropped(&self, cause: &str) -> Result<f64> {
        self.metric(&format!("router_datagrams_dropped_total{{cause=\"{cause}\"}}"))
    }
}
