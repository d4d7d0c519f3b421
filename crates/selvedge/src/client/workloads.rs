//! How `get` and `describe` show applications, microservices, and what those use.

use anyhow::Context;
use reqwest::Method;
use selvedge_model::fleet::{Arch, ContainerSpec, Image, SYSTEM_PREFIX};
use serde::Deserialize;
use serde_json::Value;

use super::api::Api;
use super::describe::{fields, section};
use super::get;
use super::kind::Kind;
use crate::output::table;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Application {
    name: String,
    description: String,
    is_activated: bool,
    microservices: Vec<Microservice>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Microservice {
    uuid: String,
    name: String,
    application: String,
    agent_name: String,
    images: Vec<Image>,
    status: Status,
    #[serde(flatten)]
    container: ContainerSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    status: String,
    container_id: Option<String>,
    ip_address: Option<String>,
    error_message: Option<String>,
    restarts: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CatalogItem {
    id: u64,
    name: String,
    registry_id: u64,
    images: Vec<Image>,
}

/// One object, or all of a kind. Each node's router is read from the system routes.
pub async fn fetch(api: &Api, kind: Kind, name: Option<&str>) -> anyhow::Result<Value> {
    match (kind, name.filter(|name| name.starts_with(SYSTEM_PREFIX))) {
        (Kind::Application, Some(name)) => api.get(&["application", "system", name]).await,
        (Kind::Microservice, Some(name)) => {
            let application = name.strip_suffix("/router");
            let application = application.context("a node's router is system-AGENT/router")?;
            let request = api.request(Method::GET, &["microservices", "system"])?;
            let answer = api.send(request.query(&[("application", application)])).await?;
            let list: Vec<Value> = kind.items(serde_json::from_slice(&answer)?)?;
            list.into_iter().next().context("that node runs no router")
        }
        _ => api.get(&kind.path(name)).await,
    }
}

pub fn applications(applications: &[Application]) -> String {
    let rows = applications.iter().map(|application| {
        let all = &application.microservices;
        let running = all.iter().filter(|one| one.status.status == "RUNNING").count();
        [application.name.clone(), application.state().into(), format!("{running}/{}", all.len())]
    });
    table(["NAME", "STATE", "RUNNING"], rows)
}

pub fn microservices(microservices: &[Microservice]) -> String {
    let rows = microservices.iter().map(|one| {
        [
            one.key(),
            one.agent_name.clone(),
            one.status.status.clone(),
            one.status.restarts.to_string(),
            one.ports(),
            one.status.error_message.clone().unwrap_or_default(),
        ]
    });
    table(["NAME", "NODE", "STATE", "RESTARTS", "PORTS", "MESSAGE"], rows)
}

pub fn catalog(items: &[CatalogItem]) -> String {
    let rows = items.iter().map(|item| {
        [item.id.to_string(), item.name.clone(), item.registry_id.to_string(), images(&item.images)]
    });
    table(["ID", "NAME", "REGISTRY", "IMAGES"], rows)
}

pub fn describe_application(application: &Application) -> anyhow::Result<()> {
    fields([
        ("Name", application.name.clone()),
        ("Description", application.description.clone()),
        ("State", application.state().into()),
    ])?;
    section("Microservices", microservices(&application.microservices))
}

/// The values of variables stay off the screen; `get -o json` has them.
pub async fn describe_microservice(api: &Api, one: &Microservice) -> anyhow::Result<()> {
    let (status, container) = (&one.status, &one.container);
    let variables: Vec<_> = container.env.iter().map(|variable| variable.key.as_str()).collect();
    fields([
        ("Name", one.key()),
        ("UUID", one.uuid.clone()),
        ("Node", one.agent_name.clone()),
        ("Images", images(&one.images)),
        ("Command", [&container.entrypoint[..], &container.cmd[..]].concat().join(" ")),
        ("Variables", variables.join(", ")),
        ("Network", if container.host_network_mode { "host" } else { "bridge" }.into()),
        ("Ports", one.ports()),
        ("State", status.status.clone()),
        ("Message", status.error_message.clone().unwrap_or_default()),
        ("Restarts", status.restarts.to_string()),
        ("Container", status.container_id.clone().unwrap_or_default()),
        ("Address", status.ip_address.clone().unwrap_or_default()),
    ])?;
    let volumes = container.volume_mappings.iter().map(|volume| {
        [
            volume.container_destination.clone(),
            volume.mount_type.as_str().into(),
            volume.host_destination.clone(),
            volume.access_mode.as_str().into(),
        ]
    });
    section("Volumes", table(["PATH", "TYPE", "FROM", "MODE"], volumes))?;
    let mut services = api.services().await?;
    services.retain(|service| service.resource == one.uuid);
    section("Services", get::services(&services))
}

impl Application {
    fn state(&self) -> &'static str {
        if self.is_activated { "active" } else { "stopped" }
    }
}

impl Microservice {
    fn key(&self) -> String {
        selvedge_model::fleet::microservice_key(&self.application, &self.name)
    }

    fn ports(&self) -> String {
        let ports = self.container.ports.iter();
        get::commas(ports.map(|p| format!("{}:{}/{}", p.external, p.internal, p.protocol.as_str())))
    }
}

fn images(images: &[Image]) -> String {
    get::commas(images.iter().map(|image| {
        let arch = Arch::from_id(image.arch_id.into()).map_or("?", Arch::as_str);
        format!("{arch}={}", image.container_image)
    }))
}
