//! Single connections, each kept for one purpose and replaced when in doubt.

use std::fs::OpenOptions;
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection as _};
use tokio::sync::{Mutex, MutexGuard};

use crate::postgres::{self, Access};
use crate::sql::Connection;
use crate::{Error, Location};

/// For connecting, and for a statement that has next to nothing to do.
pub const PROMPT: Duration = Duration::from_secs(10);
/// For work that grows with the fleet, and for waiting on another replica's.
pub const LENGTHY: Duration = Duration::from_secs(120);

/// `FULL` syncs the log at each commit, so an acknowledged write outlives a power cut too.
const SQLITE_SETTINGS: &str =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON";

pub struct Line {
    pub location: Location,
    access: Access,
    /// Run on each new connection.
    setup: Option<&'static str>,
    idle: Mutex<Option<Connection>>,
}

/// The use of a line. Dropping it closes the connection, which undoes an open transaction.
pub struct Session<'a> {
    pub connection: Connection,
    idle: MutexGuard<'a, Option<Connection>>,
}

impl Line {
    pub fn new(location: &Location) -> Self {
        Self {
            location: location.clone(),
            access: Access::Write,
            setup: None,
            idle: Mutex::default(),
        }
    }

    /// It outlasts a primary that turns read-only. Each use then dials again, so that none misses
    /// a write on a new primary.
    pub fn for_reading(self) -> Self {
        Self { access: Access::Read, ..self }
    }

    pub fn with_setup(location: &Location, setup: &'static str) -> Self {
        Self { setup: Some(setup), ..Self::new(location) }
    }

    /// Waits for the line and runs `first`, which must be safe to repeat: it also finds out
    /// whether the idle connection has outlived its server, or that server's time as the primary.
    pub async fn begin(&self, first: &'static str) -> Result<Session<'_>, Error> {
        let mut idle = self.idle.lock().await;
        if let Some(mut connection) = idle.take()
            && within(PROMPT, connection.execute_on_primary(first)).await.is_ok()
        {
            return Ok(Session { connection, idle });
        }
        let connected = match &self.location {
            Location::Sqlite(path) => within(PROMPT, open_sqlite(path)).await,
            Location::Postgres(url) => {
                postgres::connect(url, self.access).await.map(Connection::Postgres)
            }
        };
        let mut connection = connected.map_err(|cause| self.cannot_open(cause))?;
        for sql in self.setup.into_iter().chain([first]) {
            run(&mut connection, sql).await?;
        }
        Ok(Session { connection, idle })
    }

    /// Fails if a connection would not keep one session for life.
    pub async fn check_sessions(&self) -> Result<(), Error> {
        let Location::Postgres(url) = &self.location else { return Ok(()) };
        postgres::refuse_shared_sessions(url).await.map_err(|cause| self.cannot_open(cause))
    }

    pub async fn close(&self) {
        let Some(connection) = self.idle.lock().await.take() else { return };
        // Nothing is lost if this fails: SQLite's log is read at the next start.
        let closing = async {
            match connection {
                Connection::Sqlite(sqlite) => drop(sqlite.close().await),
                Connection::Postgres(postgres) => postgres.close().await,
            }
        };
        let _ = tokio::time::timeout(PROMPT, closing).await;
    }

    fn cannot_open(&self, cause: Error) -> Error {
        Error::Connect { place: self.location.to_string(), cause: cause.into() }
    }
}

impl Session<'_> {
    /// Keeps the connection, which must have no transaction open.
    pub fn release(mut self) {
        match self.connection {
            Connection::Postgres(it) if it.is_read_only => drop(tokio::spawn(it.close())),
            connection => *self.idle = Some(connection),
        }
    }

    /// Ends a transaction that has stored nothing.
    pub async fn roll_back(mut self) {
        if run(&mut self.connection, "ROLLBACK").await.is_ok() {
            self.release();
        }
    }
}

pub async fn run(connection: &mut Connection, sql: &'static str) -> Result<(), Error> {
    within(PROMPT, connection.execute(sql)).await
}

pub async fn within<T, E: Into<Error>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Error> {
    let outcome = tokio::time::timeout(limit, work).await;
    outcome.map_err(|_| Error::Silent(limit.as_secs()))?.map_err(Into::into)
}

async fn open_sqlite(path: &Path) -> Result<Connection, Error> {
    // SQLite would create the file readable by all, and gives its log the same mode.
    let created = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    if let Some(cause) = created.err().filter(|error| error.kind() != ErrorKind::AlreadyExists) {
        return Err(Error::File { path: path.into(), cause });
    }
    let options = SqliteConnectOptions::new().filename(path).disable_statement_logging();
    let mut connection = Connection::Sqlite(options.connect().await?);
    connection.execute(SQLITE_SETTINGS).await?;
    Ok(connection)
}
