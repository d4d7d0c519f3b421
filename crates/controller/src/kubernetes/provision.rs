//! What has come of each Service in the cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use selvedge_kube::Outcome;
use selvedge_kube::hub::Reached;
use selvedge_model::kinds::K8sType;

use super::derived::Derived;
use crate::core::cluster::{Provision, ProvisioningStatus};
use crate::core::state::State;

/// By address. An absent record is to be removed.
pub type News = Vec<(String, Option<Provision>)>;

/// The records that differ from those in `state`.
pub(super) fn news(
    state: &State,
    derived: &Derived,
    fronts: Vec<Outcome<Reached>>,
    now: Timestamp,
    timeout: Duration,
) -> News {
    use ProvisioningStatus::{Failed, Pending, Ready};
    let fronts: BTreeMap<_, _> = derived.fronted.iter().map(|it| it.as_str()).zip(fronts).collect();
    let gone = state.provisions.iter().filter(|(address, _)| !fronts.contains_key(address));
    let mut news: News = gone.map(|(address, _)| (address.into(), None)).collect();
    for (address, outcome) in fronts {
        let Some(service) = derived.fleet.services.get(address) else { continue };
        let fresh = Provision::pending(service);
        let provision = match outcome {
            Err(failure) => {
                let status = if failure.is_refusal() { Failed } else { Pending };
                fresh.with(status, Some(failure.message))
            }
            Ok(Reached { balancer: None, .. })
                if service.k8s_type == Some(K8sType::LoadBalancer) =>
            {
                let since = state.provision(service).and_then(|it| it.waiting_since).unwrap_or(now);
                let waiting = Provision { waiting_since: Some(since), ..fresh };
                match now.duration_since(since).unsigned_abs() < timeout {
                    true => waiting,
                    false => waiting.with(Failed, Some(no_address(timeout))),
                }
            }
            Ok(Reached { node_port: None, .. }) if service.k8s_type == Some(K8sType::NodePort) => {
                fresh
            }
            Ok(Reached { balancer, node_port }) => {
                Provision { endpoint: balancer, node_port, ..fresh.with(Ready, None) }
            }
        };
        if state.provisions.get(address) != Some(&provision) {
            news.push((address.into(), Some(provision)));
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
