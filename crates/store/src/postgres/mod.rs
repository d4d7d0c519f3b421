//! Reaching the PostgreSQL server that takes writes, by a URL as libpq reads it.

mod connection;
mod connector;
mod dial;
mod parameters;
mod passfile;
mod settings;
mod tls;
mod verifier;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub use connection::{Connection, describe};
pub use dial::{Access, connect, refuse_shared_sessions};
pub use settings::Settings;

use crate::Error;

/// It may hold a password, so no message quotes any value of it.
#[derive(Clone)]
pub struct PostgresUrl {
    settings: Arc<Settings>,
    /// The index of the host that last took writes. Every connection tries it first, so none waits
    /// for a dead host, or goes back to an old primary while the new one answers.
    primary: Arc<AtomicUsize>,
}

impl FromStr for PostgresUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Settings::read(text, |name| std::env::var(name).ok()).map(Self::new)
    }
}

impl PostgresUrl {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings: settings.into(), primary: Arc::default() }
    }
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.settings.hosts.iter().map(ToString::to_string).collect();
        write!(f, "the PostgreSQL database {} at {}", self.settings.database, hosts.join(","))
    }
}
