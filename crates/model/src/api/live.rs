//! The read-only `live` field of agents and Services: what the nodes last reported.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::status::{BackendStatus, HeldCertificate, LinkStatus, ListenerStatus};
use crate::workload::{EngineStatus, WorkloadStatus};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentLive {
    /// Whether the agent is in touch with the controller. If not, the rest is its last report.
    pub online: bool,
    /// The revision at which the node's plan last changed.
    pub desired_revision: u64,
    pub applied_revision: Option<u64>,
    /// The plan in force is not on the node's disk yet.
    pub unsaved: bool,
    pub error: Option<String>,
    /// How the node reaches the controller.
    pub way: Option<String>,
    pub links: Vec<LinkStatus>,
    /// Edges' links to this hub beyond those in `links`. Each edge lists its own.
    pub unlisted_links: u64,
    pub listeners: Vec<ListenerStatus>,
    pub backends: Vec<BackendStatus>,
    pub streams: u64,
    pub certificates: Vec<HeldCertificate>,
    /// Absent on a node without containers.
    pub engine: Option<EngineStatus>,
    pub workloads: Vec<WorkloadStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceLive {
    pub listeners: Vec<ListenerLive>,
    /// One, unless standby hubs carry the connector too.
    pub backends: Vec<BackendLive>,
    /// Each gateway that routes to it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gateways: Vec<ListenerLive>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ListenerLive {
    /// The agent's name.
    pub agent: String,
    pub host: String,
    pub port: u16,
    pub state: EndState,
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct BackendLive {
    /// The agent's name.
    pub agent: String,
    pub host: String,
    pub port: u16,
    pub state: EndState,
    pub error: Option<String>,
}

/// The state of one end of a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum EndState {
    /// The node is not in touch with the controller, so nothing is known.
    Offline,
    /// The node has not applied this end yet.
    Pending,
    /// The port cannot be bound, or the last dial of the backend failed.
    Failed,
    /// The port is bound, and no path leads to a backend.
    Unrouted,
    Ready,
}

/// A node's state in one word. The controller decides it, so that every client shows the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum NodeHealth {
    #[default]
    NotJoined,
    Revoked,
    Offline,
    Updating,
    /// A link is not up, a port is not bound, or the plan failed. A backend's fault is its Service's.
    Degraded,
    Ready,
}

/// A Service's state in one word: `ready` if every end is, `degraded` if some client can still reach
/// some backend, and otherwise the state of the end that is in the way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ServiceHealth {
    Offline,
    #[default]
    Pending,
    Failed,
    Unrouted,
    Degraded,
    Ready,
}
