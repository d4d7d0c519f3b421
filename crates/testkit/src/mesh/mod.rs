//! A fabric of standalone `selvedge router` processes, run from files with no controller.

mod layouts;
mod node;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::ops::{Index, IndexMut};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use selvedge_model::ids::Address;
use selvedge_model::node_plan::Credentials;
use selvedge_model::policy::{NodeEntry, Place, Policy, Role, ServiceEntry};
use selvedge_model::router_config::PortRole;
use selvedge_pki::{Authority, CertificateInfo, Request, Validity};
use tempfile::TempDir;

pub use self::layouts::{Sites, TwoHubs};
pub use self::node::{Node, PROFILE, replace_file, write_credentials};
use crate::net::{Loopback, connect_echo};
use crate::wait::retry;

/// Declare nodes, links and bridges, then [`Mesh::start`]. Index it by name to reach a node.
pub struct Mesh {
    nodes: BTreeMap<String, Node>,
    binary: PathBuf,
    authority: Authority,
    loopback: Loopback,
    has_policy: bool,
    dir: TempDir,
}

impl Mesh {
    /// Routers that trust any certificate from their CA.
    pub fn open(binary: impl Into<PathBuf>) -> Result<Self> {
        Ok(Self {
            nodes: BTreeMap::new(),
            binary: binary.into(),
            authority: Authority::generate("test-site-ca", validity())?,
            loopback: Loopback::random(),
            has_policy: false,
            dir: TempDir::new()?,
        })
    }

    /// Routers that are given a policy, which allows just what is declared here.
    pub fn with_policy(binary: impl Into<PathBuf>) -> Result<Self> {
        Ok(Self { has_policy: true, ..Self::open(binary)? })
    }

