//! What `selvedge connect` needs in order to link to the hubs.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::{Address, KeyId, NodeId};
use crate::node_plan::Credentials;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ConnectRequest {
    /// `NAME`, or `NAME.TENANT`.
    pub service: String,
    /// Random, and the same at each renewal, so that the caller's streams stay its own.
    pub instance: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Admission {
    /// What the caller's router must call itself.
    pub node: NodeId,
    pub service: Address,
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
    pub keys: BTreeSet<KeyId>,
}
