//! The gateway over real sockets, with plain TCP in place of the fabric.
#![allow(clippy::unwrap_used)]

mod access;
mod app_protocols;
mod backends;
mod guards;
mod harness;
mod headers;
mod lifecycle;
mod logins;
mod manners;
mod neighbours;
mod nginx;
mod pooling;
mod protocols;
mod routing;
mod streaming;
mod websockets;
