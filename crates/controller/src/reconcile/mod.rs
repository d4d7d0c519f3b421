//! Brings certificates and plans in line with the declared state, inside the write that changed it.

pub mod certificates;
pub mod plans;
mod stamps;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use selvedge_model::ids::NodeId;

use crate::http::refusal::Refusal;
use crate::state::State;
use crate::state::records::Deletion;

/// A node whose deletion is forgotten keeps asking for a plan; its links are refused all the same.
const MAX_DELETIONS: usize = 100_000;

#[derive(Clone, Copy)]
pub struct Pass {
    pub now: Timestamp,
    pub certificate_lifetime: Duration,
    /// Run even if nothing that plans rest on was edited.
    pub refresh: bool,
}

/// Returns the nodes whose plan changed. A write that touches nothing that plans rest on, such as
/// an invite or a first join, costs the same in a fleet of any size.
pub fn run(before: &State, after: &mut State, pass: Pass) -> Result<Vec<NodeId>, Refusal> {
    let is_needed = pass.refresh
        || !Arc::ptr_eq(&before.fleet, &after.fleet)
        || after.leaves.changed().next().is_some()
        || after.secrets.changed().any(|name| after.user_of_secret(name).is_some())
        || after.enrolments.changed().any(|id| needs_other_images(before, after, id));
    if !is_needed {
        return Ok(Vec::new());
    }
    let fleet = after.fleet.clone();
    for agent in before.fleet.agents().filter(|agent| fleet.agent(&agent.uuid).is_none()) {
        after.enrolments.remove(agent.uuid.as_str());
        after.stamps.remove(agent.uuid.as_str());
        after.deletions.put(agent.uuid.as_str(), Deletion { deleted_at: pass.now });
    }
    forget_oldest_deletions(after);
    let issued = certificates::issue(before, after, pass)?;
    plans::derive(before, after, issued, pass)
}

/// A node's images depend on the architecture that it reports when it joins.
fn needs_other_images(before: &State, after: &State, id: &str) -> bool {
    before.detected_arch(id) != after.detected_arch(id) && after.plans.runs_containers(id)
}

fn forget_oldest_deletions(state: &mut State) {
    let Some(excess @ 1..) = state.deletions.count().checked_sub(MAX_DELETIONS) else { return };
    let all = state.deletions.clone();
    let mut by_age: Vec<_> = all.iter().map(|(id, deletion)| (deletion.deleted_at, id)).collect();
    by_age.sort();
    for (_, id) in by_age.into_iter().take(excess) {
        state.deletions.remove(id);
    }
}
