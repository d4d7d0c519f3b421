//! The side that faces clients: ports, TLS, HTTP connections and their time limits.

mod activity;
mod connection;
mod download;
mod idle;
mod listener;
mod port;
mod socket;
mod tunnel;

pub use activity::Activity;
pub use connection::serve;
pub use idle::Idle;
pub use listener::{Accepted, Listener, Scheme, take_in};
pub use port::Port;
