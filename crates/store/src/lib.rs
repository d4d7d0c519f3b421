//! The Selvedge controller's database, in SQLite or PostgreSQL: JSON records, some of them
//! encrypted, and one revision that orders every write.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.

mod backup;
mod channel;
mod connection;
pub mod connections;
mod database;
mod key;
mod location;
mod postgres;
mod private_file;
mod reading;
mod restore;
mod schema;
mod spent;
mod sql;
mod writing;

use std::io;
use std::path::PathBuf;

pub use backup::{Backup, BackupError};
pub use channel::{Channel, Listener};
pub use database::{Store, next_epoch};
pub use location::Location;
pub use postgres::PostgresUrl;
pub use private_file::write_private;
use selvedge_model::node_plan::PlanVersion;
pub use spent::{Spending, SpentTokens};
use tokio_postgres::error::SqlState;
pub use writing::Writing;

#[derive(Clone, PartialEq, Eq)]
pub struct Record {
    pub kind: String,
    pub name: String,
    pub json: String,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Write {
    Put(Record),
    /// Stored encrypted.
    PutSealed(Record),
    Delete {
        kind: String,
        name: String,
    },
}

/// One point in a database's history. The default is before any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub version: PlanVersion,
    /// Random. A database that has been put back may reach the same version by other writes.
    pub commit_id: i64,
}

/// What takes a reader from the position that it knows to the latest.
pub struct Changes {
    pub position: Position,
    pub extent: Extent,
    /// Deletions come first, so one may be followed by a record of the same name.
    pub writes: Vec<Write>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Only what has changed.
    Difference,
    /// Every record: the reader is new, or far behind, or a backup has been restored.
    Whole,
    /// Every record, because the database has lost writes that the reader saw.
    Rewound,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database URL is not valid: {0}")]
    Url(String),
    #[error("cannot open {place}: {cause}")]
    Connect { place: String, cause: Box<Error> },
    #[error(
        "{0}; a server on another machine must prove its name by TLS, so give its CA in the URL as \
         sslrootcert=FILE, or on a network that you trust, sslmode=require or sslmode=disable"
    )]
    Unverified(String),
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    #[error("cannot look the host up: {0}")]
    Lookup(io::Error),
    #[error("the server is a standby; list the primary in the URL too, or promote it")]
    Standby,
    #[error(
        "the server is read-only; free space on its disk and turn default_transaction_read_only \
         off, or list the new primary in the URL too"
    )]
    ReadOnly,
    #[error("none of the servers can be used ({0})")]
    NoPrimary(String),
    #[error(
        "a pooler in transaction or statement mode is in between, and replicas need LISTEN and \
         locks that last; connect directly, or through a pooler in session mode"
    )]
    SharedSessions,
    #[error("the server stopped waiting for its synchronous standby")]
    Unreplicated,
    #[error("the database failed: {}", postgres::describe(.0))]
    Postgres(tokio_postgres::Error),
    #[error("the database failed: {0}")]
    Sqlite(sqlx::Error),
    #[error("the database's disk is full; free some space on it")]
    Full,
    #[error("the database's file is damaged; restore a backup, with --replace")]
    Corrupt,
    #[error("the database did not answer within {0} s")]
    Silent(u64),
    #[error("cannot tell whether the change was stored, so look before repeating it: {0}")]
    Uncertain(Box<Error>),
    #[error("cannot bring the database up to date: {0}")]
    Migration(sqlx::migrate::MigrateError),
    #[error(
        "the database has format {found}, and this release reads formats up to {known}; upgrade selvedge"
    )]
    NewerFormat { found: i64, known: i64 },
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{} is not a key file: it must hold 64 hex digits", .0.display())]
    MalformedKey(PathBuf),
    #[error(
        "the key file {} is missing, and the database's secrets need it; put it back, or copy it \
         from another replica",
        .0.display()
    )]
    MissingKey(PathBuf),
    #[error(
        "{} is not the key that this database was encrypted with; put the right one back, or copy \
         it from another replica",
        .0.display()
    )]
    WrongKey(PathBuf),
    #[error("the record {kind}/{name} is damaged; restore a backup")]
    Damaged { kind: String, name: String },
    #[error("a controller is running on this database; stop every replica first")]
    InUse,
    #[error("the database already holds a controller's data; give --replace to discard that")]
    NotEmpty,
    #[error("the database is another release's; create an empty one, and restore into that")]
    NotReplaceable,
    #[error("the system's cryptography failed")]
    Cryptography,
    #[error("the database has moved on since it was read")]
    Stale,
}

impl Error {
    fn tls(cause: impl ToString) -> Self {
        Self::Tls(cause.to_string())
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match error.as_database_error().and_then(|error| error.code()).as_deref() {
            // SQLITE_FULL.
            Some("13") => Self::Full,
            // SQLITE_CORRUPT, SQLITE_CORRUPT_INDEX and SQLITE_NOTADB.
            Some("11" | "779" | "26") => Self::Corrupt,
            _ => Self::Sqlite(error),
        }
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        if error.code() == Some(&SqlState::DISK_FULL) { Self::Full } else { Self::Postgres(error) }
    }
}

impl From<aws_lc_rs::error::Unspecified> for Error {
    fn from(_: aws_lc_rs::error::Unspecified) -> Self {
        Self::Cryptography
    }
}

#[cfg(test)]
mod tests;
