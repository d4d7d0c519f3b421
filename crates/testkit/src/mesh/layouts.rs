//! Fabrics that both the tests and the benchmark use.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Result, bail};
use selvedge_model::policy::Role;

use super::{Mesh, wait_for_echo};
use crate::network::{Host, Network, Uplink};
use crate::wait::retry;
use crate::{Backend, Relay};

/// The edges `near` and `far`, each linked to both of two hubs that are linked to each other.
pub struct TwoHubs {
    pub mesh: Mesh,
    /// The listener on `near` that leads to the backend behind `far`.
    pub front: SocketAddr,
    /// `near` dials each hub through one of these, which shows where its traffic goes.
    pub relays: [Relay; 2],
}

impl TwoHubs {
    pub const HUBS: [&str; 2] = ["hub-1", "hub-2"];

    pub fn start(binary: impl AsRef<Path>, backend: SocketAddr) -> Result<Self> {
        let [first, second] = Self::HUBS;
        let mut mesh = Mesh::with_policy(binary.as_ref())?;
        mesh.interior(first, &[])?;
        mesh.interior(second, &[first])?;
        mesh.edge("near", &[])?;
        mesh.edge("far", &Self::HUBS)?;
        let relays = [mesh.relay("near", first)?, mesh.relay("near", second)?];
        let front = mesh.bridge("service", "near", "far", backend)?;
        let echo = Backend::echo(mesh.spare_ip())?;
        let probe = mesh.bridge("probe", "near", "far", echo.address())?;
        mesh.start()?;
        wait_for_echo(probe)?;
        Ok(Self { mesh, front, relays })
    }

    /// The hub to which `near` sends a busy stream.
    pub fn hub_in_use(&self) -> Result<&'static str> {
        const FAR_MORE_THAN_CONTROL_FRAMES: u64 = 128 * 1024;
        let before = self.relays.each_ref().map(Relay::bytes);
        retry("a stream to show on one link", || {
            for (index, relay) in self.relays.iter().enumerate() {
                if relay.bytes() - before[index] > FAR_MORE_THAN_CONTROL_FRAMES {
                    return Ok(Self::HUBS[index]);
                }
            }
            bail!("both links are quiet")
        })
    }

    /// Starts a killed hub again, and waits until both edges are back on it.
    pub fn revive(&mut self, hub: &str) -> Result<()> {
        self.mesh.launch(hub)?;
        ["near", "far"].iter().try_for_each(|edge| self.mesh[hub].wait_for_link(edge, 1))
    }
}

/// The routers `near`, `hub` and `far`, each on a host of its own. Needs root.
pub struct Sites {
    pub mesh: Mesh,
    pub near: Host,
    pub hub: Host,
    pub far: Host,
    pub network: Network,
}

impl Sites {
    pub fn new(binary: impl AsRef<Path>, near: Uplink, far: Uplink) -> Result<Self> {
        let network = Network::new()?;
        let hub = network.host("hub", Uplink::DIRECT)?;
        let (near, far) = (network.host("near", near)?, network.host("far", far)?);
        let mut mesh = Mesh::with_policy(binary.as_ref())?;
        mesh.add("hub", Role::Interior, hub.ip, &[])?.namespace = Some(hub.namespace.clone());
        for (name, host) in [("near", &near), ("far", &far)] {
            mesh.add(name, Role::Edge, host.ip, &["hub"])?.namespace = Some(host.namespace.clone());
        }
        Ok(Self { mesh, near, hub, far, network })
    }

    /// Starts the routers. Returns the listener on `near` that leads to `backend` behind `far`.
    pub fn start(&mut self, backend: SocketAddr) -> Result<SocketAddr> {
        let front = self.mesh.bridge("service", "near", "far", backend)?;
        let echo = self.far.namespace.enter(|| Backend::echo(self.far.ip))?;
        let probe = self.mesh.bridge("probe", "near", "far", echo.address())?;
        self.mesh.start()?;
        self.near.namespace.enter(|| wait_for_echo(probe))?;
        Ok(front)
    }
}
