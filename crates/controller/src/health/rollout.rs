//! How far a change has come on the nodes.

use std::collections::{BTreeMap, BTreeSet};

use selvedge_model::api::{
    Concerned, EndState, ListenerLive, NodeState, Rollout, Unready, Waiting,
};
use selvedge_model::ids::NodeId;
use selvedge_model::kind::Object;
use selvedge_model::kinds::Microservice;
use selvedge_model::status::LinkState;
use selvedge_model::workload::ReleaseState;

use super::live::{gateway_port, listener, router, standing};
use super::presence::{Presence, Seen};
use super::workloads::MicroserviceStatus;
use crate::core::state::State;

/// What the online nodes among those concerned still have to do. A fault in a Service that the
/// change did not touch holds nothing up.
pub fn rollout(state: &State, presence: &Presence, concerned: &Concerned) -> Rollout {
    let services: BTreeSet<_> = concerned.services.iter().collect();
    let services =
        services.into_iter().filter_map(|address| state.fleet.services.get(address.as_str()));
    let mut nodes: BTreeSet<_> = concerned.agents.iter().cloned().collect();
    let mut reasons = BTreeMap::new();

    for service in services {
        let (address, backends) = (service.address(), state.planner().backends_of(service));
        let is_served = backends.iter().any(|(id, _)| presence.seen(id).online);
        nodes.extend(backends.into_iter().map(|(node, _)| node));
        for (node, end) in state.planner().listeners_of(service) {
            nodes.insert(node.clone());
            let ListenerLive { state, error, port, .. } = listener(state, presence, &node, &end);
            let reason = match state {
                EndState::Pending => format!("has no listener for {address} yet"),
                EndState::Failed => {
                    format!("cannot bind port {port} for {address}: {}", error.unwrap_or_default())
                }
                EndState::Unrouted if is_served => format!("has no route to {address} yet"),
                _ => continue,
            };
            reasons.entry(node).or_insert(reason);
        }
    }

    let mut rollout = Rollout::default();
    for agent in nodes.iter().filter_map(|id| state.fleet.agent(id)) {
        let seen = presence.seen(&agent.uuid);
        let standing = standing(state, &agent.uuid, &seen);
        // Out of touch, a hub goes on admitting whoever its last plan does.
        if concerned.withdrawal
            && standing == NodeState::Offline
            && agent.interior_ports().is_some()
        {
            let reason = "is offline, and may still admit the old keys".into();
            rollout.waiting.push(Waiting { agent: agent.name.clone(), reason });
            continue;
        } else if !seen.online {
            rollout.offline.push(agent.name.clone());
            continue;
        }
        let reason = behind(state, &agent.uuid, &seen)
            .or_else(|| unlinked(state, presence, &agent.uuid, &seen))
            .or_else(|| concerned.gateway.then(|| gateway_fault(&seen)).flatten())
            .or_else(|| reasons.remove(&agent.uuid));
        rollout.waiting.extend(reason.map(|reason| Waiting { agent: agent.name.clone(), reason }));
    }
    rollout.waiting.extend(state.unprovisioned(&concerned.services));
    let microservices = concerned.microservices.iter().collect::<BTreeSet<_>>().into_iter();
    let microservices = microservices.filter_map(|uuid| state.fleet.microservices.find(uuid));
    rollout.microservices = microservices.filter_map(|it| unready(state, presence, it)).collect();
    rollout.microservices.sort_by(|a, b| a.name.cmp(&b.name));
    rollout.offline.sort();
    rollout.waiting.sort_by(|a, b| a.agent.cmp(&b.agent));
    rollout
}

/// What a node says of a microservice counts only once it has the newest plan.
fn unready(state: &State, presence: &Presence, one: &Microservice) -> Option<Unready> {
    let seen = presence.seen(&one.node);
    if !seen.online || !state.fleet.is_active(one) {
        return None;
    }
    let (release, reason) = match seen.status.as_ref().and_then(|status| status.applied) {
        applied if applied == state.plan_version(&one.node) => {
            MicroserviceStatus::of(state, one, &seen, true).progress()
        }
        _ => (ReleaseState::Pending, "its node lacks the newest plan".into()),
    };
    let agent = state.fleet.name_of(&one.node).into();
    (release != ReleaseState::Ready).then(|| Unready { name: one.name(), agent, release, reason })
}

fn behind(state: &State, id: &NodeId, seen: &Seen) -> Option<String> {
    let desired = state.plan_version(id)?;
    let status = seen.status.as_deref();
    if let Some(status) = status.filter(|status| status.applied == Some(desired)) {
        let unsaved = status.unsaved.then_some("it is not on disk yet");
        let cause = status.error.as_deref().or(unsaved)?;
        return Some(format!("does not have revision {} in full: {cause}", desired.revision));
    }
    Some(match status.and_then(|status| status.error.as_ref()) {
        Some(error) => format!("has not applied revision {}: {error}", desired.revision),
        None => format!("has not applied revision {} yet", desired.revision),
    })
}

/// A node that dials online upstreams has no routes until it has a link to one of them.
fn unlinked(state: &State, presence: &Presence, id: &NodeId, seen: &Seen) -> Option<String> {
    let dialled =
        || router(seen).into_iter().flat_map(|r| &r.links).filter(|l| l.connector.is_some());
    let upstream = state
        .fleet
        .upstream_agents(id)
        .into_iter()
        .map(|it| &it.uuid)
        .find(|id| presence.seen(id).online)?;
    if dialled().any(|link| link.state != LinkState::Down) {
        return None;
    }
    let cause = dialled().find_map(|link| link.error.as_ref());
    let cause = cause.map(|error| format!(": {error}")).unwrap_or_default();
    Some(format!("has no link to {} yet{cause}", state.fleet.name_of(upstream)))
}

fn gateway_fault(seen: &Seen) -> Option<String> {
    let unbound = gateway_port(seen).filter(|listener| !listener.bound)?;
    let cause = unbound.error.as_deref().unwrap_or_default();
    Some(format!("cannot bind port {} for the gateway: {cause}", unbound.port))
}
