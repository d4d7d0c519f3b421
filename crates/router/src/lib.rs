//! The Selvedge router: sockets and TLS around the link protocol and AMQP, and TCP and UDP bridges.
//!
//! One thread, the *plane*, moves the bytes and waits only on its sockets; while it is overloaded,
//! helper threads share its links' reads and writes. Whatever is slow (names, proxies, TLS
//! handshakes, backend dials) runs on a second thread, and hands the plane a ready socket.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.

mod alone;
mod amqps;
mod backend;
mod connect;
mod crowd;
mod dialer;
mod files;
mod health_ports;
mod inbound;
mod listening;
mod log_limit;
mod loopback;
mod metrics;
mod open_files;
mod pipe;
mod plane;
mod proxy_protocol;
mod record;
pub mod redial;
mod relay;
mod resolver;
mod router;
pub mod runtime;
mod setup;
mod shared;
mod standby;
mod status_file;
mod status_socket;
mod system_roots;
pub mod tls;
mod upstream;
pub mod way;

pub use alone::{Alone, run_alone};
pub use crowd::Crowd;
pub use dialer::{DialError, Dialer, FabricStream};
pub use log_limit::LogLimit;
pub use metrics::{held_certificate, measure_certificates};
pub use open_files::is_from_reserve;
pub use plane::explain_bind;
pub use record::{Batch, Record};
pub use router::Router;
pub use selvedge_link::{ALPN, Access, ClientAddresses};
pub use setup::{Error, Options, Setup};
pub use standby::Standby;
pub use status_file::StatusReader;
pub use status_socket::probe_through_socket;
pub use system_roots::system_roots;
pub use upstream::try_upstream;
