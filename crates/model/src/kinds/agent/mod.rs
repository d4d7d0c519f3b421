//! `Agent`: a node.

mod rules;
mod spec;
mod yaml;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use spec::{AgentSettings, AgentSpec, Whole};

use super::{IOFOG_API_VERSION, Kind};
use crate::documents::{Document, Remark};
use crate::error::Error;
use crate::fleet::{Draft, Fleet};
use crate::ids::{NodeId, TenantName, namespace_of};
use crate::kind::{About, History, Object, Tie, Use, from_json, only, overlaid};
use crate::policy::Role;
use crate::schema::Definitions;
use crate::table::{Row, Term};
use crate::values::{keywords, present, required};

/// What comes before the token in a tag that selects Services.
pub const TAG_KEY: &str = "service.iofog.org/tag";
pub(crate) const INTERIORS: Term = Term::Mark("interior");
pub(crate) const NO_NATS: &str = "NATS settings have no effect: Selvedge runs no NATS";

/// The name that refers to the default router, wherever it runs.
pub const DEFAULT_ROUTER: &str = "default-router";
pub const AMQP_PORT: u16 = 5672;
pub const MESSAGING_PORT: u16 = 5671;
/// The `messagingPort` that closes both AMQP ports.
const NO_AMQP: u16 = 0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    pub uuid: NodeId,
    pub name: String,
    /// Its place in the order of creation.
    pub ordinal: u64,
    pub arch: Arch,
    pub host: Option<String>,
    pub tags: Vec<String>,
    pub tenant: Option<TenantName>,
    /// A system agent for life, where a standby is one only while it stands by.
    pub system: bool,
    pub standby: bool,
    pub routing: Routing,
    /// The role that the first agent asked for before it was made the hub. The file that asked
    /// for it can be applied again.
    pub overridden_mode: Option<RouterMode>,
    pub messaging_port: u16,
    /// Empty means the automatic set: see [`Fleet::upstreams`].
    pub upstreams: Vec<RouterRef>,
    pub container_engine: ContainerEngine,
    pub deployment_type: DeploymentType,
    pub nats_mode: NatsMode,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bridge_subnet: Option<Ipv4Net>,
    pub settings: AgentSettings,
    pub history: History,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "mode", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Routing {
    Edge,
    Interior(InteriorPorts),
    None { network_router: RouterRef },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InteriorPorts {
    pub edge: u16,
    pub inter_router: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared: Option<u16>,
}

impl Default for InteriorPorts {
    fn default() -> Self {
        Self { edge: 45671, inter_router: 55671, shared: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RouterRef {
    Default,
    Agent(NodeId),
}

impl RouterRef {
    /// The uuid, or `default-router`.
    pub fn as_str(&self) -> &str {
        match self {
            RouterRef::Default => DEFAULT_ROUTER,
            RouterRef::Agent(id) => id.as_str(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DefaultRouter {
    Agent(NodeId),
    /// Registered by `PUT /router`, and run by something other than an agent.
    Registered(RouterEndpoint),
}

impl Row for DefaultRouter {
    const TABLE: &str = "default-router";
}

/// Where an interior router accepts links.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RouterEndpoint {
    pub host: String,
    pub messaging_port: u16,
    pub ports: InteriorPorts,
}

keywords! {
    RouterMode { Edge = "edge", Interior = "interior", None = "none" }
}

keywords! {
    /// In the order of their ids.
    Arch { Auto = "auto", Amd64 = "amd64", Arm64 = "arm64", Riscv64 = "riscv64", Arm = "arm" }
}

keywords! {
    ContainerEngine { Edgelet = "edgelet", Docker = "docker", Podman = "podman" }
}

keywords! {
    DeploymentType { Native = "native", Container = "container" }
}

keywords! {
    NatsMode { None = "none", Leaf = "leaf", Server = "server" }
}

impl Arch {
    pub const ALL: [Arch; 5] = [Arch::Auto, Arch::Amd64, Arch::Arm64, Arch::Riscv64, Arch::Arm];

    pub fn id(self) -> u8 {
        self as u8
    }

    pub fn from_id(id: i64) -> Option<Self> {
        Self::ALL.into_iter().find(|arch| i64::from(arch.id()) == id)
    }
}

impl Object for Agent {
    const ABOUT: About = About {
        words: &["Agent", "LocalAgent", "AgentConfig"],
        nicknames: &["node"],
        api_version: IOFOG_API_VERSION,
        table: "agent",
        sealed: false,
        limit: 100_000,
        routes: ("/iofog", "/iofog-list", Some("fogs")),
        columns: &[
            ("NAME", "/name"),
            ("ROLE", "/role"),
            ("HOST", "/host"),
            ("TENANT", "/tenant"),
            ("STATE", "/state"),
            ("LINKS", "/links"),
            ("STREAMS", "/streams"),
            ("VERSION", "/version"),
        ],
        ignored: &[
            (&["uuid", "created"], ""),
            (
                &["ssh", "package", "scripts", "airgap", "container"],
                "Selvedge installs nothing over SSH; run `selvedge invite`, then `selvedge agent --join` on the node",
            ),
            (
                &[
                    "sslProfile",
                    "caCert",
                    "tlsCert",
                    "tlsKey",
                    "saslMechanisms",
                    "requireSsl",
                    "authenticatePeer",
                ],
                "TLS settings are ignored: every link has mutual TLS, with the controller's certificates",
            ),
            (
                &["routerHost", "routerPort"],
                "is ignored: `host` and `routerConfig` say where the router is",
            ),
        ],
    };
    type Spec = AgentSpec;

    fn name(&self) -> String {
        self.name.clone()
    }

    fn key(&self) -> String {
        self.uuid.to_string()
    }

    fn tenant(&self) -> Option<&TenantName> {
        self.tenant.as_ref()
    }

    fn history(&mut self) -> &mut History {
        &mut self.history
    }

    fn index(&self) -> Vec<Term> {
        let namespace = namespace_of(self.tenant());
        let tags = self.tokens().map(|(_, token)| Term::Named(token.into(), namespace.into()));
        let ports =
            self.router_ports().map(|(_, port)| Term::Listens(port, self.uuid.as_str().into()));
        let interior = self.interior_ports().map(|_| INTERIORS);
        tags.chain(ports).chain(interior).chain([Term::Alias(self.name.as_str().into())]).collect()
    }

    fn uses(&self) -> Vec<Use> {
        let upstreams = self.upstreams.iter().map(|router| router.used_in("upstreamRouters"));
        upstreams.chain(self.network_router().map(|it| it.used_in("networkRouter"))).collect()
    }

    fn declared_name(spec: &AgentSpec) -> String {
        present(&spec.name).unwrap_or_default().into()
    }

    fn tenant_field(spec: &mut AgentSpec) -> Option<&mut Option<String>> {
        Some(&mut spec.tenant)
    }

    fn build(spec: AgentSpec, old: Option<&Self>, draft: &mut Draft<'_>) -> Result<Self, Error> {
        rules::build(&spec, old, draft)
    }

    fn follow(&mut self, draft: &Draft<'_>) {
        rules::follow(self, draft);
    }

    fn check(&self, draft: &Draft<'_>) -> Result<(), Error> {
        rules::check(self, draft)
    }

    fn check_new(spec: &AgentSpec, exists: bool) -> Result<(), Error> {
        if exists {
            return Err(Error::invalid("name", "an agent with this name already exists"));
        }
        required("name", present(&spec.name))?;
        required("archId", spec.arch()?).map(drop)
    }

    fn check_deletion(&self) -> Result<(), Error> {
        self.unless_hub_pod("comes and goes with the chart's values")
    }

    fn spec(&self, fleet: &Fleet) -> AgentSpec {
        let (ports, name) = (self.interior_ports(), |router| fleet.router_name(router).to_owned());
        let nats_mode =
            Some(self.nats_mode).filter(|it| !self.is_system() && *it != NatsMode::Leaf);
        AgentSpec {
            name: Some(self.name()),
            arch_id: Some(self.arch.id().into()),
            host: self.host.clone(),
            tags: Some(self.tags.clone()),
            tenant: self.tenant().map(ToString::to_string),
            standby: Some(self.standby),
            router_mode: Some(self.mode().as_str().into()),
            messaging_port: Some(self.messaging_port.into()),
            edge_router_port: ports.map(|ports| ports.edge.into()),
            inter_router_port: ports.map(|ports| ports.inter_router.into()),
            shared_port: self.shared_port().map(i64::from),
            upstream_routers: Some(self.upstreams.iter().map(name).collect()),
            network_router: self.network_router().map(name),
            container_engine: Some(self.container_engine.as_str().into()),
            deployment_type: Some(self.deployment_type.as_str().into()),
            nats_mode: nats_mode.map(|mode| mode.as_str().into()),
            bridge_subnet: self.bridge_subnet.map(|subnet| subnet.to_string()),
            ..self.settings.clone().into()
        }
    }

    fn patched(&self, patch: Value, fleet: &Fleet) -> Result<AgentSpec, Error> {
        let patch: AgentSpec = from_json(patch)?;
        rules::check_patch(self, &patch)?;
        self.updated_by(patch, fleet)
    }

    /// Routers by uuid, and the values that are in force where none was declared.
    fn view(&self, fleet: &Fleet) -> AgentSpec {
        let id = |router: &RouterRef| fleet.canonical(router).as_str().to_owned();
        let (spec, settings) = (self.spec(fleet), self.settings.with_defaults());
        AgentSpec {
            is_system: Some(self.is_system()),
            messaging_port: self.role().and(spec.messaging_port),
            upstream_routers: Some(fleet.upstreams(self).iter().map(id).collect()),
            network_router: self.network_router().map(id),
            nats_mode: Some(self.nats_mode.as_str().into()),
            status_frequency: settings.status_frequency,
            change_frequency: settings.change_frequency,
            ..spec
        }
    }

    fn for_viewer(view: AgentSpec) -> AgentSpec {
        let settings = AgentSpec::from(view.settings());
        settings.or(
            only!(AgentSpec from view: name, arch_id, host, is_system, tags, tenant, standby,
            router_mode, messaging_port, edge_router_port, inter_router_port, shared_port, upstream_routers,
            network_router, container_engine, deployment_type, nats_mode, bridge_subnet),
        )
    }

    fn read(document: &Document<'_>) -> Result<AgentSpec, Remark> {
        yaml::read(document)
    }

    fn write(&self, fleet: &Fleet) -> Result<Value, Error> {
        Ok(if self.hub_pod().is_some() { Value::Null } else { yaml::write(self, fleet) })
    }

    fn schema(definitions: &mut Definitions) -> Value {
        yaml::schema(definitions)
    }
}

impl RouterRef {
    pub(crate) fn used_in(&self, field: &str) -> Use {
        let tie = if *self == Self::Default { Tie::Mentions } else { Tie::Follows };
        tie.on(Kind::Agent, self.as_str(), field)
    }
}

impl Agent {
    /// Its spec, with the fields that `given` has in place of its own.
    pub(crate) fn updated_by(
        &self,
        mut given: AgentSpec,
        fleet: &Fleet,
    ) -> Result<AgentSpec, Error> {
        if present(&given.name).is_some_and(|name| name != self.name) {
            return Err(Error::invalid("name", "an agent cannot be renamed"));
        }
        // `auto` leaves alone what the node itself has reported, and clients send blanks for the rest.
        given.arch_id = given.arch()?.filter(|it| *it != Arch::Auto).map(|it| it.id().into());
        (given.fog_type, given.fog_type_id) = (None, None);
        let mut given = json!(AgentSpec::from(given.settings()).or(given));
        let is_word = |key: &str| {
            ["name", "host", "routerMode", "containerEngine", "deploymentType", "natsMode"]
                .contains(&key)
        };
        if let Some(fields) = given.as_object_mut() {
            fields.retain(|key, value| !(value.is_null() || (is_word(key) && *value == "")));
        }
        let mut current = self.spec(fleet);
        let mode =
            RouterMode::parse("routerMode", &given["routerMode"].as_str().map(String::from))?;
        current.shared_port.take_if(|_| mode.is_some_and(|mode| mode != RouterMode::Interior));
        match mode {
            Some(RouterMode::None) => current.upstream_routers = None,
            Some(_) => current.network_router = None,
            None => {}
        }
        overlaid(json!(current), given)
    }

    /// The tokens of its tags of the form `KEY: TOKEN`, each with the tag's place.
    pub fn tokens(&self) -> impl Iterator<Item = (usize, &str)> {
        self.tags.iter().enumerate().filter_map(|(at, tag)| Some((at, distribution_token(tag)?)))
    }

    /// The router that it uses, if it has none of its own.
    pub fn network_router(&self) -> Option<&RouterRef> {
        if let Routing::None { network_router } = &self.routing {
            Some(network_router)
        } else {
            None
        }
    }

    pub fn wants_router_container(&self) -> bool {
        self.role().is_some() && self.container_engine != ContainerEngine::Edgelet
    }

    /// A container has its node's rights, and a node reads its containers' secrets. So a tenant's
    /// workloads and files stay on that tenant's nodes.
    pub(crate) fn check_holds(
        &self,
        tenant: Option<&TenantName>,
        field: &str,
    ) -> Result<(), Error> {
        self.unless_hub_pod("runs no containers").map_err(|error| error.in_field(field))?;
        match tenant.filter(|_| tenant != self.tenant()) {
            Some(tenant) => Err(Error::invalid(
                field,
                format!("{} is not a node of tenant {tenant}", self.name),
            )),
            None => Ok(()),
        }
    }

    pub fn is_system(&self) -> bool {
        self.system || self.standby
    }

    pub fn mode(&self) -> RouterMode {
        match self.routing {
            Routing::Edge => RouterMode::Edge,
            Routing::Interior(_) => RouterMode::Interior,
            Routing::None { .. } => RouterMode::None,
        }
    }

    /// Absent if the node runs no router.
    pub fn role(&self) -> Option<Role> {
        match self.routing {
            Routing::Edge => Some(Role::Edge),
            Routing::Interior(_) => Some(Role::Interior),
            Routing::None { .. } => None,
        }
    }

    pub fn interior_ports(&self) -> Option<InteriorPorts> {
        match self.routing {
            Routing::Interior(ports) => Some(ports),
            _ => None,
        }
    }

    pub fn shared_port(&self) -> Option<u16> {
        self.interior_ports()?.shared
    }

    /// The name that others dial, and that the site certificate holds.
    pub fn dialled_host(&self) -> &str {
        self.host.as_deref().unwrap_or("localhost")
    }

    pub fn amqps_port(&self) -> Option<u16> {
        self.role().and(Some(self.messaging_port)).filter(|port| *port != NO_AMQP)
    }

    /// Old files put AMQPS on 5672, which leaves no port for plain AMQP.
    pub fn has_plain_amqp(&self) -> bool {
        self.amqps_port().is_some_and(|port| port != AMQP_PORT)
    }

    /// The router's published ports, each with the field that sets it.
    pub fn router_ports(&self) -> impl Iterator<Item = (&'static str, u16)> + use<> {
        let messaging = self.amqps_port().map(|port| ("messagingPort", port));
        let links = self
            .interior_ports()
            .map(|ports| [("edgeRouterPort", ports.edge), ("interRouterPort", ports.inter_router)]);
        let shared = self.shared_port().map(|port| ("sharedPort", port));
        messaging.into_iter().chain(links.into_iter().flatten()).chain(shared)
    }
}

/// The token of an agent's tag of the form `KEY: TOKEN`, with the space.
pub fn distribution_token(tag: &str) -> Option<&str> {
    tag.strip_prefix(TAG_KEY)?.strip_prefix(": ").map(str::trim_start)
}
