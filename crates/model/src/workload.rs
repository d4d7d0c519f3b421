//! The containers that a node runs, as its plan carries them and as it reports on them.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

use crate::ids::{Address, TenantName, namespace_of};
use crate::kinds::HealthCheck;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadPlan {
    pub engine: EngineKind,
    /// `unix://PATH` or `tcp://HOST:PORT`. Absent means the usual socket of `engine`.
    pub engine_url: Option<String>,
    /// Stopped ones too, so that their names still belong to them.
    pub workloads: Vec<Workload>,
    /// Present if the router runs in a container. The agent adds its config and its policy.
    pub router: Option<Workload>,
    pub services: Vec<NamedService>,
    /// Absent leaves the choice to the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bridge_subnet: Option<ipnet::Ipv4Net>,
    /// The ids of those that now run elsewhere. Their volumes stay.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub moved: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineKind {
    Docker,
    Podman,
    /// Whichever of the two the node has.
    #[default]
    #[serde(other)]
    Any,
}

/// A change to anything but `registry`, `stopped` and the content of files replaces the container.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Workload {
    /// The microservice's uuid.
    pub id: String,
    pub application: String,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<TenantName>,
    /// The whole reference, with the registry's host. Empty if there is none for this node.
    pub image: String,
    pub registry: Registry,
    /// Raising it pulls the image again and replaces the container.
    pub rebuild: u64,
    pub stopped: bool,
    pub env: BTreeMap<String, Masked>,
    /// Empty means the image's own, here and in `commands`.
    pub entrypoint: Vec<String>,
    pub commands: Vec<String>,
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_check: Option<HealthCheck>,
    pub ports: Vec<PublishedPort>,
    pub volumes: Vec<Volume>,
    pub host_network: bool,
    pub privileged: bool,
    pub cap_add: Vec<String>,
    pub cap_drop: Vec<String>,
    /// Paths of the node's devices, which keep their paths in the container.
    pub devices: Vec<String>,
    pub memory_limit_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Restrictions::is_none")]
    pub restrictions: Restrictions,
    #[serde(skip_serializing_if = "EngineOptions::is_none")]
    pub options: EngineOptions,
    pub extra_hosts: Vec<ExtraHost>,
    /// Its names on the node's bridge: see [`Workload::standard_names`].
    pub dns_names: Vec<String>,
}

/// Bounds on a container, beyond its user and its memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Restrictions {
    pub read_only_root: bool,
    /// The mount options of each directory in memory.
    pub tmpfs: BTreeMap<String, String>,
    pub nano_cpus: Option<i64>,
    pub cpu_set: Option<String>,
    pub memory_swap_bytes: Option<i64>,
    /// Each soft and hard limit, by name.
    pub ulimits: BTreeMap<String, (i64, i64)>,
}

/// What else the engine is asked for. A node that passes over these gives none of the devices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EngineOptions {
    /// Those that have another path in the container, or not every permission.
    pub devices: Vec<crate::kinds::Device>,
    pub cdi_devices: Vec<String>,
    pub runtime: Option<String>,
    pub ipc_mode: Option<String>,
    pub pid_mode: Option<String>,
    pub shm_bytes: Option<i64>,
    pub working_dir: Option<String>,
}

impl EngineOptions {
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }
}

