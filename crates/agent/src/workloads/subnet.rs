//! The subnet of the node's bridge. Whatever has an address in it is out of the node's reach.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use futures_util::future::join_all;
use ipnet::Ipv4Net;
use selvedge_model::node_plan::NodePlan;

const MAX_NAMES: usize = 64;
const LOOKUP_LIMIT: Duration = Duration::from_secs(3);

/// The hosts that the node must go on reaching.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Peers {
    /// Controllers, proxies and upstreams. Without them, nobody could put things right from afar.
    vital: BTreeSet<String>,
    backends: BTreeSet<String>,
}

#[derive(Default)]
pub struct Addresses {
    pub vital: Vec<Ipv4Addr>,
    pub backends: Vec<Ipv4Addr>,
}

impl Peers {
    pub fn of(plan: &NodePlan, controllers: &[String]) -> Self {
        let Some(router) = plan.router.as_ref().filter(|_| !plan.workloads.is_empty()) else {
            return Self { vital: hosts_of(controllers), backends: BTreeSet::new() };
        };
        let own: BTreeSet<_> =
            plan.workloads.workloads.iter().flat_map(|it| &it.dns_names).collect();
        let backends = router.bridges.connectors.values().map(|connector| &connector.host);
        let backends = backends.filter(|host| !own.contains(host) && *host != crate::THIS_NODE);
        let upstreams = router.connectors.values().map(|connector| connector.host.clone());
        Self {
            vital: hosts_of(controllers).into_iter().chain(upstreams).collect(),
            backends: backends.cloned().collect(),
        }
    }

    pub async fn resolve(&self) -> Addresses {
        let (mut vital, backends) = tokio::join!(resolve(&self.vital), resolve(&self.backends));
        let resolvers = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
        vital.extend(
            resolvers
                .lines()
                .filter_map(|it| it.strip_prefix("nameserver")?.trim().parse::<Ipv4Addr>().ok()),
        );
        Addresses { vital, backends }
    }
}

/// The first private range that holds none of the addresses, and meets none that is `taken`.
pub fn choose(addresses: &Addresses, taken: &[Ipv4Net]) -> Option<Ipv4Net> {
    let large = |first, second| Ipv4Net::new_assert(Ipv4Addr::new(first, second, 0, 0), 16);
    let small = (1..16).map(|step| Ipv4Net::new_assert(Ipv4Addr::new(192, 168, 16 * step, 0), 20));
    let mut candidates =
        (18..32).map(|it| large(172, it)).chain((200..=255).map(|it| large(10, it))).chain(small);
    candidates.find(|subnet| {
        !addresses.vital.iter().chain(&addresses.backends).any(|it| subnet.contains(it))
            && !taken.iter().any(|other| other.contains(subnet) || subnet.contains(other))
    })
}

/// The node's routes, but for those that stand in for a default route.
pub fn routes() -> Vec<Ipv4Net> {
    let table = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
    let route = |line: &str| {
        let field = |at| {
            Some(Ipv4Addr::from(
                u32::from_str_radix(line.split_whitespace().nth(at)?, 16).ok()?.to_ne_bytes(),
            ))
        };
        Ipv4Net::with_netmask(field(1)?, field(7)?).ok()
    };
    table.lines().filter_map(route).filter(|route| route.prefix_len() >= 8).collect()
}

fn hosts_of(controllers: &[String]) -> BTreeSet<String> {
    let variables = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];
    let proxies = variables.into_iter().filter_map(|name| std::env::var(name).ok());
    let host = |url: String| {
        let url = if url.contains("://") { url } else { format!("http://{url}") };
        Some(reqwest::Url::parse(&url).ok()?.host_str()?.to_owned())
    };
    controllers.iter().cloned().chain(proxies).filter_map(host).collect()
}

async fn resolve(hosts: &BTreeSet<String>) -> Vec<Ipv4Addr> {
    let (literal, named): (Vec<_>, Vec<_>) =
        hosts.iter().partition(|it| it.parse::<IpAddr>().is_ok());
    let look_up = |name: &&String| {
        tokio::time::timeout(LOOKUP_LIMIT, tokio::net::lookup_host(format!("{name}:0")))
    };
    let found = join_all(named.iter().take(MAX_NAMES).map(look_up))
        .await
        .into_iter()
        .flatten()
        .flatten()
        .flatten();
    let found = found.filter_map(|it| if let IpAddr::V4(ip) = it.ip() { Some(ip) } else { None });
    found.chain(literal.iter().filter_map(|host| host.parse::<Ipv4Addr>().ok())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subnet_holds_no_controller_backend_or_route() {
        let addresses = Addresses {
            vital: vec![[172, 18, 9, 9].into()],
            backends: vec![[172, 19, 0, 5].into()],
        };
        let chosen =
            |route: &str| choose(&addresses, &[route.parse().unwrap()]).unwrap().to_string();
        assert_eq!(chosen("172.20.4.0/24"), "172.21.0.0/16");
        assert_eq!(chosen("172.16.0.0/12"), "10.200.0.0/16");
    }
}
