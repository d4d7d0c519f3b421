//! Where the node's router runs, inside the agent or in a container, and on what config.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use selvedge_model::ids::{Address, NodeId};
use selvedge_model::kinds::Protocol;
use selvedge_model::node_plan::NodePlan;
use selvedge_model::router_config::{BridgeConnector, RouterConfig};
use selvedge_model::workload::PublishedPort;

use crate::hosts;
use crate::workloads::{View, attach};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub inside: Option<RouterConfig>,
    pub container: Option<InContainer>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct InContainer {
    pub config: RouterConfig,
    /// For the engine to publish, beside the ports that the plan names.
    pub exposed: Vec<PublishedPort>,
}

impl Placement {
    /// Has the router bring the streams for the agent's own address to `port`, if that is open.
    pub fn serving_agent(mut self, node: &NodeId, port: Option<SocketAddr>) -> Self {
        let Some(port) = port else { return self };
        let connector = BridgeConnector {
            name: "@agent".into(),
            host: port.ip().to_string(),
            port: port.port(),
            address: Address::of_agent(node),
            protocol: Protocol::Tcp,
            proxy_protocol: false,
            either_loopback: false,
            process_id: None,
            down: false,
        };
        for config in self.inside.iter_mut().chain(self.container.as_mut().map(|it| &mut it.config))
        {
            config.bridges.connectors.insert(connector.name.clone(), connector.clone());
        }
        self
    }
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

    // The gateway's streams and the shared port's links begin in this process.
    let may_leave = plan.gateway.is_none() && plan.shared_port.is_none();
    let Some(container) = plan.workloads.router.as_ref().filter(|_| may_leave) else {
        return Placement { inside: Some(on_node), container: None };
    };
    let mut for_container = if container.host_network { on_node.clone() } else { planned.clone() };
    let mut exposed = Vec::new();
    if !container.host_network {
        exposed = publish_exposed(&mut for_container, &mut on_node);
        // An agent that has just started knows of no workload yet, and must not cut them off.
        if view.network.bridge.is_some() {
            attach::refuse_absent(&mut for_container, &plan.workloads, &view.network);
        }
        // The engine could not publish a port that the stand-in held.
        on_node.listeners.retain(|_, listener| !attach::is_amqps(listener));
    }
    let stands_in = view.router.is_none() && (is_inside || view.is_held_up(&container.id));
    let container = Some(InContainer { config: for_container, exposed });
    Placement { inside: stands_in.then_some(on_node), container }
}

/// A container on the bridge has none of the node's addresses, so the engine binds each `expose`
/// listener's, and the stand-in leaves it free. Inside, all listeners share one address, and so
/// one whose port is taken gets another.
fn publish_exposed(inside: &mut RouterConfig, on_node: &mut RouterConfig) -> Vec<PublishedPort> {
    let (exposed, others): (Vec<_>, Vec<_>) =
        inside.bridges.listeners.iter_mut().partition(|(_, listener)| listener.is_exposed());
    let mut taken: BTreeSet<_> = others.iter().map(|(_, listener)| listener.port).collect();
    taken.extend(inside.listeners.values().map(|listener| listener.port));
    let publish = exposed.into_iter().filter_map(|(name, listener)| {
        let host = on_node.bridges.listeners.remove(name)?.host;
        let external = listener.port;
        let internal = [external]
            .into_iter()
            .chain((1024..=u16::MAX).rev())
            .find(|port| taken.insert(*port))?;
        (listener.host, listener.port) = (None, internal);
        let udp = !listener.protocol.is_tcp();
        Some(PublishedPort { internal, external, udp, address: host?.parse().ok() })
    });
    publish.collect()
}

#[cfg(test)]
mod tests {
    use selvedge_model::status::RouterStatus;
    use selvedge_model::workload::{WorkloadState, WorkloadStatus};
    use serde_json::json;

    use super::*;

    #[test]
    fn exposed_listeners_of_a_container_on_the_bridge_are_published_at_their_addresses() {
        let listener = |name, host: Option<&str>| json!({"name": name, "address": "a", "host": host, "port": 10024});
        let plan: NodePlan = serde_json::from_value(json!({
            "version": {"epoch": 0, "revision": 1}, "node": "n", "name": "n", "credentials": {},
            "policy": {"nodes": {}, "services": {}, "tenants": {}},
            "router": {"metadata": {"id": "n", "mode": "edge"}, "bridges": {"tcpListeners": {
                "1": listener("a-expose-1", Some("127.0.0.9")),
                "2": listener("a-expose-2", Some("0.0.0.0")),
                "3": listener("a-listener", None),
            }}},
            "workloads": {"router": {"id": "r"}},
        }))
        .unwrap();
        let placed = place(&plan, &View::default(), "127.0.0.7".parse().ok(), true);
        let InContainer { config, exposed } = placed.container.unwrap();
        let published =
            exposed.iter().map(|p| format!("{}:{} {}", p.address.unwrap(), p.external, p.internal));
        assert_eq!(
            published.collect::<Vec<_>>(),
            ["127.0.0.9:10024 65535", "127.0.0.7:10024 65534"]
        );
        let inside = config.bridges.listeners.values().map(|one| (one.host.clone(), one.port));
        assert_eq!(inside.collect::<Vec<_>>(), [(None, 65535), (None, 65534), (None, 10024)]);
        assert_eq!(placed.inside.unwrap().bridges.listeners.len(), 1);
    }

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
