//! Tenants and their shared front door: the `TFRTenant` and `TFRCluster` kinds, and the part of a
//! node's plan that its gateway runs on.

mod acme;
mod backend;
mod cluster;
mod gateway;
mod routing;
mod session;
mod tenant;

pub use acme::{ACME_SECRET_PREFIX, Acme, AcmeHosts, acme_secret};
pub use backend::{AppProtocol, GatewayBackend};
pub use cluster::{
    ClusterSpec, ClusterType, Cors, GatewayRef, HTTPS_PORT, HostPattern, Ingress, IngressTls,
    NodePortConfig, PlainHttp, TkeClusterConfig,
};
pub use gateway::{GatewayFault, GatewayPlan, GatewayStatus, GatewayTenant, HostCertificate};
pub use routing::{Identifier, IdentifierNames, ROBOT_PLACEHOLDER, Routing, Rule};
pub use session::{SIGN_OUT_PATH, SIGNED_IN_PATH, Session, SignInPlan};
pub use tenant::{Limits, TenantSpec};

pub const API_VERSION: &str = "selvedge.dev/v1";

pub const MAX_LABEL_LENGTH: usize = 63;

/// A field that cannot be accepted, by its path in the document.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct Invalid {
    pub field: String,
    pub message: String,
}

/// Whether `text` is an RFC 1123 label, as Kubernetes requires of namespaces and Services.
pub fn is_dns_label(text: &str) -> bool {
    (1..=MAX_LABEL_LENGTH).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !text.starts_with('-')
        && !text.ends_with('-')
}

pub(crate) const LABEL_RULE: &str =
    "use 1 to 63 lower-case letters, digits and hyphens, with no hyphen at either end";
const PORT_RULE: &str = "must be a port from 1 to 65535";

#[derive(Default)]
struct Problems(Vec<Invalid>);

impl Problems {
    fn add(&mut self, field: impl Into<String>, message: impl Into<String>) {
        self.0.push(Invalid { field: field.into(), message: message.into() });
    }

    fn check_label(&mut self, field: impl Into<String>, text: &str) {
        if !is_dns_label(text) {
            self.add(field, format!("{text:?} is not a DNS label; {LABEL_RULE}"));
        }
    }

    fn check_length(&mut self, field: &str, length: usize, limit: usize) {
        if length > limit {
            self.add(field, format!("has {length} entries; the limit is {limit}"));
        }
    }
}

#[cfg(test)]
mod tests;
