//! Where the node's router runs, inside the agent or in a container, and on what config.

use std::net::IpAddr;

use selvedge_model::node_plan::NodePlan;
use selvedge_model::router_config::RouterConfig;

use crate::hosts;
use crate::workloads::{View, attach};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub inside: Option<RouterConfig>,
    pub container: Option<RouterConfig>,
}

/// While a router's container is held up, a router inside the agent stands in for it, until the
/// container's own is alive. `is_inside` says whether one runs inside the agent now.
pub fn place(plan: &NodePlan, view: &View, bind: Option<IpAddr>, is_inside: bool) -> Placement {
    let Some(planned) = &plan.router else { return Placement::default() };
    let mut on_node = planned.clone();
    hosts::localise(&mut on_node, bind);
    if let Some(bridge) = view.network.bridge {
        attach::listen_on_bridge(&mut on_node, planned, bridge);
    }
    attach::dial_workloads(&mut on_node, &plan.workloads, &view.network);

    // The gateway opens its streams in this process.
    let Some(container) = plan.workloads.router.as_ref().filter(|_| plan.gateway.is_none()) else {
        return Placement { inside: Some(on_node), container: None };
    };
    let mut for_container = if container.host_network { on_node.clone() } else { planned.clone() };
    if !container.host_network {
        // An agent that has just started knows of no workload yet, and must not cut them off.
        if view.network.bridge.is_some() {
            attach::refuse_absent(&mut for_container, &plan.workloads, &view.network);
        }
        // The engine could not publish a port that the stand-in held.
        on_node.listeners.retain(|_, listener| !attach::is_amqps(listener));
    }
    let stands_in = view.router.is_none() && (is_inside || view.is_held_up(&container.id));
    Placement { inside: stands_in.then_some(on_node), container: Some(for_container) }
}

#[cfg(test)]
mod tests {
    use selvedge_model::status::RouterStatus;
    use selvedge_model::workload::{WorkloadState, WorkloadStatus};
    use serde_json::json;

    use super::*;

    #[test]
    fn the_agent_routes_only_while_the_routers_container_cannot() {
        let plan: NodePlan = serde_json::from_value(json!({
            "version": {"epoch": 0, "revision": 1}, "node": "n", "name": "n", "credentials": {},
            "policy": {"nodes": {}, "services": {}, "tenants": {}},
            "router": {"metadata": {"id": "n", "mode": "edge"}},
            "workloads": {"router": {"id": "r"}},
        }))
        .unwrap();
        let stands_in = |state, error: Option<&str>, is_alive: bool, is_inside| {
            let error = error.map(String::from);
            let view = View {
                statuses: vec![WorkloadStatus {
                    id: "r".into(),
                    state,
                    error,
                    ..Default::default()
                }],
                router: is_alive.then(RouterStatus::default),
                ..View::default()
            };
            place(&plan, &view, None, is_inside).inside.is_some()
        };
        assert!(!stands_in(WorkloadState::Starting, None, false, false));
        assert!(stands_in(WorkloadState::Queued, Some("no engine"), false, false));
        assert!(stands_in(WorkloadState::Running, None, false, true), "until it is alive");
        assert!(!stands_in(WorkloadState::Running, None, true, true));
        assert!(!stands_in(WorkloadState::Unknown, Some("no engine"), true, false));
    }
}
