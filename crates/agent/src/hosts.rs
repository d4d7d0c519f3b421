//! Turns a router config written for a container into one for a router inside the agent.

use std::net::{IpAddr, Ipv4Addr};

use selvedge_model::policy::Role;
use selvedge_model::router_config::{PortRole, RouterConfig};

/// The name by which a container reaches the node that it runs on.
pub const THIS_NODE: &str = "edgelet.default.svc.bridge.local";
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub fn localise(config: &mut RouterConfig, bind: Option<IpAddr>) {
    // Several nodes can share a machine if each keeps to a loopback address of its own.
    let private = bind.filter(IpAddr::is_loopback).unwrap_or(LOOPBACK);

    for listener in config.listeners.values_mut() {
        if listener.role == PortRole::Normal && listener.ssl_profile.is_none() {
            listener.host = private.to_string();
        } else if let Some(bind) = bind.filter(|_| is_wildcard(&listener.host)) {
            listener.host = bind.to_string();
        }
    }

    let default = bind.or((config.metadata.mode == Role::Edge).then_some(LOOPBACK));
    for listener in config.bridges.listeners.values_mut() {
        let is_bridge_port = !listener.is_exposed();
        let host = match listener.host.as_deref() {
            None => default,
            Some(host) if is_wildcard(host) => bind,
            Some(host) if is_bridge_port && host.parse() == Ok(LOOPBACK) => Some(private),
            Some(_) => None,
        };
        if let Some(host) = host {
            listener.host = Some(host.to_string());
        }
    }

    for connector in config.bridges.connectors.values_mut() {
        if connector.host == THIS_NODE {
            (connector.host, connector.either_loopback) = (LOOPBACK.to_string(), true);
        }
    }
}

fn is_wildcard(host: &str) -> bool {
    host.is_empty() || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The hosts of: AMQP, the edge port; a listener with no host, a hub's bridge port, and two exposed ones.
    fn hosts(mode: &str, bind: Option<&str>) -> Vec<String> {
        let mut config: RouterConfig = serde_json::from_value(json!({
            "metadata": {"id": "n", "mode": mode},
            "listeners": {
                "1": {"host": "0.0.0.0", "port": 5672},
                "2": {"host": "0.0.0.0", "port": 45671, "role": "edge", "sslProfile": "site"},
            },
            "bridges": {
                "tcpListeners": {
                    "1": {"name": "a-listener", "port": 1, "address": "a"},
                    "2": {"name": "b-listener", "port": 2, "address": "b", "host": "127.0.0.1", "reach": "node"},
                    "3": {"name": "a-expose-3", "port": 3, "address": "a", "host": "127.0.0.1"},
                    "4": {"name": "a-expose-4", "port": 4, "address": "a", "host": "0.0.0.0"},
                },
                "tcpConnectors": {"a": {"host": THIS_NODE, "port": 80, "address": "a"}},
            },
        }))
        .unwrap();
        localise(&mut config, bind.map(|ip| ip.parse().unwrap()));
        assert_eq!(config.bridges.connectors["a"].host, "127.0.0.1");
        let bridges = config.bridges.listeners.into_values();
        let bridges = bridges.map(|listener| listener.host.unwrap_or("*".into()));
        config.listeners.into_values().map(|listener| listener.host).chain(bridges).collect()
    }

    #[test]
    fn bridge_ports_stay_on_loopback() {
        let (lo, any) = ("127.0.0.1", "0.0.0.0");
        assert_eq!(hosts("edge", None), [lo, any, lo, lo, lo, any]);
        assert_eq!(hosts("interior", None), [lo, any, "*", lo, lo, any]);
    }

    #[test]
    fn a_public_bind_address_opens_nothing_that_is_private() {
        let (lo, ip) = ("127.0.0.1", "2001:db8::1");
        assert_eq!(hosts("edge", Some(ip)), [lo, ip, ip, lo, lo, ip]);
    }

    #[test]
    fn a_loopback_bind_address_takes_all_but_an_address_that_the_user_chose() {
        let ip = "127.0.0.7";
        assert_eq!(hosts("interior", Some(ip)), [ip, ip, ip, ip, "127.0.0.1", ip]);
    }
}
