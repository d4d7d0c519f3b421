//! What a Kubernetes control plane could not write to its cluster.

use jiff::{SignedDuration, Timestamp};
use selvedge_model::api::{Problem, ProblemKind};
use selvedge_model::kinds::DEFAULT_ROUTER;

use super::error;
use crate::core::cluster::ProvisioningStatus;
use crate::core::state::State;

/// Ample for a changed Service to be written.
const WRITING_TIME: SignedDuration = SignedDuration::from_secs(5);
const RECOVERS: &str = "it recovers by itself once the cause is gone";

pub(super) fn survey(state: &State, now: Timestamp, problems: &mut Vec<Problem>) {
    if let Some(cause) = state.deliveries.get(DEFAULT_ROUTER).and_then(|it| it.error.as_ref()) {
        let message = format!("the hubs and their objects in Kubernetes are out of date: {cause}");
        problems.push(error(ProblemKind::ProvisioningFailed, DEFAULT_ROUTER, message, RECOVERS));
    }
    for service in state.fleet.services.values() {
        let Some(provision) = state.provision(service) else { continue };
        let Some(cause) = provision.lack() else { continue };
        let is_overdue = provision.waiting_since.is_none()
            && now.duration_since(service.history.updated_at) > WRITING_TIME;
        let hint = match provision.status {
            ProvisioningStatus::Failed => RECOVERS,
            _ if is_overdue => {
                "see the controllers' logs, and check that they reach the Kubernetes API server"
            }
            _ => continue,
        };
        let address = service.address();
        let message = format!("{address} is not provisioned in Kubernetes: {cause}");
        let problem = error(ProblemKind::ProvisioningFailed, DEFAULT_ROUTER, message, hint);
        problems.push(Problem { agent: None, service: Some(address.to_string()), ..problem });
    }
}
