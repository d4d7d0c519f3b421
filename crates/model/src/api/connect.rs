//! What `selvedge connect` needs in order to link to the hubs, and a visitor to pass the gateway.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::{Address, KeyId, NodeId};
use crate::kinds::Protocol;
use crate::node_plan::Credentials;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ConnectRequest {
    /// `NAME`, or `NAME.TENANT`; or the `subject` of an operation.
    pub service: String,
    /// Random, and the same at each renewal, so that the caller's streams stay its own.
    pub instance: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Admission {
    /// What the caller's router must call itself.
    pub node: NodeId,
    pub service: Address,
    #[serde(default)]
    pub protocol: Protocol,
    pub hubs: Vec<Hub>,
    #[schema(value_type = Object)]
    pub credentials: Credentials,
    /// How long the certificate lasts.
    pub seconds: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Hub {
    pub node: NodeId,
    pub name: String,
    pub host: String,
    pub port: u16,
    #[serde(rename = "sharedPort", default, skip_serializing_if = "Option::is_none")]
    pub shared_port: Option<u16>,
    pub keys: BTreeSet<KeyId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct VisitRequest {
    /// An `https` URL on one of a gateway's declared hosts.
    pub url: String,
    /// Needed unless the host's name chooses it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// The name of the Service that is wanted, without its tenant. If absent, any will do.
    pub service: Option<String>,
    /// What the gateway gave a browser, to which the session is then tied.
    pub browser: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Visit {
    /// For a script, to send as `Authorization: Bearer`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// For a browser, to go to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub until: Timestamp,
}
