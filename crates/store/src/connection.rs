//! Single connections, each kept for one purpose and replaced when in doubt.
//!
//! sqlx's pool is not used. It pings a returned connection without a time limit, so a server that
//! vanishes would use up its places, and it hides why a connection cannot be made.

use std::fs::OpenOptions;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::any::AnyConnectOptions;
use sqlx::{AnyConnection, ConnectOptions, Connection, Executor};
use tokio::sync::{Mutex, MutexGuard};

use crate::{Error, Location};

/// For connecting, and for a statement that has next to nothing to do.
pub const PROMPT: Duration = Duration::from_secs(10);
/// For work that grows with the fleet, and for waiting on another replica's.
pub const LENGTHY: Duration = Duration::from_secs(120);

/// `FULL` syncs the log at each commit, so an acknowledged write outlives a power cut too.
const SQLITE_SETTINGS: &str =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON";

/// The server ends the session of a replica that has frozen or vanished, and so frees its locks.
/// A commit is durable whatever the server's default.
pub const POSTGRES_SETTINGS: &str = "SET idle_in_transaction_session_timeout = '15s'; \
    SET tcp_user_timeout = '30s'; SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; \
    SET client_min_messages = error; \
    SELECT set_config('synchronous_commit', 'on', false) \
    WHERE current_setting('synchronous_commit') = 'off'";

pub struct Line {
    pub location: Location,
    /// Run on each new connection.
    setup: Option<&'static str>,
    idle: Mutex<Option<AnyConnection>>,
}

/// The use of a line. Dropping it closes the connection, which undoes an open transaction.
pub struct Session<'a> {
    pub connection: AnyConnection,
    idle: MutexGuard<'a, Option<AnyConnection>>,
}

impl Line {
    pub fn new(location: &Location) -> Self {
        Self { location: location.clone(), setup: None, idle: Mutex::default() }
    }

    pub fn with_setup(location: &Location, setup: &'static str) -> Self {
        Self { setup: Some(setup), ..Self::new(location) }
    }

    /// Waits for the line and runs `first`, which must be safe to repeat: it also finds out
    /// whether the idle connection has outlived its server.
    pub async fn begin(&self, first: &'static str) -> Result<Session<'_>, Error> {
        let mut idle = self.idle.lock().await;
        if let Some(mut connection) = idle.take()
            && run(&mut connection, first).await.is_ok()
        {
            return Ok(Session { connection, idle });
        }
        let mut connection = within(PROMPT, connect(&self.location)).await.map_err(|cause| {
            Error::Connect { place: self.location.to_string(), cause: cause.into() }
        })?;
        for sql in self.setup.into_iter().chain([first]) {
            run(&mut connection, sql).await?;
        }
        Ok(Session { connection, idle })
    }

    pub async fn close(&self) {
        if let Some(connection) = self.idle.lock().await.take() {
            // Nothing is lost if this fails: SQLite's log is read at the next start.
            let _ = within(PROMPT, connection.close()).await;
        }
    }
}

impl Session<'_> {
    /// Keeps the connection, which must have no transaction open.
    pub fn release(mut self) {
        *self.idle = Some(self.connection);
    }

    /// Ends a transaction that has stored nothing.
    pub async fn roll_back(mut self) {
        if run(&mut self.connection, "ROLLBACK").await.is_ok() {
            self.release();
        }
    }
}

pub async fn run(connection: &mut AnyConnection, sql: &'static str) -> Result<(), Error> {
    within(PROMPT, connection.execute(sql)).await.map(drop)
}

pub async fn within<T, E: Into<Error>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Error> {
    let outcome = tokio::time::timeout(limit, work).await;
    outcome.map_err(|_| Error::Silent(limit.as_secs()))?.map_err(Into::into)
}

async fn connect(location: &Location) -> Result<AnyConnection, Error> {
    sqlx::any::install_default_drivers();
    let (options, settings) = match location {
        Location::Postgres(postgres) => {
            (AnyConnectOptions::from_url(&postgres.url)?, POSTGRES_SETTINGS)
        }
        Location::Sqlite(path) => {
            // SQLite would create the file readable by all, and gives its log the same mode.
            let created = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
            if let Some(cause) = created.err().filter(|e| e.kind() != ErrorKind::AlreadyExists) {
                return Err(Error::File { path: path.clone(), cause });
            }
            let path = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
            (format!("sqlite:{path}").parse()?, SQLITE_SETTINGS)
        }
    };
    let connected = options.disable_statement_logging().connect().await;
    let mut connection = connected.map_err(|error| match location {
        Location::Postgres(url) if url.is_verified_by_default && is_about_tls(&error) => {
            Error::Unverified(error)
        }
        _ => error.into(),
    })?;
    connection.execute(settings).await?;
    Ok(connection)
}

/// rustls reports a certificate that it refuses as invalid data.
fn is_about_tls(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(error) => error.kind() == ErrorKind::InvalidData,
        other => matches!(other, sqlx::Error::Tls(_)),
    }
}
