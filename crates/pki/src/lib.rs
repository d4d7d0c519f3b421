//! Certificate authorities, issuing and node identity for Selvedge.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.
