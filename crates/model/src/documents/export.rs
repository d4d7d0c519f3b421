//! Declared objects as documents that can be applied again, here or on another controller.

use std::net::IpAddr;

use serde::Serialize;

use super::export_workloads;
use super::kinds::IOFOG_API_VERSION;
use crate::fleet::{
    Agent, AgentSettings, Arch, Backend, ContainerEngine, DEFAULT_ROUTER, DeploymentType, Error,
    ErrorKind, Fleet, K8sType, Kind, Named, NatsMode, RouterMode, RouterRef, Routing, Service,
    ServiceType,
};
use crate::ids::TenantName;
use crate::tenancy;

/// The object of that kind and name, or every object of the kind.
pub fn export(fleet: &Fleet, kind: Kind, name: Option<&str>) -> Result<String, Error> {
    let is_wanted = |candidate: &str| name.is_none_or(|name| name == candidate);
    let documents: Result<Vec<String>, Error> = match kind {
        Kind::Agent => {
            let is_wanted =
                |agent: &&Agent| is_wanted(&agent.name) || is_wanted(agent.uuid.as_str());
            let mut agents: Vec<_> = fleet.agents().filter(is_wanted).collect();
            // The first agent that a controller sees becomes its default router.
            agents.sort_by_key(|agent| (!fleet.is_default_router(&agent.uuid), agent.ordinal));
            agents.into_iter().map(|agent| agent_document(fleet, agent)).collect()
        }
        Kind::Service => {
            let services = fleet.services().filter(|service| is_wanted(service.address().as_str()));
            services.map(|service| service_document(fleet, service)).collect()
        }
        Kind::Tenant => fleet
            .tenants()
            .filter(|t| is_wanted(&t.name))
            .map(|t| named_document(kind, t))
            .collect(),
        Kind::Cluster => fleet
            .clusters()
            .filter(|c| is_wanted(&c.name))
            .map(|c| named_document(kind, c))
            .collect(),
        Kind::Application
        | Kind::Microservice
        | Kind::CatalogItem
        | Kind::Registry
        | Kind::VolumeMount => export_workloads::documents(fleet, kind, name),
        Kind::Secret | Kind::CertificateAuthority | Kind::Certificate => {
            Err(Error::invalid("kind", "secrets are not written out as YAML"))
        }
    };
    match (documents?, name) {
        (documents, Some(name)) if documents.is_empty() => Err(Error::not_found(kind.named(name))),
        (documents, _) => Ok(documents.concat()),
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a, Spec> {
    api_version: &'a str,
    kind: &'a str,
    metadata: Metadata<'a>,
    spec: Spec,
}

#[derive(Serialize)]
struct Metadata<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tags: Option<&'a [String]>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct AgentSpec<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'a str>,
    arch: Arch,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a TenantName>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    standby: bool,
    router_config: RouterSection,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    upstream_routers: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    network_router: Option<&'a str>,
    container_engine: ContainerEngine,
    deployment_type: DeploymentType,
    #[serde(skip_serializing_if = "Option::is_none")]
    nats_mode: Option<NatsMode>,
    #[serde(flatten)]
    settings: &'a AgentSettings,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RouterSection {
    router_mode: RouterMode,
    #[serde(skip_serializing_if = "Option::is_none")]
    messaging_port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    edge_router_port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inter_router_port: Option<u16>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ServiceSpec<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a TenantName>,
    #[serde(rename = "type")]
    service_type: ServiceType,
    resource: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    target_host: Option<&'a str>,
    target_port: u16,
    default_bridge: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    k8s_type: Option<K8sType>,
    #[serde(skip_serializing_if = "Option::is_none")]
    service_port: Option<u16>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    private: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    expose: Vec<ExposeEntry<'a>>,
}

#[derive(Serialize)]
struct ExposeEntry<'a> {
    agent: &'a str,
    address: IpAddr,
    port: u16,
}

fn agent_document(fleet: &Fleet, agent: &Agent) -> Result<String, Error> {
    let spec = AgentSpec {
        host: agent.host.as_deref(),
        arch: agent.arch,
        tenant: agent.tenant.as_ref(),
        standby: agent.standby,
        router_config: RouterSection {
            router_mode: agent.mode(),
            messaging_port: agent.role().map(|_| agent.messaging_port),
            edge_router_port: agent.interior_ports().map(|ports| ports.edge),
            inter_router_port: agent.interior_ports().map(|ports| ports.inter_router),
        },
        upstream_routers: agent.upstreams.iter().map(|router| router_name(fleet, router)).collect(),
        network_router: match &agent.routing {
            Routing::None { network_router } => Some(router_name(fleet, network_router)),
            _ => None,
        },
        container_engine: agent.container_engine,
        deployment_type: agent.deployment_type,
        nats_mode: Some(agent.nats_mode)
            .filter(|mode| !agent.is_system() && *mode != NatsMode::Leaf),
        settings: &agent.settings,
    };
    let metadata = Metadata { name: &agent.name, tags: Some(&agent.tags) };
    write(&Document { api_version: IOFOG_API_VERSION, kind: "AgentConfig", metadata, spec })
}

fn service_document(fleet: &Fleet, service: &Service) -> Result<String, Error> {
    let expose = service.expose.iter().map(|entry| ExposeEntry {
        agent: fleet.name_of(&entry.agent),
        address: entry.address,
        port: entry.port,
    });
    let spec = ServiceSpec {
        tenant: service.tenant.as_ref(),
        service_type: service.service_type(),
        resource: match &service.backend {
            Backend::Agent { node, .. } => fleet.name_of(node),
            Backend::External { host } | Backend::K8s { host } => host,
            Backend::Microservice { key, .. } => key,
        },
        target_host: service.target_host(),
        target_port: service.target_port,
        default_bridge: router_name(fleet, &service.bridge),
        k8s_type: service.k8s_type,
        service_port: service.service_port,
        private: service.private,
        expose: expose.collect(),
    };
    let metadata = Metadata { name: &service.name, tags: Some(&service.tags) };
    write(&Document {
        api_version: IOFOG_API_VERSION,
        kind: Kind::Service.as_str(),
        metadata,
        spec,
    })
}

pub(super) fn iofog_document(
    kind: Kind,
    name: &str,
    spec: impl Serialize,
) -> Result<String, Error> {
    let metadata = Metadata { name, tags: None };
    write(&Document { api_version: IOFOG_API_VERSION, kind: kind.as_str(), metadata, spec })
}

fn named_document(kind: Kind, object: &Named<impl Serialize>) -> Result<String, Error> {
    let metadata = Metadata { name: &object.name, tags: None };
    let (api_version, kind) = (tenancy::API_VERSION, kind.as_str());
    write(&Document { api_version, kind, metadata, spec: &object.spec })
}

fn router_name<'a>(fleet: &'a Fleet, router: &'a RouterRef) -> &'a str {
    match router {
        RouterRef::Default => DEFAULT_ROUTER,
        RouterRef::Agent(id) => fleet.name_of(id),
    }
}

/// Each document has its own marker, so that several exports can be joined into one file.
fn write(document: &impl Serialize) -> Result<String, Error> {
    serde_saphyr::to_string(document).map(|text| format!("---\n{text}")).map_err(|error| {
        Error::new(ErrorKind::Validation, format!("cannot be written as YAML: {error}"))
    })
}
