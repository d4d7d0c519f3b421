//! Ports that are not bound, backends that fail, Services without a route, and idle tags.

use std::collections::BTreeMap;

use selvedge_model::api::{NodeState, Problem, ProblemKind, Severity};
use selvedge_model::ids::{Address, endpoint};
use selvedge_model::kinds::Kind;
use selvedge_model::status::{BackendStatus, ListenerStatus};
use selvedge_model::tenancy::GatewayFault;

use super::{Node, Snapshot, error, error_if};

pub(super) fn survey(snapshot: &Snapshot, problems: &mut Vec<Problem>) {
    let mut unrouted = BTreeMap::<&Address, (&str, usize)>::new();
    for node in &snapshot.nodes {
        let (Some(status), name) = (node.status(), node.agent.name.as_str()) else { continue };
        let gateway = status.gateway.iter().flat_map(|gateway| &gateway.listeners);
        let bridges = status.router.iter().flat_map(|router| &router.listeners);
        let is_cut_off = node.is_cut_off();
        // A node speaks only for the Services that its plan has.
        let planner = snapshot.state.planner();
        let service = |address: &Address| planner.fleet.services.get(address.as_str());
        let listens = |address| {
            service(address).is_some_and(|it| !planner.listeners(node.agent, it).is_empty())
        };
        let at_fault =
            bridges.chain(gateway).filter(|it| !(it.bound && it.routed) || it.error.is_some());
        for listener in at_fault.filter(|it| it.address.as_ref().is_none_or(listens)) {
            if !listener.bound && listener.is_plain_amqp() {
                let hint = format!("if {name} needs no AMQP, give it `messagingPort: 0`");
                let problem = port_problem(name, listener);
                problems.push(Problem { severity: Severity::Warning, hint, ..problem });
            } else if !listener.bound {
                problems.push(port_problem(name, listener));
            } else if let Some(address) = &listener.address {
                // A node without a link has no routes, and its links are named already.
                if !listener.routed && !is_cut_off {
                    unrouted.entry(address).or_insert((name, 0)).1 += 1;
                }
            } else if let Some(cause) = &listener.error {
                let message = format!("port {} on {name} is at fault: {cause}", listener.port);
                let hint = "the rest of the plan is in force";
                problems.push(error(ProblemKind::PlanNotApplied, name, message, hint));
            }
        }
        let backends = status.router.iter().flat_map(|router| &router.backends);
        let serves = |address| {
            service(address).is_some_and(|it| planner.connector(node.agent, it).is_some())
        };
        let backends = backends.filter(|it| it.error.is_some() && serves(&it.address));
        problems.extend(backends.filter_map(|backend| backend_problem(name, backend)));
        let is_routed = |address| {
            let routed = service(address).zip(planner.fleet.cluster_of(node.agent));
            routed.is_some_and(|(service, cluster)| planner.fleet.is_routed_by(service, cluster))
        };
        let faults = status.gateway.iter().flat_map(|gateway| &gateway.faults);
        let faults = faults.filter(|it| is_routed(&it.address));
        problems.extend(faults.map(|fault| gateway_problem(name, fault)));
    }
    problems.extend(unrouted.into_iter().filter_map(|(it, from)| no_route(snapshot, it, from)));
    unmatched_tags(snapshot, problems);
}

pub fn port_problem(agent: &str, listener: &ListenerStatus) -> Problem {
    let service = listener.address.as_ref().map(ToString::to_string);
    let purpose = service.as_ref().map(|name| format!(" for {name}")).unwrap_or_default();
    let message = format!(
        "{agent} cannot listen on {}{purpose}: {}",
        endpoint(&listener.host, listener.port),
        listener.error.as_deref().unwrap_or("it is not bound yet"),
    );
    let port = listener.port;
    let hint =
        format!("if the port is taken, `ss -ltunp sport = :{port}` on {agent} shows by what");
    Problem { service, ..error(ProblemKind::PortNotBound, agent, message, hint) }
}

fn backend_problem(agent: &str, backend: &BackendStatus) -> Option<Problem> {
    let BackendStatus { address, host, port, error: cause, .. } = backend;
    let target = endpoint(host, *port);
    let message =
        format!("{agent} cannot reach the backend of {address} at {target}: {}", cause.as_ref()?);
    let hint = format!(
        "start the backend, or correct the Service's target; the next connection tries it again, as \
         does `selvedge trace {address}`"
    );
    let problem = error(ProblemKind::BackendFailed, agent, message, hint);
    Some(Problem { service: Some(address.to_string()), ..problem })
}

pub fn gateway_problem(
    agent: &str,
    GatewayFault { address, error: cause }: &GatewayFault,
) -> Problem {
    let message =
        format!("the gateway on {agent} cannot speak to the backend of {address}: {cause}");
    let hint = "correct the Service or the backend; the next request tries it again";
    let problem = error(ProblemKind::BackendFailed, agent, message, hint);
    Problem { service: Some(address.to_string()), ..problem }
}

/// One problem for a Service, however many listeners it has.
fn no_route(
    snapshot: &Snapshot,
    address: &Address,
    (first, count): (&str, usize),
) -> Option<Problem> {
    let backends =
        snapshot.state.planner().backends_of(snapshot.state.fleet.services.get(address.as_str())?);
    let servers = backends.iter().filter_map(|(id, _)| snapshot.node(id));
    let server = servers.min_by_key(|node| node.standing != NodeState::Online);
    let cause = server.map(|node| {
        let why = match node.standing {
            NodeState::NotJoined => "has not joined",
            NodeState::Revoked => "was revoked",
            NodeState::Offline => "is offline",
            NodeState::Online if node.is_cut_off() => "has no link",
            NodeState::Online => "is not reached by any path",
        };
        format!(": its backend's node, {}, {why}", node.agent.name)
    });
    let others = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
    Some(Problem {
        kind: ProblemKind::NoRoute,
        severity: error_if(server.is_none_or(|node: &Node| node.standing != NodeState::NotJoined)),
        agent: None,
        peer: None,
        service: Some(address.to_string()),
        message: format!(
            "{address} has no route from {first}{others}{}",
            cause.unwrap_or_default()
        ),
        hint: format!("`selvedge trace {address} --from {first}` names the hop"),
        for_viewers: None,
    })
}

fn unmatched_tags(snapshot: &Snapshot, problems: &mut Vec<Problem>) {
    let fleet = &snapshot.state.fleet;
    let of_agents = fleet.agents().flat_map(|agent| fleet.unmatched_agent_tags(agent));
    for warning in
        of_agents.chain(fleet.services.values().flat_map(|it| fleet.unmatched_service_tags(it)))
    {
        let Some(object) = &warning.subject.object else { continue };
        let name_if = |kind| (object.kind == kind).then(|| object.name.clone());
        problems.push(Problem {
            kind: ProblemKind::TagUnmatched,
            severity: Severity::Warning,
            agent: name_if(Kind::Agent),
            peer: None,
            service: name_if(Kind::Service),
            message: format!("a tag of {} matches nothing: {}", object.name, warning.message),
            hint: "correct the tag or remove it; until then it opens no listener".into(),
            for_viewers: None,
        });
    }
}
