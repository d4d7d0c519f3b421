//! The plan of a Kubernetes control plane's hub, which has no agent to fetch one.

use jiff::Timestamp;
use selvedge_model::fleet::Agent;
use selvedge_plan::Planner;

use super::certificates::Held;
use super::ends::NodeEnds;
use crate::auth::hash;
use crate::http::refusal::Refusal;

pub struct HubPlan {
    /// The text of `skrouterd.json`.
    pub config: String,
    /// The text of `policy.json`.
    pub policy: String,
    pub certificates: Vec<String>,
    /// Of all three, and the same on every replica.
    pub fingerprint: String,
    /// When this replica first derived it.
    pub since: Timestamp,
    pub(super) ends: NodeEnds,
}

impl HubPlan {
    pub(super) fn derive(
        planner: &Planner<'_>,
        router: &Agent,
        held: Held,
        earlier: Option<&Self>,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let config = planner.router_config(router);
        let config = config.ok_or_else(|| Refusal::internal("the hub has no router config"))?;
        let ends = NodeEnds::of(router, Some(&config));
        let config = config.to_pairs().to_string();
        let policy = serde_json::to_string(planner.policy()).map_err(Refusal::internal)?;
        let fingerprint = hash(&[&*config, &policy, &held.serials].concat());
        let since =
            earlier.filter(|old| old.fingerprint == fingerprint).map_or(now, |old| old.since);
        Ok(Self { config, policy, certificates: held.names, fingerprint, since, ends })
    }
}
