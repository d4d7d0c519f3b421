//! AMQP 1.0 for the Selvedge router, in three layers that do no I/O and read no clock.
//!
//! [`codec`] turns frames into bytes and back. The engine is the server's side of one connection,
//! with its sessions and links. An [`Exchange`] holds a router's connections and carries messages
//! among them, and to other routers over *trunks*. `docs/reference/amqp.md` describes what clients see.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.

pub mod codec;
mod engine;
mod exchange;
mod fault;
pub mod limits;
mod outcome;

pub use engine::Mechanism;
pub use exchange::{Action, ClientId, Exchange, TrunkId};
pub use fault::Fault;
