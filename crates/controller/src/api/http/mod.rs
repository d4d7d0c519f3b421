//! What every route needs: the listener, request bodies and refusals.

pub mod extract;
pub mod keys;
mod parking;
pub mod refusal;
pub mod server;
pub mod urls;
