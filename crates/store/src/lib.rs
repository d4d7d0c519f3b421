//! The Selvedge controller's database and its migrations.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.
