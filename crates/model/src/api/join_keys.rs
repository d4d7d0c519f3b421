//! Keys with which many machines may join, each as a new edge.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::SourceFile;

/// Tells a join key from an invite's.
pub const JOIN_KEY_PREFIX: &str = "svk_";
pub const DEFAULT_JOIN_KEY_USES: u32 = 100;
pub const DEFAULT_JOIN_KEY_DAYS: u32 = 30;

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct JoinKeyRequest {
    pub name: String,
    /// That of the key, of its nodes, and of all that its files declare.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// Its nodes get listeners for the Services with these tags.
    pub tags: Vec<String>,
    /// How many machines may join; 100 if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uses: Option<u32>,
    /// 30 days if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_in_seconds: Option<u32>,
    /// Applied for each new node, with `{node}` replaced by its name.
    pub files: Vec<SourceFile>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct IssuedJoinKey {
    /// For `selvedge agent --join`. It is shown this once.
    pub token: String,
    #[serde(flatten)]
    pub summary: JoinKeySummary,
    pub warnings: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct JoinKeyList {
    pub join_keys: Vec<JoinKeySummary>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct JoinKeySummary {
    pub name: String,
    pub tenant: Option<String>,
    pub state: JoinKeyState,
    pub tags: Vec<String>,
    pub uses: u32,
    pub used: u32,
    /// Who made it.
    pub user: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
    /// The names of its files.
    pub files: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum JoinKeyState {
    Active,
    UsedUp,
    Expired,
    /// The user who made it is not now an admin of its tenant.
    Suspended,
}
