//! Certificate authorities, and how far each one's rollover has come.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// On answers to nodes: the SHA-256 of each root that the API's certificate may lead to,
/// parted by spaces. A node that pins a root takes these in its place.
pub const AUTHORITIES_HEADER: &str = "selvedge-authorities";

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuthorityList {
    pub authorities: Vec<AuthorityStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuthorityStatus {
    pub name: String,
    /// The SHA-256 of the root that signs now.
    pub fingerprint: String,
    #[schema(value_type = String, format = DateTime)]
    pub valid_to: Timestamp,
    /// Whether a user supplied the root.
    pub imported: bool,
    /// When a rollover starts by itself. Absent if none will.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub rolls_at: Option<Timestamp>,
    /// The root before this one, for as long as it is trusted too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<PreviousRoot>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PreviousRoot {
    pub fingerprint: String,
    #[schema(value_type = String, format = DateTime)]
    pub valid_to: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub replaced_at: Timestamp,
    /// When it is retired by itself, whoever still rests on it.
    #[schema(value_type = String, format = DateTime)]
    pub retires_at: Timestamp,
    /// The first 100 of the nodes and certificates that may still rest on it.
    pub waiting_for: Vec<String>,
    pub waiting_count: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RollRequest {
    /// A CA of your own as the next root, in PEM. Without it the controller makes one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<String>,
    /// That CA's key, in PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub key: Option<crate::workload::Masked>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RetireRequest {
    /// Retire the root even if nodes still rest on it.
    pub force: bool,
}
