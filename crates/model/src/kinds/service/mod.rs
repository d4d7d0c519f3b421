//! `Service`: one TCP or UDP backend, and the nodes that listen for it.

mod backend_tls;
mod rules;

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

pub use backend_tls::BackendTls;

use super::{Agent, DEFAULT_ROUTER, IOFOG_API_VERSION, Kind, Microservice, Protocol, RouterRef};
use crate::documents::{Document, Remark};
use crate::error::Error;
use crate::fleet::{Draft, Fleet};
use crate::ids::{Address, NodeId, TenantName, namespace_of};
use crate::kind::{About, History, Object, Tie, Use, only, overlaid};
use crate::table::Term;
use crate::tenancy::AppProtocol;
use crate::values::{self, keywords, present, required};

/// In the index, the node of a bridge port, which is the same on every node.
pub(crate) const ANY_NODE: &str = "";
/// In the index, the Services that need more of a router than plain TCP.
pub const UDP_SERVICES: Term = Term::Mark("udp");
pub const PROXIED_SERVICES: Term = Term::Mark("proxyProtocol");
/// In the index, those that need more of a gateway than plain HTTP.
pub const APP_PROTOCOL_SERVICES: Term = Term::Mark("appProtocol");
/// After the name of a microservice that has no tenant, in a Service that has one.
const OPERATORS: &str = "@default";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    pub name: String,
    pub tenant: Option<TenantName>,
    pub backend: Backend,
    pub target_port: u16,
    #[serde(default, skip_serializing_if = "Protocol::is_tcp")]
    pub protocol: Protocol,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub proxy_protocol: bool,
    /// The router that has the hub listener.
    pub bridge: RouterRef,
    pub bridge_port: u16,
    pub tags: Vec<String>,
    pub private: bool,
    pub expose: Vec<Exposure>,
    /// Absent for `http`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub app_protocol: Option<AppProtocol>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend_tls: Option<BackendTls>,
    pub k8s_type: Option<K8sType>,
    /// The port of its Kubernetes Service. Only a Kubernetes control plane keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_port: Option<u16>,
    pub history: History,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Backend {
    /// A port on the node itself, or on `target_host` as that node reaches it.
    Agent { node: NodeId, target_host: Option<String> },
    /// A host that the default router and its standbys dial.
    External { host: String },
    /// A Kubernetes Service, which the hubs' pods dial.
    K8s { host: String },
    /// `key` is the microservice's, and `node` follows the microservice when it moves.
    Microservice { key: String, node: NodeId },
}

/// A further listener for a Service, and the only way to open it to a network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exposure {
    /// `default-router` stands for the default router and its standbys.
    pub agent: NodeId,
    pub address: IpAddr,
    /// The bridge port if absent.
    pub port: Option<u16>,
}

keywords! {
    ServiceType { Agent = "agent", External = "external", Microservice = "microservice", K8s = "k8s" }
}

keywords! {
    K8sType { LoadBalancer = "LoadBalancer", ClusterIp = "ClusterIP", NodePort = "NodePort" }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    pub name: Option<String>,
    pub tenant: Option<String>,
    #[serde(rename = "type")]
    #[schema(value_type = Option<ServiceType>)]
    pub service_type: Option<String>,
    /// An agent's name or uuid, a microservice's `APPLICATION/NAME` or uuid, or an external host.
    pub resource: Option<String>,
    pub target_port: Option<i64>,
    /// `tcp` if absent. It cannot be changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Protocol>)]
    pub protocol: Option<String>,
    /// The backend gets a PROXY version 2 header with the client's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy_protocol: Option<bool>,
    /// For type `agent`: the host that the node dials in place of itself. An empty string clears it.
    pub target_host: Option<String>,
    /// `default-router`, or an interior agent's name or uuid.
    pub default_bridge: Option<String>,
    /// The name that ioFog's Go client sends for `defaultBridge`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_bridge_port: Option<String>,
    /// The port of its Kubernetes Service. Off Kubernetes it is overwritten with the bridge port.
    pub service_port: Option<i64>,
    #[schema(value_type = Option<K8sType>)]
    pub k8s_type: Option<String>,
    pub tags: Option<Vec<String>>,
    /// Keeps it from the gateway, from Kubernetes and from the containers on hubs.
    pub private: Option<bool>,
    pub expose: Option<Vec<ExposeSpec>>,
    /// What the gateway speaks to it; `http` if absent. gRPC needs `h2c` or `https`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<AppProtocol>)]
    pub app_protocol: Option<String>,
    /// How the gateway verifies an `https` backend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend_tls: Option<BackendTls>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ExposeSpec {
    /// A name or a uuid, or `default-router` for the default router and its standbys.
    pub agent: Option<String>,
    /// An IP address of that node; 127.0.0.1 if absent.
    pub address: Option<String>,
    /// The bridge port if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<i64>,
}

