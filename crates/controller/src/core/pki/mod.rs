//! Authorities, the certificates that users ask for, and their renewal.

pub mod acme;
pub mod api_tls;
pub mod issuing;
pub mod renewal;
pub mod rollover;
mod secrets;
