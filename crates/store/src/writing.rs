//! A write, from taking the lock to knowing that it is stored.

use std::time::Duration;

use selvedge_model::node_plan::PlanVersion;
use tokio::time::{Instant, sleep, timeout};

use crate::connection::{LENGTHY, PROMPT, Session, run, within};
use crate::key::Key;
use crate::sql::{Connection, Value, query};
use crate::{Changes, Error, Position, Store, Write, reading};

/// A statement is a round trip, so each carries many rows.
const ROWS_PER_STATEMENT: usize = 200;
/// A replica further behind than this reads everything again.
pub const KEPT_REVISIONS: u64 = 10_000;
pub const PRUNE_EVERY: u64 = 100;
/// Well inside the time for which PostgreSQL lets a transaction sit idle.
const KEEP_ALIVE: Duration = Duration::from_secs(2);
/// How long the database has to come back and say what became of a commit.
const SETTLING: Duration = Duration::from_secs(20);
const SETTLING_PAUSE: Duration = Duration::from_millis(200);

/// The right to make the next revision. Writers on every replica wait until it is given up.
pub struct Writing<'a> {
    pub(crate) store: &'a Store,
    pub(crate) session: Session<'a>,
    pub(crate) latest: Position,
}

impl Writing<'_> {
    /// What others have written since `known`.
    pub async fn changes_since(&mut self, known: Position) -> Result<Option<Changes>, Error> {
        if known == self.latest {
            return Ok(None);
        }
        let connection = &mut self.session.connection;
        let changes = reading::changes(connection, &self.store.key, known, self.latest);
        within(LENGTHY, changes).await.map(Some)
    }

    /// Keeps the lock for as long as `work` takes.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            if let Ok(value) = timeout(KEEP_ALIVE, work.as_mut()).await {
                return value;
            }
            // If the lock is lost, the commit says so.
            let _ = run(&mut self.session.connection, "SELECT 1").await;
        }
    }

    pub async fn abandon(self) {
        self.session.roll_back().await;
    }

    /// Stores all of `writes` or none, durably, as the revision after `base`, in `epoch`. No record
    /// may be named twice. Any error but [`Error::Uncertain`] means that nothing was stored.
    pub async fn commit(
        mut self,
        base: Position,
        epoch: u64,
        writes: &[Write],
    ) -> Result<Position, Error> {
        let next = position(PlanVersion { epoch, revision: base.version.revision + 1 })?;
        let connection = &mut self.session.connection;
        let staged = match base == self.latest {
            true => within(LENGTHY, stage(connection, &self.store.key, next, writes)).await,
            false => Err(Error::Stale),
        };
        if let Err(error) = staged {
            self.abandon().await;
            return Err(error);
        }
        match within(PROMPT, connection.commit()).await {
            Ok(()) => self.session.release(),
            Err(error) => {
                drop(self.session);
                settle(self.store, next, error).await?;
            }
        }
        Ok(next)
    }
}

/// A commit that gave an error may have been made all the same. Once the lock can be had again it
/// has ended, one way or the other.
async fn settle(store: &Store, commit: Position, error: Error) -> Result<(), Error> {
    let ask = async || {
        let mut writing = store.write().await?;
        let connection = &mut writing.session.connection;
        let id = reading::commit_id(connection, commit.version.revision).await?;
        let is_made = id == Some(commit.commit_id);
        if is_made && matches!(connection, Connection::Postgres(_)) {
            // A primary also shows a commit that its synchronous standby lacks. A later one is
            // acknowledged only once the standby has both.
            connection.execute("UPDATE revision SET id = id").await?;
            connection.commit().await?;
            writing.session.release();
        } else {
            writing.abandon().await;
        }
        Ok::<_, Error>(is_made)
    };
    let deadline = Instant::now() + SETTLING;
    loop {
        match tokio::time::timeout_at(deadline, ask()).await {
            Ok(Ok(true)) => return Ok(()),
            Ok(Ok(false)) => return Err(error),
            _ if Instant::now() >= deadline => return Err(Error::Uncertain(error.into())),
            _ => sleep(SETTLING_PAUSE).await,
        }
    }
}