impl Object for Service {
    const ABOUT: About = About {
        words: &["Service"],
        nicknames: &["svc"],
        api_version: IOFOG_API_VERSION,
        table: "service",
        sealed: false,
        limit: u16::MAX as usize,
        routes: ("/services", "/services", None),
        columns: &[
            ("NAME", "/address"),
            ("TYPE", "/type"),
            ("NODE", "/live/backends/0/agent"),
            ("TARGET", "/target"),
            ("PROTOCOL", "/protocol"),
            ("BRIDGE-PORT", "/bridgePort"),
            ("LISTENERS", "/listeners"),
            ("STATE", "/state"),
            ("OPEN-TO-NETWORK", "/openAt"),
        ],
        ignored: &[
            (&["serviceEndpoint", "provisioningStatus", "provisioningError"], ""),
            (
                &["bridgePort"],
                "is assigned by the controller; use `expose` for a port of your choice",
            ),
        ],
    };
    type Spec = ServiceSpec;

    fn name(&self) -> String {
        self.address().to_string()
    }

    fn tenant(&self) -> Option<&TenantName> {
        self.tenant.as_ref()
    }

    fn history(&mut self) -> &mut History {
        &mut self.history
    }

    fn index(&self) -> Vec<Term> {
        let namespace = namespace_of(self.tenant());
        let tags = self.distribution_tags().map(|tag| Term::Named(tag.into(), namespace.into()));
        let exposed =
            self.expose.iter().map(|it| Term::Listens(self.port_of(it), it.agent.as_str().into()));
        let own = [Term::Listens(self.bridge_port, ANY_NODE.into()), Term::Dials(self.target_port)];
        let udp = (self.protocol == Protocol::Udp).then_some(UDP_SERVICES);
        let marks = udp.into_iter().chain(self.proxy_protocol.then_some(PROXIED_SERVICES));
        let marks = marks.chain(self.app_protocol.map(|_| APP_PROTOCOL_SERVICES));
        tags.chain(exposed).chain(own).chain(marks).collect()
    }

    fn uses(&self) -> Vec<Use> {
        let mut uses = vec![self.bridge.used_in("defaultBridge")];
        if let Backend::Microservice { key, .. } = &self.backend {
            uses.push(Tie::Depends.on(Kind::Microservice, key, "resource"));
        }
        uses.push(match &self.backend {
            Backend::Agent { node, .. } => Tie::Depends.on(Kind::Agent, node, "resource"),
            Backend::Microservice { node, .. } => Tie::Follows.on(Kind::Agent, node, "resource"),
            _ => RouterRef::Default.used_in("resource"),
        });
        uses.extend(self.expose.iter().map(|entry| entry.router().used_in("expose")));
        uses.extend(
            self.ca_secret().map(|key| Tie::Needs.on(Kind::Secret, key, backend_tls::CA_FIELD)),
        );
        uses
    }

    fn declared_name(spec: &ServiceSpec) -> String {
        let tenant = values::tenant(&spec.tenant).ok().flatten();
        Kind::Service.name_in(present(&spec.name).unwrap_or_default(), tenant.as_ref())
    }

