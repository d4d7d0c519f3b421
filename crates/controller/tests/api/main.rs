//! The controller's API, over real sockets.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod access;
mod agent_protocol;
mod agents;
mod audit;
mod certificates;
mod confinement;
mod connections;
mod console;
mod contract;
mod files;
mod grants;
mod harness;
mod iofog_clients;
mod join_keys;
mod layers;
mod listener;
mod live;
mod moving;
mod openapi;
mod plans;
mod replicas;
mod restart;
mod roles;
mod rollover;
mod safety;
mod secrets;
mod services;
mod sets;
mod sso;
mod tenants;
mod topology;
mod visits;
mod withdrawal;
mod workloads;
