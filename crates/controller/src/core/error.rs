//! Why something was not done.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use selvedge_model::error::{Error as Refused, ErrorKind};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refused),
    #[error("wrong user name or password")]
    WrongLogin,
    #[error("too many logins have failed; try again in {0} s")]
    Throttled(u64),
    #[error("{0}")]
    Unauthenticated(&'static str),
    /// A passing fault: the same request may work later.
    #[error("{0}")]
    Busy(String),
    #[error("{0}")]
    Internal(String),
}

impl Error {
    pub fn invalid(message: impl Display) -> Self {
        Refused::new(ErrorKind::Validation, message.to_string()).into()
    }

    /// `what` is a kind of object, such as `agent`.
    pub fn no_such(what: &str, name: &str) -> Self {
        Refused::new(ErrorKind::NotFound, format!("there is no {what} {name:?}")).into()
    }

    pub fn busy(message: impl Display) -> Self {
        Self::Busy(message.to_string())
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::Internal(cause.to_string())
    }
}

/// Why a controller cannot start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("another controller is running on {}; stop it, or choose another data directory", .0.display())]
    InUse(PathBuf),
    #[error(
        "the fleet of {} is in PostgreSQL; set SELVEDGE_DATABASE, or restore a backup without it to go back to SQLite",
        .0.display()
    )]
    UsesPostgres(PathBuf),
    #[error(
        "the fleet of {} is in SQLite, and this database is empty; move the fleet by `backup` and `restore`, or choose another data directory",
        .0.display()
    )]
    UsesSqlite(PathBuf),
    #[error(
        "{place} holds another fleet, of {nodes} nodes; restore elsewhere, or remove that database first"
    )]
    AnotherFleet { place: String, nodes: usize },
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("the public URL is not valid: {0}; write it as https://HOST:PORT")]
    PublicUrl(String),
    #[error("single sign-on cannot be set up: {0}")]
    Oidc(String),
    #[error("the certificate lifetime must be at least 2 s")]
    CertificateLifetime,
    #[error("cannot set up the API's certificate: {0}")]
    Certificate(String),
    #[error(transparent)]
    Metrics(#[from] selvedge_monitor::Error),
    #[error(transparent)]
    Store(#[from] selvedge_store::Error),
    #[error(
        "the database holds records of kind {0}, which this release does not know; upgrade selvedge"
    )]
    UnknownTable(String),
    #[error("{0}")]
    ControlPlane(String),
    #[error("cannot prepare the stored state: {0}")]
    Prepare(#[from] Error),
}

impl From<selvedge_pki::Error> for StartError {
    fn from(error: selvedge_pki::Error) -> Self {
        Self::Certificate(error.to_string())
    }
}

impl From<rustls::Error> for StartError {
    fn from(error: rustls::Error) -> Self {
        Self::Certificate(error.to_string())
    }
}

impl From<rustls::pki_types::pem::Error> for StartError {
    fn from(error: rustls::pki_types::pem::Error) -> Self {
        Self::Certificate(error.to_string())
    }
}
