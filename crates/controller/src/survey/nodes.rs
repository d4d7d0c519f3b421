//! Nodes that are out of touch, and what those in touch say of their plans, certificates and
//! containers.

use std::collections::HashMap;

use jiff::Timestamp;
use selvedge_model::api::{MapLink, MapLinkState, NodeState, Problem, ProblemKind, Severity};
use selvedge_model::fleet::Agent;
use selvedge_model::ids::NodeId;
use selvedge_model::status::{HeldCertificate, NodeStatus};

use super::{Roll, error, error_if};
use crate::presence::Seen;
use crate::state::State;

pub fn standing(state: &State, id: &NodeId, seen: &Seen) -> NodeState {
    match state.enrolments.get(id.as_str()) {
        Some(joined) if joined.public_key.is_some() && seen.online => NodeState::Online,
        Some(joined) if joined.public_key.is_some() => NodeState::Offline,
        Some(once) if once.joined_at.or(once.revoked_at).is_some() => NodeState::Revoked,
        _ => NodeState::NotJoined,
    }
}

/// Why the node is not in touch, if it is not.
pub fn absence(state: &State, agent: &Agent, seen: &Seen) -> Option<Problem> {
    let name = &agent.name;
    let invite = || format!("`selvedge invite {name}` prints a token for `selvedge agent --join`");
    let doctor = || {
        format!(
            "run `selvedge doctor` on {name}: it checks the agent, its proxy, DNS, TLS and clock"
        )
    };
    let (kind, what, hint) = match (standing(state, &agent.uuid, seen), seen.last_active) {
        (NodeState::Online, _) => return None,
        (NodeState::NotJoined, _) => {
            (ProblemKind::AgentNotJoined, "has not joined".into(), invite())
        }
        (NodeState::Revoked, _) => {
            let what = match state.enrolment(&agent.uuid).revoked_at {
                Some(_) => "was revoked, so its keys no longer work",
                None => "gave up its keys",
            };
            (ProblemKind::AgentRevoked, what.into(), invite())
        }
        (NodeState::Offline, None) => {
            let what = "has not been in touch since the controller started";
            (ProblemKind::AgentOffline, what.into(), doctor())
        }
        (NodeState::Offline, Some(last)) if seen.hung_up => {
            let what = format!(
                "closed its connection to the controller and has not come back (last heard {last:.0})"
            );
            (ProblemKind::AgentOffline, what, doctor())
        }
        (NodeState::Offline, Some(last)) => {
            let what = format!("has gone silent towards the controller (last heard {last:.0})");
            (ProblemKind::AgentSilent, what, doctor())
        }
    };
    let severity = error_if(kind != ProblemKind::AgentNotJoined);
    Some(Problem { severity, ..error(kind, name, format!("{name} {what}"), hint) })
}

pub(super) fn survey(roll: &Roll, links: &[MapLink], now: Timestamp, problems: &mut Vec<Problem>) {
    // By node: its links that are up, and that are down.
    let mut counts = vec![(0, 0); roll.nodes.len() + 1];
    for link in links {
        for end in [link.from, link.to] {
            counts[end].0 += usize::from(link.state == MapLinkState::Up);
            counts[end].1 += usize::from(link.state == MapLinkState::Down);
        }
    }
    let microservices = roll.state.fleet.microservices();
    let workloads = microservices.map(|one| (one.uuid.as_str(), one.key())).collect();

    for (node, (up, down)) in roll.nodes.iter().zip(counts) {
        if let Some(mut problem) = absence(roll.state, node.agent, &node.seen) {
            match (node.standing, up, down) {
                (NodeState::Offline, 1.., _) => problem.message += "; its router is still linked",
                (NodeState::Offline, 0, 1) => problem.message += "; its link is down too",
                (NodeState::Offline, 0, 2..) => {
                    problem.message += &format!("; its {down} links are down too")
                }
                _ => {}
            }
            problems.push(problem);
        }
        if let Some(status) = node.status() {
            let name = &node.agent.name;
            problems.extend(status.error.iter().map(|cause| {
                let message = format!("{name} is not running its newest plan in full: {cause}");
                let hint = "the node tries again by itself; its log has the details";
                error(ProblemKind::PlanNotApplied, name, message, hint)
            }));
            problems.extend(status.certificates.iter().filter_map(|it| expiry(name, it, now)));
            failed_workloads(name, status, &workloads, problems);
        }
    }
}

fn expiry(agent: &str, held: &HeldCertificate, now: Timestamp) -> Option<Problem> {
    let HeldCertificate { name, valid_to, .. } = held;
    let has_ended = *valid_to <= now;
    if !held.is_ending(now) {
        return None;
    }
    let ends = if has_ended { "ended" } else { "ends" };
    let message = format!("the certificate {name} on {agent} {ends} at {valid_to:.0}");
    let hint = "replace a certificate of your own with `selvedge secret`; for a node's, see why \
                the controller's log shows no renewal";
    let problem = error(ProblemKind::CertificateExpiring, agent, message, hint);
    Some(Problem { severity: error_if(has_ended), ..problem })
}

fn failed_workloads(
    agent: &str,
    status: &NodeStatus,
    names: &HashMap<&str, String>,
    problems: &mut Vec<Problem>,
) {
    let kind = ProblemKind::WorkloadFailed;
    let engine = status.engine.as_ref();
    if let Some((engine, cause)) = engine.and_then(|it| Some((it, it.error.as_ref()?))) {
        let message = format!("the container engine on {agent} is at fault: {cause}");
        let problem = error(kind, agent, message, format!("check the engine at {}", engine.url));
        if engine.version.is_none() {
            return problems.push(problem);
        }
        problems.push(Problem { severity: Severity::Warning, ..problem });
    }
    for workload in &status.workloads {
        let Some(cause) = &workload.error else { continue };
        let router = format!("system-{agent}/router");
        let name = names.get(workload.id.as_str()).unwrap_or(&router);
        let message = format!("the microservice {name} on {agent} is failing: {cause}");
        let hint = format!("`selvedge describe microservice {name}` shows its state");
        problems.push(error(kind, agent, message, hint));
    }
}