pub fn position(version: PlanVersion) -> Result<Position, Error> {
    let mut id = [0; 8];
    aws_lc_rs::rand::fill(&mut id)?;
    Ok(Position { version, commit_id: i64::from_le_bytes(id) })
}

/// Everything that makes `next` the latest position, short of the commit.
pub async fn stage(
    connection: &mut Connection,
    key: &Key,
    next: Position,
    writes: &[Write],
) -> Result<(), Error> {
    let revision = next.version.revision.cast_signed();
    query(
        "INSERT INTO revision (id, epoch, revision, commit_id, key_id) VALUES (1, $1, $2, $3, $4) \
         ON CONFLICT (id) DO UPDATE SET epoch = excluded.epoch, revision = excluded.revision, \
         commit_id = excluded.commit_id, key_id = excluded.key_id",
    )
    .bind(next.version.epoch.cast_signed())
    .bind(revision)
    .bind(next.commit_id)
    .bind(&key.id)
    .execute(connection)
    .await?;
    let log = query("INSERT INTO commits (revision, commit_id) VALUES ($1, $2)");
    log.bind(revision).bind(next.commit_id).execute(connection).await?;
    if next.version.revision.is_multiple_of(PRUNE_EVERY) {
        let oldest = revision - KEPT_REVISIONS.cast_signed();
        for sql in
            ["DELETE FROM commits WHERE revision < $1", "DELETE FROM removals WHERE revision < $1"]
        {
            query(sql).bind(oldest).execute(connection).await?;
        }
    }

    let (mut puts, mut deletes) = (Vec::new(), Vec::new());
    for write in writes {
        match write {
            Write::Put(record) => puts.push((record, false)),
            Write::PutSealed(record) => puts.push((record, true)),
            Write::Delete { kind, name } => deletes.push((kind, name)),
        }
    }
    for rows in deletes.chunks(ROWS_PER_STATEMENT) {
        let values = placeholders(rows.len(), 3);
        let sql = format!("INSERT INTO removals (revision, kind, name) VALUES {values}");
        let mut insert = query(sql);
        for &(kind, name) in rows {
            insert = insert.bind(revision).bind(kind).bind(name);
        }
        insert.execute(connection).await?;
    }
    if !deletes.is_empty() {
        let sql = "DELETE FROM records \
            WHERE (kind, name) IN (SELECT kind, name FROM removals WHERE revision = $1)";
        query(sql).bind(revision).execute(connection).await?;
    }
    for rows in puts.chunks(ROWS_PER_STATEMENT) {
        let mut insert = query(format!(
            "INSERT INTO records (kind, name, key_id, body, revision) VALUES {} \
             ON CONFLICT (kind, name) DO UPDATE \
             SET key_id = excluded.key_id, body = excluded.body, revision = excluded.revision",
            placeholders(rows.len(), 5)
        ));
        for &(record, is_sealed) in rows {
            let mut body = record.json.clone().into_bytes();
            if is_sealed {
                body = key.seal(&record.kind, &record.name, body)?;
            }
            let key_id = Value::Text(is_sealed.then(|| key.id.clone()));
            insert =
                insert.bind(&record.kind).bind(&record.name).bind(key_id).bind(body).bind(revision);
        }
        insert.execute(connection).await?;
    }
    Ok(())
}

/// `($1, $2), ($3, $4)` for two rows of two columns.
fn placeholders(rows: usize, columns: usize) -> String {
    let numbers: Vec<_> = (1..=rows * columns).map(|number| format!("${number}")).collect();
    let rows: Vec<_> = numbers.chunks(columns).map(|row| format!("({})", row.join(", "))).collect();
    rows.join(", ")
}
