//! The way out of the node: its proxy, names, the controller, the clock and each upstream.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Url;
use selvedge_model::node_plan::NodePlan;
use selvedge_model::router_config::Connector;
use selvedge_model::status::{LinkState, NodeStatus};
use selvedge_model::way::{Entrances, Way, WayKind};
use selvedge_proxy::Proxy;
use selvedge_router::try_upstream;
use tokio::time::timeout;

use super::{Finding, Grade};
use crate::Options;
use crate::client::{CLOCK_WARNING_SECONDS, Client, Endpoint, Fault};
use crate::directory::Directory;
use crate::identity::Identity;

/// A little more than the ways take to give up on connecting, so that their own errors are shown.
const STEP_LIMIT: Duration = Duration::from_secs(13);

pub struct Controller {
    urls: Vec<String>,
    fingerprint: Option<String>,
    entrances: Entrances,
    /// The roots that the controller has named since the invite.
    authorities: Vec<String>,
    /// Absent while the node is still joining.
    identity: Option<Identity>,
}

impl Controller {
    pub fn of(
        directory: &Directory,
        identity: Option<Identity>,
        options: Option<&Options>,
    ) -> Option<Self> {
        let (url, fingerprint, entrances) =
            match (&identity, options.and_then(|it| it.join.as_ref())) {
                (Some(it), _) => (&it.controller, &it.ca_fingerprint, &it.entrances),
                (None, Some(it)) => (&it.url, &it.ca_fingerprint, &it.entrances),
                (None, None) => return None,
            };
        let given = options.into_iter().flat_map(|options| options.controllers.clone());
        let urls = given.chain([url.clone()]).chain(directory.controllers());
        let urls: BTreeSet<_> = urls.map(|url| url.trim_end_matches('/').to_owned()).collect();
        Some(Self {
            urls: urls.into_iter().collect(),
            fingerprint: fingerprint.clone(),
            entrances: entrances.clone(),
            authorities: directory.authorities(),
            identity,
        })
    }
}

pub async fn check(
    controller: Option<Controller>,
    plan: Option<&NodePlan>,
    status: Option<&NodeStatus>,
) -> Vec<Finding> {
    let routers = plan.and_then(|plan| Some((plan, plan.router.as_ref()?)));
    let connectors = routers.iter().flat_map(|(_, router)| router.connectors.values());
    let urls = controller.iter().flat_map(|controller| &controller.urls).cloned();
    let upstreams = connectors.clone().map(|connector| format!("https://{}", address(connector)));
    let (mut findings, names) = ways(urls.chain(upstreams));

    let links = connectors.filter_map(|connector| Some(upstream(plan?, connector, status)));
    let controller = async {
        match &controller {
            Some(controller) => replicas(controller, plan).await,
            None => Vec::new(),
        }
    };
    let (names, controller, links) =
        tokio::join!(join_all(names.iter().map(|name| resolve(name))), controller, join_all(links));
    findings.extend(names.into_iter().chain(controller).chain(links.into_iter().flatten()));
    findings
}

/// Which of `targets` go through a proxy, and the names that this node must resolve for itself.
fn ways(targets: impl Iterator<Item = String>) -> (Vec<Finding>, BTreeSet<String>) {
    let (mut proxies, mut names, mut direct) = (BTreeSet::new(), BTreeSet::new(), 0);
    for target in targets {
        let proxy = match Proxy::to(&target) {
            Ok(proxy) => proxy,
            Err(error) => return (vec![Finding::failed("proxy", error)], names),
        };
        let is_resolved_here = proxy.as_ref().is_none_or(|proxy| proxy.scheme() == "socks5");
        let dialled = proxy.iter().map(|proxy| format!("http://{}", proxy.host()));
        let dialled = dialled.chain(is_resolved_here.then_some(target));
        names.extend(dialled.filter_map(|url| Some(Url::parse(&url).ok()?.domain()?.to_owned())));
        direct += usize::from(proxy.is_none());
        proxies.extend(proxy.map(|proxy| proxy.to_string()));
    }
    let finding = match proxies.first() {
        Some(proxy) if direct == 0 => Finding::ok("proxy", format!("{proxy} is used")),
        Some(proxy) => Finding::ok("proxy", format!("{proxy} is used, but for NO_PROXY")),
        None => Finding::ok("proxy", "none is used"),
    };
    (vec![finding], names)
}

async fn resolve(name: &str) -> Finding {
    match timeout(STEP_LIMIT, tokio::net::lookup_host((name, 0))).await {
        Ok(Ok(found)) => {
            let found: BTreeSet<IpAddr> = found.map(|address| address.ip()).collect();
            let found: Vec<_> = found.iter().map(ToString::to_string).collect();
            Finding::ok("dns", format!("{name} is {}", found.join(", ")))
        }
        Ok(Err(error)) => Finding::failed("dns", format!("{name} does not resolve: {error}")),
        Err(_) => Finding::failed("dns", format!("{name}: {}; check /etc/resolv.conf", too_late())),
    }
}

