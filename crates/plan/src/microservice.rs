//! The router as the system microservice that ioFog's API shows for each node.

use selvedge_model::fleet::Agent;
use selvedge_model::ids::NodeId;
use selvedge_model::policy::Role;
use selvedge_model::router_config::RouterConfig;
use serde::Serialize;
use utoipa::ToSchema;

use crate::Planner;
use crate::certificates::{CERTIFICATE_DIRECTORY, Profile};

pub const ROUTER_CATALOG_ID: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouterMicroservice {
    pub name: String,
    pub application: String,
    pub iofog_uuid: NodeId,
    pub catalog_item_id: u32,
    /// The router config in its object form, as JSON inside a string.
    pub config: String,
    pub schedule: u8,
    pub is_router: bool,
    pub is_privileged: bool,
    pub host_network_mode: bool,
    pub cap_add: Vec<String>,
    pub env: Vec<EnvironmentVariable>,
    pub ports: Vec<PortMapping>,
    pub volume_mappings: Vec<VolumeMapping>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct EnvironmentVariable {
    pub key: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct PortMapping {
    pub internal: u16,
    pub external: u16,
    pub protocol: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeMapping {
    pub host_destination: String,
    pub container_destination: String,
    pub access_mode: String,
    #[serde(rename = "type")]
    pub mapping_type: String,
}

pub fn system_application(agent: &Agent) -> String {
    format!("system-{}", agent.name)
}

impl Planner<'_> {
    /// Absent for `routerMode: none`.
    pub fn router_microservice(&self, agent: &Agent) -> Option<RouterMicroservice> {
        Some(RouterMicroservice::new(agent, &self.router_config(agent)?))
    }
}

impl RouterMicroservice {
    pub fn new(agent: &Agent, config: &RouterConfig) -> Self {
        let env = [
            ("QDROUTERD_CONF", "/tmp/skrouterd.json"),
            ("QDROUTERD_CONF_TYPE", "json"),
            ("SSL_PROFILE_PATH", CERTIFICATE_DIRECTORY),
            ("SKUPPER_SITE_ID", agent.uuid.as_str()),
            ("SKUPPER_PLATFORM", "iofog"),
        ];
        let port =
            |(_, port)| PortMapping { internal: port, external: port, protocol: "tcp".into() };
        let volume = |name: String| VolumeMapping {
            container_destination: format!("{CERTIFICATE_DIRECTORY}/{name}"),
            host_destination: name,
            access_mode: "ro".into(),
            mapping_type: "volumeMount".into(),
        };
        Self {
            name: "router".into(),
            application: system_application(agent),
            iofog_uuid: agent.uuid.clone(),
            catalog_item_id: ROUTER_CATALOG_ID,
            config: serde_json::to_string(config).expect("a router config has only text keys"),
            schedule: 0,
            is_router: true,
            is_privileged: false,
            host_network_mode: agent.role() == Some(Role::Interior),
            cap_add: vec!["NET_RAW".into()],
            env: env
                .map(|(key, value)| EnvironmentVariable { key: key.into(), value: value.into() })
                .into(),
            ports: agent.router_ports().map(port).collect(),
            volume_mappings: Profile::all_of(agent).map(|p| volume(p.name_for(agent))).collect(),
        }
    }
}
