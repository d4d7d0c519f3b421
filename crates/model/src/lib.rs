//! The vocabulary that every part of Selvedge shares: declared objects, router configs, node
//! plans, live status and the policy rules. Nothing here does I/O or reads a clock.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.

pub mod api;
pub mod delta;
pub mod documents;
pub mod error;
pub mod fleet;
pub mod ids;
pub mod invite;
pub mod kind;
pub mod kinds;
pub mod node_plan;
pub mod policy;
pub mod router_config;
pub mod schema;
pub mod status;
pub mod table;
mod template;
pub mod tenancy;
pub mod values;
pub mod way;
pub mod workload;
