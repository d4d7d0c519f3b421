//! The Selvedge link protocol: streams, credit, routing and resumption.
//!
//! A [`Node`] is one router's whole protocol state. It is given bytes and the time, and hands back
//! bytes, events and its next deadline; it does no I/O and reads no clock. `docs/internals/protocol.md`
//! describes the wire format and the memory bounds.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.

mod access;
mod caller;
pub mod datagram;
mod error;
mod halves;
pub mod limits;
mod liveness;
mod node;
mod queue;
mod topology;
mod window;
pub mod wire;

pub use access::{Access, Certified, Visitor};
pub use caller::{Caller, ClientAddresses};
pub use error::{LinkError, Reason};
pub use node::{
    Census, DamagedSnapshot, Event, LinkKey, LinkReport, LinkSetup, Node, Settings, Snapshot,
    StreamKey, StreamState,
};

/// The ALPN name of this protocol.
pub const ALPN: &[u8] = b"selvedge/1";
