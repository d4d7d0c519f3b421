//! `Microservice`: a container, and the node that runs it.

mod container;
mod device;
mod health_check;
mod images;
mod rules;
pub(super) mod yaml;

use std::net::IpAddr;

pub use container::*;
pub use device::Device;
pub use health_check::HealthCheck;
pub use images::{Image, NameOrId, image_for};
pub(super) use images::{ImageKeys, checked_images, image_keys, shown_images};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{Agent, Application, IOFOG_API_VERSION, Kind, NO_NATS, declared_name, owned_name};
use crate::documents::{Document, Remark};
use crate::error::Error;
use crate::fleet::{Draft, Fleet};
use crate::ids::{NodeId, TenantName, namespace_of};
use crate::kind::{About, History, Object, Tie, Use, only, overlaid};
use crate::schema::Definitions;
use crate::table::Term;
use crate::template::Syntax;
use crate::values;

/// Of an application's name too. The two and the zone must fit in a DNS name.
pub(super) const MAX_NAME_BYTES: usize = 100;
/// The engines' word for the node itself.
const HOST_GATEWAY: &str = "host-gateway";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Microservice {
    pub uuid: String,
    pub application: String,
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<TenantName>,
    pub node: NodeId,
    /// The last few that it ran on before, which keep its volumes until it is deleted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_nodes: Vec<NodeId>,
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
    pub history: History,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MicroserviceSpec {
    pub name: String,
    pub application: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// It decides, if `iofogUuid` is given too.
    pub agent_name: Option<String>,
    pub iofog_uuid: Option<String>,
    pub images: Vec<Image>,
    /// It decides, if `images` are given too.
    pub catalog_item_id: Option<NameOrId>,
    /// 1 or `remote` if absent; 2 or `local` never pulls.
    pub registry_id: Option<NameOrId>,
    /// JSON inside a string. It is stored and echoed, as are `annotations` and `schedule`.
    pub config: Option<String>,
    pub annotations: Option<String>,
    /// From 0 to 100.
    pub schedule: Option<u8>,
    /// Pulls the image again and replaces the container.
    #[serde(skip_serializing)]
    #[schema(write_only)]
    pub rebuild: bool,
    #[serde(flatten)]
    pub container: ContainerSpec,
    /// Its document's `spec`, if that has templates. Only its names are read from the rest then.
    #[serde(skip)]
    pub deferred: Option<Value>,
}

impl Object for Microservice {
    const ABOUT: About = About {
        words: &["Microservice"],
        nicknames: &["ms", "msvc"],
        api_version: IOFOG_API_VERSION,
        table: "microservice",
        sealed: true,
        limit: 200_000,
        routes: ("/microservices", "/microservices", Some("microservices")),
        columns: &[
            ("NAME", "/key"),
            ("NODE", "/agentName"),
            ("STATE", "/status/status"),
            ("RELEASE", "/status/release"),
            ("RESTARTS", "/status/restarts"),
            ("PORTS", "/ports"),
            ("MESSAGE", "/status/errorMessage"),
        ],
        ignored: &[
            (&["id", "uuid", "status", "created", "flow", "isSystem", "execStatus"], ""),
            (&["natsConfig", "natsEnabled"], NO_NATS),
            (
                &["routes", "msRoutes", "pubTags", "subTags", "public", "proxy"],
                "message routes and public ports are ignored; connect microservices with a Service",
            ),
            (
                &["serviceAccount"],
                "service accounts are ignored: the agent has no local API for workloads",
            ),
            (
                &["models", "knowledge"],
                "is ignored: Selvedge distributes no models; put them in the image or a volume",
            ),
            (
                &["scope"],
                "is ignored: a named volume is shared by one owner's microservices on one node",
            ),
            (
                &["memoryReservation", "platform", "sysctls"],
                "is ignored: the container runs with the engine's default",
            ),
        ],
    };
    type Spec = MicroserviceSpec;

    fn name(&self) -> String {
        owned_name(&format!("{}/{}", self.application, self.name), self.tenant())
    }

    fn tenant(&self) -> Option<&TenantName> {
        self.tenant.as_ref()
    }

    fn history(&mut self) -> &mut History {
        &mut self.history
    }

    fn index(&self) -> Vec<Term> {
        let node = self.node.as_str();
        let ports =
            self.container.ports.iter().map(|port| Term::Listens(port.external, node.into()));
        let host_name = Term::Named(self.bridge_name().into(), node.into());
        ports.chain([Term::Alias(self.uuid.as_str().into()), host_name]).collect()
    }

    fn uses(&self) -> Vec<Use> {
        let own = |name| owned_name(name, self.tenant());
        let mut uses = vec![
            Tie::PartOf.on(Kind::Application, own(&self.application), "application"),
            Tie::Depends.on(Kind::Agent, &self.node, "agentName"),
            match self.catalog_item {
                Some(id) => Tie::Needs.on(Kind::CatalogItem, id, "catalogItemId"),
                None => Tie::Needs.on(Kind::Registry, self.registry, "registryId"),
            },
        ];
        let sources = self.container.value_sources();
        uses.extend(sources.map(|(field, it)| Tie::Needs.on(it.kind, own(it.name), field)));
        uses.extend(self.container.mounts().map(|(at, name)| {
            Tie::Needs.on(
                Kind::VolumeMount,
                own(name),
                format!("volumeMappings[{at}].hostDestination"),
            )
        }));
        uses.extend(
            self.former_nodes.iter().map(|id| Tie::Mentions.on(Kind::Agent, id, "agentName")),
        );
        let hosts = self.container.extra_hosts.iter().filter_map(|entry| self.host_of(entry));
        uses.extend(hosts.map(|(kind, name)| Tie::Mentions.on(kind, name, "extraHosts")));
        uses
    }

    fn declared_name(spec: &MicroserviceSpec) -> String {
        declared_name(&format!("{}/{}", spec.application.trim(), spec.name.trim()), &spec.tenant)
    }

    fn tenant_field(spec: &mut MicroserviceSpec) -> Option<&mut Option<String>> {
        Some(&mut spec.tenant)
    }

    fn build(
        spec: MicroserviceSpec,
        old: Option<&Self>,
        draft: &mut Draft<'_>,
    ) -> Result<Self, Error> {
        rules::build(yaml::expanded(spec, draft)?, old, draft)
    }

    fn check(&self, draft: &Draft<'_>) -> Result<(), Error> {
        rules::check(self, draft)
    }

    fn spec(&self, fleet: &Fleet) -> MicroserviceSpec {
        let (images, registry) = fleet.images_of(self);
        MicroserviceSpec {
            name: self.name.clone(),
            application: self.application.clone(),
            tenant: self.tenant().map(ToString::to_string),
            agent_name: Some(fleet.name_of(&self.node).into()),
            iofog_uuid: Some(self.node.to_string()),
            images: images.to_vec(),
            catalog_item_id: self.catalog_item.map(NameOrId::Id),
            registry_id: Some(NameOrId::Id(registry)),
            config: Some(self.config.clone()),
            annotations: Some(self.annotations.clone()),
            schedule: Some(self.schedule),
            rebuild: false,
            container: self.container.clone(),
            deferred: None,
        }
    }

    fn view(&self, fleet: &Fleet) -> MicroserviceSpec {
        let (spec, arch) = (self.spec(fleet), fleet.agent(&self.node).map(|it| it.arch));
        MicroserviceSpec { images: shown_images(spec.images, arch), ..spec }
    }

    fn patched(&self, patch: Value, fleet: &Fleet) -> Result<MicroserviceSpec, Error> {
        let mut current = json!(self.spec(fleet));
        for (given, displaced) in [
            ("commands", "cmd"),
            ("volumes", "volumeMappings"),
            ("images", "catalogItemId"),
            ("iofogUuid", "agentName"),
        ] {
            if !patch[given].is_null() {
                current[displaced].take();
            }
        }
        overlaid(current, patch)
    }

    fn for_viewer(view: MicroserviceSpec) -> MicroserviceSpec {
        MicroserviceSpec {
            container: view.container.for_viewer(),
            config: Some("{}".into()),
            annotations: Some("{}".into()),
            ..only!(MicroserviceSpec from view: name, application, tenant, agent_name, iofog_uuid,
                images, catalog_item_id, registry_id, schedule)
        }
    }

    /// The name is `APPLICATION/NAME`, or a bare name beside `spec.application`.
    fn read(document: &Document<'_>) -> Result<MicroserviceSpec, Remark> {
        let keys = ["agent", "images", "container", "config", "schedule", "rebuild"];
        let deferred = keys.map(|key| document.defer(&format!("spec.{key}"), Syntax::Document));
        let mut spec = yaml::read(document, "spec")?;
        spec.deferred = deferred.contains(&true).then(|| document.value("spec"));
        spec.name = document.name.into();
        if let Some((application, name)) = document.name.split_once('/') {
            if !["", application].contains(&spec.application.trim()) {
                let message = "differs from the application in metadata.name";
                return Err(document.remark("spec.application", message));
            }
            (spec.application, spec.name) = (application.into(), name.into());
        }
        Ok(spec)
    }

    fn write(&self, fleet: &Fleet) -> Result<Value, Error> {
        let mut spec = yaml::write(self, fleet);
        spec["name"] = json!(format!("{}/{}", self.application, self.name));
        self.written_tenant(fleet).into_iter().for_each(|it| spec["tenant"] = json!(it));
        Ok(spec)
    }

    fn schema(definitions: &mut Definitions) -> Value {
        yaml::schema(definitions)
    }
}

impl Microservice {
    /// On a tenant's node, the operator's says so too.
    pub(super) fn written_tenant(&self, fleet: &Fleet) -> Option<&str> {
        fleet.agent(&self.node)?.tenant().map(|_| namespace_of(self.tenant()))
    }

    /// Absent if the secret or the map lacks the key.
    pub fn value_from(&self, source: &ValueSource<'_>, fleet: &Fleet) -> Option<String> {
        let name = owned_name(source.name, self.tenant());
        if source.kind == Kind::ConfigMap {
            return fleet.config_maps.get(&name)?.data.get(source.key).cloned();
        }
        let bytes = fleet.secrets.get(&name)?.files().remove(source.key)?.0;
        Some(String::from_utf8_lossy(&bytes).into())
    }

    /// Its name on the node's bridge network.
    pub fn bridge_name(&self) -> String {
        format!("{}.{}", self.application, self.name)
    }

    /// The object whose node an `extraHosts` entry stands for, if it is of the form `${…}`.
    fn host_of(&self, entry: &HostEntry) -> Option<(Kind, String)> {
        match entry.address.strip_prefix("${")?.strip_suffix('}')?.split_once('.')? {
            ("Agents", name) => Some((Kind::Agent, name.into())),
            ("Apps", rest) => {
                let (application, name) = rest.strip_suffix(".local")?.split_once('.')?;
                let key = format!("{application}/{name}");
                Some((Kind::Microservice, owned_name(&key, self.tenant())))
            }
            _ => None,
        }
    }

    /// What an `extraHosts` entry stands for. Absent unless that is an IP address or the node.
    pub fn host_address(&self, entry: &HostEntry, fleet: &Fleet) -> Option<String> {
        let agent = match self.host_of(entry) {
            Some((Kind::Agent, name)) => fleet.agents.find(&name)?,
            Some((_, key)) => fleet.agent(&fleet.microservices.get(&key)?.node)?,
            None => {
                let address = values::ip_address(&entry.address).map(|it| it.to_string());
                return address.or((entry.address == HOST_GATEWAY).then(|| HOST_GATEWAY.into()));
            }
        };
        let may_know = self.tenant.is_none() || [&None, &self.tenant].contains(&&agent.tenant);
        agent.host.clone().filter(|host| may_know && host.parse::<IpAddr>().is_ok())
    }
}

impl Fleet {
    /// In order of name, as are those on a node.
    pub fn microservices_of(
        &self,
        application: &Application,
    ) -> impl Iterator<Item = &Microservice> + use<'_> {
        self.users(Kind::Application, &application.key())
    }

    pub fn microservices_on<'a>(
        &'a self,
        agent: &Agent,
    ) -> impl Iterator<Item = &'a Microservice> + use<'a> {
        let node = agent.uuid.clone();
        self.users::<Microservice>(Kind::Agent, node.as_str()).filter(move |one| one.node == node)
    }

    pub fn application_of(&self, microservice: &Microservice) -> Option<&Application> {
        self.applications.get(&owned_name(&microservice.application, microservice.tenant()))
    }

    /// Whether neither it nor its application has been stopped.
    pub fn is_active(&self, microservice: &Microservice) -> bool {
        !microservice.stopped && self.application_of(microservice).is_some_and(|it| it.activated)
    }

    /// The images to choose from, and the id of their registry.
    pub fn images_of<'a>(&'a self, microservice: &'a Microservice) -> (&'a [Image], u64) {
        match microservice.catalog_item.and_then(|id| self.catalog_item(id)) {
            Some(item) => (&item.images, item.registry),
            None => (&microservice.images, microservice.registry),
        }
    }
}