impl Restrictions {
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Registry {
    /// The image must already be on the node, and is never pulled.
    pub local: bool,
    pub server: String,
    /// Empty means no login.
    pub username: String,
    pub password: Masked,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PublishedPort {
    pub internal: u16,
    pub external: u16,
    pub udp: bool,
    /// The one address of the node to publish on, in place of the agent's choice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<std::net::IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub source: VolumeSource,
    /// An absolute path in the container.
    pub target: String,
    /// Files and credentials are read-only whatever this says.
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum VolumeSource {
    /// An absolute path on the node.
    Bind(String),
    /// A volume of the engine, which outlives the workload.
    Named(String),
    /// A directory of files by name, such as a secret's. They change under a running container.
    Files(BTreeMap<String, FileContent>),
    /// The three files of this entry in the plan's `credentials`.
    Credentials(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExtraHost {
    pub name: String,
    /// An IP address, or `host-gateway` for the node itself.
    pub address: String,
}

/// A Service that has a listener on this node at its bridge port.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NamedService {
    pub name: String,
    pub tenant: Option<TenantName>,
    pub target_port: u16,
    pub bridge_port: u16,
}

/// Text that prints masked.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Masked(pub String);

/// Bytes that print masked, and travel as base64.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct FileContent(pub Vec<u8>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EngineStatus {
    pub url: String,
    /// Such as `Docker 28.2.2`. Absent while the engine does not answer.
    pub version: Option<String>,
    /// Why the engine cannot be used, or what it cannot do for this node.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus {
    pub id: String,
    pub state: WorkloadState,
    pub container_id: Option<String>,
    pub ip_address: Option<String>,
    /// When the running container started, in milliseconds since 1970.
    pub start_time: Option<i64>,
    /// How much of the image has arrived, while it is pulled.
    pub percentage: Option<u8>,
    /// How often the agent has started this container again after it exited.
    pub restarts: u32,
    /// Why it waits or has failed. After a crash it stays until the container has run steadily.
    pub error: Option<String>,
    /// Of the running container, if it has a health check.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    /// Absent for one that is not meant to run, and from a node of an earlier release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<ReleaseState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Healthy,
    Unhealthy,
    #[serde(other)]
    Starting,
}

/// What has come of a microservice as it is now declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum ReleaseState {
    /// Its container has run for some seconds, and is healthy if it has a check.
    Ready,
    /// It is unhealthy, or has failed several times in a row. The node keeps trying.
    Failing,
    /// It failed, and the container before it was put back.
    RolledBack,
    #[serde(other)]
    Pending,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum WorkloadState {
    /// Not started yet, perhaps for want of an engine.
    #[default]
    Queued,
    Pulling,
    Starting,
    Running,
    Stopping,
    Stopped,
    /// It is tried again after a pause.
    Failed,
    Deleting,
    /// It was running when the engine stopped answering.
    #[serde(other)]
    Unknown,
}

impl WorkloadPlan {
    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the node has no use for an engine.
    pub fn is_empty(&self) -> bool {
        self.workloads.is_empty() && self.router.is_none()
    }
}

impl Workload {
    /// The names that ioFog gives a microservice. The first is what its connector dials.
    pub fn standard_names(application: &str, name: &str, id: &str) -> Vec<String> {
        let short = [format!("{application}.{name}"), format!("iofog_{id}")];
        let long = short.clone().map(|name| format!("{name}.svc.bridge.local"));
        short.into_iter().chain(long).collect()
    }
}

impl NamedService {
    pub fn address(&self) -> Address {
        Address::of_service(&self.name, self.tenant.as_ref())
    }

    pub fn dns_name(&self) -> String {
        format!("{}.{}.svc.cluster.local", self.name, namespace_of(self.tenant.as_ref()))
    }
}

impl Default for VolumeSource {
    fn default() -> Self {
        Self::Files(BTreeMap::new())
    }
}

impl<T: Into<String>> From<T> for Masked {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Masked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

impl fmt::Debug for FileContent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

impl Serialize for FileContent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for FileContent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(deserializer)?);
        bytes.map(Self).map_err(|_| serde::de::Error::custom("a file's content is not base64"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_travel_whole_and_print_masked() {
        let files = [("key".to_owned(), FileContent(vec![0, 255, 77]))].into();
        let workload = Workload {
            registry: Registry { password: "hunter2".into(), ..Registry::default() },
            env: [("TOKEN".to_owned(), "hunter2".into())].into(),
            volumes: vec![Volume { source: VolumeSource::Files(files), ..Volume::default() }],
            ..Workload::default()
        };
        let printed = format!("{workload:?}");
        assert!(!printed.contains("hunter2") && !printed.contains("255"), "{printed}");
        let sent = serde_json::to_string(&workload).unwrap();
        assert_eq!(serde_json::from_str::<Workload>(&sent).unwrap(), workload);
    }
}
