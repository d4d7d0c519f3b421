//! The listeners and connectors of Services.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::quoted;
use crate::ids::Address;
use crate::kinds::Protocol;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Tables", try_from = "Tables")]
pub struct Bridges {
    pub listeners: BTreeMap<String, BridgeListener>,
    pub connectors: BTreeMap<String, BridgeConnector>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BridgeListener {
    #[serde(default)]
    pub name: String,
    /// Absent, empty or `0.0.0.0` means every address, of both families.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(with = "quoted")]
    pub port: u16,
    pub address: Address,
    /// Written as the choice of its table.
    #[serde(skip)]
    pub protocol: Protocol,
    /// Only in plans. The agent turns it into hosts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reach: Option<Reach>,
}

/// Who is meant to reach a listener, where its `host` does not say it all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reach {
    /// Programs on the node.
    Node,
    /// Those, and the node's containers.
    Workloads,
    /// Whoever reaches `host`, and the node's containers.
    Everyone,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BridgeConnector {
    #[serde(default)]
    pub name: String,
    pub host: String,
    #[serde(with = "quoted")]
    pub port: u16,
    pub address: Address,
    /// Written as the choice of its table.
    #[serde(skip)]
    pub protocol: Protocol,
    /// The backend gets a PROXY header.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub proxy_protocol: bool,
    /// `::1` is tried if `host` refuses.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub either_loopback: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process_id: Option<String>,
    /// Set by the agent while the backend's container is not running. Its clients are refused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub down: bool,
}

impl BridgeListener {
    /// Whether it is at an address that a user chose, and not a bridge port on the node's own.
    pub fn is_exposed(&self) -> bool {
        self.host.is_some() && matches!(self.reach, None | Some(Reach::Everyone))
    }

    pub fn serves_workloads(&self) -> bool {
        self.host.is_none() || matches!(self.reach, Some(Reach::Workloads | Reach::Everyone))
    }
}

/// The written form. What an older router would get wrong has a table of its own, which it passes
/// over: it must neither take UDP for TCP, nor let a client write its own PROXY header.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tables {
    tcp_listeners: BTreeMap<String, BridgeListener>,
    tcp_connectors: BTreeMap<String, BridgeConnector>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    udp_listeners: BTreeMap<String, BridgeListener>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    udp_connectors: BTreeMap<String, BridgeConnector>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    proxy_connectors: BTreeMap<String, BridgeConnector>,
}

impl From<Bridges> for Tables {
    fn from(Bridges { listeners, connectors }: Bridges) -> Self {
        let (udp_listeners, tcp_listeners) =
            listeners.into_iter().partition(|(_, it)| it.protocol == Protocol::Udp);
        let (udp_connectors, others): (_, BTreeMap<_, _>) =
            connectors.into_iter().partition(|(_, it)| it.protocol == Protocol::Udp);
        let (proxy_connectors, tcp_connectors) =
            others.into_iter().partition(|(_, it)| it.proxy_protocol);
        Self { tcp_listeners, tcp_connectors, udp_listeners, udp_connectors, proxy_connectors }
    }
}

impl TryFrom<Tables> for Bridges {
    type Error = String;

    fn try_from(mut tables: Tables) -> Result<Self, String> {
        tables.udp_listeners.values_mut().for_each(|it| it.protocol = Protocol::Udp);
        tables.udp_connectors.values_mut().for_each(|it| it.protocol = Protocol::Udp);
        tables.proxy_connectors.values_mut().for_each(|it| it.proxy_protocol = true);
        let tcp_connectors = merged(tables.tcp_connectors, tables.proxy_connectors)?;
        Ok(Self {
            listeners: merged(tables.tcp_listeners, tables.udp_listeners)?,
            connectors: merged(tcp_connectors, tables.udp_connectors)?,
        })
    }
}

fn merged<T>(
    mut all: BTreeMap<String, T>,
    more: BTreeMap<String, T>,
) -> Result<BTreeMap<String, T>, String> {
    if let Some(name) = more.keys().find(|name| all.contains_key(*name)) {
        return Err(format!("two bridges are named {name:?}; rename one of them"));
    }
    all.extend(more);
    Ok(all)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::router_config::RouterConfig;

    #[test]
    fn the_tables_that_older_routers_read_hold_only_plain_tcp() {
        let end = |name| json!({"name": name, "host": "::1", "port": "53", "address": "a"});
        let mut with_header = end("proxied");
        with_header["proxyProtocol"] = true.into();
        let mut pairs = json!([
            ["router", {"id": "r", "mode": "edge"}],
            ["tcpListener", end("plain")], ["udpListener", end("dns")],
            ["tcpConnector", end("plain")], ["udpConnector", end("dns")],
            ["tcpConnector", with_header],
        ]);
        let config = RouterConfig::from_json(&pairs.to_string(), drop).unwrap();
        let written = json!(config.bridges);
        assert_eq!(written["tcpListeners"], json!({"plain": end("plain")}));
        assert_eq!(written["tcpConnectors"], json!({"plain": end("plain")}));
        assert_eq!(RouterConfig::from_json(&config.to_pairs().to_string(), drop), Ok(config));

        pairs[2][1] = end("plain");
        let error = RouterConfig::from_json(&pairs.to_string(), drop).unwrap_err();
        assert!(error.to_string().contains("rename one"), "{error}");
    }
}