    fn tenant_field(spec: &mut ServiceSpec) -> Option<&mut Option<String>> {
        Some(&mut spec.tenant)
    }

    fn build(spec: ServiceSpec, old: Option<&Self>, draft: &mut Draft<'_>) -> Result<Self, Error> {
        rules::build(&spec, old, draft)
    }

    fn follow(&mut self, draft: &Draft<'_>) {
        rules::follow(self, draft);
    }

    fn check(&self, draft: &Draft<'_>) -> Result<(), Error> {
        rules::check(self, draft)
    }

    fn check_new(_: &ServiceSpec, exists: bool) -> Result<(), Error> {
        let refusal = || Error::invalid("name", "a Service with this name already exists");
        if exists { Err(refusal()) } else { Ok(()) }
    }

    fn spec(&self, fleet: &Fleet) -> ServiceSpec {
        let exposed = self.expose.iter().map(|entry| ExposeSpec {
            agent: Some(fleet.name_of(&entry.agent).into()),
            address: Some(entry.address.to_string()),
            port: entry.port.map(Into::into),
        });
        let resource = match &self.backend {
            Backend::Agent { node, .. } => fleet.name_of(node),
            Backend::External { host } | Backend::K8s { host } => host,
            Backend::Microservice { key, .. } => match key.split_once('@') {
                None if self.tenant.is_some() => &format!("{key}{OPERATORS}"),
                own => own.map_or(key.as_str(), |(name, _)| name),
            },
        };
        ServiceSpec {
            name: Some(self.name.clone()),
            tenant: self.tenant().map(ToString::to_string),
            service_type: Some(self.service_type().as_str().into()),
            resource: Some(resource.into()),
            target_port: Some(self.target_port.into()),
            protocol: (!self.protocol.is_tcp()).then(|| self.protocol.as_str().into()),
            proxy_protocol: self.proxy_protocol.then_some(true),
            target_host: self.target_host().map(String::from),
            default_bridge: Some(fleet.router_name(&self.bridge).into()),
            default_bridge_port: None,
            service_port: self.service_port.map(Into::into),
            k8s_type: self.k8s_type.map(|kind| kind.as_str().into()),
            tags: Some(self.tags.clone()),
            private: Some(self.private),
            expose: Some(exposed.collect()),
            app_protocol: self.app_protocol.map(|it| it.as_str().into()),
            backend_tls: self.backend_tls.clone(),
        }
    }

    fn patched(&self, mut patch: Value, fleet: &Fleet) -> Result<ServiceSpec, Error> {
        let name = required("name", patch["name"].as_str().filter(|name| !name.is_empty()))?;
        if ![&self.name, &self.name()].iter().any(|own| *own == name.trim()) {
            return Err(Error::invalid("name", "a Service cannot be renamed"));
        }
        // Clients send blanks for what they leave unset.
        for key in ["type", "resource", "defaultBridge", "protocol"] {
            patch
                .as_object_mut()
                .filter(|it| it.get(key).is_some_and(|it| it == ""))
                .and_then(|it| it.remove(key));
        }
        let mut current = self.spec(fleet);
        current.default_bridge = None;
        let spec: ServiceSpec = overlaid(json!(current), patch)?;
        if values::tenant(&spec.tenant)? != self.tenant {
            return Err(Error::invalid("tenant", rules::CREATE_AGAIN));
        }
        Ok(spec)
    }

    /// Objects by uuid, and every port as a number.
    fn view(&self, fleet: &Fleet) -> ServiceSpec {
        let mut view = self.spec(fleet);
        for (shown, entry) in view.expose.iter_mut().flatten().zip(&self.expose) {
            (shown.agent, shown.port) =
                (Some(entry.agent.to_string()), Some(self.port_of(entry).into()));
        }
        let microservice = fleet.microservice_behind(self).map(|found| found.uuid.clone());
        ServiceSpec {
            resource: microservice
                .or(self.backend_node().map(ToString::to_string))
                .or(view.resource),
            protocol: Some(self.protocol.as_str().into()),
            default_bridge: Some(self.bridge.as_str().into()),
            service_port: Some(self.service_port.unwrap_or(self.bridge_port).into()),
            ..view
        }
    }

