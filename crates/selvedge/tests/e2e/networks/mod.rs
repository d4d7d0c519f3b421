//! Hostile networks, built from namespaces of the tests' own. All of these need root.

mod clocks;
mod crowd;
mod factories;
mod grpc;
mod links;
mod managed;
mod one_port;
pub mod people;
mod proxy;
