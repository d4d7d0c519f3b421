//! The router as the system microservice that ioFog's API shows for each node.

use selvedge_model::fleet::{
    AccessMode, Agent, ContainerSpec, EnvironmentVariable, MountType, PortMapping, Protocol,
    ROUTER_CATALOG_ID, SYSTEM_PREFIX, VolumeMapping,
};
use selvedge_model::ids::NodeId;
use selvedge_model::policy::Role;
use selvedge_model::router_config::RouterConfig;
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::Planner;
use crate::certificates::{CERTIFICATE_DIRECTORY, Profile};

pub(crate) const ROUTER_NAME: &str = "router";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouterMicroservice {
    pub name: String,
    pub application: String,
    pub iofog_uuid: NodeId,
    pub catalog_item_id: u64,
    /// The router config in its object form, as JSON inside a string.
    pub config: String,
    pub schedule: u8,
    pub is_router: bool,
    #[serde(flatten)]
    pub container: ContainerSpec,
}

pub fn system_application(agent: &Agent) -> String {
    format!("{SYSTEM_PREFIX}{}", agent.name)
}

pub fn router_uuid(agent: &Agent) -> String {
    let identity = format!("urn:selvedge:router:{}", agent.uuid);
    Uuid::new_v5(&Uuid::NAMESPACE_URL, identity.as_bytes()).to_string()
}

impl Planner<'_> {
    /// Absent for `routerMode: none`.
    pub fn router_microservice(&self, agent: &Agent) -> Option<RouterMicroservice> {
        Some(RouterMicroservice::new(agent, &self.router_config(agent)?))
    }
}

impl RouterMicroservice {
    pub fn new(agent: &Agent, config: &RouterConfig) -> Self {
        Self {
            name: ROUTER_NAME.into(),
            application: system_application(agent),
            iofog_uuid: agent.uuid.clone(),
            catalog_item_id: ROUTER_CATALOG_ID,
            config: serde_json::to_string(config).expect("a router config has only text keys"),
            schedule: 0,
            is_router: true,
            container: router_container(agent),
        }
    }
}

pub(crate) fn router_container(agent: &Agent) -> ContainerSpec {
    let env = [
        ("QDROUTERD_CONF", "/tmp/skrouterd.json"),
        ("QDROUTERD_CONF_TYPE", "json"),
        ("SSL_PROFILE_PATH", CERTIFICATE_DIRECTORY),
        ("SKUPPER_SITE_ID", agent.uuid.as_str()),
        ("SKUPPER_PLATFORM", "iofog"),
    ];
    let port = |(_, port)| PortMapping { internal: port, external: port, protocol: Protocol::Tcp };
    let volume = |name: String| VolumeMapping {
        container_destination: format!("{CERTIFICATE_DIRECTORY}/{name}"),
        host_destination: name,
        access_mode: AccessMode::ReadOnly,
        mount_type: MountType::VolumeMount,
    };
    ContainerSpec {
        host_network_mode: agent.role() == Some(Role::Interior),
        cap_add: vec!["NET_RAW".into()],
        env: env.map(|(key, value)| EnvironmentVariable::plain(key, value)).into(),
        ports: agent.router_ports().map(port).collect(),
        volume_mappings: Profile::all_of(agent).map(|p| volume(p.name_for(agent))).collect(),
        ..ContainerSpec::default()
    }
}
