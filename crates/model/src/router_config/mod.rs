//! The router's config document. It serialises as the object form that the router microservice
//! holds; `skrouterd.json` holds the same entries as an array of pairs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

mod bridges;
mod forms;

pub use bridges::{BridgeConnector, BridgeListener, Bridges, Reach};
pub use forms::ConfigError;

use crate::ids::NodeId;
use crate::policy::Role;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RouterConfig {
    pub metadata: Metadata,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site_config: Option<SiteConfig>,
    #[serde(default)]
    pub addresses: BTreeMap<String, AddressRule>,
    #[serde(default)]
    pub log_config: BTreeMap<String, LogRule>,
    #[serde(default)]
    pub ssl_profiles: BTreeMap<String, SslProfile>,
    #[serde(default)]
    pub listeners: BTreeMap<String, Listener>,
    #[serde(default)]
    pub connectors: BTreeMap<String, Connector>,
    #[serde(default)]
    pub bridges: Bridges,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub id: NodeId,
    pub mode: Role,
    #[serde(default = "default_hello_max_age", with = "quoted")]
    pub hello_max_age_seconds: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SiteConfig {
    pub name: String,
    pub namespace: String,
    pub platform: String,
    pub version: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AddressRule {
    pub prefix: String,
    pub distribution: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogRule {
    pub module: String,
    pub enable: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SslProfile {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_cert_file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cert_file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub private_key_file: Option<String>,
}

/// Who a listener accepts, or what a connector dials as.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PortRole {
    /// AMQP clients.
    #[default]
    Normal,
    Edge,
    InterRouter,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listener {
    #[serde(default)]
    pub name: String,
    /// Empty or `0.0.0.0` means every address, of both families.
    #[serde(default)]
    pub host: String,
    #[serde(deserialize_with = "quoted::deserialize")]
    pub port: u16,
    #[serde(default)]
    pub role: PortRole,
    /// A health port, which speaks HTTP and no AMQP.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub http: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub authenticate_peer: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sasl_mechanisms: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ssl_profile: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Connector {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub role: PortRole,
    pub host: String,
    #[serde(with = "quoted")]
    pub port: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ssl_profile: Option<String>,
    /// The link's cost in least-cost routing; 1 if absent.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "quoted::optional"
    )]
    pub cost: Option<u16>,
    /// The upstream's shared port, which is tried if `port` cannot be reached.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "quoted::optional"
    )]
    pub shared_port: Option<u16>,
}

impl RouterConfig {
    /// Without what only Selvedge's agent reads.
    pub fn for_export(mut self) -> Self {
        self.bridges.listeners.values_mut().for_each(|listener| listener.reach = None);
        self
    }
}

fn default_hello_max_age() -> u16 {
    3
}

/// Numbers that ioFog writes as strings, and that may be read as either.
mod quoted {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};
    use serde_json::Value;

    pub fn serialize<S: Serializer>(number: &u16, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(number)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u16, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            other => other.to_string(),
        };
        text.trim()
            .parse()
            .map_err(|_| D::Error::custom(format!("{text:?} is not a number from 0 to 65535")))
    }

    pub fn optional<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u16>, D::Error> {
        deserialize(deserializer).map(Some)
    }
}
