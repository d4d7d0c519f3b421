//! The flat JSON that declares an agent.

use serde::de::{Error as _, Unexpected};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::{Arch, ContainerEngine, DeploymentType, NatsMode, RouterMode};
use crate::error::Error;
use crate::values;

const STATUS_FREQUENCY: Whole = Whole(10);
const CHANGE_FREQUENCY: Whole = Whole(20);

/// Declares an agent's fields: those that shape the fabric, then the settings that are only stored.
macro_rules! agent_fields {
    (
        { $($(#[$own_attr:meta])* $own:ident: $own_type:ty,)+ }
        { $($(#[$attr:meta])* $field:ident: $type:ty,)+ }
    ) => {
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
        #[serde(default, rename_all = "camelCase")]
        pub struct AgentSpec {
            pub host: Option<String>,
            /// `default` takes the agent out of its tenant.
            pub tenant: Option<String>,
            $($(#[$own_attr])* #[serde(skip_serializing_if = "Option::is_none")] pub $own: Option<$own_type>,)+
            $($(#[$attr])* #[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,)+
        }

        /// The fields of an agent that are stored and echoed. Viewers see them all.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
        #[serde(default, rename_all = "camelCase")]
        pub struct AgentSettings {
            $($(#[$attr])* #[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,)+
        }

        impl From<AgentSettings> for AgentSpec {
            fn from(settings: AgentSettings) -> Self {
                Self { $($field: settings.$field,)+ ..Self::default() }
            }
        }

        impl AgentSpec {
            /// These fields, with the gaps filled from `other`.
            pub fn or(self, other: Self) -> Self {
                Self {
                    host: self.host.or(other.host),
                    tenant: self.tenant.or(other.tenant),
                    $($own: self.$own.or(other.$own),)+
                    $($field: self.$field.or(other.$field),)+
                }
            }

            pub(super) fn settings(&self) -> AgentSettings {
                let mut settings = AgentSettings { $($field: self.$field.clone(),)+ };
                settings.container_engine_url = settings.container_engine_url.or(self.docker_url.clone());
                settings.pruning_frequency = settings.pruning_frequency.or(self.docker_pruning_frequency);
                settings
            }
        }
    };
}

agent_fields! {
    {
        name: String,
        /// 0 auto, 1 amd64, 2 arm64, 3 riscv64, 4 arm.
        arch_id: i64,
        /// An older name for `archId`.
        fog_type: i64,
        /// An older name for `archId`.
        fog_type_id: i64,
        is_system: bool,
        tags: Vec<String>,
        /// Makes an interior a system agent that also carries the default router's bridges.
        standby: bool,
        #[schema(value_type = Option<RouterMode>)]
        router_mode: String,
        /// For AMQP over TLS; 5671 by default. 0 closes it, and the plain port too.
        messaging_port: i64,
        edge_router_port: i64,
        inter_router_port: i64,
        /// On an interior: one more port, usually 443, for links, the controller and the gateway. 0 is none.
        shared_port: i64,
        /// Uuids, names or `default-router`. Empty means the default router and every system agent.
        upstream_routers: Vec<String>,
        /// The router that an agent of mode `none` uses.
        network_router: String,
        #[schema(value_type = Option<ContainerEngine>)]
        container_engine: String,
        #[schema(value_type = Option<DeploymentType>)]
        deployment_type: String,
        #[schema(value_type = Option<NatsMode>)]
        nats_mode: String,
        /// The subnet of the workloads' bridge. By default, one that the node has no other use for.
        bridge_subnet: String,
        /// An older name for `containerEngineUrl`.
        docker_url: String,
        /// An older name for `pruningFrequency`.
        docker_pruning_frequency: Whole,
    }
    {
        description: String,
        location: String,
        latitude: f64,
        longitude: f64,
        network_interface: String,
        container_engine_url: String,
        /// In seconds.
        status_frequency: Whole,
        /// In seconds.
        change_frequency: Whole,
        disk_limit: Whole,
        disk_directory: String,
        memory_limit: Whole,
        /// From 5 to 400.
        cpu_limit: Whole,
        log_limit: Whole,
        log_directory: String,
        log_file_count: Whole,
        log_level: String,
        watchdog_enabled: bool,
        pruning_frequency: Whole,
        available_disk_threshold: Whole,
        time_zone: String,
        gps_mode: String,
        gps_device: String,
        gps_scan_frequency: Whole,
        edge_guard_frequency: Whole,
        device_scan_frequency: Whole,
        bluetooth_enabled: bool,
        abstracted_hardware_enabled: bool,
        nats_server_port: i64,
        nats_leaf_port: i64,
        nats_cluster_port: i64,
        nats_mqtt_port: i64,
        nats_http_port: i64,
        upstream_nats_servers: Vec<String>,
        js_storage_size: String,
        js_memory_store_size: String,
    }
}

// It may arrive as `50.0` and always leaves as `50`, which ioFog's Go client needs.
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

impl AgentSpec {
    pub(super) fn arch(&self) -> Result<Option<Arch>, Error> {
        let Some(id) = self.arch_id.or(self.fog_type_id).or(self.fog_type) else { return Ok(None) };
        let choices = "0 (auto), 1 (amd64), 2 (arm64), 3 (riscv64) or 4 (arm)";
        let refusal = || Error::invalid("archId", format!("{id} is not {choices}"));
        Arch::from_id(id).map(Some).ok_or_else(refusal)
    }
}

impl AgentSettings {
    pub fn with_defaults(&self) -> Self {
        let mut settings = self.clone();
        settings.status_frequency.get_or_insert(STATUS_FREQUENCY);
        settings.change_frequency.get_or_insert(CHANGE_FREQUENCY);
        settings
    }

    pub(super) fn checked(mut self) -> Result<Self, Error> {
        // ioFog's tools print 0 for those that are unset, and send that back.
        for limit in [
            &mut self.cpu_limit,
            &mut self.disk_limit,
            &mut self.memory_limit,
            &mut self.log_limit,
            &mut self.log_file_count,
        ] {
            limit.take_if(|it| it.0 == 0);
        }
        for (field, value) in serde_json::json!(self).as_object().into_iter().flatten() {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            values::list(field, items)?;
            items.iter().filter_map(|it| it.as_str()).try_for_each(|it| values::text(field, it))?;
        }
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
        Ok(self)
    }
}
