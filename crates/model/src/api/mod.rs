//! The bodies that the controller shares with the agent and the command line.

mod access;
mod apply;
mod audit;
mod authorities;
mod connect;
mod connections;
mod join_keys;
mod live;
mod map;
mod operations;
mod problems;
mod provision;
mod report;
mod trace;

pub use access::*;
pub use apply::*;
pub use audit::*;
pub use authorities::*;
pub use connect::*;
pub use connections::*;
pub use join_keys::*;
pub use live::*;
pub use map::*;
pub use operations::*;
pub use problems::*;
pub use provision::*;
pub use report::*;
use serde::{Deserialize, Serialize};
pub use trace::*;
use utoipa::ToSchema;

/// What stands between a controller's URL and each route.
pub const PREFIX: &str = "/api/v3";
pub const DEFAULT_PORT: u16 = 51121;

/// The body of every refusal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ErrorBody {
    /// The class, such as `ValidationError` or `NotFoundError`.
    pub name: String,
    /// For people. It has one line for each problem.
    pub message: String,
    /// `Unauthorized` or `ServiceUnavailable`, on refused credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Why an agent's credentials were refused: one of [`code`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retryable: Option<bool>,
}

/// The values of [`ErrorBody::code`].
pub mod code {
    pub const HEADER_INVALID: &str = "AGENT_AUTH_HEADER_INVALID";
    /// The agent has been deleted.
    pub const AGENT_NOT_FOUND: &str = "AGENT_FOG_NOT_FOUND";
    pub const AGENT_UNKNOWN: &str = "AGENT_UNKNOWN";
    /// The agent has not joined, or has been deprovisioned.
    pub const KEY_NOT_FOUND: &str = "AGENT_PUBLIC_KEY_NOT_FOUND";
    pub const MALFORMED: &str = "AGENT_JWT_MALFORMED";
    pub const MISSING_SUBJECT: &str = "AGENT_JWT_MISSING_SUBJECT";
    /// Also what a node hears once another has joined in its name.
    pub const SIGNATURE_INVALID: &str = "AGENT_JWT_SIGNATURE_INVALID";
    pub const EXPIRED: &str = "AGENT_JWT_EXPIRED";
    pub const ALREADY_USED: &str = "AGENT_JWT_ALREADY_USED";
    /// With status 503: the node's clock is too far from the `Date` header's time.
    pub const CLOCK_SKEW: &str = "AGENT_CLOCK_SKEW";
}
