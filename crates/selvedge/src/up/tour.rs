//! What `selvedge up` shows once the fabric is running: the nodes, real requests, what to try.

use std::path::Path;
use std::time::Duration;

use anyhow::{bail, ensure};
use selvedge_model::api::{Concerned, NodeHealth};
use selvedge_model::ids::loopback_address;
use selvedge_model::tenancy::{ClusterSpec, Identifier, ROBOT_PLACEHOLDER};
use tokio::time::Instant;

use super::demo::Demos;
use super::nodes::Nodes;
use crate::client::api::Api;
use crate::client::views::{Agent, Cluster, Service};
use crate::client::{config, rollout};
use crate::output::{endpoint, indented, note, say, table, word};

/// After this long, the tour shows what is wrong instead of waiting on.
const PATIENCE: Duration = Duration::from_secs(20);

/// A way in to a Service.
struct Door {
    /// Such as "from office".
    how: String,
    url: String,
}

pub async fn give(
    api: &Api,
    nodes: &Nodes,
    demos: &Demos,
    dir: &Path,
    console: &str,
) -> anyhow::Result<()> {
    if let Err(error) = settle(api, nodes).await {
        note(format!("warning: {error:#}"));
    }
    let (agents, services) = (api.agents().await?, api.services().await?);
    let clusters = api.clusters().await?;
    let program = program(dir);

    if agents.is_empty() {
        let example = format!("{program} example hello | {program} apply -f -");
        say(format!("\nNothing is declared yet. Try:\n  {example}"))?;
    } else {
        let rows = agents.iter().map(|agent| {
            let process = nodes.process_id(agent).map(|id| id.to_string()).unwrap_or_default();
            let host = agent.host.clone().unwrap_or_default();
            [agent.name.clone(), agent.role.clone(), host, word(agent.state), process]
        });
        say(format!("\n{}", table(["NODE", "ROLE", "HOST", "STATE", "PROCESS"], rows)))?;
    }

    let http =
        reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build()?;
    for service in &services {
        let door = gateway(service, &clusters, &agents).or_else(|| listener(service, &agents));
        match door.filter(|_| demos.stands_in_for(service)) {
            Some(Door { how, url }) => {
                let answer = fetch(&http, &url).await.unwrap_or_else(|e| format!("failed: {e:#}"));
                let command = format!("$ curl {}\n{}", quoted(&url), answer.trim_end());
                say(format!("\nService {}, {how}:\n{}", service.address, indented(&command)))?;
            }
            None => say(format!("\nService {}{}", service.address, ports(service, &agents)))?,
        }
    }

    let mut commands = vec![format!("{program} get agents")];
    commands.extend(services.first().map(|s| format!("{program} describe service {}", s.address)));
    let elsewhere = agents.iter().find(|agent| !nodes.runs(agent) && !agent.live.online);
    commands.extend(elsewhere.map(|agent| format!("{program} invite {}", agent.name)));
    say(format!("\nIn another terminal, try:\n{}", indented(&commands.join("\n"))))?;
    say(format!("\nConsole (the link signs you in, once):\n  {console}"))?;
    Ok(say(format!("\nReady. Logs are in {}. Ctrl-C stops it all.", dir.join("agents").display()))?)
}

