//! Brings certificates and plans in line with the declared state, inside the write that changed it.

pub mod certificates;
mod ends;
pub mod hub;
pub mod plans;
pub mod scope;
mod stamps;
#[cfg(test)]
mod tests;
mod text;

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
    /// Go over every node, whatever was edited.
    pub refresh: bool,
    /// Another replica made the change, with its certificates and stamps. Only plans are derived.
    pub following: bool,
}

/// Returns the nodes whose plan changed. A write that touches nothing that plans rest on, such as
/// an invite or a first join, costs the same in a fleet of any size.
pub fn run(before: &State, after: &mut State, pass: Pass) -> Result<Vec<NodeId>, Refusal> {
    if !Arc::ptr_eq(&before.fleet, &after.fleet) || after.secrets.changed().next().is_some() {
        after.check_secret_uses()?;
    }
    let mut scope = scope::between(before, after, pass);
    if scope.is_empty() {
        return Ok(Vec::new());
    }
    if !pass.following {
        let fleet = after.fleet.clone();
        for agent in scope.agents(&before.fleet).filter(|agent| fleet.agent(&agent.uuid).is_none())
        {
            after.enrolments.remove(agent.uuid.as_str());
            after.stamps.remove(agent.uuid.as_str());
            after.deletions.put(agent.uuid.as_str(), Deletion { deleted_at: pass.now });
        }
        forget_oldest_deletions(after);
        certificates::issue(before, after, &scope, pass)?;
        // What was issued may concern further nodes.
        scope = scope::between(before, after, pass);
    }
    plans::derive(before, after, &scope, pass)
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
