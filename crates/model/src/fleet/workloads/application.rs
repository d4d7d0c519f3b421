//! Applications and microservices, as they are stored.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ContainerSpec, HostEntry, Image};
use crate::fleet::{Agent, ContainerEngine, Fleet, History, Kind, ObjectRef, values};
use crate::ids::NodeId;

/// Each agent's own application is this and the agent's name.
pub const SYSTEM_PREFIX: &str = "system-";
/// The engines' word for the node itself.
const HOST_GATEWAY: &str = "host-gateway";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Application {
    pub id: u64,
    pub name: String,
    pub description: String,
    pub activated: bool,
    pub history: History,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Microservice {
    pub uuid: String,
    pub application: String,
    pub name: String,
    pub node: NodeId,
    /// With a catalog item, the images and the registry are the item's.
    pub catalog_item: Option<u64>,
    pub images: Vec<Image>,
    pub registry: u64,
    pub container: ContainerSpec,
    /// JSON that is only stored and echoed, as `annotations` and `schedule` are.
    pub config: String,
    pub annotations: String,
    pub schedule: u8,
    pub stopped: bool,
    /// How often a new container has been asked for.
    pub rebuilds: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rebuild_asked_at: Option<Timestamp>,
    pub history: History,
}

/// A place where the fleet names a secret, which the fleet itself does not hold.
pub struct SecretUse<'a> {
    pub user: ObjectRef,
    pub field: String,
    pub secret: &'a str,
    /// Absent if all of it is used.
    pub key: Option<&'a str>,
}

pub fn microservice_key(application: &str, name: &str) -> String {
    format!("{application}/{name}")
}

impl Microservice {
    /// `APPLICATION/NAME`.
    pub fn key(&self) -> String {
        microservice_key(&self.application, &self.name)
    }

    pub fn reference(&self) -> ObjectRef {
        Kind::Microservice.named(self.key())
    }

    /// Its name on the node's bridge network.
    pub fn bridge_name(&self) -> String {
        format!("{}.{}", self.application, self.name)
    }
}

impl Fleet {
    pub fn applications(&self) -> impl Iterator<Item = &Application> {
        self.workloads.applications.values().map(AsRef::as_ref)
    }

    pub fn application(&self, name: &str) -> Option<&Application> {
        self.workloads.applications.get(name).map(AsRef::as_ref)
    }

    pub fn microservices(&self) -> impl Iterator<Item = &Microservice> {
        self.workloads.microservices.values().map(AsRef::as_ref)
    }

    pub fn microservices_of(&self, application: &str) -> impl Iterator<Item = &Microservice> {
        let from_first = self.workloads.microservices.range(microservice_key(application, "")..);
        let all = from_first.map(|(_, microservice)| microservice.as_ref());
        all.take_while(move |microservice| microservice.application == application)
    }

    /// By `APPLICATION/NAME`, or by uuid, which reads every microservice.
    pub fn microservice(&self, reference: &str) -> Option<&Microservice> {
        if reference.contains('/') {
            return self.workloads.microservices.get(reference).map(AsRef::as_ref);
        }
        self.microservices().find(|microservice| microservice.uuid == reference)
    }

    /// Whether neither it nor its application has been stopped.
    pub fn is_active(&self, microservice: &Microservice) -> bool {
        !microservice.stopped
            && self.application(&microservice.application).is_some_and(|found| found.activated)
    }

    /// The images to choose from, and the id of their registry.
    pub fn images_of<'a>(&'a self, microservice: &'a Microservice) -> (&'a [Image], u64) {
        match microservice.catalog_item.and_then(|id| self.catalog_item_by_id(id)) {
            Some(item) => (&item.images, item.registry),
            None => (&microservice.images, microservice.registry),
        }
    }

    /// The gateway opens its streams inside the router's process, so it keeps the router with it.
    pub fn runs_router_in_container(&self, agent: &Agent) -> bool {
        agent.role().is_some()
            && agent.container_engine != ContainerEngine::Edgelet
            && !self.clusters().any(|cluster| {
                cluster.spec.runs_on(&agent.name, agent.uuid.as_str(), agent.is_system())
            })
    }

    /// What an `extraHosts` entry stands for. Absent unless that is an IP address or the node.
    pub fn host_address(&self, entry: &HostEntry) -> Option<String> {
        let Some(path) = entry.address.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'))
        else {
            let address = values::ip_address(&entry.address).map(|address| address.to_string());
            return address.or((entry.address == HOST_GATEWAY).then(|| HOST_GATEWAY.into()));
        };
        let agent = match path.split_once('.')? {
            ("Agents", name) => self.find_agent(name)?,
            ("Apps", rest) => {
                let (application, name) = rest.strip_suffix(".local")?.split_once('.')?;
                self.agent(&self.microservice(&microservice_key(application, name))?.node)?
            }
            _ => return None,
        };
        agent.host.clone().filter(|host| host.parse::<IpAddr>().is_ok())
    }

    pub fn secret_uses(&self) -> impl Iterator<Item = SecretUse<'_>> {
        let in_env = self.microservices().flat_map(|microservice| {
            microservice.container.env.iter().enumerate().filter_map(|(index, variable)| {
                let (secret, key) = variable.secret()?;
                let field = format!("env[{index}].valueFromSecret");
                Some(SecretUse { user: microservice.reference(), field, secret, key: Some(key) })
            })
        });
        in_env.chain(self.volume_mounts().map(|mount| SecretUse {
            user: mount.reference(),
            field: "secretName".into(),
            secret: &mount.secret,
            key: None,
        }))
    }
}
