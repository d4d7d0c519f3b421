//! `selvedge describe`

use std::collections::BTreeMap;

use indicatif::HumanBytes;
use selvedge_model::api::{AgentLive, ListenerLive, ServiceLive};
use selvedge_model::kinds::{ContainerSpec, Kind};
use serde::Deserialize;
use serde_json::Value;

use super::api::Api;
use super::get::{self, cell};
use super::kind::Tenant;
use super::problems;
use super::selection::Selection;
use crate::output::{endpoint, indented, milliseconds, say, table, word};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    tenant: Tenant,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let api = Api::from_environment()?;
        for (at, (kind, name)) in self.selection.names(&api, &self.tenant).await?.iter().enumerate()
        {
            if at > 0 {
                say("\n---\n")?;
            }
            self.describe(api.clone(), *kind, name).await?;
        }
        Ok(())
    }

    async fn describe(&self, api: Api, kind: Kind, name: &str) -> anyhow::Result<()> {
        let object = api.fetch(kind, Some(name), &self.tenant).await?;
        let text = |pointer| cell(&object, pointer);
        let related = async |title, kind, is_related: &dyn Fn(&Value) -> bool| {
            let mut all: Vec<Value> = api.list(kind, &Tenant::default()).await?;
            all.retain(is_related);
            section(title, get::table(kind, &all))
        };
        if [Kind::Tenant, Kind::Cluster].contains(&kind) {
            say(get::yaml(&api, kind, Some(name), &self.tenant).await?.trim_end())?;
        }
        match kind {
            Kind::Agent => {
                agent(&object, &api.agents().await?)?;
                problems::describe(&api, "agent", name).await
            }
            Kind::Service => {
                service(&object)?;
                problems::describe(&api, "service", &text("/address")).await
            }
            Kind::Tenant => {
                related("Nodes", Kind::Agent, &|it| it["tenant"] == name).await?;
                related("Services", Kind::Service, &|it| it["tenant"] == name).await
            }
            Kind::Cluster => {
                let nodes = object["nodes"].as_array().cloned().unwrap_or_default();
                related("Nodes", Kind::Agent, &|it| nodes.contains(&it["name"])).await
            }
            // The values stay off the screen, here and below; `get -o json` has them.
            Kind::Secret => {
                let keys: Vec<_> = object["data"]
                    .as_object()
                    .into_iter()
                    .flat_map(|it| it.keys().cloned())
                    .collect();
                fields([
                    ("Name", text("/name")),
                    ("Tenant", text("/tenant")),
                    ("Type", text("/type")),
                    ("Keys", keys.join(", ")),
                ])
            }
            Kind::Application => {
                fields([
                    ("Name", text("/name")),
                    ("Tenant", text("/tenant")),
                    ("Description", text("/description")),
                    ("State", text("/state")),
                ])?;
                let microservices =
                    object["microservices"].as_array().map_or(&[][..], Vec::as_slice);
                section("Microservices", get::table(Kind::Microservice, microservices))
            }
            Kind::Microservice => {
                microservice(&object)?;
                related("Services", Kind::Service, &|it| it["resource"] == object["uuid"]).await
            }
            _ => Ok(say(get::table(kind, std::slice::from_ref(&object)))?),
        }
    }
}

