//! The router as the system microservice that ioFog's API shows for each node.

use selvedge_model::kinds::{
    AccessMode, Agent, ContainerSpec, EnvironmentVariable, MountType, PortMapping, Protocol,
    SYSTEM_PREFIX, VolumeMapping,
};
use selvedge_model::policy::Role;
use uuid::Uuid;

use crate::certificates::{CERTIFICATE_DIRECTORY, Profile};

pub const ROUTER_NAME: &str = "router";

pub fn system_application(agent: &Agent) -> String {
    format!("{SYSTEM_PREFIX}{}", agent.name)
}

pub fn router_uuid(agent: &Agent) -> String {
    let identity = format!("urn:selvedge:router:{}", agent.uuid);
    Uuid::new_v5(&Uuid::NAMESPACE_URL, identity.as_bytes()).to_string()
}

pub fn router_container(agent: &Agent) -> ContainerSpec {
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
