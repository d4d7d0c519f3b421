//! Nodes that are out of touch, and what those in touch say of their plans, certificates and
//! containers.

use jiff::Timestamp;
use selvedge_model::api::{MapLink, MapLinkState, NodeState, Problem, ProblemKind, Severity};
use selvedge_model::kind::Object;
use selvedge_model::kinds::Agent;
use selvedge_model::status::{Feature, HeldCertificate, NodeStatus};
use selvedge_model::workload::ReleaseState;
use selvedge_plan::router_uuid;

use super::{Snapshot, error, error_if};
use crate::core::state::State;
use crate::health::live::standing;
use crate::health::presence::Seen;
use crate::health::workloads::FOR_ADMINS;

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
    let hint = agent.hub_pod().map_or(hint, |hub| {
        let (namespace, pod) = (&state.fleet.environment().namespace, hub.pod());
        format!("see `kubectl -n {namespace} describe pod {pod}`, its log and the controllers'")
    });
    let severity = error_if(kind != ProblemKind::AgentNotJoined);
    Some(Problem { severity, ..error(kind, name, format!("{name} {what}"), hint) })
}

pub(super) fn survey(
    snapshot: &Snapshot,
    links: &[MapLink],
    now: Timestamp,
    problems: &mut Vec<Problem>,
) {
    // By node: its links that are up, and that are down.
    let mut counts = vec![(0, 0); snapshot.nodes.len() + 1];
    for link in links {
        for end in [link.from, link.to] {
            counts[end].0 += usize::from(link.state == MapLinkState::Up);
            counts[end].1 += usize::from(link.state == MapLinkState::Down);
        }
    }

    for (node, (up, down)) in snapshot.nodes.iter().zip(counts) {
        if let Some(mut problem) = absence(snapshot.state, node.agent, &node.seen) {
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
            problems.extend(status.handover_error.iter().map(|cause| {
                let hint =
                    format!("mend the cause, and run `systemctl reload selvedge-agent` on {name}");
                let problem =
                    error(ProblemKind::HandoverFailed, name, format!("on {name}, {cause}"), hint);
                Problem { severity: Severity::Warning, ..problem }
            }));
            problems.extend(status.certificates.iter().filter_map(|it| expiry(name, it, now)));
            failed_workloads(snapshot.state, node.agent, status, problems);
            let lacking = snapshot.state.planner().features(node.agent).into_iter();
            problems.extend(
                lacking.filter(|it| !status.features.contains(it)).map(|it| too_old(name, it)),
            );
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

fn too_old(agent: &str, feature: Feature) -> Problem {
    let loss = match feature {
        Feature::ContainerRestrictions => "its containers run without their restrictions",
        Feature::HealthChecks => {
            "it neither checks its containers' health, nor rolls a release back"
        }
        Feature::Operations => "it serves no logs, exec or restart",
        Feature::BridgeSubnet => "it ignores its bridgeSubnet",
        Feature::HubWorkloads => {
            "its containers do not reach Services, nor serve them over its bridge"
        }
        Feature::PlainHttp => "its gateway serves applications in clear, whatever plainHttp says",
        Feature::TenantLimits => "it does not hold tenants to their streams and bandwidth",
        Feature::People => {
            "it neither admits people as a hub, nor checks their Grants as a backend"
        }
        Feature::Acme => "its gateway has none of the certificates from ACME",
        Feature::GatewayGuards => {
            "its gateway serves no Service that is behind login or allowedClients"
        }
        Feature::SharedPort => {
            "it neither serves a sharedPort nor uses one, and needs the other ports open"
        }
        Feature::Udp => "it carries no UDP Service",
        Feature::ProxyProtocol => {
            "it serves no Service that has proxyProtocol, and passes on no client's address"
        }
        Feature::AppProtocol => "its gateway answers 503 for Services of appProtocol h2c or https",
        Feature::EngineOptions => {
            "its containers run without their runtime, cdiDevices, ipcMode, pidMode, shmSize and \
             workingDir, and without the devices that have a containerPath or permissions"
        }
        Feature::Other => "it passes over a part of its plan",
    };
    let message = format!("{agent} runs an older release, so {loss}");
    error(ProblemKind::AgentTooOld, agent, message, format!("upgrade selvedge on {agent}"))
}

fn failed_workloads(state: &State, node: &Agent, status: &NodeStatus, problems: &mut Vec<Problem>) {
    let (kind, agent) = (ProblemKind::WorkloadFailed, node.name.as_str());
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
        // A node speaks only for its own.
        let name = match state.fleet.microservices.find(&workload.id) {
            Some(own) if own.node == node.uuid => own.name(),
            _ if workload.id == router_uuid(node) => format!("system-{agent}/router"),
            _ => continue,
        };
        let (what, hint) = match workload.release {
            Some(ReleaseState::RolledBack) => (
                "was rolled back",
                format!(
                    "`selvedge logs {name} --previous` shows the failed release's log; apply a \
                     mended one, or try it again with `selvedge restart {name}`"
                ),
            ),
            _ => ("is failing", format!("`selvedge logs {name}` shows its log")),
        };
        let message = |cause: &str| format!("the microservice {name} on {agent} {what}: {cause}");
        problems.push(Problem {
            for_viewers: Some((workload.id.clone(), message(FOR_ADMINS))),
            ..error(kind, agent, message(cause), hint)
        });
    }
}
