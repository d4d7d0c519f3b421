//! Every node and declared link, with its state.

use serde::Serialize;
use utoipa::ToSchema;

use crate::ids::TenantName;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct Map {
    /// Milliseconds since the Unix epoch.
    pub at: i64,
    /// In order of name.
    pub nodes: Vec<MapNode>,
    pub links: Vec<MapLink>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MapNode {
    pub name: String,
    pub role: crate::kinds::RouterMode,
    pub state: NodeState,
    /// What `get agents` shows as its state.
    pub health: super::NodeHealth,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<TenantName>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub default_hub: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub standby: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gateway: bool,
    pub streams: u64,
    /// Its problems, by severity.
    pub errors: usize,
    pub warnings: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum NodeState {
    Online,
    Offline,
    NotJoined,
    Revoked,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MapLink {
    /// The place in `nodes` of the one that dials.
    pub from: usize,
    pub to: usize,
    pub state: MapLinkState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round_trip_micros: Option<u64>,
    pub streams: u64,
    /// Bytes a second, as `from` sees them.
    pub sent: u64,
    pub received: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum MapLinkState {
    Up,
    Suspect,
    Down,
    /// No node that is in touch has reported on it.
    Unknown,
}
