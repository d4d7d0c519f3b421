//! One real connection to a Service, and where it got to.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// On a poll's 204, once for each connection that the node is to try: an id, a space and an address.
pub const TRACE_HEADER: &str = "selvedge-trace";
/// How many traces, and how many operations, may wait for one node's answer.
pub const MAX_ORDERS_PER_NODE: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TraceRequest {
    /// `NAME`, or `NAME.TENANT`.
    pub service: String,
    /// An agent's name or uuid.
    pub from: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Trace {
    pub service: String,
    pub from: String,
    pub outcome: TraceOutcome,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// The number of the rule that denied it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<u8>,
    /// From the opening to the backend's acceptance, as the first node timed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connect_micros: Option<u64>,
    /// In the order of travel.
    pub hops: Vec<Hop>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum TraceOutcome {
    /// The backend accepted.
    Ok,
    NoListener,
    LinkDown,
    Denied,
    NoConnector,
    NameNotResolved,
    BackendRefused,
    TimedOut,
    /// The first node could not be asked.
    AgentOffline,
    #[default]
    #[serde(other)]
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Hop {
    pub kind: HopKind,
    pub agent: String,
    /// Where a link leads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
    /// The host and port of a listener or a backend.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    pub state: HopState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round_trip_micros: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum HopKind {
    Listener,
    Link,
    Backend,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum HopState {
    Ok,
    Failed,
    /// The connection did not get this far.
    Unknown,
}
