//! How people and scripts prove who they are.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::Address;
use crate::kinds::GrantSpec;
use crate::way::HostPort;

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
    /// Where else the controller may be reached.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared_ports: Vec<HostPort>,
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

/// In order of power.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum UserRole {
    /// Has no rights but those of its Grants.
    Member,
    /// Reads what is declared and its state. Reads no secret, and changes nothing.
    Viewer,
    Admin,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenRequest {
    /// What the token is for, such as the machine that holds it.
    #[serde(default)]
    pub name: String,
    pub role: UserRole,
    /// If absent, it lasts until it is deleted. It never outlasts the token that asks for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_in_seconds: Option<u32>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    pub id: String,
    pub token: String,
    #[serde(rename = "expiresAt", default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenList {
    pub tokens: Vec<TokenSummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenSummary {
    pub id: String,
    pub name: String,
    pub user: String,
    /// What it may do now: never more than its user may.
    pub role: UserRole,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct UserList {
    pub users: Vec<UserSummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct UserSummary {
    pub name: String,
    pub role: UserRole,
    /// Present for a user who signs in at the identity provider.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sso: Option<SignIn>,
}

/// A user's last sign-in at the identity provider.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SignIn {
    pub groups: BTreeSet<String>,
    /// When the user must sign in again.
    #[schema(value_type = String, format = DateTime)]
    pub until: Timestamp,
}

/// What the caller may do now.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Whoami {
    /// The hubs' shared ports, which lead to the controller.
    #[serde(rename = "sharedPorts", default, skip_serializing_if = "Vec::is_empty")]
    pub shared_ports: Vec<HostPort>,
    pub user: String,
    /// In the whole fleet.
    pub role: UserRole,
    /// The role in each tenant where it is higher. `default` is for the objects without a tenant.
    pub tenants: BTreeMap<String, UserRole>,
    /// As the identity provider names them.
    pub groups: BTreeSet<String>,
    /// Those that are in force, without their users and groups.
    pub grants: Vec<GrantSpec>,
    /// The first 1,000 Services that `connect` may reach. Empty for a fleet admin, who may reach all.
    pub services: Vec<Address>,
    /// When this login ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct EarlierLogin {
    pub token: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SsoStatus {
    pub enabled: bool,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SsoRequest {
    /// Where the provider sends the browser back to: a loopback address, or the console.
    pub redirect_uri: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SsoBegun {
    /// The provider's page, for a browser.
    pub url: String,
    /// To keep secret and send back. The provider's code is of no use without it.
    pub ticket: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SsoAnswer {
    pub ticket: String,
    /// The query with which the browser came back, without its `?`.
    pub query: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct NewUser {
    pub name: String,
    pub role: UserRole,
    pub password: String,
}

/// An absent field keeps its value.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UserChange {
    pub role: Option<UserRole>,
    pub password: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PasswordChange {
    pub current_password: String,
    pub new_password: String,
}
