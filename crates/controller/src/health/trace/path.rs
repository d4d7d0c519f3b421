//! The links between the first hop and the backend's node, which the first node does not see.
//! Every link costs the same, so routers take a way with the fewest.

use std::collections::{BTreeSet, HashMap, VecDeque};

use selvedge_model::ids::NodeId;
use selvedge_model::policy::Role;
use selvedge_model::status::{LinkState, LinkStatus};

use crate::core::state::State;
use crate::health::live;
use crate::health::presence::Presence;

/// The nodes from `start` to `end`, both included, over links that are not known to be down.
pub fn shortest(
    state: &State,
    presence: &Presence,
    start: &NodeId,
    end: &NodeId,
) -> Option<Vec<NodeId>> {
    // From the end, because a hub does not list all of its edges.
    let mut next = HashMap::from([(end.clone(), None)]);
    let mut frontier = VecDeque::from([end.clone()]);
    while !next.contains_key(start) {
        let node = frontier.pop_front()?;
        for hub in hubs_beside(state, presence, &node) {
            next.entry(hub.clone()).or_insert_with(|| {
                frontier.push_back(hub);
                Some(node.clone())
            });
        }
    }
    Some(std::iter::successors(Some(start.clone()), |node| next.get(node)?.clone()).collect())
}

/// The links of a node that is in touch.
pub fn reported_links(presence: &Presence, node: &NodeId) -> Option<Vec<LinkStatus>> {
    let seen = presence.seen(node);
    live::router(&seen).filter(|_| seen.online).map(|router| router.links.clone())
}

fn hubs_beside(state: &State, presence: &Presence, node: &NodeId) -> BTreeSet<NodeId> {
    let Some(links) = reported_links(presence, node) else {
        return state.fleet.upstream_agents(node).iter().map(|it| it.uuid.clone()).collect();
    };
    let usable =
        |link: &LinkStatus| link.peer_role == Role::Interior && link.state != LinkState::Down;
    links.into_iter().filter(usable).filter_map(|link| link.peer).collect()
}
