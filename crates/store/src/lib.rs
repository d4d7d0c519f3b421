//! The Selvedge controller's database: JSON records, some of them encrypted, and one revision
//! that orders every write.
//!
//! This crate is a part of the `selvedge` program and offers no Rust API to outsiders.

mod database;
mod key;
mod private_file;

use std::io;
use std::path::PathBuf;

pub use database::Store;
pub use private_file::write_private;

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

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database failed: {0}")]
    Database(#[from] sqlx::Error),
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
    #[error("the key file {} is missing, and the database's secrets need it; put it back", .0.display())]
    MissingKey(PathBuf),
    #[error("{} is not the key that this database was encrypted with; put the right one back", .0.display())]
    WrongKey(PathBuf),
    #[error("the record {kind}/{name} is damaged; restore the database from a copy")]
    Damaged { kind: String, name: String },
    #[error("the system's cryptography failed")]
    Cryptography,
    #[error("the database has moved on since it was read")]
    Stale,
}

impl From<aws_lc_rs::error::Unspecified> for Error {
    fn from(_: aws_lc_rs::error::Unspecified) -> Self {
        Self::Cryptography
    }
}

#[cfg(test)]
mod tests;
