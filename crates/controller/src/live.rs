//! Sets what the nodes report beside what their plans ask for.

use std::collections::{BTreeMap, BTreeSet};

use selvedge_model::api::{
    AgentLive, BackendLive, Concerned, EndState, ListenerLive, Rollout, ServiceLive, Waiting,
};
use selvedge_model::fleet::{Cluster, DEFAULT_ROUTER, Service};
use selvedge_model::ids::NodeId;
use selvedge_model::policy::Role;
use selvedge_model::status::{LinkState, ListenerStatus, RouterStatus};

use crate::presence::{Presence, Seen};
use crate::reconcile::plans::End;
use crate::state::State;

pub fn agent(state: &State, id: &NodeId, seen: &Seen) -> AgentLive {
    let status = seen.status.as_deref().cloned().unwrap_or_default();
    let mut router = status.router.unwrap_or_default();
    router.listeners.extend(status.gateway.into_iter().flat_map(|gateway| gateway.listeners));
    AgentLive {
        online: seen.online,
        desired_revision: state.plan_version(id).unwrap_or_default().revision,
        applied_revision: status.applied.map(|version| version.revision),
        error: status.error,
        links: router.links,
        unlisted_links: router.unlisted_links,
        certificates: status.certificates,
        listeners: router.listeners,
        backends: router.backends,
        streams: router.streams,
        engine: status.engine,
        workloads: status.workloads,
    }
}

pub fn service(state: &State, presence: &Presence, service: &Service) -> ServiceLive {
    let Some(ends) = state.plans.ends(&service.address()) else { return ServiceLive::default() };
    let gateways = state.plans.gateways(service);
    ServiceLive {
        listeners: ends.listeners.iter().map(|end| listener(state, presence, end)).collect(),
        backends: ends.backends.iter().map(|end| backend(state, presence, end)).collect(),
        gateways: gateways.map(|(node, it)| gateway(state, presence, node, it)).collect(),
    }
}

fn gateway(state: &State, presence: &Presence, node: &NodeId, cluster: &Cluster) -> ListenerLive {
    let seen = presence.seen(node);
    let reported = gateway_port(&seen);
    ListenerLive {
        agent: state.fleet.name_of(node).into(),
        host: reported.map_or("0.0.0.0", |listener| &listener.host).into(),
        port: reported.map_or(cluster.spec.ingress.port, |listener| listener.port),
        state: match reported {
            _ if !seen.online => EndState::Offline,
            None => EndState::Pending,
            Some(listener) if !listener.bound => EndState::Failed,
            Some(_) => EndState::Ready,
        },
        error: reported.and_then(|listener| listener.error.clone()),
    }
}

/// The first of a gateway's ports that is not bound, or else its first.
pub fn gateway_port(seen: &Seen) -> Option<&ListenerStatus> {
    let listeners = &seen.status.as_ref()?.gateway.as_ref()?.listeners;
    listeners.iter().min_by_key(|listener| listener.bound)
}

fn listener(state: &State, presence: &Presence, end: &End) -> ListenerLive {
    let seen = presence.seen(&end.node);
    let reported = router(&seen).and_then(|router| {
        let index = router.listeners.binary_search_by(|listener| listener.name.cmp(&end.name));
        router.listeners.get(index.ok()?).filter(|listener| listener.port == end.port)
    });
    ListenerLive {
        agent: state.fleet.name_of(&end.node).into(),
        host: reported.map_or(&end.host, |listener| &listener.host).clone(),
        port: end.port,
        state: match reported {
            _ if state.plans.is_hub(&end.node) => EndState::Unreported,
            _ if !seen.online => EndState::Offline,
            None => EndState::Pending,
            Some(listener) if !listener.bound => EndState::Failed,
            Some(listener) if !listener.routed => EndState::Unrouted,
            Some(_) => EndState::Ready,
        },
        error: reported.and_then(|listener| listener.error.clone()),
    }
}

