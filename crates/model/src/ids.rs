//! The names by which routers know nodes, tenants, keys and addresses.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The namespace of nodes and Services that have no tenant. No tenant may take this name.
pub const DEFAULT_NAMESPACE: &str = "default";

/// `HOST:PORT`, with an IPv6 address in brackets.
pub fn endpoint(host: &str, port: u16) -> String {
    match host.parse::<std::net::Ipv6Addr>() {
        Ok(_) => format!("[{host}]:{port}"),
        Err(_) => format!("{host}:{port}"),
    }
}

/// The address that `host` names, if only its own machine can reach it.
pub fn loopback_address(host: &str) -> Option<std::net::IpAddr> {
    let host = if host == "localhost" { "127.0.0.1" } else { host.trim_matches(['[', ']']) };
    host.parse().ok().filter(std::net::IpAddr::is_loopback)
}

macro_rules! shared_text {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
        #[serde(transparent)]
        #[schema(value_type = String)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl std::borrow::Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

shared_text! {
    /// A node's identity: its agent's uuid, or the configured id of a router started by hand.
    NodeId
}

shared_text! {
    /// A tenant's name, which is also its namespace.
    TenantName
}

shared_text! {
    /// The SHA-256 of a certificate's SubjectPublicKeyInfo, in lower-case hex.
    KeyId
}

shared_text! {
    /// What joins a TCP listener to its connectors: `NAME`, or `NAME.TENANT` for a tenant's Service.
    /// The fabric routes AMQP addresses under this type too, in a space of their own.
    Address
}

/// Starts every AMQP address and ends its namespace. No TCP address may hold it.
const AMQP_MARK: char = '\0';

/// No Service's name has a slash.
const AGENT_PREFIX: &str = "agent/";

impl Address {
    /// Where a node's agent takes streams for logs and commands, while it expects one.
    pub fn of_agent(node: &NodeId) -> Self {
        format!("{AGENT_PREFIX}{node}").into()
    }

    /// The node, if this is an agent's address.
    pub fn agent(&self) -> Option<&str> {
        self.0.strip_prefix(AGENT_PREFIX)
    }

    /// What AMQP clients of `namespace` call `name`.
    pub fn amqp(namespace: &str, name: &str) -> Self {
        format!("{AMQP_MARK}{namespace}{AMQP_MARK}{name}").into()
    }

    /// The namespace and name of an AMQP address.
    pub fn amqp_parts(&self) -> Option<(&str, &str)> {
        self.0.strip_prefix(AMQP_MARK)?.split_once(AMQP_MARK)
    }

    /// The name and tenant of a Service's address.
    pub fn service_parts(&self) -> (&str, Option<&str>) {
        self.0.rsplit_once('.').map_or((&self.0, None), |(name, tenant)| (name, Some(tenant)))
    }

    pub fn is_amqp(&self) -> bool {
        self.amqp_parts().is_some()
    }

    pub fn of_service(name: &str, tenant: Option<&TenantName>) -> Self {
        match tenant {
            Some(tenant) => format!("{name}.{tenant}").into(),
            None => name.into(),
        }
    }
}

/// The namespace that a node or Service counts as.
pub fn namespace_of(tenant: Option<&TenantName>) -> &str {
    tenant.map_or(DEFAULT_NAMESPACE, TenantName::as_str)
}
