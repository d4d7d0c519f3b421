//! Joins a router that shares the node's network to the workloads on the bridge.

use std::collections::BTreeMap;
use std::net::IpAddr;

use selvedge_model::router_config::{BridgeListener, Listener, PortRole, RouterConfig};
use selvedge_model::status::RouterStatus;
use selvedge_model::workload::{Workload, WorkloadPlan};

use super::{Bridge, Network};

/// Gives each bridge port, and AMQPS, a twin on the bridge, unless it has every address already.
///
/// A twin is tied to the bridge's interface. Its address alone would not do: Linux answers for
/// each of its addresses on every interface, the LAN's included.
pub fn listen_on_bridge(config: &mut RouterConfig, planned: &RouterConfig, bridge: Bridge) {
    let host = format!("{}%{}", bridge.gateway, bridge.interface);
    let is_narrow = |host: &str| host.parse().is_ok_and(|ip: IpAddr| !ip.is_unspecified());
    let twin_of = |name: &String| format!("{name}@bridge");

    for (name, _) in planned.bridges.listeners.iter().filter(|(_, l)| l.serves_workloads()) {
        let listeners = &mut config.bridges.listeners;
        let narrow = listeners.get(name).filter(|l| l.host.as_deref().is_some_and(is_narrow));
        if let Some(listener) = narrow.cloned() {
            let twin = BridgeListener { name: twin_of(name), host: Some(host.clone()), ..listener };
            listeners.insert(twin_of(name), twin);
        }
    }
    for (name, listener) in config.listeners.clone() {
        if is_amqps(&listener) && is_narrow(&listener.host) {
            let twin = Listener { name: twin_of(&name), host: host.clone(), ..listener };
            config.listeners.insert(twin_of(&name), twin);
        }
    }
}

pub fn is_amqps(listener: &Listener) -> bool {
    listener.role == PortRole::Normal && listener.ssl_profile.is_some()
}

/// Replaces workloads' names, which only containers can resolve, with their addresses.
pub fn dial_workloads(config: &mut RouterConfig, plan: &WorkloadPlan, network: &Network) {
    refuse_absent(config, plan, network);
    let by_name = by_name(plan);
    for connector in config.bridges.connectors.values_mut() {
        let workload = by_name.get(connector.host.as_str());
        if let Some(address) = workload.and_then(|workload| network.addresses.get(&workload.id)) {
            connector.host = address.to_string();
        }
    }
}

/// Marks the connectors of workloads that are not running. Their names must not go to the node's
/// resolver, which might know `shop.dev`.
pub fn refuse_absent(config: &mut RouterConfig, plan: &WorkloadPlan, network: &Network) {
    let by_name = by_name(plan);
    for connector in config.bridges.connectors.values_mut() {
        let workload = by_name.get(connector.host.as_str());
        if workload.is_some_and(|workload| !network.addresses.contains_key(&workload.id)) {
            (connector.host, connector.down) = (String::new(), true);
        }
    }
}

/// Shows the backends that are workloads as the plan names them.
pub fn name_backends(
    status: &mut RouterStatus,
    planned: &RouterConfig,
    plan: &WorkloadPlan,
    network: &Network,
) {
    let by_name = by_name(plan);
    for backend in &mut status.backends {
        let Some(connector) = planned.bridges.connectors.get(&backend.name) else { continue };
        let Some(workload) = by_name.get(connector.host.as_str()) else { continue };
        (backend.host, backend.port) = (connector.host.clone(), connector.port);
        if !network.addresses.contains_key(&workload.id) {
            let Workload { application, name, .. } = workload;
            backend.error = Some(format!("the microservice {application}/{name} is not running"));
        }
    }
}

fn by_name(plan: &WorkloadPlan) -> BTreeMap<&str, &Workload> {
    let names = plan.workloads.iter().flat_map(|w| w.dns_names.iter().map(move |n| (&**n, w)));
    names.collect()
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use serde_json::json;

    use super::*;

    fn planned(mode: &str) -> RouterConfig {
        let connector = |host| json!({"host": host, "port": 8080, "address": "a"});
        serde_json::from_value(json!({
            "metadata": {"id": "n", "mode": mode},
            "bridges": {
                "tcpListeners": {
                    "open": {"port": 10024, "address": "a"},
                    "private": {"port": 10025, "address": "b", "host": "127.0.0.1"},
                },
                "tcpConnectors": {
                    "1": connector("shop.up"), "2": connector("shop.dev"), "3": connector("plc"),
                },
            },
        }))
        .unwrap()
    }

    #[test]
    fn only_bridge_ports_that_workloads_could_not_reach_get_a_twin() {
        let twins = |mode| {
            let mut config = planned(mode);
            crate::hosts::localise(&mut config, None);
            let bridge = Bridge { gateway: Ipv4Addr::new(172, 18, 0, 1), interface: 7 };
            listen_on_bridge(&mut config, &planned(mode), bridge);
            let added = config.bridges.listeners.into_values().filter(|l| !l.name.is_empty());
            added.map(|l| (l.host.unwrap(), l.port)).collect::<Vec<_>>()
        };
        assert_eq!(twins("edge"), [("172.18.0.1%7".to_owned(), 10024)]);
        assert_eq!(twins("interior"), []);
    }

    #[test]
    fn a_workloads_name_never_reaches_the_nodes_resolver() {
        let workload = |name: &str| Workload {
            id: name.into(),
            dns_names: Workload::standard_names("shop", name, name),
            ..Workload::default()
        };
        let plan =
            WorkloadPlan { workloads: vec![workload("up"), workload("dev")], ..Default::default() };
        let addresses = [("up".to_owned(), Ipv4Addr::new(172, 18, 0, 2))].into();
        let mut config = planned("edge");
        dial_workloads(&mut config, &plan, &Network { bridge: None, addresses });
        let dialled = config.bridges.connectors.values().map(|c| (&*c.host, c.down));
        assert_eq!(
            dialled.collect::<Vec<_>>(),
            [("172.18.0.2", false), ("", true), ("plc", false)]
        );
    }
}
