//! When each part of a node's setup last changed. ioFog's change flags are read from these times,
//! so a lost response loses no flag.

use jiff::{SignedDuration, Timestamp};
use selvedge_model::fleet::Agent;
use selvedge_model::node_plan::NodePlan;
use serde_json::json;

use crate::auth::hash;
use crate::state::records::{Part, PartStamp, Stamp};

const HASH_DIGITS: usize = 16;

/// `serials` stands for the node's certificates, and `beyond_plan` for what only ioFog's agent is told.
pub fn mark_parts(
    stamp: &mut Stamp,
    agent: &Agent,
    plan: &NodePlan,
    serials: &str,
    beyond_plan: &impl serde::Serialize,
    now: Timestamp,
) {
    // Whole milliseconds survive any client's round trip. Each change is later than the last even
    // if the clock is not, so that no acknowledgement can cover a change that came after it.
    let now = Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now);
    let changed_at = now.max(stamp.last_change() + SignedDuration::from_millis(1));
    let router = plan.router.as_ref();
    let ports: Vec<_> = agent.router_ports().collect();
    for (part, content) in [
        (Part::AgentConfig, json!(agent.settings)),
        (Part::Router, json!((&agent.routing, &agent.host, &ports, router.map(|r| &r.connectors)))),
        (Part::RouterConfig, json!(router)),
        (Part::RouterContainer, json!((agent.role(), &ports, agent.container_engine, agent.arch))),
        (Part::Certificates, json!(serials)),
        (Part::Workloads, json!((&plan.workloads.workloads, beyond_plan))),
    ] {
        let hash = hash(&content.to_string())[..HASH_DIGITS].to_owned();
        if stamp.parts.get(&part).is_none_or(|old| old.hash != hash) {
            stamp.parts.insert(part, PartStamp { hash, changed_at });
        }
    }
}
