//! The Selvedge controller: the REST API, and the reconcile that turns declared state into
//! certificates and plans.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.

// Imports point one way: `iofog`, then `api`, then `health`, then `core`.
mod acme;
mod api;
mod client_files;
mod core;
mod directory;
mod health;
mod iofog;
mod kubernetes;
mod options;
mod replica;
mod restore;
mod start;

pub use api::console::local::LocalConsole;
pub use options::{Kubernetes, Oidc, Options, Tls};
pub use restore::{Access, Restored, restore};
pub use selvedge_store::{Backup, PostgresUrl};
pub use start::{Controller, openapi};

pub use self::core::StartError as Error;
