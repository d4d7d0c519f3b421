//! Whether the cluster holds the hub's newest config, policy and certificates.

use jiff::{SignedDuration, Timestamp};
use selvedge_kube::Outcome;
use selvedge_model::fleet::DEFAULT_ROUTER;
use serde::{Deserialize, Serialize};

use crate::reconcile::hub::HubPlan;
use crate::state::{State, Stored};

/// Ample for a change to be written to the cluster, and read from there by the hub's pod.
pub const DELIVERY_TIME: SignedDuration = SignedDuration::from_secs(5);

/// What came of the last try to write the hub's plan, under `default-router`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    fingerprint: String,
    error: Option<String>,
}

impl Stored for Delivery {
    const KIND: &str = "hub-delivery";
}

/// The cluster lacks the hub's newest plan.
pub struct Lag<'a> {
    pub error: Option<&'a str>,
    since: Timestamp,
}

impl Delivery {
    pub(super) fn of(plan: &HubPlan, outcome: &Outcome) -> Self {
        let error = outcome.as_ref().err().map(|failure| failure.message.clone());
        Self { fingerprint: plan.fingerprint.clone(), error }
    }
}

impl Lag<'_> {
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.error.is_some() || now.duration_since(self.since) > DELIVERY_TIME
    }
}

impl State {
    pub fn hub_lag(&self) -> Option<Lag<'_>> {
        let (plan, last) = (self.plans.hub.as_ref()?, self.deliveries.get(DEFAULT_ROUTER));
        let error = last.and_then(|last| last.error.as_deref());
        let is_current = last.is_some_and(|last| last.fingerprint == plan.fingerprint);
        (error.is_some() || !is_current).then_some(Lag { error, since: plan.since })
    }
}
