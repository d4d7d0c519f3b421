//! The Selvedge controller: the REST API, and the reconcile that turns declared state into
//! certificates and plans.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.

mod app;
mod audit;
mod auth;
mod client_files;
mod console;
mod http;
mod kubernetes;
mod ledger;
mod live;
mod metrics;
mod options;
mod presence;
mod reconcile;
mod renewal;
mod replica;
mod restore;
mod routes;
mod start;
mod state;
mod survey;
mod trace;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

pub use console::local::LocalConsole;
pub use kubernetes::Kubernetes;
pub use options::{Options, Tls};
pub use restore::{Restored, restore};
pub use selvedge_store::{Backup, PostgresUrl};
pub use start::Controller;

/// Why a controller cannot start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("another controller is running on {}; stop it, or choose another data directory", .0.display())]
    InUse(PathBuf),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("the public URL is not valid: {0}; write it as https://HOST:PORT")]
    PublicUrl(String),
    #[error("the certificate lifetime must be at least 2 s")]
    CertificateLifetime,
    #[error("cannot set up the API's certificate: {0}")]
    Certificate(String),
    #[error(transparent)]
    Metrics(#[from] selvedge_monitor::Error),
    #[error(transparent)]
    Store(#[from] selvedge_store::Error),
    #[error(transparent)]
    Rows(#[from] selvedge_model::fleet::RowError),
    #[error("{0}")]
    ControlPlane(String),
    #[error("cannot prepare the stored state: {0}")]
    Prepare(String),
}

impl From<http::refusal::Refusal> for Error {
    fn from(refusal: http::refusal::Refusal) -> Self {
        Self::Prepare(refusal.to_string())
    }
}

impl From<selvedge_pki::Error> for Error {
    fn from(error: selvedge_pki::Error) -> Self {
        Self::Certificate(error.to_string())
    }
}

impl From<rustls::Error> for Error {
    fn from(error: rustls::Error) -> Self {
        Self::Certificate(error.to_string())
    }
}

impl From<rustls::pki_types::pem::Error> for Error {
    fn from(error: rustls::pki_types::pem::Error) -> Self {
        Self::Certificate(error.to_string())
    }
}
