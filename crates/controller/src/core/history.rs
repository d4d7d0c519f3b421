//! The last few changes to plans, from which a node is told only what is new to it.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use selvedge_model::ids::NodeId;
use selvedge_model::node_plan::{NodePlan, PlanVersion};
use selvedge_model::policy::Role;
use selvedge_plan::{Part, Scope};

use super::state::State;

/// A node that is further behind gets its plan whole.
const MAX_STEPS: usize = 64;

/// Snapshots share nearly all of their memory.
#[derive(Default)]
pub struct History(Mutex<VecDeque<(Arc<State>, Arc<Scope>)>>);

impl History {
    /// Called before the state after `before` is published. `scope` is absent if it is not known.
    pub fn record(&self, before: &Arc<State>, scope: Option<&Arc<Scope>>) {
        let mut steps = self.0.lock();
        match scope {
            Some(scope) if scope.is_empty() => {}
            Some(scope) => steps.push_front((before.clone(), scope.clone())),
            None => steps.clear(),
        }
        steps.truncate(MAX_STEPS);
    }

    /// The node's plan in `state`, as a delta from the version that it holds.
    pub fn delta(&self, state: &State, id: &NodeId, held: PlanVersion) -> Option<NodePlan> {
        let (steps, mut part) = (self.0.lock().clone(), Part::default());
        let mut earlier = steps.iter().filter(|(before, _)| before.version < state.version);
        let (base, _) = earlier.find(|(before, scope)| {
            scope.part(id).into_iter().for_each(|more| part.add(more));
            before.plan_version(id) == Some(held)
        })?;
        // Another release may have planned what the node holds.
        if state.releases.has_changed_since(&base.releases) {
            return None;
        }
        let (old, new) = (base.plan(id, &part)?, state.plan(id, &part)?);
        // An edge knows a tenant for as long as it has any of its Services, and a part cannot tell.
        let is_edge = state.fleet.agent(id)?.role() == Some(Role::Edge);
        if is_edge && old.policy.tenants.keys().any(|name| !new.policy.tenants.contains_key(name)) {
            return Some(state.plan(id, &Part::whole())?.since(&base.plan(id, &Part::whole())?));
        }
        Some(new.since(&old))
    }
}
