//! Where a database is. A URL may hold a password, so no message here quotes one.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

use crate::Error;

/// The driver would log any other with its value, which may be a password under a misspelt name.
const PARAMETERS: [&str; 11] = [
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];

#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(PostgresUrl),
}

#[derive(Clone)]
pub struct PostgresUrl {
    pub(crate) url: Url,
    /// The database and its server, for messages.
    place: String,
    /// Whether `url` says `verify-full` only because nobody chose a mode.
    pub(crate) is_verified_by_default: bool,
}

impl FromStr for PostgresUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::read(text, |name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    }
}

impl PostgresUrl {
    pub(crate) fn read(
        text: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, Error> {
        const FORM: &str = "write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any \
            `/`, `?`, `#` or `%` in the password percent-encoded";
        let mut url = Url::parse(text.trim()).map_err(|_| Error::Url(FORM))?;
        // Either means that a character in the password has ended the host's part early.
        let is_torn = url.path().contains('@') || url.fragment().is_some();
        if is_torn || !url.has_authority() || !["postgres", "postgresql"].contains(&url.scheme()) {
            return Err(Error::Url(FORM));
        }
        if url.query_pairs().any(|(name, _)| !PARAMETERS.contains(&&*name)) {
            return Err(Error::Url(
                "its parameters may be sslmode, sslrootcert, sslcert, sslkey, host, port, dbname, \
                 user, password, application_name and options",
            ));
        }
        let options = PgConnectOptions::from_url(&url).map_err(|_| {
            Error::Url(
                "sslmode must be disable, prefer, require, verify-ca or verify-full, port a \
                 number, and the rest UTF-8",
            )
        })?;
        let server = match options.get_socket() {
            Some(directory) => directory.display().to_string(),
            None => format!("{}:{}", options.get_host(), options.get_port()),
        };
        let name = options.get_database().unwrap_or(options.get_username());
        let place = format!("the PostgreSQL database {name} at {server}");

        let mut is_verified_by_default = false;
        if url.query_pairs().all(|(name, _)| name != "sslmode") {
            if let Some(mode) = variable("PGSSLMODE") {
                // The driver would take a misspelt mode for `prefer`, which checks nothing.
                mode.parse::<PgSslMode>().map_err(|_| {
                    Error::Url(
                        "PGSSLMODE must be disable, prefer, require, verify-ca or verify-full",
                    )
                })?;
            } else if options.get_socket().is_none()
                && !is_local(variable("PGHOSTADDR").as_deref().unwrap_or(options.get_host()))
            {
                url.query_pairs_mut().append_pair("sslmode", "verify-full");
                is_verified_by_default = true;
            }
        }
        Ok(Self { url, place, is_verified_by_default })
    }
}

/// Whether `host` is a loopback address or the directory of a Unix socket.
fn is_local(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.starts_with('/')
        || host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(url) => f.write_str(&url.place),
        }
    }
}
