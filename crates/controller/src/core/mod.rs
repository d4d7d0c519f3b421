//! The stored state, and all that changes it. Nothing here knows of HTTP, or of what nodes report.

pub mod accounts;
pub mod audit;
pub mod cluster;
pub mod connections;
pub mod controller_urls;
mod error;
pub mod freshness;
mod history;
pub mod join_keys;
pub mod ledger;
pub mod peers;
pub mod pki;
pub mod reconcile;
pub mod state;

use aws_lc_rs::digest::{SHA256, digest};
pub use error::{Error, StartError};

/// `N` random bytes.
pub fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Error::internal("no random numbers"))?;
    Ok(bytes)
}

/// What is stored in place of a random credential.
pub fn hash(credential: &str) -> String {
    hex::encode(digest(&SHA256, credential.as_bytes()))
}

/// An error with all that led to it.
pub fn causes(error: &dyn std::error::Error) -> String {
    error.source().map_or(error.to_string(), |cause| format!("{error}: {}", causes(cause)))
}
