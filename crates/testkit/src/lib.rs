//! Relays, backends and process handling for Selvedge's tests and benchmark.
//!
//! Everything here blocks and runs on plain threads, and cleans up when it is dropped.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.

pub mod authority;
pub mod backend;
pub mod fleet;
pub mod mesh;
pub mod namespace;
pub mod net;
pub mod network;
pub mod nginx;
mod pgbouncer;
pub mod pods;
pub mod postgres;
pub mod process;
pub mod relay;
pub mod repeater;
pub mod ssh;
pub mod stream;
pub mod udp;
pub mod wait;

pub use anyhow::{Context, Result, bail, ensure};
pub use backend::Backend;
pub use fleet::Fleet;
pub use mesh::Mesh;
pub use namespace::Namespace;
pub use net::{Loopback, connect, free_address};
pub use pgbouncer::PgBouncer;
pub use postgres::Postgres;
pub use process::{Process, Signal};
pub use relay::Relay;
pub use repeater::Repeater;
pub use stream::{Flow, Pattern};
pub use wait::{PATIENCE, retry, wait_until};

/// Locks a mutex even if a failed test poisoned it, so that cleaning up still works.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