fn backend(state: &State, presence: &Presence, end: &End) -> BackendLive {
    let seen = presence.seen(&end.node);
    let reported = router(&seen).and_then(|router| {
        let index = router.backends.binary_search_by(|backend| backend.name.cmp(&end.name));
        router.backends.get(index.ok()?).filter(|backend| backend.port == end.port)
    });
    let is_edge = state.fleet.agent(&end.node).is_some_and(|it| it.role() == Some(Role::Edge));
    BackendLive {
        agent: state.fleet.name_of(&end.node).into(),
        host: reported.map_or(planned_host(end), |backend| &backend.host).into(),
        port: end.port,
        state: match reported {
            _ if state.plans.is_hub(&end.node) => EndState::Unreported,
            _ if !seen.online => EndState::Offline,
            None => EndState::Pending,
            Some(backend) if backend.error.is_some() => EndState::Failed,
            // No listener would say so for a Service that only the gateway reaches.
            Some(_) if is_edge && router(&seen).is_some_and(is_cut_off) => EndState::Unrouted,
            Some(_) => EndState::Ready,
        },
        error: reported.and_then(|backend| backend.error.clone()),
    }
}

/// As the node will report it, so that a target reads the same while its node is away.
pub fn planned_host(end: &End) -> &str {
    if end.host == selvedge_plan::NODE_HOST { "127.0.0.1" } else { &end.host }
}

/// Whether it has upstreams, and no sound link to anything.
pub fn is_cut_off(RouterStatus { links, .. }: &RouterStatus) -> bool {
    !links.is_empty() && links.iter().all(|link| link.state != LinkState::Up)
}

pub fn router(seen: &Seen) -> Option<&RouterStatus> {
    seen.status.as_ref()?.router.as_ref()
}

/// What the online nodes among those concerned still have to do. A fault in a Service that the
/// change did not touch holds nothing up.
pub fn rollout(state: &State, presence: &Presence, concerned: &Concerned) -> Rollout {
    let services: BTreeSet<_> = concerned.services.iter().collect();
    let ends =
        services.into_iter().filter_map(|address| Some((address, state.plans.ends(address)?)));
    let mut nodes: BTreeSet<_> = concerned.agents.iter().collect();
    let mut reasons = BTreeMap::new();

    for (address, ends) in ends {
        nodes.extend(ends.listeners.iter().chain(&ends.backends).map(|end| &end.node));
        let mut servers = ends.backends.iter().map(|end| &end.node);
        let is_served = servers.any(|id| state.plans.is_hub(id) || presence.seen(id).online);
        for end in &ends.listeners {
            let ListenerLive { state, error, port, .. } = listener(state, presence, end);
            let reason = match state {
                EndState::Pending => format!("has no listener for {address} yet"),
                EndState::Failed => {
                    format!("cannot bind port {port} for {address}: {}", error.unwrap_or_default())
                }
                EndState::Unrouted if is_served => format!("has no route to {address} yet"),
                _ => continue,
            };
            reasons.entry(&end.node).or_insert(reason);
        }
    }

    let mut rollout = Rollout::default();
    for agent in nodes.into_iter().filter_map(|id| state.fleet.agent(id)) {
        let seen = presence.seen(&agent.uuid);
        if !seen.online {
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
    rollout.offline.sort();
    rollout.waiting.sort_by(|a, b| a.agent.cmp(&b.agent));
    rollout
}

fn behind(state: &State, id: &NodeId, seen: &Seen) -> Option<String> {
    let desired = state.plan_version(id)?;
    let status = seen.status.as_deref();
    if status.and_then(|status| status.applied) == Some(desired) {
        return None;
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
    let online = state.plans.upstreams(id).iter().find(|id| presence.seen(id).online);
    // Nothing tells whether the hub of a Kubernetes control plane is online, so it counts as such.
    let hub = NodeId::from(DEFAULT_ROUTER);
    let dials_hub = dialled().any(|link| link.connector.as_deref() == Some(DEFAULT_ROUTER));
    let upstream = online.or((dials_hub && state.plans.is_hub(&hub)).then_some(&hub))?;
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
