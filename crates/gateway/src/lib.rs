//! The Selvedge tenant gateway: HTTP routing onto the fabric.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.
