//! Applying and deleting YAML files, and waiting for the result to reach the nodes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::{Address, NodeId};
use crate::node_plan::PlanVersion;
use crate::workload::ReleaseState;

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ApplyRequest {
    /// In the order that decides which agent is the first.
    pub files: Vec<SourceFile>,
    /// For a deletion: objects by name, in place of files.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<NamedObject>,
    pub dry_run: bool,
    /// Gives every document this tenant, and refuses one that names another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    pub validate: Validation,
    /// A node's document changes only the fields that it has, as with ioFog's `deploy`.
    pub partial_nodes: bool,
    /// For a deletion: it may take the objects that depend on those named.
    pub cascade: bool,
    /// Makes the objects members of this set. With `tenant`, the set is that tenant's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set: Option<String>,
    /// Deletes the set's members that the files do not hold.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub prune: bool,
    /// The set may take objects from another set, or from a join key.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub adopt: bool,
    /// For a dry run: the answer has `differences`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub diff: bool,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct NamedObject {
    /// As in a document's `kind`.
    pub kind: String,
    pub name: String,
}

/// What an unknown key in a document gives.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Validation {
    /// An error.
    #[default]
    Strict,
    Warn,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SourceFile {
    /// What messages call the file.
    pub name: String,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ApplyResponse {
    /// The stored state's version afterwards. A dry run leaves it as it was.
    pub version: PlanVersion,
    pub changes: Vec<ObjectChange>,
    pub warnings: Vec<String>,
    /// Ports that were not open before.
    pub opened_ports: Vec<OpenedPort>,
    /// Ports that were open, and are not now.
    pub closed_ports: Vec<OpenedPort>,
    /// The body to send to `/rollout`.
    pub concerned: Concerned,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<Difference>,
}

/// An object's document as it is stored and as it would be, with secrets masked. The text is empty
/// where there is no object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Difference {
    pub kind: String,
    pub name: String,
    pub before: String,
    pub after: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ObjectChange {
    /// As in a document's `kind`.
    pub kind: String,
    pub name: String,
    pub action: Action,
}

impl ObjectChange {
    pub fn new(object: crate::error::ObjectRef, action: Action) -> Self {
        Self { kind: object.kind.to_string(), name: object.name, action }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Created,
    Updated,
    Unchanged,
    Deleted,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpenedPort {
    /// The agent's name.
    pub agent: String,
    /// Where clients reach the port: the agent's host, or the one address that is bound.
    pub host: String,
    pub port: u16,
    /// Such as `Service web` or `edge links`.
    pub purpose: String,
    /// Only programs on the node itself can reach it.
    pub local_only: bool,
    /// On how many further nodes, which are not listed, the same happens.
    #[serde(default)]
    pub more: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Concerned {
    pub agents: Vec<NodeId>,
    pub services: Vec<Address>,
    /// The uuids of those that must be running and healthy too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub microservices: Vec<String>,
    /// Whether the gateway's ports must be bound too.
    pub gateway: bool,
    /// Whether access was withdrawn, so that a hub which is out of touch must be waited for too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub withdrawal: bool,
}

/// How far a change has come. It is complete when `waiting` and `microservices` are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Rollout {
    pub waiting: Vec<Waiting>,
    /// Those on online nodes that are not ready.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub microservices: Vec<Unready>,
    /// The names of the concerned agents that are offline, and so are not waited for.
    pub offline: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Unready {
    /// `APPLICATION/NAME`, with `@TENANT` if it has one.
    pub name: String,
    /// The agent's name.
    pub agent: String,
    pub release: ReleaseState,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Waiting {
    /// The agent's name.
    pub agent: String,
    pub reason: String,
}
