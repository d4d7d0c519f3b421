//! `selvedge describe`

use std::collections::BTreeMap;

use indicatif::HumanBytes;
use selvedge_model::api::ListenerLive;
use serde_json::{Value, from_value, json};

use super::api::Api;
use super::get;
use super::kind::Kind;
use super::views::{Agent, Service};
use super::{problems, workloads};
use crate::output::{endpoint, indented, milliseconds, say, table, word};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(ignore_case = true)]
    kind: Kind,
    /// For a tenant's Service, NAME.TENANT; for a microservice, APPLICATION/NAME
    name: String,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let (api, name) = (Api::from_environment()?, self.name.as_str());
        let path = self.kind.path(Some(name));
        let fetch = || workloads::fetch(&api, self.kind, Some(name));
        match self.kind {
            Kind::Agent => {
                agent(&api.get(&path).await?, &api.agents().await?)?;
                problems::describe(&api, "agent", name).await
            }
            Kind::Service => {
                service(&api.get(&path).await?)?;
                problems::describe(&api, "service", name).await
            }
            Kind::Tenant => tenant(&api, name).await,
            Kind::Cluster => cluster(&api, name).await,
            Kind::Secret => secret(&api.get(&path).await?),
            Kind::Application => workloads::describe_application(&from_value(fetch().await?)?),
            Kind::Microservice => {
                workloads::describe_microservice(&api, &from_value(fetch().await?)?).await
            }
            Kind::CatalogItem | Kind::Registry | Kind::VolumeMount | Kind::Certificate => {
                Ok(say(self.kind.table(json!([fetch().await?]))?)?)
            }
        }
    }
}

fn agent(agent: &Agent, fleet: &[Agent]) -> anyhow::Result<()> {
    let names: BTreeMap<_, _> = fleet.iter().map(|a| (a.uuid.as_str(), a.name.as_str())).collect();
    let name_of = |id: &str| names.get(id).map_or(id, |name| name).to_owned();
    let upstreams: Vec<_> = agent.upstream_routers.iter().flatten().map(|id| name_of(id)).collect();
    let live = &agent.live;
    let engine = live.engine.clone().unwrap_or_default();
    let applied = live.applied_revision.map_or("none".into(), |revision| revision.to_string());
    fields([
        ("Name", agent.name.clone()),
        ("UUID", agent.uuid.clone()),
        ("Role", agent.role()),
        ("Host", agent.host.clone().unwrap_or_default()),
        ("Tenant", agent.tenant.clone().unwrap_or_default()),
        ("Tags", agent.tags.join(", ")),
        ("Upstreams", upstreams.join(", ")),
        ("State", agent.state().into()),
        ("Revision", format!("{} desired, {applied} applied", live.desired_revision)),
        ("Error", live.error.clone().unwrap_or_default()),
        (
            "Engine",
            engine
                .version
                .map(|version| format!("{version} at {}", engine.url))
                .unwrap_or_default(),
        ),
        ("Engine error", engine.error.unwrap_or_default()),
    ])?;
    let title = |text| if live.online { text } else { format!("{text}, as last reported") };

    let links = live.links.iter().map(|link| {
        let peer = link.peer.as_ref().map(|id| id.as_str()).or(link.connector.as_deref());
        [
            peer.map(name_of).unwrap_or_default(),
            if link.connector.is_some() { "out" } else { "in" }.into(),
            word(link.state),
            milliseconds(link.round_trip_micros),
            link.streams.to_string(),
            format!("{}/s", HumanBytes(link.sent)),
            format!("{}/s", HumanBytes(link.received)),
            link.error.clone().unwrap_or_default(),
        ]
    });
    let header = ["PEER", "DIALLED", "STATE", "ROUND-TRIP", "STREAMS", "SENT", "RECEIVED", "ERROR"];
    section(&title("Links".into()), table(header, links))?;
    if live.unlisted_links > 0 {
        say(format!("  and {} more from edges, each shown on its own node", live.unlisted_links))?;
    }

    let listeners = live.listeners.iter().map(|listener| {
        let state = match (listener.bound, listener.address.is_some() && !listener.routed) {
            (false, _) => "failed",
            (true, true) => "unrouted",
            (true, false) => "ready",
        };
        [
            listener.name.replace(&format!("{}-", agent.uuid), ""),
            endpoint(&listener.host, listener.port),
            state.into(),
            listener.error.clone().unwrap_or_default(),
        ]
    });
    section(&title("Listeners".into()), table(["NAME", "ADDRESS", "STATE", "ERROR"], listeners))?;

    let backends = live.backends.iter().map(|backend| {
        let error = backend.error.clone().unwrap_or_default();
        [backend.address.to_string(), endpoint(&backend.host, backend.port), error]
    });
    section(&title("Backends".into()), table(["SERVICE", "TARGET", "ERROR"], backends))?;

    let certificates =
        live.certificates.iter().map(|held| [held.name.clone(), format!("{:.0}", held.valid_to)]);
    section(&title("Certificates".into()), table(["NAME", "ENDS"], certificates))
}

