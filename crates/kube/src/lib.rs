//! Selvedge on Kubernetes: the tenant operator, and the objects of a Kubernetes control plane.
//!
//! Both work in passes. A pass derives every object that should exist, compares it with a watched
//! copy of what does, and writes only the difference. So start-up, drift and an API server that
//! was away are all the same case.
//!
//! This crate is part of the `selvedge` program and offers no Rust API to outsiders.

mod api;
pub mod hub;
pub mod operator;

pub use api::{Cluster, Error, Failure, Outcome};
