//! The ways by which a hub or a controller may be reached, where its own port is closed.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The ALPN name by which a shared port knows a client of the controller, and the client knows
/// that it has reached one. What follows the handshake is HTTP/1.1.
pub const API_PROTOCOL: &[u8] = b"selvedge-api/1";
/// The same, which the controller prefers where no hub has passed the connection on.
pub const DIRECT_API_PROTOCOL: &[u8] = b"selvedge-direct-api/1";
/// Where the gateway of a hub with a shared port takes WebSockets that hold a TLS connection.
pub const WEBSOCKET_PATH: &str = "/.well-known/selvedge/tunnel";
/// Begins what a hub says before it passes a client on to the controller: this byte, a length
/// (`u16`), and a JWT of [`ClientClaims`]. No TLS record or HTTP request begins so.
pub const CLIENT_MARK: u8 = 0;
/// How many shared ports a client of the controller tries.
pub const MAX_SHARED_PORTS: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct HostPort {
    /// An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
}

/// Where the controller may be reached, beside its URLs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entrances {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shared_ports: Vec<HostPort>,
    /// Its own listener, for a hub on its machine. That hub cannot join through its own shared port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local: Option<HostPort>,
}

/// A hub's word for where a client has come from. It lacks a `jti`, and so is no agent's token.
#[derive(Serialize, Deserialize)]
pub struct ClientClaims {
    pub sub: crate::ids::NodeId,
    pub from: std::net::IpAddr,
    pub exp: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Way {
    pub to: HostPort,
    pub kind: WayKind,
    /// The largest TCP segment, on a path that drops larger ones.
    pub segment: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WayKind {
    /// The port that is meant for it.
    Own,
    /// The same on this machine, where a proxy is of no use.
    Local,
    Shared,
    WebSocket,
}

/// A way that has worked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FoundWay {
    pub way: Way,
    pub at: Timestamp,
}

impl HostPort {
    pub fn new(host: &str, port: u16) -> Self {
        Self { host: host.trim_matches(['[', ']']).into(), port }
    }

    pub fn way(&self, kind: WayKind) -> Way {
        Way { to: self.clone(), kind, segment: None }
    }
}

impl Way {
    /// In the order in which to try them: a WebSocket costs the most.
    pub fn all(own: Way, shared_ports: &[HostPort]) -> Vec<Way> {
        let own = (!shared_ports.contains(&own.to)).then_some(own);
        let through = |kind| shared_ports.iter().map(move |port| port.way(kind));
        own.into_iter().chain(through(WayKind::Shared)).chain(through(WayKind::WebSocket)).collect()
    }

    pub fn is_through_hub(&self) -> bool {
        matches!(self.kind, WayKind::Shared | WayKind::WebSocket)
    }

    /// Whether they differ in no more than their segments.
    pub fn is_like(&self, other: &Way) -> bool {
        (&self.to, self.kind) == (&other.to, other.kind)
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::ids::endpoint(&self.host, self.port))
    }
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            WayKind::Own | WayKind::Local => None,
            WayKind::Shared => Some("shared port".to_owned()),
            WayKind::WebSocket => Some("WebSocket".to_owned()),
        };
        let segment = self.segment.map(|bytes| format!("{bytes}-byte segments"));
        match kind.into_iter().chain(segment).collect::<Vec<_>>().join(", ").as_str() {
            "" => write!(f, "{}", self.to),
            notes => write!(f, "{} ({notes})", self.to),
        }
    }
}
