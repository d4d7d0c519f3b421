//! The Selvedge router: sockets and TLS around the link protocol, and TCP bridges.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.
