//! What has come of each Service in the cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use selvedge_kube::hub::Report;
use selvedge_model::api::Waiting;
use selvedge_model::fleet::{DEFAULT_ROUTER, History, K8sType, Service};
use selvedge_model::ids::Address;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::hub::Derived;
use crate::state::{State, Stored};

/// By the Service's address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Provision {
    /// Of the version of the Service that this is about.
    of: History,
    pub status: ProvisioningStatus,
    pub error: Option<String>,
    pub endpoint: Option<String>,
    /// Since when its load balancer's address has been awaited.
    waiting_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProvisioningStatus {
    Pending,
    Ready,
    Failed,
}

impl Stored for Provision {
    const KIND: &str = "service-provision";
}

/// By address. An absent record is to be removed.
pub type News = Vec<(String, Option<Provision>)>;

impl State {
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
        let mut services = services.filter_map(|address| self.fleet.service(address.as_str()));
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
    fn pending(service: &Service) -> Self {
        let status = ProvisioningStatus::Pending;
        Self { of: service.history, status, error: None, endpoint: None, waiting_since: None }
    }

    fn with(self, status: ProvisioningStatus, error: Option<String>) -> Self {
        Self { status, error, ..self }
    }
}

/// The records that differ from those in `state`.
pub(super) fn news(
    state: &State,
    derived: &Derived,
    report: Report,
    now: Timestamp,
    timeout: Duration,
) -> News {
    use ProvisioningStatus::{Failed, Pending, Ready};
    let fronts: BTreeMap<_, _> = derived.fronted.iter().zip(report.fronts).collect();
    let gone =
        state.provisions.iter().filter(|(address, _)| state.fleet.service(address).is_none());
    let mut news: News = gone.map(|(address, _)| (address.into(), None)).collect();
    for service in derived.fleet.services() {
        let (address, earlier) = (service.address(), state.provision(service));
        let fresh = Provision::pending(service);
        // What the hub has been given stays in force when a later write of its config fails.
        let router = report.router.as_ref().err().filter(|_| earlier.status != Ready);
        let provision = match (router, fronts.get(&address)) {
            (Some(failure), _) | (None, Some(Err(failure))) => {
                let status = if failure.is_refusal() { Failed } else { Pending };
                fresh.with(status, Some(failure.message.clone()))
            }
            (None, Some(Ok(endpoint))) if service.k8s_type == Some(K8sType::LoadBalancer) => {
                let since = earlier.waiting_since.unwrap_or(now);
                let waiting = Provision { waiting_since: Some(since), ..fresh.clone() };
                match endpoint {
                    Some(_) => Provision { endpoint: endpoint.clone(), ..fresh.with(Ready, None) },
                    None if now.duration_since(since).unsigned_abs() < timeout => waiting,
                    None => waiting.with(Failed, Some(no_address(timeout))),
                }
            }
            (None, _) => fresh.with(Ready, None),
        };
        if state.provisions.get(address.as_str()) != Some(&provision) {
            news.push((address.to_string(), Some(provision)));
        }
    }
    news
}

pub(super) fn record(state: &mut State, news: News) {
    for (address, provision) in news {
        match provision {
            Some(provision) => state.provisions.put(&address, provision),
            None => drop(state.provisions.remove(&address)),
        }
    }
}

fn no_address(timeout: Duration) -> String {
    format!(
        "its load balancer got no address in {} s; see the events of its Kubernetes Service, or \
         use another k8sType",
        timeout.as_secs()
    )
}
