//! Opening a database, and what can then be asked of it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use selvedge_model::node_plan::PlanVersion;

use crate::connection::{LENGTHY, Line, PROMPT, Session, within};
use crate::connections::Connections;
use crate::key::Key;
use crate::sql::{Connection, query};
use crate::writing::{position, stage};
use crate::{
    Changes, Channel, Error, Extent, Location, Position, SpentTokens, Writing, reading, schema,
};

const WRITERS_LOCK: i64 = i64::from_be_bytes(*b"selvwrit");

pub struct Store {
    pub(crate) writer: Line,
    reader: Line,
    pub(crate) key: Arc<Key>,
    key_file: PathBuf,
}

impl Store {
    /// Opens a database, or sets up an empty one. Only then is a missing key file made.
    pub async fn open(location: &Location, key_file: &Path) -> Result<Self, Error> {
        let writer = Line::new(location);
        writer.check_sessions().await?;
        migrate(&writer).await?;
        let mut session = lock(&writer).await?;
        let connection = &mut session.connection;
        let key = match within(PROMPT, reading::head(connection)).await? {
            Some(head) => match Key::read(key_file)? {
                Some(key) if key.id == head.key_id => key,
                Some(_) => return Err(Error::WrongKey(key_file.into())),
                None => return Err(Error::MissingKey(key_file.into())),
            },
            None => {
                let key = Key::read_or_create(key_file)?;
                let first = position(PlanVersion { epoch: 1, revision: 0 })?;
                within(PROMPT, stage(connection, &key, first, &[])).await?;
                key
            }
        };
        within(PROMPT, connection.commit()).await?;
        session.release();
        let reader = Line::new(location).for_reading();
        Ok(Self { writer, reader, key: key.into(), key_file: key_file.into() })
    }

    /// The way to the other replicas. SQLite has none.
    pub fn channel(&self) -> Option<Channel> {
        let Location::Postgres(url) = &self.writer.location else { return None };
        Some(Channel::new(url, self.key.clone()))
    }

    pub fn spent_tokens(&self) -> SpentTokens {
        SpentTokens::new(&self.writer.location)
    }

    pub fn connections(&self) -> Connections {
        Connections::new(&self.writer.location)
    }

    /// What has been written since `known`, decrypted. It waits for no writer.
    pub async fn changes_since(&self, known: Position) -> Result<Option<Changes>, Error> {
        let mut session = self
            .reader
            .begin(match self.reader.location {
                Location::Sqlite(_) => "BEGIN",
                Location::Postgres(_) => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            })
            .await?;
        let connection = &mut session.connection;
        let latest = self.latest(connection).await?;
        let mut changes = None;
        if latest != known {
            let reading = reading::changes(connection, &self.key, known, latest);
            changes = Some(within(LENGTHY, reading).await?);
        }
        let is_read_only = matches!(connection, Connection::Postgres(it) if it.is_read_only);
        session.roll_back().await;
        match changes {
            // An old primary that has been fenced off. The writes that it lacks are not lost.
            Some(changes) if is_read_only && changes.extent == Extent::Rewound => {
                Err(Error::ReadOnly)
            }
            changes => Ok(changes),
        }
    }

    /// Every record, as of the latest position.
    pub async fn load(&self) -> Result<Changes, Error> {
        self.changes_since(Position::default()).await?.ok_or(Error::Stale)
    }

    /// Waits for every earlier writer, on any replica.
    pub async fn write(&self) -> Result<Writing<'_>, Error> {
        let mut session = lock(&self.writer).await?;
        let latest = self.latest(&mut session.connection).await?;
        Ok(Writing { store: self, session, latest })
    }

    pub async fn close(&self) {
        self.reader.close().await;
        self.writer.close().await;
    }

    async fn latest(&self, connection: &mut Connection) -> Result<Position, Error> {
        match within(PROMPT, reading::head(connection)).await? {
            Some(head) if head.key_id == self.key.id => Ok(head.position),
            Some(_) => Err(Error::WrongKey(self.key_file.clone())),
            None => Err(Error::Damaged { kind: "revision".into(), name: "1".into() }),
        }
    }
}

/// An epoch after `epoch`. It follows the clock, so that it is also after those of earlier
/// restores of the same backup, of which neither the backup nor a new database knows.
pub fn next_epoch(epoch: u64) -> u64 {
    epoch.saturating_add(1).max(Timestamp::now().as_second().try_into().unwrap_or(0))
}

pub async fn migrate(line: &Line) -> Result<(), Error> {
    let mut session = match line.location {
        Location::Sqlite(_) => line.begin("SELECT 1").await?,
        // So replicas may start together.
        Location::Postgres(_) => lock(line).await?,
    };
    within(LENGTHY, schema::migrate(&mut session.connection)).await?;
    session.release();
    Ok(())
}

pub async fn lock(line: &Line) -> Result<Session<'_>, Error> {
    if matches!(line.location, Location::Sqlite(_)) {
        return line.begin("BEGIN IMMEDIATE").await;
    }
    let mut session = line.begin("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
    // Unlike a lock on the row, this works before there is one, and serves waiters in order.
    let lock = query("SELECT count(pg_advisory_xact_lock($1))").bind(WRITERS_LOCK);
    within(LENGTHY, lock.execute(&mut session.connection)).await?;
    Ok(session)
}
