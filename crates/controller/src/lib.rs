//! The Selvedge controller: REST API and reconcile loop.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.
