//! What a Kubernetes control plane has found in its cluster, stored so that every replica answers alike.

use jiff::{SignedDuration, Timestamp};
use selvedge_model::api::Waiting;
use selvedge_model::fleet::RouterInput;
use selvedge_model::ids::{Address, NodeId};
use selvedge_model::kind::History;
use selvedge_model::kinds::{DEFAULT_ROUTER, Service};
use selvedge_model::node_plan::PlanVersion;
use selvedge_model::table::Row;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::state::State;

/// Ample for a change to be written to the cluster, and read from there by the hub's pod.
pub const DELIVERY_TIME: SignedDuration = SignedDuration::from_secs(5);

/// What the cluster last said of its router, under `default-router`. `PUT /router` holds until it
/// says something else.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Registration(pub RouterInput);

impl Row for Registration {
    const TABLE: &str = "router-registration";
}

/// What came of the last try to write the hub's plan, under `default-router`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    #[serde(default)]
    pub version: PlanVersion,
    pub error: Option<String>,
}

impl Row for Delivery {
    const TABLE: &str = "hub-delivery";
}

/// The cluster lacks the hub's newest plan.
pub struct Lag<'a> {
    pub error: Option<&'a str>,
    since: Timestamp,
}

impl Lag<'_> {
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.error.is_some() || now.duration_since(self.since) > DELIVERY_TIME
    }
}

/// By the Service's address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Provision {
    /// Of the version of the Service that this is about.
    pub of: History,
    pub status: ProvisioningStatus,
    pub error: Option<String>,
    pub endpoint: Option<String>,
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
    /// Whether the node is the hub of a Kubernetes control plane, of which nothing is reported.
    pub fn is_in_cluster(&self, id: &NodeId) -> bool {
        self.fleet.environment().kubernetes && id.as_str() == DEFAULT_ROUTER
    }

    pub fn hub_lag(&self) -> Option<Lag<'_>> {
        let (stamp, last) = (self.stamps.get(DEFAULT_ROUTER)?, self.deliveries.get(DEFAULT_ROUTER));
        let error = last.and_then(|last| last.error.as_deref());
        let is_current = last.map(|last| last.version) == self.plan_version(&DEFAULT_ROUTER.into());
        (error.is_some() || !is_current).then_some(Lag { error, since: stamp.at })
    }

    /// Pending until a pass has dealt with the Service as it is now.
    pub fn provision(&self, service: &Service) -> Provision {
        let stored = self.provisions.get(service.address().as_str());
        let current = stored.filter(|stored| stored.of == service.history);
        current.cloned().unwrap_or_else(|| Provision::pending(service))
    }

    /// What the cluster still lacks, of these Services or of the hub's plan, for `--wait`.
    pub fn unprovisioned(&self, services: &[Address]) -> Option<Waiting> {
        let because = |cause: Option<&str>| cause.map(|it| format!(": {it}")).unwrap_or_default();
        let services = services.iter().filter(|_| self.fleet.environment().kubernetes);
        let mut services = services.filter_map(|address| self.fleet.services.get(address.as_str()));
        let of_a_service = services.find_map(|service| {
            let Provision { status, error, waiting_since, .. } = self.provision(service);
            let cause =
                error.as_deref().or(waiting_since.map(|_| "its load balancer has no address"));
            (status != ProvisioningStatus::Ready)
                .then(|| format!("has not provisioned {} yet{}", service.address(), because(cause)))
        });
        let of_the_hub = || {
            let lag = self.hub_lag()?;
            Some(format!("has not been given its newest plan yet{}", because(lag.error)))
        };
        Some(Waiting { agent: DEFAULT_ROUTER.into(), reason: of_a_service.or_else(of_the_hub)? })
    }
}

impl Provision {
    pub fn pending(service: &Service) -> Self {
        let status = ProvisioningStatus::Pending;
        Self { of: service.history, status, error: None, endpoint: None, waiting_since: None }
    }

    pub fn with(self, status: ProvisioningStatus, error: Option<String>) -> Self {
        Self { status, error, ..self }
    }
}
