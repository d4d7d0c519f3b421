//! A declared Service, as it is stored, and the JSON that creates or changes one.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::values::keywords;
use super::{Fleet, History, Kind, Microservice, ObjectRef, RouterRef};
use crate::ids::{Address, NodeId, TenantName};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    pub name: String,
    pub tenant: Option<TenantName>,
    pub backend: Backend,
    pub target_port: u16,
    /// The router that has the hub listener.
    pub bridge: RouterRef,
    pub bridge_port: u16,
    pub tags: Vec<String>,
    pub private: bool,
    pub expose: Vec<Exposure>,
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
    /// A Kubernetes Service, which the platform router dials.
    K8s { host: String },
    /// `key` is `APPLICATION/NAME`, and `node` follows the microservice when it moves.
    Microservice { key: String, node: NodeId },
}

/// A further listener for a Service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Exposure {
    pub agent: NodeId,
    #[schema(value_type = String)]
    pub address: IpAddr,
    pub port: u16,
}

keywords! {
    ServiceType { Agent = "agent", External = "external", Microservice = "microservice", K8s = "k8s" }
}

keywords! {
    K8sType { LoadBalancer = "LoadBalancer", ClusterIp = "ClusterIP", NodePort = "NodePort" }
}

/// In an update, an absent field keeps its value and an array replaces the old one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceInput {
    pub name: Option<String>,
    pub tenant: Option<String>,
    #[serde(rename = "type")]
    #[schema(value_type = Option<ServiceType>)]
    pub service_type: Option<String>,
    /// An agent's name or uuid, a microservice's `APPLICATION/NAME` or uuid, or an external host.
    pub resource: Option<String>,
    pub target_port: Option<i64>,
    /// For type `agent`: the host that the node dials in place of itself. An empty string clears it.
    pub target_host: Option<String>,
    /// `default-router`, or an interior agent's name or uuid.
    pub default_bridge: Option<String>,
    /// The name that ioFog's Go client sends for `defaultBridge`.
    pub default_bridge_port: Option<String>,
    /// The port of its Kubernetes Service. Off Kubernetes it is overwritten with the bridge port.
    pub service_port: Option<i64>,
    #[schema(value_type = Option<K8sType>)]
    pub k8s_type: Option<String>,
    pub tags: Option<Vec<String>>,
    /// Binds the hub listener to loopback.
    pub private: Option<bool>,
    pub expose: Option<Vec<ExposeInput>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ExposeInput {
    /// A name or a uuid.
    pub agent: Option<String>,
    /// An IP address of that node; 127.0.0.1 if absent.
    pub address: Option<String>,
    pub port: Option<i64>,
}

impl Service {
    pub fn address(&self) -> Address {
        Address::of_service(&self.name, self.tenant.as_ref())
    }

    pub fn reference(&self) -> ObjectRef {
        Kind::Service.named(self.address())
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

    /// An `expose` entry on the bridge port takes the place of that node's bridge listener.
    pub fn replaces_bridge_listener(&self, node: &NodeId) -> bool {
        self.expose.iter().any(|entry| entry.agent == *node && entry.port == self.bridge_port)
    }
}

impl Backend {
    pub(super) fn of(microservice: &Microservice) -> Self {
        Self::Microservice { key: microservice.key(), node: microservice.node.clone() }
    }
}

impl Fleet {
    pub fn microservice_behind(&self, service: &Service) -> Option<&Microservice> {
        match &service.backend {
            Backend::Microservice { key, .. } => self.microservice(key),
            _ => None,
        }
    }

    /// Whether the connector dials a port of its own node, and not a container's or another host's.
    pub fn dials_own_node(&self, service: &Service) -> bool {
        let Some(microservice) = self.microservice_behind(service) else {
            return matches!(service.backend, Backend::Agent { target_host: None, .. });
        };
        microservice.container.host_network_mode
            || self.agent(&microservice.node).is_some_and(|agent| agent.interior_ports().is_some())
    }
}

impl Exposure {
    pub fn socket(&self) -> SocketAddr {
        SocketAddr::new(self.address, self.port)
    }
}

impl ServiceInput {
    /// The address that this input names, whether or not it is valid.
    pub fn address(&self) -> Address {
        let name = super::values::present(&self.name).unwrap_or_default();
        match super::values::tenant(&self.tenant) {
            Ok(Some(tenant)) if !name.contains('.') => Address::of_service(name, Some(&tenant)),
            _ => name.into(),
        }
    }
}