/// Waits until every local node has reported, has its plan and has the routes.
async fn settle(api: &Api, nodes: &Nodes) -> anyhow::Result<()> {
    let start = Instant::now();
    let agents = loop {
        let mut agents = api.agents().await?;
        agents.retain(|agent| nodes.runs(agent));
        let Some(late) = agents.iter().find(|agent| agent.state != NodeHealth::Ready) else {
            break agents;
        };
        if start.elapsed() > PATIENCE {
            let live = &late.live;
            let errors = (live.listeners.iter().map(|listener| &listener.error))
                .chain(live.links.iter().map(|link| &link.error));
            let cause = [&live.error].into_iter().chain(errors).flatten().next();
            bail!("{} is {}: {}", late.name, word(late.state), cause.map_or("see its log", |c| c));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    };
    let concerned = Concerned {
        agents: agents.into_iter().map(|agent| agent.uuid.into()).collect(),
        services: api.services().await?.into_iter().map(|s| s.address.into()).collect(),
        gateway: true,
        ..Concerned::default()
    };
    rollout::roll_out(api, &concerned, PATIENCE).await.map(drop)
}

async fn fetch(http: &reqwest::Client, url: &str) -> anyhow::Result<String> {
    let response = http.get(url).send().await?;
    let (status, text) = (response.status(), response.text().await?);
    ensure!(status.is_success(), "{status}: {text}");
    Ok(text)
}

/// The listener whose traffic has furthest to go: one on another edge, if there is one.
fn listener(service: &Service, agents: &[Agent]) -> Option<Door> {
    let backend = &service.live.backends.first()?.agent;
    let (agent, address) = local_listeners(service, agents)
        .max_by_key(|(agent, _)| (agent.name != *backend, agent.router_mode == "edge"))?;
    Some(Door { how: format!("from {}", agent.name), url: format!("http://{address}/") })
}

fn ports(service: &Service, agents: &[Agent]) -> String {
    let lines: String = local_listeners(service, agents)
        .map(|(agent, address)| format!("\n  {address} on {}", agent.name))
        .collect();
    if lines.is_empty() { " has no listener here".into() } else { format!(" listens at:{lines}") }
}

fn local_listeners<'a>(
    service: &'a Service,
    agents: &'a [Agent],
) -> impl Iterator<Item = (&'a Agent, String)> {
    agents.iter().filter(|agent| is_local(agent)).flat_map(move |agent| {
        let is_open = |listener: &&selvedge_model::status::ListenerStatus| {
            listener.bound
                && listener.address.as_ref().is_some_and(|a| a.as_str() == service.address)
        };
        let listeners = agent.live.listeners.iter().filter(is_open);
        listeners.map(move |listener| (agent, endpoint(&listener.host, listener.port)))
    })
}

fn gateway(service: &Service, clusters: &[Cluster], agents: &[Agent]) -> Option<Door> {
    clusters.iter().find_map(|Cluster { spec, .. }| {
        let path = route_to(service, spec)?;
        let agent =
            agents.iter().find(|a| is_local(a) && spec.runs_on(&a.name, &a.uuid, a.is_system))?;
        let address = endpoint(agent.host.as_deref()?, spec.ingress.port);
        let how = format!("through the gateway on {}", agent.name);
        Some(Door { how, url: format!("http://{address}{path}") })
    })
}

/// A path and query that the gateway sends to `service`.
fn route_to(service: &Service, cluster: &ClusterSpec) -> Option<String> {
    let tenant = service.tenant.as_ref()?;
    cluster.ingress.hosts.iter().find(|host| *host == "*")?;
    let routing = &cluster.routing;
    routing.rules.iter().find_map(|rule| {
        let robot = match rule.target.split_once(ROBOT_PLACEHOLDER) {
            Some((before, after)) => {
                let id = service.name.strip_prefix(before)?.strip_suffix(after)?;
                format!("&{}={id}", routing.query_name(Identifier::RobotId))
            }
            None => (rule.target == service.name).then(String::new)?,
        };
        let namespace = routing.query_name(Identifier::Namespace);
        Some(format!("{}?{namespace}={tenant}{robot}", rule.path_prefix))
    })
}

fn is_local(agent: &Agent) -> bool {
    agent.host.as_deref().and_then(loopback_address).is_some()
}

/// How to run a client command against this controller, from the directory where `up` started.
fn program(dir: &Path) -> String {
    let program = std::env::args_os().next().unwrap_or("selvedge".into());
    let program = quoted(&program.to_string_lossy());
    let admin = dir.join(config::ADMIN_FILE);
    if config::find().as_ref() == Some(&admin) {
        return program;
    }
    format!("{}={} {program}", config::VARIABLE, quoted(&admin.to_string_lossy()))
}

fn quoted(word: &str) -> String {
    // Only a NUL cannot be quoted, and no path or URL holds one.
    shlex::try_quote(word).unwrap_or_default().into_owned()
}
