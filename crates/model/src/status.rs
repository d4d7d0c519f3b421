//! What a node reports about itself.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::{Address, NodeId};
use crate::node_plan::PlanVersion;
use crate::policy::Role;
use crate::tenancy::GatewayStatus;
use crate::workload::{EngineStatus, WorkloadStatus};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    /// The plan in force, if any.
    pub applied: Option<PlanVersion>,
    /// Why the newest plan is not wholly in force.
    pub error: Option<String>,
    pub router: Option<RouterStatus>,
    pub gateway: Option<GatewayStatus>,
    /// Absent on a node that has no use for a container engine.
    pub engine: Option<EngineStatus>,
    /// The router's container too, if it has one.
    pub workloads: Vec<WorkloadStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RouterStatus {
    /// One for each configured connector, up or not, then one for each accepted link.
    pub links: Vec<LinkStatus>,
    pub listeners: Vec<ListenerStatus>,
    pub backends: Vec<BackendStatus>,
    /// Streams that start at, end at or cross this router.
    pub streams: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LinkStatus {
    /// The connector's name, on links that this node dials.
    pub connector: Option<String>,
    pub peer: Option<NodeId>,
    pub peer_role: Role,
    pub state: LinkState,
    pub round_trip_micros: Option<u64>,
    pub streams: u64,
    /// Why the link is down.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum LinkState {
    Up,
    Suspect,
    Down,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListenerStatus {
    pub name: String,
    pub host: String,
    /// The port that is bound, which differs from the configured one only if that is 0.
    pub port: u16,
    pub bound: bool,
    /// The Service's address, on bridge listeners.
    pub address: Option<Address>,
    /// Whether the router knows a path to a connector for `address`.
    pub routed: bool,
    /// Why the port is not bound, or why the last connection through it failed.
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackendStatus {
    pub name: String,
    pub address: Address,
    pub host: String,
    pub port: u16,
    /// Why the last dial failed; absent if it worked or none was made.
    pub error: Option<String>,
}
