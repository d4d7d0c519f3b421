//! The Selvedge agent: joins a controller and runs the node's plan.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.
