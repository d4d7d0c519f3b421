//! What routers turn away: copies of a node, tenants at their limits, datagrams, and clients past
//! the limit on open files.

use selvedge_model::api::{Problem, ProblemKind, Severity};
use selvedge_model::policy::Role;
use selvedge_model::status::{Dropping, DuplicateNode};

use super::{Node, Snapshot, error};

pub(super) fn survey(snapshot: &Snapshot, problems: &mut Vec<Problem>) {
    for node in &snapshot.nodes {
        let (Some(router), name) = (node.router(), &node.agent.name) else { continue };
        // An edge accepts no links and limits no tenant, and must not be able to accuse others.
        if node.agent.role() == Some(Role::Interior) {
            problems
                .extend(router.duplicates.iter().filter_map(|it| duplicate(snapshot, name, it)));
            let known = router
                .limited_tenants
                .iter()
                .filter(|it| snapshot.state.fleet.tenants.get(it.as_str()).is_some());
            problems.extend(known.map(|tenant| {
                let message = format!(
                    "{name} refuses connections of the tenant {tenant}, which has too many open or \
                     opens them too fast"
                );
                let hint =
                    format!("find the client that does so, or raise `limits.streams` of {tenant}");
                let problem = error(ProblemKind::TenantLimited, name, message, hint);
                Problem { severity: Severity::Warning, ..problem }
            }));
        }
        problems.extend(router.dropping.iter().filter_map(|it| dropping(snapshot, node, it)));
        if router.out_of_files {
            let message = format!("{name} refuses connections, for want of open files");
            let hint = format!(
                "raise the limit on open files of {name}, or set tenants' `limits.streams`"
            );
            problems.push(error(ProblemKind::OutOfFiles, name, message, hint));
        }
    }
}

/// A node speaks only for the Services that its plan has.
fn dropping(snapshot: &Snapshot, node: &Node, dropping: &Dropping) -> Option<Problem> {
    let (Dropping { address, cause }, name) = (dropping, &node.agent.name);
    let planner = snapshot.state.planner();
    let service = planner.fleet.services.get(address.as_str())?;
    if planner.listeners(node.agent, service).is_empty() {
        planner.connector(node.agent, service)?;
    }
    let message = format!("{name} has lately dropped datagrams of {address}: {cause}");
    let hint =
        "selvedge_router_datagrams_dropped_total says how many; send less, or from fewer ports";
    let problem = error(ProblemKind::DatagramsDropped, name, message, hint);
    Some(Problem { severity: Severity::Warning, service: Some(address.to_string()), ..problem })
}

pub(super) fn duplicate_hint(name: &str) -> String {
    format!(
        "on the machine that is not {name}, stop the agent, empty its data directory, and join it \
         as a node of its own; make images before the agent joins"
    )
}

fn duplicate(snapshot: &Snapshot, hub: &str, duplicate: &DuplicateNode) -> Option<Problem> {
    let DuplicateNode { node, linked_from, refused_from } = duplicate;
    let name = &snapshot.node(node)?.agent.name;
    let message = format!(
        "two machines run as {name}, as happens when an agent directory is copied: {hub} is linked \
         to the one at {linked_from}, and refuses the one at {refused_from}"
    );
    let problem = error(ProblemKind::DuplicateNode, name, message, duplicate_hint(name));
    Some(Problem { peer: Some(hub.into()), ..problem })
}
