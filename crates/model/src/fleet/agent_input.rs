//! The flat JSON that creates or changes an agent, and the default router.

use serde::de::{Error as _, Unexpected};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::{Arch, ContainerEngine, DeploymentType, Error, NatsMode, RouterMode, values};

/// Declares an agent's settings, once for the input and the stored form.
macro_rules! agent_fields {
    ($($(#[$attr:meta])* $field:ident: $type:ty = $key:literal,)+) => {
        /// In an update, an absent field keeps its value and an array replaces the old one.
        #[derive(Clone, Debug, Default, PartialEq, Deserialize, ToSchema)]
        #[serde(default, rename_all = "camelCase")]
        pub struct AgentInput {
            pub name: Option<String>,
            /// 0 auto, 1 amd64, 2 arm64, 3 riscv64, 4 arm.
            pub arch_id: Option<i64>,
            /// An older name for `archId`.
            pub fog_type: Option<i64>,
            /// An older name for `archId`.
            pub fog_type_id: Option<i64>,
            pub host: Option<String>,
            pub is_system: Option<bool>,
            pub tags: Option<Vec<String>>,
            /// An empty string takes the agent out of its tenant.
            pub tenant: Option<String>,
            /// Makes an interior a system agent that also carries the default router's bridges.
            pub standby: Option<bool>,
            #[schema(value_type = Option<RouterMode>)]
            pub router_mode: Option<String>,
            pub messaging_port: Option<i64>,
            pub edge_router_port: Option<i64>,
            pub inter_router_port: Option<i64>,
            /// Uuids, names or `default-router`. Empty means the default router and every system agent.
            pub upstream_routers: Option<Vec<String>>,
            /// The router that an agent of mode `none` uses.
            pub network_router: Option<String>,
            #[schema(value_type = Option<ContainerEngine>)]
            pub container_engine: Option<String>,
            #[schema(value_type = Option<DeploymentType>)]
            pub deployment_type: Option<String>,
            #[schema(value_type = Option<NatsMode>)]
            pub nats_mode: Option<String>,
            /// An older name for `containerEngineUrl`.
            pub docker_url: Option<String>,
            /// An older name for `pruningFrequency`.
            pub docker_pruning_frequency: Option<Whole>,
            $($(#[$attr])* #[serde(rename = $key)] pub $field: Option<$type>,)+
        }

        /// The fields of an agent that are stored and echoed, and do not shape the fabric.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
        #[serde(default)]
        pub struct AgentSettings {
            $($(#[$attr])* #[serde(rename = $key, skip_serializing_if = "Option::is_none")]
            pub $field: Option<$type>,)+
        }

        impl AgentSettings {
            fn take_current_keys(&mut self, input: &AgentInput) -> Result<(), Error> {
                $(if let Some(value) = &input.$field {
                    value.check_size($key)?;
                    self.$field = input.$field.clone();
                })+
                Ok(())
            }
        }

        impl AgentInput {
            /// These fields, with the gaps filled from `other`.
            pub fn or(self, other: Self) -> Self {
                Self {
                    name: self.name.or(other.name),
                    arch_id: self.arch_id.or(other.arch_id),
                    fog_type: self.fog_type.or(other.fog_type),
                    fog_type_id: self.fog_type_id.or(other.fog_type_id),
                    host: self.host.or(other.host),
                    is_system: self.is_system.or(other.is_system),
                    tags: self.tags.or(other.tags),
                    tenant: self.tenant.or(other.tenant),
                    standby: self.standby.or(other.standby),
                    router_mode: self.router_mode.or(other.router_mode),
                    messaging_port: self.messaging_port.or(other.messaging_port),
                    edge_router_port: self.edge_router_port.or(other.edge_router_port),
                    inter_router_port: self.inter_router_port.or(other.inter_router_port),
                    upstream_routers: self.upstream_routers.or(other.upstream_routers),
                    network_router: self.network_router.or(other.network_router),
                    container_engine: self.container_engine.or(other.container_engine),
                    deployment_type: self.deployment_type.or(other.deployment_type),
                    nats_mode: self.nats_mode.or(other.nats_mode),
                    docker_url: self.docker_url.or(other.docker_url),
                    docker_pruning_frequency: self.docker_pruning_frequency.or(other.docker_pruning_frequency),
                    $($field: self.$field.or(other.$field),)+
                }
            }
        }
    };
}

agent_fields! {
    description: String = "description",
    location: String = "location",
    latitude: f64 = "latitude",
    longitude: f64 = "longitude",
    network_interface: String = "networkInterface",
    container_engine_url: String = "containerEngineUrl",
    /// In seconds.
    status_frequency: Whole = "statusFrequency",
    /// In seconds.
    change_frequency: Whole = "changeFrequency",
    disk_limit: Whole = "diskLimit",
    disk_directory: String = "diskDirectory",
    memory_limit: Whole = "memoryLimit",
    /// From 5 to 400.
    cpu_limit: Whole = "cpuLimit",
    log_limit: Whole = "logLimit",
    log_directory: String = "logDirectory",
    log_file_count: Whole = "logFileCount",
    log_level: String = "logLevel",
    watchdog_enabled: bool = "watchdogEnabled",
    pruning_frequency: Whole = "pruningFrequency",
    available_disk_threshold: Whole = "availableDiskThreshold",
    time_zone: String = "timeZone",
    gps_mode: String = "gpsMode",
    gps_device: String = "gpsDevice",
    gps_scan_frequency: Whole = "gpsScanFrequency",
    edge_guard_frequency: Whole = "edgeGuardFrequency",
    device_scan_frequency: Whole = "deviceScanFrequency",
    bluetooth_enabled: bool = "bluetoothEnabled",
    abstracted_hardware_enabled: bool = "abstractedHardwareEnabled",
    nats_server_port: i64 = "natsServerPort",
    nats_leaf_port: i64 = "natsLeafPort",
    nats_cluster_port: i64 = "natsClusterPort",
    nats_mqtt_port: i64 = "natsMqttPort",
    nats_http_port: i64 = "natsHttpPort",
    upstream_nats_servers: Vec<String> = "upstreamNatsServers",
    js_storage_size: String = "jsStorageSize",
    js_memory_store_size: String = "jsMemoryStoreSize",
}

/// The body of `PUT /router`. A port that is absent or 0 takes its default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RouterInput {
    pub host: Option<String>,
    pub messaging_port: Option<i64>,
    pub edge_router_port: Option<i64>,
    pub inter_router_port: Option<i64>,
}

/// A count that may arrive as `50.0` and always leaves as `50`, which ioFog's Go client needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Whole(pub u64);

impl<'de> Deserialize<'de> for Whole {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const LARGEST_EXACT: f64 = (1u64 << 53) as f64;
        let number = f64::deserialize(deserializer)?;
        if number.fract() == 0.0 && (0.0..=LARGEST_EXACT).contains(&number) {
            Ok(Self(number as u64))
        } else {
            Err(D::Error::invalid_value(Unexpected::Float(number), &"a whole number, 0 or more"))
        }
    }
}

impl AgentInput {
    pub(super) fn arch(&self) -> Result<Option<Arch>, Error> {
        let Some(id) = self.arch_id.or(self.fog_type_id).or(self.fog_type) else { return Ok(None) };
        let choices = "0 (auto), 1 (amd64), 2 (arm64), 3 (riscv64) or 4 (arm)";
        let refusal = || Error::invalid("archId", format!("{id} is not {choices}"));
        Arch::from_id(id).map(Some).ok_or_else(refusal)
    }
}

impl AgentSettings {
    pub(super) fn update(&mut self, input: &AgentInput) -> Result<(), Error> {
        if let Some(url) = &input.docker_url {
            url.check_size("dockerUrl")?;
            self.container_engine_url = Some(url.clone());
        }
        self.pruning_frequency = input.docker_pruning_frequency.or(self.pruning_frequency);
        self.take_current_keys(input)?;

        if let Some(Whole(limit)) = self.cpu_limit.filter(|limit| !(5..=400).contains(&limit.0)) {
            return Err(Error::invalid("cpuLimit", format!("{limit} is not from 5 to 400")));
        }
        for (field, degrees, most) in
            [("latitude", self.latitude, 90.0), ("longitude", self.longitude, 180.0)]
        {
            if let Some(degrees) = degrees.filter(|degrees| !(-most..=most).contains(degrees)) {
                return Err(Error::invalid(
                    field,
                    format!("{degrees} is not from -{most} to {most}"),
                ));
            }
        }
        for (field, port) in [
            ("natsServerPort", self.nats_server_port),
            ("natsLeafPort", self.nats_leaf_port),
            ("natsClusterPort", self.nats_cluster_port),
            ("natsMqttPort", self.nats_mqtt_port),
            ("natsHttpPort", self.nats_http_port),
        ] {
            values::optional_port(field, port)?;
        }
        Ok(())
    }
}

trait Bounded {
    fn check_size(&self, _field: &str) -> Result<(), Error> {
        Ok(())
    }
}

impl Bounded for bool {}
impl Bounded for i64 {}
impl Bounded for f64 {}
impl Bounded for Whole {}

impl Bounded for String {
    fn check_size(&self, field: &str) -> Result<(), Error> {
        values::text(field, self)
    }
}

impl Bounded for Vec<String> {
    fn check_size(&self, field: &str) -> Result<(), Error> {
        values::list(field, self)?;
        self.iter().try_for_each(|text| values::text(field, text))
    }
}
