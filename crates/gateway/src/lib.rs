//! The Selvedge tenant gateway: HTTP routing onto the fabric.
//!
//! [`routing`] decides where a request goes, and is pure. `server` accepts clients and `proxy`
//! carries their requests. Each worker thread owns its clients and its backend connections, so
//! a request takes no lock that another thread wants. `access` guards what has `login` or
//! `allowedClients`. `limits` holds every bound.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.

mod access;
mod certificates;
mod config;
mod dial;
mod door;
mod gateway;
mod limits;
mod meters;
mod proxy;
pub mod routing;
mod server;
mod worker;

pub use access::Visitors;
pub use dial::{Dial, Stream};
pub use door::{Carried, Door};
pub use gateway::{Gateway, Options};
pub use limits::PATH_DECODINGS;
pub use meters::Meters;
pub use proxy::CONNECTION_SCHEMES;
pub use server::Port;
