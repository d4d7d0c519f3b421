//! What a Kubernetes control plane has found in its cluster, stored so that every replica answers alike.

use jiff::Timestamp;
use selvedge_model::api::Waiting;
use selvedge_model::fleet::RouterInput;
use selvedge_model::ids::Address;
use selvedge_model::kind::History;
use selvedge_model::kinds::{DEFAULT_ROUTER, Service};
use selvedge_model::table::Row;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::state::State;

/// What the cluster last said of a hub, by its node. `PUT /router` holds until it says something else.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Registration(pub RouterInput);

impl Row for Registration {
    const TABLE: &str = "router-registration";
}

/// What came of the last try to declare the hubs and write their objects, under `default-router`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub error: Option<String>,
}

impl Row for Delivery {
    const TABLE: &str = "hub-delivery";
}

/// Of a Service's Kubernetes Service, by the Service's address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Provision {
    /// Of the version of the Service that this is about.
    pub of: History,
    pub status: ProvisioningStatus,
    pub error: Option<String>,
    pub endpoint: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_port: Option<u16>,
    /// Since when its load balancer's address has been awaited.
    pub waiting_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProvisioningStatus {
    Pending,
    Ready,
    Failed,
}

impl Row for Provision {
    const TABLE: &str = "service-provision";
}

impl State {
    /// Pending until a pass has dealt with the Service as it is now. Absent if it gets no Kubernetes
    /// Service.
    pub fn provision(&self, service: &Service) -> Option<Provision> {
        self.fleet.kubernetes_name(service)?;
        let stored = self.provisions.get(service.address().as_str());
        let current = stored.filter(|stored| stored.of == service.history);
        Some(current.cloned().unwrap_or_else(|| Provision::pending(service)))
    }

    /// What the cluster still lacks of these Services, for `--wait`.
    pub fn unprovisioned(&self, services: &[Address]) -> Option<Waiting> {
        let mut services = services.iter().filter_map(|it| self.fleet.services.get(it.as_str()));
        let reason = services.find_map(|service| {
            let provision = self.provision(service)?;
            Some(format!("has not provisioned {} yet: {}", service.address(), provision.lack()?))
        });
        Some(Waiting { agent: DEFAULT_ROUTER.into(), reason: reason? })
    }
}

impl Provision {
    pub fn pending(service: &Service) -> Self {
        let (of, status) = (service.history, ProvisioningStatus::Pending);
        Self { of, status, error: None, endpoint: None, node_port: None, waiting_since: None }
    }

    pub fn with(self, status: ProvisioningStatus, error: Option<String>) -> Self {
        Self { status, error, ..self }
    }

    /// Why it is not ready.
    pub fn lack(&self) -> Option<&str> {
        match (self.status, &self.error, self.waiting_since) {
            (ProvisioningStatus::Ready, ..) => None,
            (_, Some(error), _) => Some(error),
            (_, None, Some(_)) => Some("its load balancer has no address"),
            (_, None, None) => Some("no controller has written its Kubernetes Service"),
        }
    }
}
