//! How people and scripts prove who they are.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The format of [`ClientConfig`] that this release writes, and the newest that it reads.
pub const CLIENT_CONFIG_VERSION: u32 = 1;

/// `admin.yaml`, and the file that `selvedge login` keeps.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientConfig {
    pub version: u32,
    /// The controller, without `/api/v3`.
    pub url: String,
    /// The only root to trust, as PEM. Absent for plain HTTP and for the system's roots.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    /// Sent as `Authorization: Bearer`.
    pub token: String,
    /// The first admin's login. Only `admin.yaml` has it, if the password was generated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct LoginRequest {
    /// A user name, which need not be an e-mail address.
    pub email: String,
    pub password: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenPair {
    pub access_token: String,
    pub refresh_token: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenRequest {
    /// What the token is for, such as the machine that holds it.
    pub name: String,
    /// `admin`, which is the default and the only role.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
}

/// A token that lasts until it is deleted.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    pub id: String,
    pub token: String,
}
