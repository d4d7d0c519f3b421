//! Where a database is.

use std::fmt;
use std::path::PathBuf;

use crate::PostgresUrl;

#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(PostgresUrl),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(url) => url.fmt(f),
        }
    }
}
