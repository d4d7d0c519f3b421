//! Sets what the nodes report beside what their plans ask for.

use selvedge_model::api::{
    AgentLive, BackendLive, EndState, ListenerLive, NodeHealth, NodeState, ServiceHealth,
    ServiceLive,
};
use selvedge_model::ids::{Address, NodeId};
use selvedge_model::kinds::{Agent, Cluster, Service};
use selvedge_model::policy::Role;
use selvedge_model::router_config::{BridgeConnector, BridgeListener};
use selvedge_model::status::{LinkState, ListenerStatus, RouterStatus};
use selvedge_model::tenancy::GatewayFault;

use crate::core::cluster::ProvisioningStatus;
use crate::core::state::State;
use crate::health::presence::{Presence, Seen};

pub fn standing(state: &State, id: &NodeId, seen: &Seen) -> NodeState {
    match state.enrolments.get(id.as_str()) {
        Some(joined) if joined.public_key.is_some() && seen.online => NodeState::Online,
        Some(joined) if joined.public_key.is_some() => NodeState::Offline,
        Some(once) if once.joined_at.or(once.revoked_at).is_some() => NodeState::Revoked,
        _ => NodeState::NotJoined,
    }
}

pub fn node_health(state: &State, id: &NodeId, seen: &Seen) -> NodeHealth {
    let status = match (standing(state, id, seen), &seen.status) {
        (NodeState::NotJoined, _) => return NodeHealth::NotJoined,
        (NodeState::Revoked, _) => return NodeHealth::Revoked,
        (NodeState::Offline, _) => return NodeHealth::Offline,
        (NodeState::Online, None) => return NodeHealth::Updating,
        (NodeState::Online, Some(status)) => status,
    };
    let mut listeners = status.router.iter().flat_map(|it| &it.listeners).chain(gateway_port(seen));
    let mut links = status.router.iter().flat_map(|router| &router.links);
    if status.error.is_some()
        || listeners.any(|it| !it.bound && !it.is_plain_amqp())
        || links.any(|it| it.state != LinkState::Up)
    {
        NodeHealth::Degraded
    } else if status.applied < state.plan_version(id) || status.unsaved {
        NodeHealth::Updating
    } else {
        NodeHealth::Ready
    }
}

pub fn service_health(live: &ServiceLive, provisioning: ProvisioningStatus) -> ServiceHealth {
    let health = |state| match state {
        EndState::Offline => ServiceHealth::Offline,
        EndState::Pending => ServiceHealth::Pending,
        EndState::Failed => ServiceHealth::Failed,
        EndState::Unrouted => ServiceHealth::Unrouted,
        EndState::Ready => ServiceHealth::Ready,
    };
    let fronts = live.listeners.iter().chain(&live.gateways).map(|end| health(end.state));
    let sides =
        [live.backends.iter().map(|end| health(end.state)).collect(), Vec::from_iter(fronts)];
    let mut blocked = sides.iter().filter(|side| !side.contains(&ServiceHealth::Ready));
    match (provisioning, blocked.find_map(|side| side.first())) {
        (ProvisioningStatus::Pending, _) => ServiceHealth::Pending,
        (ProvisioningStatus::Failed, _) => ServiceHealth::Failed,
        (_, Some(in_the_way)) => *in_the_way,
        _ if sides.iter().flatten().all(|end| *end == ServiceHealth::Ready) => ServiceHealth::Ready,
        _ => ServiceHealth::Degraded,
    }
}

