//! A declared node, as it is stored.

use serde::{Deserialize, Serialize};

use super::values::keywords;
use super::{AgentSettings, History, Kind, ObjectRef};
use crate::ids::{NodeId, TenantName};
use crate::policy::Role;

/// The name that refers to the default router, wherever it runs.
pub const DEFAULT_ROUTER: &str = "default-router";
pub const AMQP_PORT: u16 = 5672;
pub const MESSAGING_PORT: u16 = 5671;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    pub uuid: NodeId,
    pub name: String,
    /// Its place in the order of creation.
    pub ordinal: u64,
    pub arch: Arch,
    pub host: Option<String>,
    pub tags: Vec<String>,
    pub tenant: Option<TenantName>,
    /// A system agent for life, where a standby is one only while it stands by.
    pub system: bool,
    pub standby: bool,
    pub routing: Routing,
    /// The role that the first agent asked for before it was made the hub. The file that asked
    /// for it can be applied again.
    pub overridden_mode: Option<RouterMode>,
    pub messaging_port: u16,
    /// Empty means the automatic set: see [`super::Topology::upstreams`].
    pub upstreams: Vec<RouterRef>,
    pub container_engine: ContainerEngine,
    pub deployment_type: DeploymentType,
    pub nats_mode: NatsMode,
    pub settings: AgentSettings,
    pub history: History,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "mode", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Routing {
    Edge,
    Interior(InteriorPorts),
    None { network_router: RouterRef },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InteriorPorts {
    pub edge: u16,
    pub inter_router: u16,
}

impl Default for InteriorPorts {
    fn default() -> Self {
        Self { edge: 45671, inter_router: 55671 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RouterRef {
    Default,
    Agent(NodeId),
}

impl RouterRef {
    /// The uuid, or `default-router`.
    pub fn as_str(&self) -> &str {
        match self {
            RouterRef::Default => DEFAULT_ROUTER,
            RouterRef::Agent(id) => id.as_str(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DefaultRouter {
    Agent(NodeId),
    /// Registered by `PUT /router`, and run by something other than an agent.
    Registered(RouterEndpoint),
}

/// Where an interior router accepts links.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RouterEndpoint {
    pub host: String,
    pub messaging_port: u16,
    pub ports: InteriorPorts,
}

keywords! {
    RouterMode { Edge = "edge", Interior = "interior", None = "none" }
}

keywords! {
    /// In the order of their ids.
    Arch { Auto = "auto", Amd64 = "amd64", Arm64 = "arm64", Riscv64 = "riscv64", Arm = "arm" }
}

keywords! {
    ContainerEngine { Edgelet = "edgelet", Docker = "docker", Podman = "podman" }
}

keywords! {
    DeploymentType { Native = "native", Container = "container" }
}

keywords! {
    NatsMode { None = "none", Leaf = "leaf", Server = "server" }
}

impl Arch {
    pub const ALL: [Arch; 5] = [Arch::Auto, Arch::Amd64, Arch::Arm64, Arch::Riscv64, Arch::Arm];

    pub fn id(self) -> u8 {
        self as u8
    }

    pub fn from_id(id: i64) -> Option<Self> {
        Self::ALL.into_iter().find(|arch| i64::from(arch.id()) == id)
    }
}

impl Agent {
    pub fn reference(&self) -> ObjectRef {
        Kind::Agent.named(&self.name)
    }

    pub fn is_system(&self) -> bool {
        self.system || self.standby
    }

    pub fn mode(&self) -> RouterMode {
        match self.routing {
            Routing::Edge => RouterMode::Edge,
            Routing::Interior(_) => RouterMode::Interior,
            Routing::None { .. } => RouterMode::None,
        }
    }

    /// Absent if the node runs no router.
    pub fn role(&self) -> Option<Role> {
        match self.routing {
            Routing::Edge => Some(Role::Edge),
            Routing::Interior(_) => Some(Role::Interior),
            Routing::None { .. } => None,
        }
    }

    pub fn interior_ports(&self) -> Option<InteriorPorts> {
        match self.routing {
            Routing::Interior(ports) => Some(ports),
            _ => None,
        }
    }

    /// The name that others dial, and that the site certificate holds.
    pub fn dialled_host(&self) -> &str {
        self.host.as_deref().unwrap_or("localhost")
    }

    /// Old files put AMQPS on 5672, which leaves no port for plain AMQP.
    pub fn has_plain_amqp(&self) -> bool {
        self.role().is_some() && self.messaging_port != AMQP_PORT
    }

    /// The router's published ports, each with the field that sets it.
    pub fn router_ports(&self) -> impl Iterator<Item = (&'static str, u16)> + use<> {
        let messaging = self.role().map(|_| ("messagingPort", self.messaging_port));
        let links = self
            .interior_ports()
            .map(|ports| [("edgeRouterPort", ports.edge), ("interRouterPort", ports.inter_router)]);
        messaging.into_iter().chain(links.into_iter().flatten())
    }
}
