//! Whose plans may differ between two states.

use selvedge_model::ids::NodeId;
use selvedge_plan::Outside;
pub use selvedge_plan::Scope;

use super::Pass;
use crate::state::State;

/// Every table that plans or credentials rest on must be read here.
pub fn between(before: &State, after: &State, pass: Pass) -> Scope {
    if pass.refresh || after.authorities.changed().next().is_some() {
        return Scope::Everything;
    }
    let leaves = after.leaves.changed();
    let leaves = leaves.flat_map(|name| [before, after].map(|state| state.leaves.get(name)));
    let with_new_images =
        after.enrolments.changed().filter(|id| needs_other_images(before, after, id));
    // Another replica may have stamped a node for a reason that only it could see.
    let stamped = after.stamps.changed().filter(|_| pass.following);
    let outside = Outside {
        certified: leaves.flatten().map(|leaf| &leaf.node).collect(),
        nodes: with_new_images.chain(stamped).map(NodeId::from).collect(),
        secrets: after.secrets.changed().collect(),
    };
    Scope::between(&before.fleet, &after.fleet, outside)
}

/// A node's images depend on the architecture that it reports when it joins.
fn needs_other_images(before: &State, after: &State, id: &str) -> bool {
    before.detected_arch(id) != after.detected_arch(id) && before.plans.runs_containers(id)
}
