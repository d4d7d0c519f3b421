//! The declared part of the objects that the REST API returns.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Agent, AgentSettings, Arch, Backend, ContainerEngine, DeploymentType, Exposure, Fleet, K8sType,
    NatsMode, RouterMode, RouterRef, Routing, Service, ServiceType, Topology, Whole,
};
use crate::ids::{Address, NodeId, TenantName};

const STATUS_FREQUENCY: Whole = Whole(10);
const CHANGE_FREQUENCY: Whole = Whole(20);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentView {
    pub uuid: NodeId,
    pub name: String,
    pub arch_id: u8,
    pub arch: ArchView,
    pub host: Option<String>,
    pub is_system: bool,
    /// Whether its router is the default router.
    pub is_default: bool,
    pub standby: bool,
    pub tenant: Option<TenantName>,
    pub tags: Vec<String>,
    pub router_mode: RouterMode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messaging_port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edge_router_port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inter_router_port: Option<u16>,
    /// The routers that it dials: uuids, and `default-router`.
    pub upstream_routers: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_router: Option<String>,
    pub container_engine: ContainerEngine,
    pub deployment_type: DeploymentType,
    pub nats_mode: NatsMode,
    #[serde(flatten)]
    pub settings: AgentSettings,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ArchView {
    pub id: u8,
    pub name: Arch,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceView {
    pub name: String,
    pub tenant: Option<TenantName>,
    /// `NAME`, or `NAME.TENANT`: its name in paths and on the command line.
    pub address: Address,
    #[serde(rename = "type")]
    pub service_type: ServiceType,
    /// An agent's or a microservice's uuid, or a host.
    pub resource: String,
    pub target_host: Option<String>,
    pub target_port: u16,
    pub default_bridge: String,
    pub bridge_port: u16,
    pub service_port: u16,
    pub k8s_type: Option<K8sType>,
    /// The host of the router that `defaultBridge` names; on Kubernetes, the address of the
    /// Service's load balancer.
    pub service_endpoint: Option<String>,
    pub tags: Vec<String>,
    pub private: bool,
    pub expose: Vec<Exposure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouterView {
    pub host: String,
    pub messaging_port: u16,
    pub edge_router_port: u16,
    pub inter_router_port: u16,
}

impl AgentSettings {
    pub fn with_defaults(&self) -> Self {
        let mut settings = self.clone();
        settings.status_frequency.get_or_insert(STATUS_FREQUENCY);
        settings.change_frequency.get_or_insert(CHANGE_FREQUENCY);
        settings
    }
}

impl Fleet {
    /// This reads every agent; for more than one view use [`Fleet::agent_views`].
    pub fn agent_view(&self, agent: &Agent) -> AgentView {
        self.agent_view_in(&self.topology(), agent)
    }

    /// In order of name.
    pub fn agent_views(&self) -> impl Iterator<Item = AgentView> {
        let topology = self.topology();
        self.agents().map(move |agent| self.agent_view_in(&topology, agent))
    }

    pub fn service_view(&self, service: &Service) -> ServiceView {
        ServiceView {
            name: service.name.clone(),
            tenant: service.tenant.clone(),
            address: service.address(),
            service_type: service.service_type(),
            resource: match &service.backend {
                Backend::Agent { node, .. } => node.to_string(),
                Backend::External { host } | Backend::K8s { host } => host.clone(),
                Backend::Microservice { key, .. } => {
                    self.microservice(key).map_or(key, |found| &found.uuid).clone()
                }
            },
            target_host: service.target_host().map(String::from),
            target_port: service.target_port,
            default_bridge: service.bridge.as_str().into(),
            bridge_port: service.bridge_port,
            service_port: service.service_port.unwrap_or(service.bridge_port),
            k8s_type: service.k8s_type,
            service_endpoint: self.endpoint(&service.bridge).map(|endpoint| endpoint.host),
            tags: service.tags.clone(),
            private: service.private,
            expose: service.expose.clone(),
        }
    }

    /// Absent while there is no default router.
    pub fn router_view(&self) -> Option<RouterView> {
        self.endpoint(&RouterRef::Default).map(|endpoint| RouterView {
            host: endpoint.host,
            messaging_port: endpoint.messaging_port,
            edge_router_port: endpoint.ports.edge,
            inter_router_port: endpoint.ports.inter_router,
        })
    }

    fn agent_view_in(&self, topology: &Topology<'_>, agent: &Agent) -> AgentView {
        let text = |router: &RouterRef| self.canonical(router).as_str().to_owned();
        AgentView {
            uuid: agent.uuid.clone(),
            name: agent.name.clone(),
            arch_id: agent.arch.id(),
            arch: ArchView { id: agent.arch.id(), name: agent.arch },
            host: agent.host.clone(),
            is_system: agent.is_system(),
            is_default: self.is_default_router(&agent.uuid),
            standby: agent.standby,
            tenant: agent.tenant.clone(),
            tags: agent.tags.clone(),
            router_mode: agent.mode(),
            messaging_port: agent.role().map(|_| agent.messaging_port),
            edge_router_port: agent.interior_ports().map(|ports| ports.edge),
            inter_router_port: agent.interior_ports().map(|ports| ports.inter_router),
            upstream_routers: topology.upstreams(agent).iter().map(text).collect(),
            network_router: match &agent.routing {
                Routing::None { network_router } => Some(text(network_router)),
                _ => None,
            },
            container_engine: agent.container_engine,
            deployment_type: agent.deployment_type,
            nats_mode: agent.nats_mode,
            settings: agent.settings.with_defaults(),
            created_at: agent.history.created_at,
            updated_at: agent.history.updated_at,
        }
    }
}
