//! Selvedge on Kubernetes.
//!
//! This crate is part of the `selvedge` program and offers no Rust API to outsiders.
