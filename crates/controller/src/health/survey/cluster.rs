//! What a Kubernetes control plane could not write to its cluster.

use jiff::Timestamp;
use selvedge_model::api::{Problem, ProblemKind};
use selvedge_model::kinds::DEFAULT_ROUTER;

use super::error;
use crate::core::cluster::ProvisioningStatus;
use crate::core::state::State;

pub(super) fn survey(state: &State, now: Timestamp, problems: &mut Vec<Problem>) {
    if !state.fleet.environment().kubernetes {
        return;
    }
    if let Some(lag) = state.hub_lag().filter(|lag| lag.is_overdue(now)) {
        let message = format!(
            "the hub's ConfigMap and Secrets lack the newest changes, revocations included: {}",
            lag.error.unwrap_or("no controller has been able to write them")
        );
        let hint = "see the controllers' logs, and check that they reach the Kubernetes API server";
        problems.push(error(ProblemKind::PlanNotApplied, DEFAULT_ROUTER, message, hint));
    }
    for service in state.fleet.services.values() {
        let (address, provision) = (service.address(), state.provision(service));
        if provision.status == ProvisioningStatus::Failed {
            let cause = provision.error.unwrap_or_default();
            let message = format!("{address} is not provisioned in Kubernetes: {cause}");
            let hint = "it recovers by itself once the cause is gone";
            let problem = error(ProblemKind::ProvisioningFailed, DEFAULT_ROUTER, message, hint);
            problems.push(Problem { agent: None, service: Some(address.to_string()), ..problem });
        }
    }
}
