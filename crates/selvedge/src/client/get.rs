//! `selvedge get`

use reqwest::Method;
use selvedge_model::status::LinkState;
use serde_json::{Value, json};

use super::api::Api;
use super::kind::Kind;
use super::views::{Agent, Cluster, Secret, Service, Tenant};
use super::workloads;
use crate::output::{self, endpoint, table};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(ignore_case = true)]
    kind: Kind,
    /// For a tenant's Service, NAME.TENANT; for a microservice, APPLICATION/NAME
    name: Option<String>,
    /// `json` is the REST object; `yaml` can be applied again [default: a table]
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
}

impl Arguments {
    pub async fn run(self) -> anyhow::Result<()> {
        let (api, name) = (Api::from_environment()?, self.name.as_deref());
        if self.output == Some(Format::Yaml) {
            return Ok(output::document(&yaml(&api, self.kind, name).await?)?);
        }
        let answer = workloads::fetch(&api, self.kind, name).await?;
        if self.output == Some(Format::Json) {
            return Ok(output::document(&format!("{answer:#}"))?);
        }
        let list = if name.is_some() { json!([answer]) } else { answer };
        Ok(output::say(self.kind.table(list)?)?)
    }
}

impl Kind {
    pub fn table(self, list: Value) -> anyhow::Result<String> {
        Ok(match self {
            Kind::Agent => agents(&self.items(list)?),
            Kind::Service => services(&self.items(list)?),
            Kind::Tenant => tenants(&self.items(list)?),
            Kind::Cluster => clusters(&self.items(list)?),
            Kind::Secret => secrets(self.items(list)?),
            Kind::Application => workloads::applications(&self.items(list)?),
            Kind::Microservice => workloads::microservices(&self.items(list)?),
            Kind::CatalogItem => workloads::catalog(&self.items(list)?),
            Kind::Registry => columns(
                &self.items(list)?,
                [("ID", "id"), ("NAME", "name"), ("URL", "url"), ("USER", "username")],
            ),
            Kind::VolumeMount => columns(
                &self.items(list)?,
                [("NAME", "name"), ("SECRET", "secretName"), ("VERSION", "version")],
            ),
            Kind::Certificate => columns(
                &self.items(list)?,
                [
                    ("NAME", "name"),
                    ("SIGNED-BY", "caName"),
                    ("ENDS", "validTo"),
                    ("DAYS-LEFT", "daysRemaining"),
                ],
            ),
        })
    }
}

pub async fn yaml(api: &Api, kind: Kind, name: Option<&str>) -> anyhow::Result<String> {
    let query = [("kind", Some(kind.name())), ("name", name)];
    let request = api.request(Method::GET, &["export"])?.query(&query);
    Ok(String::from_utf8(api.send(request).await?)?)
}

pub fn agents(agents: &[Agent]) -> String {
    let rows = agents.iter().map(|agent| {
        let links = &agent.live.links;
        let up = links.iter().filter(|link| link.state == LinkState::Up).count();
        let unlisted = agent.live.unlisted_links as usize;
        let if_online = |text| if agent.live.online { text } else { String::new() };
        [
            agent.name.clone(),
            agent.role(),
            agent.host.clone().unwrap_or_default(),
            agent.tenant.clone().unwrap_or_default(),
            agent.state().into(),
            if_online(format!("{}/{}", up + unlisted, links.len() + unlisted)),
            if_online(agent.live.streams.to_string()),
        ]
    });
    table(["NAME", "ROLE", "HOST", "TENANT", "STATE", "LINKS", "STREAMS"], rows)
}

pub fn services(services: &[Service]) -> String {
    let rows = services.iter().map(|service| {
        let backend = service.live.backends.first();
        [
            service.address.clone(),
            service.r#type.clone(),
            backend.map(|end| end.agent.clone()).unwrap_or_default(),
            backend.map(|end| endpoint(&end.host, end.port)).unwrap_or_default(),
            service.bridge_port.to_string(),
            service.live.listeners.len().to_string(),
            service.state(),
        ]
    });
    table(["NAME", "TYPE", "NODE", "TARGET", "BRIDGE-PORT", "LISTENERS", "STATE"], rows)
}

fn tenants(tenants: &[Tenant]) -> String {
    let rows = tenants
        .iter()
        .map(|tenant| [tenant.name.clone(), commas(&tenant.spec.extra_allowed_namespaces)]);
    table(["NAME", "ALSO-ALLOWS"], rows)
}

fn clusters(clusters: &[Cluster]) -> String {
    let rows = clusters.iter().map(|Cluster { name, spec }| {
        let ingress = &spec.ingress;
        let nodes = Some(commas(&ingress.agents)).filter(|names| !names.is_empty());
        [
            name.clone(),
            commas(&ingress.hosts),
            commas(ingress.ports()),
            nodes.unwrap_or("system-agents".into()),
        ]
    });
    table(["NAME", "HOSTS", "PORTS", "NODES"], rows)
}

fn secrets(secrets: Vec<Secret>) -> String {
    table(["NAME", "TYPE"], secrets.into_iter().map(|secret| [secret.name, secret.r#type]))
}

/// Each column is a heading and the field that fills it.
fn columns<const N: usize>(objects: &[Value], columns: [(&str, &str); N]) -> String {
    let cell = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let rows = objects.iter().map(|object| columns.map(|(_, field)| cell(&object[field])));
    table(columns.map(|(heading, _)| heading), rows)
}

pub fn commas(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}
