//! Scenarios on the path client, edge, hub, edge, server.

pub mod chain;
pub mod connect;
pub mod cores;
pub mod datagrams;
pub mod failover;
pub mod handover;
mod haproxy;
pub mod latency;
pub mod lossy;
pub mod memory;
pub mod rathole;
pub mod restart;
pub mod speed;
pub mod ways;
pub mod wide_area;
