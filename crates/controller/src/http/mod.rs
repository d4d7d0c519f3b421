//! What every route needs: the listener, TLS, request bodies and refusals.

pub mod extract;
mod parking;
pub mod refusal;
pub mod server;
pub mod tls;
pub mod urls;
