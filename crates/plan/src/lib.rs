//! Derives each Selvedge node's plan from the declared state.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.