/// One replica that answers is enough.
async fn replicas(controller: &Controller, plan: Option<&NodePlan>) -> Vec<Finding> {
    let greetings = controller.urls.iter().map(|url| greet(url, controller, plan));
    let greetings = join_all(greetings).await;
    let answered = greetings.iter().flatten().next();
    let grade = if answered.is_some() { Grade::Warning } else { Grade::Failed };
    let describe = |(url, greeting): (&String, &Result<Endpoint, String>)| match greeting {
        Ok(endpoint) => Finding::ok(
            "controller",
            match endpoint.http.way() {
                Some(found) => {
                    format!("{url} answers{}, with a trusted certificate", by(&found.way))
                }
                None => format!("{url} answers"),
            },
        ),
        Err(cause) => Finding::new(grade, "controller", cause),
    };
    let mut findings: Vec<_> = controller.urls.iter().zip(&greetings).map(describe).collect();
    if let Some(endpoint) = greetings.into_iter().flatten().next() {
        findings.extend(endpoint.http.way().and_then(|found| mtu(&found.way)));
        findings.push(clock(endpoint.clock_offset()));
        findings.push(match &controller.identity {
            Some(identity) => key(endpoint, identity).await,
            None => Finding::warning("identity", "the node has not joined yet"),
        });
    }
    findings
}

fn by(way: &Way) -> String {
    if way.kind == WayKind::Own { String::new() } else { format!(" by {way}") }
}

fn mtu(way: &Way) -> Option<Finding> {
    let message = format!(
        "the path to {} drops large packets, so this node sends segments of {} bytes; lower the \
         MTU of its interface, or have the network pass ICMP or clamp the MSS",
        way.to, way.segment?
    );
    Some(Finding::warning("mtu", message))
}

async fn greet(
    url: &str,
    controller: &Controller,
    plan: Option<&NodePlan>,
) -> Result<Endpoint, String> {
    let endpoint = Endpoint::new(url, controller.fingerprint.as_deref(), &controller.entrances);
    let endpoint = endpoint.map_err(|error| error.to_string())?;
    plan.into_iter().for_each(|plan| endpoint.http.connector.follow(plan));
    endpoint.pins.learn(controller.authorities.iter().map(String::as_str));
    let cause = match timeout(STEP_LIMIT, endpoint.greet()).await {
        Ok(Ok(())) => return Ok(endpoint),
        Ok(Err(Fault::Unreachable { cause, .. })) => cause.to_string(),
        Ok(Err(fault)) => fault.to_string(),
        Err(_) => too_late(),
    };
    Err(format!("cannot reach {url}: {cause}"))
}

fn clock(offset: i64) -> Finding {
    let (seconds, side) = (offset.abs(), if offset > 0 { "behind" } else { "ahead of" });
    if seconds <= CLOCK_WARNING_SECONDS {
        return Finding::ok("clock", format!("within {} s of the controller's", seconds + 1));
    }
    Finding::warning("clock", format!("{seconds} s {side} the controller's; set the clock"))
}

async fn key(endpoint: Endpoint, identity: &Identity) -> Finding {
    let client = match Client::over(endpoint, identity) {
        Ok(client) => client,
        Err(error) => return Finding::failed("identity", error),
    };
    match timeout(STEP_LIMIT, client.prove_identity()).await {
        Ok(Ok(())) => Finding::ok("identity", "the controller accepts this node's key"),
        Ok(Err(fault)) => match fault.dismissal() {
            Some(reason) => Finding::failed("identity", crate::Error::Dismissed(reason)),
            None => Finding::failed("identity", fault),
        },
        Err(_) => Finding::failed("identity", too_late()),
    }
}

/// A new connection is tried even beside a link that is up, which a firewall may have spared.
async fn upstream(
    plan: &NodePlan,
    connector: &Connector,
    status: Option<&NodeStatus>,
) -> Vec<Finding> {
    let address = address(connector);
    let credentials = connector.ssl_profile.as_ref().and_then(|name| plan.credentials.get(name));
    let Some(credentials) = credentials else {
        return vec![Finding::failed(
            "link",
            format!("{address}: the plan has no certificate for it"),
        )];
    };
    let tried = timeout(STEP_LIMIT, try_upstream(connector, credentials)).await;
    let way = match tried.unwrap_or_else(|_| Err(too_late())) {
        Ok(way) => way,
        Err(cause) => {
            return vec![Finding::failed("link", format!("cannot connect to {address}: {cause}"))];
        }
    };
    let mut links = status.iter().flat_map(|it| &it.router).flat_map(|router| &router.links);
    let link = match links.find(|link| link.connector.as_ref() == Some(&connector.name)) {
        None => Finding::ok("link", format!("{way} answers, with a trusted certificate")),
        Some(link) if link.state == LinkState::Up => {
            Finding::ok("link", format!("{} is up", link.way.as_ref().unwrap_or(&address)))
        }
        Some(link) => {
            let cause = link.error.as_deref().unwrap_or("nothing has arrived on it for seconds");
            Finding::failed("link", format!("{way} answers, but the link is not up: {cause}"))
        }
    };
    [link].into_iter().chain(mtu(&way)).collect()
}

fn address(Connector { host, port, .. }: &Connector) -> String {
    selvedge_model::ids::endpoint(host, *port)
}

fn too_late() -> String {
    format!("no answer within {} s", STEP_LIMIT.as_secs())
}
