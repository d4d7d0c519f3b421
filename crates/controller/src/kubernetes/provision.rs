//! What has come of each Service in the cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use selvedge_kube::hub::Report;
use selvedge_model::kinds::K8sType;

use super::hub::Derived;
use crate::core::cluster::{Provision, ProvisioningStatus};
use crate::core::state::State;

/// By address. An absent record is to be removed.
pub type News = Vec<(String, Option<Provision>)>;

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
        state.provisions.iter().filter(|(address, _)| state.fleet.services.get(address).is_none());
    let mut news: News = gone.map(|(address, _)| (address.into(), None)).collect();
    for service in derived.fleet.services.values() {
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
