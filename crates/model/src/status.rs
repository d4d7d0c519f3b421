//! What a node reports about itself.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::TraceOutcome;
use crate::ids::{Address, NodeId, TenantName};
use crate::node_plan::PlanVersion;
use crate::policy::Role;
use crate::tenancy::GatewayStatus;
use crate::workload::{EngineStatus, WorkloadStatus};

/// How many of its edges' links a hub lists, so that its report does not grow with the fleet.
pub const MAX_LISTED_EDGE_LINKS: usize = 256;
/// The same for duplicate nodes, and for tenants at their limits.
pub const MAX_LISTED_FAULTS: usize = 64;
/// In the error of a link that was refused as a second machine's.
pub const DUPLICATE_NODE: &str = "another machine is linked as this node";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    /// The plan in force, if any.
    pub applied: Option<PlanVersion>,
    /// Why the newest plan is not wholly in force.
    pub error: Option<String>,
    /// The plan in force is not on disk yet, so a restart would go back to the one before.
    pub unsaved: bool,
    /// Why the last handover left the earlier program running.
    pub handover_error: Option<String>,
    /// How the node last reached the controller.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub way: Option<String>,
    pub router: Option<RouterStatus>,
    pub gateway: Option<GatewayStatus>,
    /// Absent on a node that has no use for a container engine.
    pub engine: Option<EngineStatus>,
    /// The router's container too, if it has one.
    pub workloads: Vec<WorkloadStatus>,
    pub certificates: Vec<HeldCertificate>,
    /// Those of [`Feature::ALL`] that the node's release has.
    pub features: Vec<Feature>,
}

/// An optional part of a plan, which older releases pass over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Feature {
    ContainerRestrictions,
    HealthChecks,
    /// The agent takes orders for logs, commands and restarts.
    Operations,
    BridgeSubnet,
    /// A hub's containers reach its bridge ports.
    HubWorkloads,
    PlainHttp,
    /// A hub holds tenants to `limits.streams` and `limits.megabitsPerSecond`.
    TenantLimits,
    /// A hub admits people, and a backend's node checks their Grants.
    People,
    /// The gateway serves certificates from ACME, and answers its challenges.
    Acme,
    /// The gateway enforces `login` and `allowedClients`.
    GatewayGuards,
    /// A hub serves its `sharedPort`, and a node finds its hubs'.
    SharedPort,
    /// It has UDP listeners and connectors, and as a hub passes on that a stream is a flow.
    Udp,
    /// It writes PROXY headers, and passes on clients' addresses.
    ProxyProtocol,
    /// A gateway speaks HTTP/2 and TLS to backends.
    AppProtocol,
    /// A container's runtime, namespaces, CDI devices and the rest of its `options`.
    EngineOptions,
    /// One of a later release.
    #[serde(other)]
    Other,
}

impl Feature {
    pub const ALL: &[Self] = &[
        Self::ContainerRestrictions,
        Self::HealthChecks,
        Self::Operations,
        Self::BridgeSubnet,
        Self::HubWorkloads,
        Self::PlainHttp,
        Self::TenantLimits,
        Self::People,
        Self::Acme,
        Self::GatewayGuards,
        Self::SharedPort,
        Self::Udp,
        Self::ProxyProtocol,
        Self::AppProtocol,
        Self::EngineOptions,
    ];
}

/// A certificate in the plan that is in force, which may be older than the controller's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeldCertificate {
    pub name: String,
    #[schema(value_type = String, format = DateTime)]
    pub valid_from: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub valid_to: Timestamp,
}

impl HeldCertificate {
    /// Within 30 days of its end, or within the last quarter of a shorter life. Ours are renewed at
    /// half life, not counting the day by which they are backdated.
    pub fn is_ending(&self, now: Timestamp) -> bool {
        let day = SignedDuration::from_hours(24);
        let life = self.valid_to.duration_since(self.valid_from) - day;
        self.valid_to.duration_since(now) <= (life / 4).clamp(SignedDuration::ZERO, day * 30)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RouterStatus {
    /// One for each configured connector, up or not, then one for each accepted link.
    pub links: Vec<LinkStatus>,
    /// Accepted links past [`MAX_LISTED_EDGE_LINKS`].
    pub unlisted_links: u64,
    pub listeners: Vec<ListenerStatus>,
    pub backends: Vec<BackendStatus>,
    /// Streams that start at, end at or cross this router.
    pub streams: u64,
    /// Nodes for which a second machine has lately tried to link, up to [`MAX_LISTED_FAULTS`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub duplicates: Vec<DuplicateNode>,
    /// Tenants whose `limits.streams` has refused a stream here in the last minute.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub limited_tenants: Vec<TenantName>,
    /// In the last minute, a connection was refused for want of open files.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub out_of_files: bool,
    /// Services whose datagrams were dropped here in the last minute, up to [`MAX_LISTED_FAULTS`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropping: Vec<Dropping>,
    /// On a router that runs alone: why the last handover left the earlier program running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handover_error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Dropping {
    pub address: Address,
    pub cause: String,
}

/// Two machines with one node's identity.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DuplicateNode {
    pub node: NodeId,
    /// The IP address of the machine that is linked.
    pub linked_from: String,
    /// The IP address of the one that was refused.
    pub refused_from: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LinkStatus {
    /// The connector's name, on links that this node dials.
    pub connector: Option<String>,
    pub peer: Option<NodeId>,
    pub peer_role: Role,
    pub state: LinkState,
    /// How a link that this node dials has reached its peer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub way: Option<String>,
    pub round_trip_micros: Option<u64>,
    pub streams: u64,
    /// Further connections, which carry some of those streams.
    #[serde(default)]
    pub lanes: u8,
    /// Bytes a second, TLS included, over the time since the report before.
    #[serde(default)]
    pub sent: u64,
    #[serde(default)]
    pub received: u64,
    /// Why the link is down.
    pub error: Option<String>,
}

/// A link to an upstream that has not been tried yet.
impl Default for LinkStatus {
    fn default() -> Self {
        Self {
            connector: None,
            peer: None,
            peer_role: Role::Interior,
            state: LinkState::Down,
            way: None,
            round_trip_micros: None,
            streams: 0,
            lanes: 0,
            sent: 0,
            received: 0,
            error: None,
        }
    }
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
    /// Why the last dial failed, or that nothing listens on a port of the node itself.
    pub error: Option<String>,
}

/// What a router saw of one connection that it opened for a trace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Probe {
    pub outcome: TraceOutcome,
    pub error: Option<String>,
    pub rule: Option<u8>,
    /// Whether the router gave up waiting, with no word from the backend's node.
    pub unanswered: bool,
    pub micros: u64,
    /// The neighbour by which it last left, and the node that it was sent to.
    pub via: Option<NodeId>,
    pub server: Option<NodeId>,
    /// The router's listeners for the address.
    pub listeners: Vec<ListenerStatus>,
    /// The links that the router dials, and the one to `via`, once it was over.
    pub links: Vec<LinkStatus>,
}

impl ListenerStatus {
    /// Nobody asks for this port, and a broker on the same machine often has it.
    pub fn is_plain_amqp(&self) -> bool {
        self.port == crate::kinds::AMQP_PORT
            && self.address.is_none()
            && self.name.ends_with("-amqp")
    }
}

impl Probe {
    pub fn failed(error: impl Into<String>) -> Self {
        Self { error: Some(error.into()), ..Self::default() }
    }
}
