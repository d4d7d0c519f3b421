//! Prometheus metrics and health endpoints for Selvedge's servers.
//!
//! There is no registry. Each part counts in fields of its own, and writes them on a [`Page`] when
//! it is scraped, so counting looks up no label and a server that nobody watches keeps nothing.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.

mod connections;
mod page;
mod requests;
mod server;

pub use connections::log_connections;
pub use page::{CONTENT_TYPE, Family, Page};
pub use requests::Requests;
pub use server::{Error, Serving, Subject, serve, serve_on};
