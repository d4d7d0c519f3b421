//! The same three hops, built from Selvedge or from one of its peers.

use std::net::SocketAddr;

use anyhow::Result;
use clap::ValueEnum;
use selvedge_testkit::mesh::wait_for_echo;
use selvedge_testkit::{Backend, Mesh, Process};

use super::haproxy;
use crate::Settings;
use crate::tools::is_installed;

pub const SELVEDGE: &str = "Selvedge";
pub const NODES: [&str; 3] = ["near", "hub", "far"];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Peer {
    /// Three HAProxies with mutual TLS 1.3
    Haproxy,
    /// Three skupper-routers, on Selvedge's config files
    Skrouterd,
    /// Three HAProxies without TLS: what relaying alone costs
    Plain,
}

impl Peer {
    pub fn installed() -> Vec<Self> {
        let wanted = |peer: &Self| *peer != Self::Skrouterd || is_installed("skrouterd");
        Self::value_variants().iter().copied().filter(wanted).collect()
    }

    fn name(self) -> &'static str {
        match self {
            Self::Haproxy => "HAProxy",
            Self::Skrouterd => "skupper-router",
            Self::Plain => "no TLS",
        }
    }
}

/// What the peers are tuned for. Selvedge always runs on its defaults.
#[derive(Clone, Copy)]
pub enum Aim {
    General,
    Bulk,
    Latency,
}

/// Selvedge, as `None`, and then the chosen peers.
pub fn contenders(settings: &Settings) -> Vec<(&'static str, Option<Peer>)> {
    let peers = settings.peers.iter().map(|peer| (peer.name(), Some(*peer)));
    [(SELVEDGE, None)].into_iter().chain(peers).collect()
}

pub struct Chain {
    /// Where clients connect: one for each backend, in order.
    pub fronts: Vec<SocketAddr>,
    /// The plain AMQP ports of `near` and `far`, where those are routers.
    pub amqp: [SocketAddr; 2],
    peer_processes: Option<Vec<Process>>,
    mesh: Mesh,
}

impl Chain {
    /// One running chain for each contender, all in front of the same backends.
    pub fn all(
        settings: &Settings,
        aim: Aim,
        backends: &[SocketAddr],
    ) -> Result<Vec<(&'static str, Self)>> {
        let start = |(name, peer)| Ok((name, Self::start(settings, peer, aim, backends)?));
        contenders(settings).into_iter().map(start).collect()
    }

    /// Returns once the chain carries connections.
    pub fn start(
        settings: &Settings,
        peer: Option<Peer>,
        aim: Aim,
        backends: &[SocketAddr],
    ) -> Result<Self> {
        let mut mesh = Mesh::with_policy(&settings.binary)?;
        mesh.interior("hub", &[])?;
        let mut edge = |name| mesh.edge(name, &["hub"])?.listen_amqp();
        let amqp = [edge("near")?, edge("far")?];
        let probe = Backend::echo(mesh.spare_ip())?;
        let mut routes = Vec::new();
        for (index, &backend) in backends.iter().chain([&probe.address()]).enumerate() {
            let front = mesh.bridge(&format!("service-{index}"), "near", "far", backend)?;
            routes.push((front, backend));
        }
        let peer_processes = match peer {
            None => mesh.start().map(|()| None)?,
            Some(Peer::Haproxy) => Some(haproxy::start(&mesh, &routes, aim, true)?),
            Some(Peer::Plain) => Some(haproxy::start(&mesh, &routes, aim, false)?),
            Some(Peer::Skrouterd) => Some(start_skupper(&mesh)?),
        };
        let mut fronts: Vec<_> = routes.iter().map(|(front, _)| *front).collect();
        fronts.pop().map(wait_for_echo).transpose()?;
        Ok(Self { fronts, amqp, peer_processes, mesh })
    }

    pub fn processes(&self) -> Vec<&Process> {
        match &self.peer_processes {
            Some(processes) => processes.iter().collect(),
            None => NODES.iter().map(|name| self.mesh[name].process()).collect(),
        }
    }
}

fn start_skupper(mesh: &Mesh) -> Result<Vec<Process>> {
    mesh.write()?;
    let start = |name: &&str| {
        let node = &mesh[name];
        Process::spawn(name, node.command("skrouterd").arg("-c").arg(node.config_path()))
    };
    NODES.iter().map(start).collect()
}
