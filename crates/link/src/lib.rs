//! The Selvedge link protocol: streams, credit, routing and resumption, without I/O.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.
