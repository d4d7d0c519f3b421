//! The controller's API, over real sockets.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod access;
mod agent_protocol;
mod agents;
mod files;
mod harness;
mod listener;
mod live;
mod openapi;
mod plans;
mod restart;
mod secrets;
mod services;
mod tenants;