    fn for_viewer(view: ServiceSpec) -> ServiceSpec {
        only!(ServiceSpec from view: name, tenant, service_type, resource, target_port, target_host,
            protocol, proxy_protocol, default_bridge, service_port, k8s_type, tags, private, expose,
            app_protocol, backend_tls)
    }

    fn read(document: &Document<'_>) -> Result<ServiceSpec, Remark> {
        if !document.uses("spec") {
            return Err(document.remark("spec", "is required"));
        }
        let spec: ServiceSpec = document.read("spec")?;
        let (name, tags) = document.name_and_tags(spec.name, spec.tags)?;
        Ok(ServiceSpec { name, tags, ..spec })
    }
}

impl Service {
    pub fn address(&self) -> Address {
        Address::of_service(&self.name, self.tenant.as_ref())
    }

    pub fn service_type(&self) -> ServiceType {
        match self.backend {
            Backend::Agent { .. } => ServiceType::Agent,
            Backend::External { .. } => ServiceType::External,
            Backend::K8s { .. } => ServiceType::K8s,
            Backend::Microservice { .. } => ServiceType::Microservice,
        }
    }

    /// Absent if the connector is on the default router.
    pub fn backend_node(&self) -> Option<&NodeId> {
        match &self.backend {
            Backend::Agent { node, .. } | Backend::Microservice { node, .. } => Some(node),
            Backend::External { .. } | Backend::K8s { .. } => None,
        }
    }

    pub fn target_host(&self) -> Option<&str> {
        match &self.backend {
            Backend::Agent { target_host, .. } => target_host.as_deref(),
            Backend::External { .. } | Backend::K8s { .. } | Backend::Microservice { .. } => None,
        }
    }

    /// The tags that choose nodes. The others are annotations.
    pub fn distribution_tags(&self) -> impl Iterator<Item = &str> {
        self.tags.iter().map(String::as_str).filter(|tag| !tag.contains([':', '=']))
    }

    pub fn is_for_gateways(&self) -> bool {
        !self.private && self.protocol.is_tcp()
    }

    pub fn port_of(&self, entry: &Exposure) -> u16 {
        entry.port.unwrap_or(self.bridge_port)
    }
}

impl Exposure {
    pub fn router(&self) -> RouterRef {
        if self.agent.as_str() == DEFAULT_ROUTER {
            RouterRef::Default
        } else {
            RouterRef::Agent(self.agent.clone())
        }
    }
}

impl Fleet {
    pub fn microservice_behind(&self, service: &Service) -> Option<&Microservice> {
        match &service.backend {
            Backend::Microservice { key, .. } => self.microservices.get(key),
            _ => None,
        }
    }

    /// Whether the connector dials a port of its own node, and not a container's or another host's.
    pub fn dials_own_node(&self, service: &Service) -> bool {
        match self.microservice_behind(service) {
            Some(microservice) => microservice.container.host_network_mode,
            None => matches!(service.backend, Backend::Agent { target_host: None, .. }),
        }
    }

    /// The `expose` entries that name this node, each with its place.
    pub fn exposures_on<'a>(
        &self,
        service: &'a Service,
        agent: &Agent,
    ) -> impl Iterator<Item = (usize, &'a Exposure)> + use<'a> {
        let (id, is_hub) = (agent.uuid.clone(), self.is_hub(agent));
        let entries = service.expose.iter().enumerate();
        entries
            .filter(move |(_, it)| it.agent == id || (is_hub && it.router() == RouterRef::Default))
    }

    /// Whether some routing rule of that gateway can choose the Service.
    pub fn is_routed_by(&self, service: &Service, cluster: &super::Cluster) -> bool {
        service.tenant.is_some()
            && service.is_for_gateways()
            && cluster.spec.routing.is_target(&service.name)
    }
}
