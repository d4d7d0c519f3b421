//! Brings certificates and plans in line with the declared state, inside the write that changed it.

pub mod certificates;
mod stamps;
#[cfg(test)]
mod tests;
mod withdrawals;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use selvedge_model::ids::NodeId;
use selvedge_model::table::ONLY;
use selvedge_plan::{Facts, Outside, PLAN_REVISION, Scope};

use crate::core::Error;
use crate::core::accounts::visits;
use crate::core::state::State;
use crate::core::state::records::{Deletion, Release};

/// A node whose deletion is forgotten keeps asking for a plan; its links are refused all the same.
const MAX_DELETIONS: usize = 100_000;

#[derive(Clone, Copy)]
pub struct Pass {
    pub now: Timestamp,
    pub certificate_lifetime: Duration,
    /// Check every node's certificates, whatever was edited.
    pub refresh: bool,
}

/// Issues what is lacking, and stamps the plans that have changed. The cost follows the edit.
pub fn run(before: &State, after: &mut State, pass: Pass) -> Result<Scope, Error> {
    let fleet = after.fleet.clone();
    let mut nodes = BTreeSet::new();
    for change in fleet.agents.changes_since(&before.fleet.agents) {
        if change.new.is_none() {
            after.enrolments.remove(change.key);
            after.stamps.remove(change.key);
            after.deletions.put(change.key, Deletion { deleted_at: pass.now });
            after.retire_keys(&change.key.into());
        }
        nodes.insert(NodeId::from(change.key));
    }
    forget_oldest_deletions(after);
    after.forget_deleted_members(before);
    super::join_keys::remove_orphans(before, after);
    nodes.extend(
        after
            .leaves
            .changes_since(&before.leaves)
            .flat_map(|it| it.both())
            .map(|it| it.node.clone()),
    );
    if pass.refresh || after.authorities.has_changed_since(&before.authorities) {
        nodes.extend(fleet.agents.values().map(|agent| agent.uuid.clone()));
    } else if fleet.default_router() != before.fleet.default_router() {
        nodes.extend([fleet.hubs(), before.fleet.hubs()].concat());
    }
    certificates::issue(before, after, &nodes, pass)?;
    visits::ensure_key(after)?;
    withdrawals::note(before, after, pass.now);

    let plans = plans_rest_on(&fleet.environment().namespace);
    let stale = after.releases.get(ONLY).filter(|it| pass.refresh && it.plans != plans).cloned();
    if let Some(release) = &stale {
        after.releases.put(ONLY, Release { plans, ..release.clone() });
    }
    let scope = scope(before, after);
    stamps::mark(before, after, &scope, stale.is_some(), pass.now);
    Ok(scope)
}

/// What plans depend on besides the database.
pub fn plans_rest_on(namespace: &str) -> String {
    format!("release {} (plans {PLAN_REVISION}), namespace {namespace}", env!("CARGO_PKG_VERSION"))
}

/// Every table that [`Facts`] reads must be read here.
pub fn scope(before: &State, after: &State) -> Scope {
    if after.releases.has_changed_since(&before.releases) {
        return Scope::everything();
    }
    let every_node = after.authorities.has_changed_since(&before.authorities);
    let interiors = after.withdrawals.has_changed_since(&before.withdrawals)
        || after.sign_ins.has_changed_since(&before.sign_ins);
    let mut outside = Outside { every_node, interiors, ..Outside::default() };
    for change in after.leaves.changes_since(&before.leaves) {
        let is_rekeyed = before.key(change.key) != after.key(change.key);
        let nodes = if is_rekeyed { &mut outside.rekeyed } else { &mut outside.nodes };
        nodes.extend(change.both().map(|leaf| leaf.node.clone()));
    }
    let hosts = after.acme_hosts.changes_since(&before.acme_hosts).map(|it| it.key);
    let challenged = hosts.filter(|host| before.challenge(host) != after.challenge(host));
    outside.hosts.extend(challenged.map(String::from));
    let joined = after.enrolments.changes_since(&before.enrolments).map(|it| NodeId::from(it.key));
    outside.nodes.extend(joined.filter(|id| before.detected_arch(id) != after.detected_arch(id)));
    Scope::between(&before.fleet, &after.fleet, outside)
}

/// The nodes whose plan has another version than before.
pub fn replanned(before: &State, after: &State) -> Vec<NodeId> {
    let nodes = after.stamps.changes_since(&before.stamps).map(|change| NodeId::from(change.key));
    nodes.filter(|id| before.plan_version(id) != after.plan_version(id)).collect()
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
