//! How a gateway speaks to one Service.

use serde::{Deserialize, Serialize};

use crate::values::keywords;

keywords! {
    AppProtocol { Http = "http", H2c = "h2c", Https = "https" }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayBackend {
    /// How often the Service was changed, and so may have moved.
    pub changes: u64,
    /// `http` if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<AppProtocol>,
    /// Each connection begins with its client's address, and so serves no other.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub proxy_protocol: bool,
    /// For `https`: the name that its certificate must have.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub server_name: String,
    /// For `https`: a key of the tenant's `authorities`. The node's own roots if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authority: Option<String>,
}
