//! Names on the bridge: each container's `/etc/hosts`, and the rules that lead a Service's own
//! address and port to its bridge port.
//!
//! The engine resolves workloads' names, as aliases. The others are in a file that the agent
//! rewrites under the running container, so no look-up depends on the agent being up.

use std::net::{IpAddr, Ipv4Addr};

use selvedge_model::ids::NodeId;
use selvedge_model::workload::{NamedService, Workload};

use crate::THIS_NODE;
use crate::envelope::sha256;

pub const ROUTER: &str = "router.default.svc.bridge.local";
const NODE_ALIASES: &str = "host.docker.internal host.containers.internal host.container.internal";
/// A /16 of the reserved class E, which no LAN routes.
const SERVICE_RANGE: Ipv4Addr = Ipv4Addr::new(240, 83, 0, 0);

pub fn hash(text: &str) -> String {
    sha256(text.as_bytes())
}

/// Also the name of the node's nftables table.
pub fn network(node: &NodeId) -> String {
    format!("selvedge-{}", &hash(node.as_str())[..12])
}

/// Linux allows 15 bytes.
pub fn interface(node: &NodeId) -> String {
    format!("slv{}", &hash(node.as_str())[..12])
}

pub fn check(name: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    match !name.is_empty() && name.chars().all(is_plain) {
        true => Ok(()),
        false => Err(format!("{name:?} is not a host name")),
    }
}

pub fn extra_hosts(workload: &Workload, gateway: Ipv4Addr) -> Result<Vec<(&str, IpAddr)>, String> {
    let mut hosts = Vec::new();
    for host in &workload.extra_hosts {
        check(&host.name)?;
        let address = match host.address.as_str() {
            "host-gateway" => gateway.into(),
            text => text.parse().map_err(|_| {
                format!("the extra host {} needs an IP address, not {text:?}", host.name)
            })?,
        };
        hosts.push((host.name.as_str(), address));
    }
    Ok(hosts)
}

pub fn hosts_file(
    workload: &Workload,
    gateway: Ipv4Addr,
    router: Option<Ipv4Addr>,
    services: &[NamedService],
) -> String {
    let mut lines = vec![
        "127.0.0.1 localhost".to_owned(),
        "::1 localhost ip6-localhost ip6-loopback".to_owned(),
    ];
    let extra = extra_hosts(workload, gateway).unwrap_or_default();
    lines.extend(extra.iter().map(|(name, address)| format!("{address} {name}")));
    lines.push(format!("{gateway} {THIS_NODE} {NODE_ALIASES}"));
    lines.extend(router.map(|router| format!("{router} {ROUTER}")));
    let named = services.iter().filter(|service| check(&service.dns_name()).is_ok());
    lines.extend(named.map(|service| format!("{} {}", address(service), service.dns_name())));
    lines.join("\n") + "\n"
}

/// A script for `nft` that replaces the node's table in one step.
///
/// Listening on each target port would not do: that port would then be lost to the node's other
/// programs, and to workloads that publish it.
pub fn rules(node: &NodeId, router: Ipv4Addr, services: &[NamedService]) -> String {
    let table = format!("table ip {}", network(node));
    let removal = no_rules(node);
    let entry = |service: &NamedService| {
        let NamedService { target_port, bridge_port, .. } = service;
        format!("{} . {target_port} : {router} . {bridge_port}", address(service))
    };
    let map = services.iter().map(entry).collect::<Vec<_>>().join(", ");
    let interface = interface(node);
    // A router in a container is on the bridge too, and must answer by way of the node.
    format!(
        "{removal}{table} {{
  chain services {{
    type nat hook prerouting priority -110;
    iifname \"{interface}\" meta l4proto {{ tcp, udp }} dnat ip to ip daddr . th dport map {{ {map} }}
  }}
  chain hairpin {{
    type nat hook postrouting priority 90;
    oifname \"{interface}\" ct original ip daddr {SERVICE_RANGE}/16 masquerade
  }}
  chain other_ports {{
    type filter hook forward priority -10;
    iifname \"{interface}\" ip daddr {SERVICE_RANGE}/16 reject
  }}
}}
"
    )
}

/// Removes the node's table, whether or not it is there.
pub fn no_rules(node: &NodeId) -> String {
    format!("add table ip {0}\ndelete table ip {0}\n", network(node))
}

/// It ends in the bridge port, so it lasts as long as the Service and is as slow to be reused.
fn address(service: &NamedService) -> Ipv4Addr {
    Ipv4Addr::from_bits(SERVICE_RANGE.to_bits() | u32::from(service.bridge_port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_services_on_one_port_have_an_address_each() {
        let redis = |tenant: Option<&str>, bridge_port| NamedService {
            name: "redis".into(),
            tenant: tenant.map(Into::into),
            target_port: 6379,
            bridge_port,
        };
        let services = [redis(None, 10024), redis(Some("acme"), 10025)];
        let gateway = Ipv4Addr::new(172, 18, 0, 1);
        let hosts = hosts_file(&Workload::default(), gateway, Some(gateway), &services);
        assert!(hosts.ends_with(
            "172.18.0.1 router.default.svc.bridge.local\n\
             240.83.39.40 redis.default.svc.cluster.local\n\
             240.83.39.41 redis.acme.svc.cluster.local\n"
        ));
        assert!(rules(&"n".into(), gateway, &services).contains(
            "240.83.39.40 . 6379 : 172.18.0.1 . 10024, 240.83.39.41 . 6379 : 172.18.0.1 . 10025"
        ));
    }
}