fn agent(agent: &Value, fleet: &[super::views::Agent]) -> anyhow::Result<()> {
    let names: BTreeMap<_, _> = fleet.iter().map(|a| (a.uuid.as_str(), a.name.as_str())).collect();
    let name_of = |id: &str| names.get(id).map_or(id, |name| name).to_owned();
    let (text, live) = (|pointer| cell(agent, pointer), AgentLive::deserialize(&agent["live"])?);
    let upstreams: Vec<_> = text("/upstreamRouters").split(',').map(name_of).collect();
    let engine = live.engine.clone().unwrap_or_default();
    let applied = live.applied_revision.map_or("none".into(), |revision| revision.to_string());
    fields([
        ("Name", text("/name")),
        ("UUID", text("/uuid")),
        ("Role", text("/role")),
        ("Host", text("/host")),
        ("Tenant", text("/tenant")),
        ("Tags", text("/tags").replace(',', ", ")),
        ("Upstreams", upstreams.join(", ")),
        ("State", text("/state")),
        ("Controller", live.way.clone().unwrap_or_default()),
        ("Revision", format!("{} desired, {applied} applied", live.desired_revision)),
        ("Error", text("/live/error")),
        ("Engine", engine.version.map(|it| format!("{it} at {}", engine.url)).unwrap_or_default()),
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
            link.way.clone().unwrap_or_default(),
            link.error.clone().unwrap_or_default(),
        ]
    });
    let header =
        ["PEER", "DIALLED", "STATE", "ROUND-TRIP", "STREAMS", "SENT", "RECEIVED", "WAY", "ERROR"];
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
            listener.name.replace(&format!("{}-", text("/uuid")), ""),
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

fn service(service: &Value) -> anyhow::Result<()> {
    let (text, live) =
        (|pointer| cell(service, pointer), ServiceLive::deserialize(&service["live"])?);
    fields([
        ("Name", text("/address")),
        ("Type", text("/type")),
        ("Tenant", text("/tenant")),
        ("Tags", text("/tags").replace(',', ", ")),
        ("Protocol", text("/protocol")),
        ("Bridge port", text("/bridgePort")),
        ("Open at", text("/openAt").replace(',', ", ")),
        ("State", text("/state")),
    ])?;
    if let Some(error) = service["provisioningError"].as_str() {
        say(format!("\nKubernetes:\n{}", indented(error)))?;
    }
    let header = ["NODE", "ADDRESS", "STATE", "ERROR"];
    let backends = live.backends.iter().map(|end| {
        let error = end.error.clone().unwrap_or_default();
        [end.agent.clone(), endpoint(&end.host, end.port), word(end.state), error]
    });
    section("Backends", table(header, backends))?;
    let front = |end: &ListenerLive| {
        let error = end.error.clone().unwrap_or_default();
        [end.agent.clone(), endpoint(&end.host, end.port), word(end.state), error]
    };
    if !live.gateways.is_empty() {
        section("Gateways", table(header, live.gateways.iter().map(front)))?;
    }
    section("Listeners", table(header, live.listeners.iter().map(front)))
}

fn microservice(one: &Value) -> anyhow::Result<()> {
    let (text, container) = (|pointer| cell(one, pointer), ContainerSpec::deserialize(one)?);
    let variables: Vec<_> = container.env.iter().map(|variable| variable.key.as_str()).collect();
    fields([
        ("Name", text("/key")),
        ("UUID", text("/uuid")),
        ("Node", text("/agentName")),
        ("Images", text("/images")),
        ("Command", [&container.entrypoint[..], &container.cmd[..]].concat().join(" ")),
        ("Variables", variables.join(", ")),
        ("Network", if container.host_network_mode { "host" } else { "bridge" }.into()),
        ("Ports", text("/ports")),
        ("State", text("/status/status")),
        ("Message", text("/status/errorMessage")),
        ("Restarts", text("/status/restarts")),
        ("Container", text("/status/containerId")),
        ("Address", text("/status/ipAddress")),
    ])?;
    let volumes = container.volume_mappings.into_iter().map(|it| {
        [it.container_destination, word(it.mount_type), it.host_destination, word(it.access_mode)]
    });
    section("Volumes", table(["PATH", "TYPE", "FROM", "MODE"], volumes))
}

fn fields<const N: usize>(fields: [(&str, String); N]) -> anyhow::Result<()> {
    for (name, value) in fields.iter().filter(|(_, value)| !value.is_empty()) {
        say(format!("{:12} {}", format!("{name}:"), value.replace('\n', " ")))?;
    }
    Ok(())
}

fn section(title: &str, table: String) -> anyhow::Result<()> {
    let has_rows = table.lines().nth(1).is_some();
    Ok(say(format!("\n{title}:\n{}", indented(if has_rows { &table } else { "none" })))?)
}
