//! The gateway over real sockets, with plain TCP in place of the fabric.
#![allow(clippy::unwrap_used)]

mod backends;
mod guards;
mod harness;
mod headers;
mod lifecycle;
mod logins;
mod neighbours;
mod protocols;
mod routing;
mod streaming;
mod websockets;
