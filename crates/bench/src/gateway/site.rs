//! A real controller and agents, with a gateway on the hub.

use std::net::SocketAddr;

use anyhow::Result;
use selvedge_testkit::{Fleet, free_address};

use crate::Settings;

/// Where the tenants' Services are served.
#[derive(Clone, Copy)]
pub enum Place {
    SameNode,
    AcrossLink,
}

pub struct Site {
    pub gateway: SocketAddr,
    fleet: Fleet,
}

impl Site {
    /// The tenants are `tenant-0` and so on, and each one's API is `backend`.
    pub fn start(
        settings: &Settings,
        threads: usize,
        tenants: usize,
        place: Place,
        backend: SocketAddr,
    ) -> Result<Self> {
        let mut fleet = Fleet::start(&settings.binary)?;
        let gateway = free_address(fleet.ip("hub"))?;
        let mut yaml = fleet.hub_yaml("hub") + &fleet.edge_yaml("edge", &[]);
        yaml += &format!(
            "apiVersion: selvedge.dev/v1\nkind: TFRCluster\nmetadata: {{name: main}}\n\
             spec: {{ingress: {{port: {}, tenantLimits: {{connections: 100000}}}}}}\n---\n",
            gateway.port()
        );
        let node = match place {
            Place::SameNode => "hub",
            Place::AcrossLink => "edge",
        };
        let (host, port) = (backend.ip(), backend.port());
        for index in 0..tenants {
            yaml += &format!(
                "apiVersion: selvedge.dev/v1\nkind: TFRTenant\nmetadata: {{name: tenant-{index}}}\n\
                 spec: {{}}\n---\n\
                 apiVersion: iofog.org/v3\nkind: Service\nmetadata: {{name: tfrobot-http}}\n\
                 spec: {{tenant: tenant-{index}, type: agent, resource: {node}, \
                 targetHost: {host}, targetPort: {port}}}\n---\n"
            );
        }
        fleet.apply(&yaml)?;
        fleet.join_with("hub", &[&format!("--gateway-threads={threads}")], &[])?;
        if let Place::AcrossLink = place {
            fleet.join("edge")?;
            fleet.settle()?;
        }
        Ok(Self { gateway, fleet })
    }

    /// Of the agent that holds the gateway and the hub's router.
    pub fn rss(&self) -> Result<u64> {
        self.fleet.process("hub").rss()
    }
}
