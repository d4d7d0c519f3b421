//! Relays, backends and process handling for Selvedge's tests and benchmark.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.
