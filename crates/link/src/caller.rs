//! What a dial says of its client.

use std::net::SocketAddr;

use selvedge_model::kinds::Protocol;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    /// With UDP the stream is a flow, and holds [datagrams](crate::datagram).
    pub protocol: Protocol,
    /// Only for a Service whose backend is to be told.
    pub addresses: Option<ClientAddresses>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClientAddresses {
    pub source: SocketAddr,
    /// What the client dialled.
    pub destination: SocketAddr,
}