fn service(service: &Service) -> anyhow::Result<()> {
    fields([
        ("Name", service.address.clone()),
        ("Type", service.r#type.clone()),
        ("Tenant", service.tenant.clone().unwrap_or_default()),
        ("Tags", service.tags.join(", ")),
        ("Bridge port", service.bridge_port.to_string()),
        ("State", service.state()),
    ])?;
    if let Some(error) = &service.provisioning_error {
        say(format!("\nKubernetes:\n{}", indented(error)))?;
    }
    let header = ["NODE", "ADDRESS", "STATE", "ERROR"];
    let backends = service.live.backends.iter().map(|end| {
        let error = end.error.clone().unwrap_or_default();
        [end.agent.clone(), endpoint(&end.host, end.port), word(end.state), error]
    });
    section("Backends", table(header, backends))?;
    let front = |end: &ListenerLive| {
        let error = end.error.clone().unwrap_or_default();
        [end.agent.clone(), endpoint(&end.host, end.port), word(end.state), error]
    };
    if !service.live.gateways.is_empty() {
        section("Gateways", table(header, service.live.gateways.iter().map(front)))?;
    }
    section("Listeners", table(header, service.live.listeners.iter().map(front)))
}

async fn tenant(api: &Api, name: &str) -> anyhow::Result<()> {
    say(get::yaml(api, Kind::Tenant, Some(name)).await?.trim_end())?;
    let (mut agents, mut services) = (api.agents().await?, api.services().await?);
    agents.retain(|agent| agent.tenant.as_deref() == Some(name));
    services.retain(|service| service.tenant.as_deref() == Some(name));
    section("Nodes", get::agents(&agents))?;
    section("Services", get::services(&services))
}

async fn cluster(api: &Api, name: &str) -> anyhow::Result<()> {
    say(get::yaml(api, Kind::Cluster, Some(name)).await?.trim_end())?;
    let cluster: super::views::Cluster = api.get(&Kind::Cluster.path(Some(name))).await?;
    let mut agents = api.agents().await?;
    agents.retain(|agent| cluster.spec.runs_on(&agent.name, &agent.uuid, agent.is_system));
    section("Nodes", get::agents(&agents))
}

/// The values stay off the screen; `get -o json` has them.
fn secret(secret: &Value) -> anyhow::Result<()> {
    let text = |key: &str| secret[key].as_str().unwrap_or_default().to_owned();
    let keys = secret["data"].as_object().into_iter().flat_map(|data| data.keys().cloned());
    let keys = keys.collect::<Vec<_>>().join(", ");
    fields([("Name", text("name")), ("Type", text("type")), ("Keys", keys)])
}

pub fn fields<const N: usize>(fields: [(&str, String); N]) -> anyhow::Result<()> {
    for (name, value) in fields.iter().filter(|(_, value)| !value.is_empty()) {
        say(format!("{:12} {}", format!("{name}:"), value.replace('\n', " ")))?;
    }
    Ok(())
}

pub fn section(title: &str, table: String) -> anyhow::Result<()> {
    let has_rows = table.lines().nth(1).is_some();
    Ok(say(format!("\n{title}:\n{}", indented(if has_rows { &table } else { "none" })))?)
}
