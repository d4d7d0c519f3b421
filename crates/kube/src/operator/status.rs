//! What the operator reports on its two kinds.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// Kubernetes refuses an event whose note is over 1 KiB.
const MAX_MESSAGE_BYTES: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    /// `Ready` is true once every object is written, and a gateway has pods that can serve it.
    pub conditions: Vec<Condition>,
    /// The spec that is in force. It stays so while a later one is invalid.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub accepted_spec: Option<Value>,
    /// Of a `TFRTenant`: where its standard services are expected.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceAddress>,
    /// Of a `TFRCluster`: its Gateway, as NAMESPACE/NAME.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    /// Of a `TFRCluster`: how many tenants it routes to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenants: Option<usize>,
    /// Of a `TFRCluster`: its load balancer's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: i64,
    #[schema(format = DateTime)]
    pub last_transition_time: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ServiceAddress {
    pub name: String,
    pub host: String,
    pub port: u16,
}

/// Why an object is not ready.
#[derive(Clone, Debug)]
pub struct Fault {
    pub reason: &'static str,
    pub message: String,
}

impl Fault {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

impl Condition {
    /// The `Ready` condition that follows `earlier`. `verdict` holds the message of success.
    pub fn ready(
        verdict: Result<String, Fault>,
        generation: i64,
        earlier: Option<&Self>,
        now: jiff::Timestamp,
    ) -> Self {
        let (status, reason, mut message) = match verdict {
            Ok(message) => ("True", "Reconciled", message),
            Err(fault) => ("False", fault.reason, fault.message),
        };
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let since = earlier.filter(|earlier| earlier.status == status);
        Self {
            kind: "Ready".into(),
            status: status.into(),
            reason: reason.into(),
            message,
            observed_generation: generation,
            last_transition_time: since
                .map_or_else(|| format!("{now:.0}"), |since| since.last_transition_time.clone()),
        }
    }
}