pub fn agent(state: &State, id: &NodeId, seen: &Seen) -> AgentLive {
    let status = seen.status.as_deref().cloned().unwrap_or_default();
    let mut router = status.router.unwrap_or_default();
    router.listeners.extend(status.gateway.into_iter().flat_map(|gateway| gateway.listeners));
    AgentLive {
        online: seen.online,
        desired_revision: state.plan_version(id).unwrap_or_default().revision,
        applied_revision: status.applied.map(|version| version.revision),
        unsaved: status.unsaved,
        error: status.error,
        way: status.way,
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
    let (listeners, backends) =
        (state.planner().listeners_of(service), state.planner().backends_of(service));
    let gateways = state.fleet.gateways_of(service).into_iter();
    ServiceLive {
        listeners: listeners
            .iter()
            .map(|(node, end)| listener(state, presence, node, end))
            .collect(),
        backends: backends.iter().map(|(node, end)| backend(state, presence, node, end)).collect(),
        gateways: gateways.map(|(agent, it)| gateway(presence, agent, it, service)).collect(),
    }
}

fn gateway(
    presence: &Presence,
    agent: &Agent,
    cluster: &Cluster,
    service: &Service,
) -> ListenerLive {
    let seen = presence.seen(&agent.uuid);
    let reported = gateway_port(&seen);
    let fault = gateway_fault(&seen, &service.address()).map(|it| it.error.clone());
    ListenerLive {
        agent: agent.name.clone(),
        host: reported.map_or("0.0.0.0", |listener| &listener.host).into(),
        port: reported.map_or(cluster.spec.ingress.port, |listener| listener.port),
        state: match reported {
            _ if !seen.online => EndState::Offline,
            None => EndState::Pending,
            Some(listener) if !listener.bound || fault.is_some() => EndState::Failed,
            Some(_) => EndState::Ready,
        },
        error: reported.and_then(|listener| listener.error.clone()).or(fault),
    }
}

pub fn gateway_fault<'a>(seen: &'a Seen, address: &Address) -> Option<&'a GatewayFault> {
    seen.status.as_ref()?.gateway.as_ref()?.faults.iter().find(|it| it.address == *address)
}

/// The first of a gateway's ports that is not bound, or else its first.
pub fn gateway_port(seen: &Seen) -> Option<&ListenerStatus> {
    let listeners = &seen.status.as_ref()?.gateway.as_ref()?.listeners;
    listeners.iter().min_by_key(|listener| listener.bound)
}

pub fn listener(
    state: &State,
    presence: &Presence,
    node: &NodeId,
    end: &BridgeListener,
) -> ListenerLive {
    let is_pod = state.fleet.agent(node).and_then(Agent::hub_pod).is_some();
    let unless_named = if is_pod { "0.0.0.0" } else { "127.0.0.1" };
    let seen = presence.seen(node);
    let reported = router(&seen).and_then(|router| {
        let index = router.listeners.binary_search_by(|listener| listener.name.cmp(&end.name));
        router.listeners.get(index.ok()?).filter(|listener| listener.port == end.port)
    });
    ListenerLive {
        agent: state.fleet.name_of(node).into(),
        host: reported
            .map(|it| &it.host)
            .or(end.host.as_ref())
            .map_or(unless_named, |it| it)
            .into(),
        port: end.port,
        state: match reported {
            _ if !seen.online => EndState::Offline,
            None => EndState::Pending,
            Some(listener) if !listener.bound => EndState::Failed,
            Some(listener) if !listener.routed => EndState::Unrouted,
            Some(_) => EndState::Ready,
        },
        error: reported.and_then(|listener| listener.error.clone()),
    }
}

fn backend(
    state: &State,
    presence: &Presence,
    node: &NodeId,
    end: &BridgeConnector,
) -> BackendLive {
    let seen = presence.seen(node);
    let reported = router(&seen).and_then(|router| {
        let index = router.backends.binary_search_by(|backend| backend.name.cmp(&end.name));
        router.backends.get(index.ok()?).filter(|backend| backend.port == end.port)
    });
    let is_edge = state.fleet.agent(node).is_some_and(|it| it.role() == Some(Role::Edge));
    BackendLive {
        agent: state.fleet.name_of(node).into(),
        host: reported.map_or(planned_host(end), |backend| &backend.host).into(),
        port: end.port,
        state: match reported {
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
pub fn planned_host(end: &BridgeConnector) -> &str {
    if end.host == selvedge_plan::NODE_HOST { "127.0.0.1" } else { &end.host }
}

/// Whether it has upstreams, and no sound link to anything.
pub fn is_cut_off(RouterStatus { links, .. }: &RouterStatus) -> bool {
    !links.is_empty() && links.iter().all(|link| link.state != LinkState::Up)
}

pub fn router(seen: &Seen) -> Option<&RouterStatus> {
    seen.status.as_ref()?.router.as_ref()
}
