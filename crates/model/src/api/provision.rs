//! How an agent joins, proves who it is, and asks for its plan.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::NodeId;

/// How long a plan poll is held when it names no `wait`, and the longest that it may ask for.
pub const DEFAULT_WAIT_SECONDS: u64 = 25;
pub const MAX_WAIT_SECONDS: u64 = 300;
/// On the answers to a plan poll: the seconds over which nodes should spread unprompted reports.
pub const SPREAD_HEADER: &str = "selvedge-report-spread";
/// On a poll's 204, if the controller asks for a report. In a large fleet, no other is sent unprompted.
pub const REPORT_HEADER: &str = "selvedge-report";
/// The longest life, from `iat` to `exp`, of an agent's token.
pub const AGENT_TOKEN_SECONDS: i64 = 600;
/// On the answer to a plan poll: the URLs of the controller and its replicas, parted by spaces.
pub const CONTROLLERS_HEADER: &str = "selvedge-controllers";
pub const MAX_CONTROLLER_URLS: usize = 16;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProvisioningKey {
    pub key: String,
    /// Milliseconds since the Unix epoch.
    pub expiration_time: i64,
    /// The API listener's CA: base64 of PEM. Empty if there is none to pin.
    pub ca_cert: String,
    /// The token for `selvedge agent --join`.
    pub invite: String,
    /// Why the agent's machine may be unable to use it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProvisionRequest {
    /// An invite's, or a join key.
    pub key: String,
    /// With a join key: the name of the new node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The `x` of an Ed25519 key that the node has made. Such a request may be repeated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub public_key: Option<String>,
    /// The node's `archId`.
    #[serde(rename = "type", default)]
    pub arch_id: Option<u8>,
    /// Absent keeps the declared engine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Provisioned {
    pub uuid: NodeId,
    /// Standard base64 of the JSON of an [`AgentKey`]. Empty if the node brought its own.
    pub private_key: String,
    pub namespace: String,
}

/// An Ed25519 JWK. `d`, the seed, and `x`, the public key, are unpadded URL-safe base64.
#[derive(Clone, Serialize, Deserialize)]
pub struct AgentKey {
    pub kty: String,
    pub crv: String,
    pub d: String,
    pub x: String,
}

impl AgentKey {
    /// As in [`Provisioned`].
    pub fn encoded(&self) -> String {
        BASE64_STANDARD.encode(serde_json::json!(self).to_string())
    }
}

/// What a hub's pod finds in its Secret, in place of joining.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GivenIdentity {
    pub node: NodeId,
    pub controller: String,
    /// As in an invite.
    pub ca_fingerprint: Option<String>,
    /// As in [`Provisioned`].
    pub private_key: String,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct AwaitedLinks {
    pub nodes: u64,
}

/// The claims of the EdDSA JWT that each request of an agent carries. Times are Unix seconds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentClaims {
    pub sub: NodeId,
    pub iat: i64,
    #[serde(default)]
    pub nbf: i64,
    pub exp: i64,
    /// Works once.
    pub jti: String,
}

/// The query of a plan poll: the version that the node has, zero if none.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, utoipa::IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct PlanQuery {
    #[param(required = false)]
    pub epoch: u64,
    #[param(required = false)]
    pub revision: u64,
    /// Seconds to hold the request while the plan stays the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<u64>,
    /// The node holds that version, so the changes to its tables will do.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[param(required = false)]
    pub changes: bool,
}