    /// A loopback address that no node has, for backends.
    pub fn spare_ip(&self) -> IpAddr {
        self.loopback.ip(254)
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Adds an interior that dials `upstreams`.
    pub fn interior(&mut self, name: &str, upstreams: &[&str]) -> Result<&mut Node> {
        self.add(name, Role::Interior, self.next_ip(), upstreams)
    }

    /// Adds an edge that dials `upstreams`.
    pub fn edge(&mut self, name: &str, upstreams: &[&str]) -> Result<&mut Node> {
        self.add(name, Role::Edge, self.next_ip(), upstreams)
    }

    pub fn add(
        &mut self,
        name: &str,
        role: Role,
        ip: IpAddr,
        upstreams: &[&str],
    ) -> Result<&mut Node> {
        let credentials = self.issue(name, &[ip.to_string()])?;
        let node = Node::new(name, role, ip, self.dir().join(name), credentials)?;
        self.nodes.insert(name.to_owned(), node);
        for upstream in upstreams {
            self.link(name, upstream);
        }
        Ok(&mut self[name])
    }

    /// Makes `from` dial `to`. The connector is named `to`.
    pub fn link(&mut self, from: &str, to: &str) {
        let address = self.upstream_address(from, to);
        self[from].dial(to, address);
    }

    /// The port of `to` that `from` would dial.
    fn upstream_address(&self, from: &str, to: &str) -> SocketAddr {
        self[to].port(match self[from].config.metadata.mode {
            Role::Edge => PortRole::Edge,
            Role::Interior => PortRole::InterRouter,
        })
    }

    /// Puts a relay into the link that `from` dials to `to`.
    pub fn relay(&mut self, from: &str, to: &str) -> Result<crate::Relay> {
        // On the upstream's own address, which is the one that its certificate names.
        let relay = crate::Relay::start(self[to].ip, self.upstream_address(from, to))?;
        self[from].dial(to, relay.address());
        Ok(relay)
    }

    /// A listener on `from` and a connector on `to` for one address. Returns the listener's port.
    pub fn bridge(
        &mut self,
        address: &str,
        from: &str,
        to: &str,
        backend: SocketAddr,
    ) -> Result<SocketAddr> {
        self[to].serve(address, backend);
        self[from].listen(address)
    }

    /// A certificate from this fabric's CA, with a new key.
    pub fn issue(&self, name: &str, hosts: &[String]) -> Result<Credentials> {
        let node = name.into();
        let request = Request { common_name: name, node: Some(&node), hosts, validity: validity() };
        Ok(self.authority.issue(request)?)
    }

    /// What a controller would send to an interior. Each address has one backend here.
    pub fn policy(&self) -> Result<Policy> {
        let mut policy = Policy::default();
        for node in self.nodes.values() {
            let (id, bridges) = (&node.config.metadata.id, &node.config.bridges);
            let key = CertificateInfo::from_pem(&node.credentials.certificate)?.identity.key;
            let entry = NodeEntry {
                role: node.config.metadata.mode,
                tenant: None,
                tags: Default::default(),
                keys: [key].into(),
                default_hub: false,
                gateway: false,
            };
            policy.nodes.insert(id.clone(), entry);
            for listener in bridges.listeners.values() {
                service(&mut policy, &listener.address).exposed_on.insert(id.clone());
            }
            for connector in bridges.connectors.values() {
                let entry = service(&mut policy, &connector.address);
                entry.backend = Place::Node(id.clone());
                entry.proxy_protocol = connector.proxy_protocol;
            }
        }
        Ok(policy)
    }

    /// Writes every node's config and policy. Running routers follow the change.
    pub fn write(&self) -> Result<()> {
        let policy = self.has_policy.then(|| self.policy()).transpose()?;
        for node in self.nodes.values() {
            if let Some(policy) = &policy {
                replace_file(&node.policy_path(), serde_json::to_vec(policy)?)?;
            }
            node.write_config()?;
        }
        Ok(())
    }

    /// Writes the files, starts the routers that have not run yet, and waits for their links.
    pub fn start(&mut self) -> Result<()> {
        self.write()?;
        let mut names: Vec<_> = self.nodes.keys().cloned().collect();
        names.retain(|name| !self[name].has_started());
        // Upstreams first, so that few dials fail and back off.
        names.sort_by_key(|name| {
            let config = &self[name].config;
            (config.metadata.mode == Role::Edge, config.connectors.len())
        });
        names.iter().try_for_each(|name| self.launch(name))?;
        names.iter().try_for_each(|name| self[name].wait_for_upstreams())
    }

    /// Starts one router on the files as they are, and waits until it listens.
    /// An earlier process of that node is killed first.
    pub fn launch(&mut self, name: &str) -> Result<()> {
        let (binary, has_policy) = (self.binary.clone(), self.has_policy);
        self[name].launch(&binary, has_policy)
    }

    fn next_ip(&self) -> IpAddr {
        self.loopback.ip((self.nodes.len() % 250) as u8 + 1)
    }
}

impl<Name: AsRef<str> + ?Sized> Index<&Name> for Mesh {
    type Output = Node;

    fn index(&self, name: &Name) -> &Node {
        &self.nodes[name.as_ref()]
    }
}

impl<Name: AsRef<str> + ?Sized> IndexMut<&Name> for Mesh {
    fn index_mut(&mut self, name: &Name) -> &mut Node {
        self.nodes.get_mut(name.as_ref()).expect("the mesh has no node of this name")
    }
}

/// Waits until a new connection to `listener` reaches an echo, as routes follow links.
pub fn wait_for_echo(listener: SocketAddr) -> Result<()> {
    retry(&format!("an echo through {listener}"), || connect_echo(listener).map(drop))
}

fn validity() -> Validity {
    Validity::starting(SystemTime::now(), Duration::from_secs(24 * 3600))
}

fn service<'a>(policy: &'a mut Policy, address: &Address) -> &'a mut ServiceEntry {
    policy.services.entry(address.clone()).or_insert_with(|| ServiceEntry {
        tenant: None,
        tags: Default::default(),
        backend: Place::DefaultHub,
        bridge: Place::DefaultHub,
        exposed_on: Default::default(),
        gateway_target: false,
        proxy_protocol: false,
    })
}
