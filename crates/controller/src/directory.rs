//! The controller's data directory: who is using it, and with which kind of database.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use crate::options::DATABASE_FILE;
use crate::{Error, Options};

const LOCK_FILE: &str = "controller.lock";
/// While this exists, any SQLite file beside it is out of date, revocations included.
const POSTGRES_MARK: &str = "uses-postgresql";

/// Keeps other controllers out for as long as it is held.
pub struct Directory {
    path: PathBuf,
    is_postgres: bool,
    _lock: File,
}

impl Directory {
    pub fn lock(options: &Options) -> Result<Self, Error> {
        let path = options.data_dir.clone();
        let unusable = |cause| Error::File { path: path.clone(), cause };
        DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(unusable)?;
        let lock = File::create(path.join(LOCK_FILE)).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, is_postgres: options.database.is_some(), _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(Error::InUse(path)),
            Err(TryLockError::Error(cause)) => Err(unusable(cause)),
        }
    }

    /// A forgotten URL must not bring back a fleet as it once was.
    pub fn check_sqlite_is_current(&self) -> Result<(), Error> {
        match !self.is_postgres && self.has(POSTGRES_MARK) {
            true => Err(Error::UsesPostgres(self.path.clone())),
            false => Ok(()),
        }
    }

    /// Nor may an empty database begin a second fleet in the place of the first.
    pub fn check_may_begin_fleet(&self) -> Result<(), Error> {
        match self.is_postgres && self.has(DATABASE_FILE) && !self.has(POSTGRES_MARK) {
            true => Err(Error::UsesSqlite(self.path.clone())),
            false => Ok(()),
        }
    }

    /// From now on its fleet is in the database that it was locked for.
    pub fn note_database(&self) -> Result<(), Error> {
        let path = self.path.join(POSTGRES_MARK);
        match if self.is_postgres { fs::write(&path, "") } else { fs::remove_file(&path) } {
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::File { path, cause }),
            _ => Ok(()),
        }
    }

    fn has(&self, file: &str) -> bool {
        self.path.join(file).exists()
    }
}
