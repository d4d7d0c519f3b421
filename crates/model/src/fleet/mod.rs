//! The declared state, and every change to it.
//!
//! A [`Fleet`] is a snapshot. [`Fleet::change`] makes a batch of changes on a copy, checks the
//! copy as a whole and returns it, so references may point forwards and a refusal stores nothing.

mod agent;
mod agent_changes;
mod agent_fields;
mod agent_input;
mod agent_removal;
mod bridge_ports;
mod change;
mod check_links;
mod check_ports;
mod check_tenants;
mod default_router;
mod difference;
mod error;
mod kubernetes;
mod policy_tables;
mod rows;
mod service;
mod service_changes;
mod tenant_changes;
mod topology;
mod unmatched_tags;
mod values;
mod views;
mod workloads;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use agent::{
    AMQP_PORT, Agent, Arch, ContainerEngine, DEFAULT_ROUTER, DefaultRouter, DeploymentType,
    InteriorPorts, MESSAGING_PORT, NatsMode, RouterEndpoint, RouterMode, RouterRef, Routing,
};
pub use agent_input::{AgentInput, AgentSettings, RouterInput, Whole};
pub use change::{Change, Context, Outcome};
pub use difference::Difference;
pub use error::{Error, ErrorKind, Kind, Location, ObjectRef, Subject, Warning};
pub(crate) use error::{quoted, suggestion};
pub use policy_tables::CurrentKeys;
pub use rows::{Row, RowChange, RowError};
pub use service::{Backend, ExposeInput, Exposure, K8sType, Service, ServiceInput, ServiceType};
pub use topology::Topology;
pub use values::host as checked_host;
pub use views::{AgentView, ArchView, RouterView, ServiceView};
pub use workloads::{
    AccessMode, Application, ApplicationInput, CatalogItem, CatalogItemInput, ContainerSpec,
    EnvironmentVariable, HostEntry, Image, LOCAL_REGISTRY, Microservice, MicroserviceInput,
    MountType, NameOrId, PortMapping, Protocol, REMOTE_REGISTRY, ROUTER_CATALOG_ID, Registry,
    RegistryInput, SYSTEM_PREFIX, SecretUse, VolumeMapping, VolumeMount, VolumeMountInput,
    WorkloadChange, image_for, microservice_key,
};

pub use crate::api::{Action, ObjectChange};
use crate::ids::{Address, NodeId, TenantName};
use crate::tenancy::{ClusterSpec, TenantSpec};
use bridge_ports::BridgePorts;

/// What the controller's own configuration fixes. It is not stored with the fleet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Environment {
    pub namespace: String,
    pub bridge_ports: RangeInclusive<u16>,
    /// What comes before the colon in an agent's distribution tag.
    pub tag_key: String,
    /// Whether the default router is a pod in `namespace`, and no agent.
    pub kubernetes: bool,
}

impl Default for Environment {
    fn default() -> Self {
        Self {
            namespace: "iofog".into(),
            bridge_ports: 10024..=65535,
            tag_key: "service.iofog.org/tag".into(),
            kubernetes: false,
        }
    }
}

/// Cloning shares the objects, so it costs one pointer for each.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fleet {
    environment: Environment,
    agents: BTreeMap<NodeId, Arc<Agent>>,
    agent_ids: BTreeMap<Arc<str>, NodeId>,
    services: BTreeMap<Address, Arc<Service>>,
    tenants: BTreeMap<TenantName, Arc<Tenant>>,
    clusters: BTreeMap<String, Arc<Cluster>>,
    default_router: Option<DefaultRouter>,
    bridge_ports: BridgePorts,
    workloads: workloads::Workloads,
}

pub type Tenant = Named<TenantSpec>;
pub type Cluster = Named<ClusterSpec>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Named<Spec> {
    pub name: String,
    pub spec: Spec,
    pub history: History,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    /// Starts at 1, and grows with each batch that changes the object.
    pub generation: u64,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl History {
    fn starting(now: Timestamp) -> Self {
        Self { generation: 1, created_at: now, updated_at: now }
    }

    fn advance(&mut self, now: Timestamp) {
        self.generation += 1;
        self.updated_at = now;
    }
}

impl Fleet {
    pub fn new(environment: Environment) -> Self {
        Self { environment, ..Self::default() }
    }

    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    /// In order of name.
    pub fn agents(&self) -> impl Iterator<Item = &Agent> {
        self.agent_ids.values().filter_map(|id| self.agent(id))
    }

    /// Several times quicker than [`Self::agents`], where the order does not matter.
    pub fn agents_by_id(&self) -> impl ExactSizeIterator<Item = &Agent> {
        self.agents.values().map(Arc::as_ref)
    }

    pub fn agent(&self, id: &NodeId) -> Option<&Agent> {
        self.agents.get(id).map(Arc::as_ref)
    }

    /// By name, else by uuid.
    pub fn find_agent(&self, reference: &str) -> Option<&Agent> {
        let by_name = self.agent_ids.get(reference).and_then(|id| self.agents.get(id));
        by_name.or_else(|| self.agents.get(reference)).map(Arc::as_ref)
    }

    /// In order of address.
    pub fn services(&self) -> impl Iterator<Item = &Service> {
        self.services.values().map(Arc::as_ref)
    }

    pub fn service(&self, address: &str) -> Option<&Service> {
        self.services.get(address).map(Arc::as_ref)
    }

    pub fn tenants(&self) -> impl Iterator<Item = &Tenant> {
        self.tenants.values().map(Arc::as_ref)
    }

    pub fn tenant(&self, name: &str) -> Option<&Tenant> {
        self.tenants.get(name).map(Arc::as_ref)
    }

    pub fn clusters(&self) -> impl Iterator<Item = &Cluster> {
        self.clusters.values().map(Arc::as_ref)
    }

    pub fn cluster(&self, name: &str) -> Option<&Cluster> {
        self.clusters.get(name).map(Arc::as_ref)
    }

    pub fn default_router(&self) -> Option<&DefaultRouter> {
        self.default_router.as_ref()
    }

    /// An agent's name for messages and documents; its uuid if it is unknown.
    pub fn name_of<'a>(&'a self, id: &'a NodeId) -> &'a str {
        self.agent(id).map_or(id.as_str(), |agent| &agent.name)
    }
}
