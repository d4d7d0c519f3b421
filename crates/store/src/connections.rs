//! The record of connections. It is outside the revisions, and waits for no writer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::connection::{LENGTHY, Line, PROMPT, within};
use crate::sql::query;
use crate::{Error, Location};

const KEPT_FOR: SignedDuration = SignedDuration::from_hours(90 * 24);
const PRUNE_EVERY: Duration = Duration::from_secs(60);

/// A file of its own, since SQLite has one writer.
const SQLITE_SETUP: &str = "PRAGMA synchronous = NORMAL; \
    CREATE TABLE IF NOT EXISTS connections (id TEXT PRIMARY KEY, shelf BIGINT NOT NULL, \
    seen BIGINT NOT NULL, namespace TEXT NOT NULL, service TEXT NOT NULL, person TEXT NOT NULL, \
    body TEXT NOT NULL, series TEXT NOT NULL, began BIGINT NOT NULL); \
    CREATE INDEX IF NOT EXISTS connections_by_series ON connections (series); \
    CREATE INDEX IF NOT EXISTS connections_by_time ON connections (seen); \
    CREATE INDEX IF NOT EXISTS connections_by_shelf ON connections (shelf, seen)";
const POSTGRES_SETUP: &str = "SET synchronous_commit = off";

macro_rules! insert {
    ($rows:literal) => {
        concat!(
            "INSERT INTO connections SELECT value ->> 0, CAST(value ->> 1 AS BIGINT), CAST(value ->> 2 AS BIGINT), \
             value ->> 3, value ->> 4, value ->> 5, value ->> 6, value ->> 7, CAST(value ->> 8 AS BIGINT) FROM ",
            $rows,
            " WHERE true ON CONFLICT (id) DO UPDATE SET seen = excluded.seen, body = CASE excluded.shelf \
             WHEN 3 THEN CAST(CAST(connections.body AS BIGINT) + CAST(excluded.body AS BIGINT) AS TEXT) \
             ELSE excluded.body END"
        )
    };
}

const SQLITE_INSERT: &str = insert!("json_each($1)");
const POSTGRES_INSERT: &str = insert!("json_array_elements($1::json)");
/// Every part of the series that began last, so that a long connection keeps its beginning.
const FIND: &str = "SELECT series, body FROM connections WHERE series IN \
    (SELECT series FROM connections WHERE seen >= $1 AND shelf <> 3 \
    AND ($2 = '' OR $2 LIKE '%,' || namespace || ',%') AND ($3 = '' OR service = $3) \
    AND ($4 = '' OR person = $4) GROUP BY series ORDER BY MIN(began) DESC LIMIT $5) \
    AND ($2 = '' OR $2 LIKE '%,' || namespace || ',%') ORDER BY seen DESC LIMIT 100000";
const DROPPED: &str = "SELECT CAST(COALESCE(SUM(CAST(body AS BIGINT)), 0) AS BIGINT) FROM connections \
    WHERE shelf = 3 AND seen >= $1 AND ($2 = '' OR namespace = '' OR $2 LIKE '%,' || namespace || ',%')";
const PRUNE_OLD: &str = "DELETE FROM connections WHERE seen <= $1";
const COUNT: &str = "SELECT COUNT(*) FROM connections WHERE shelf = $1";
const LARGEST: &str = "SELECT namespace, person, COUNT(*) FROM connections WHERE shelf = $1 \
    GROUP BY namespace, person ORDER BY 3 DESC LIMIT 100";
const PRUNE_SOME: &str = "DELETE FROM connections WHERE id IN (SELECT id FROM connections \
    WHERE shelf = $1 AND namespace = $2 AND person = $3 ORDER BY seen LIMIT $4)";

/// Each has its own limit, so that a flood of one sort pushes out no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shelf {
    People = 0,
    Refusals = 1,
    Listeners = 2,
    /// The body is a count, which adds to an earlier one. An empty namespace stands for all.
    Dropped = 3,
}

const LIMITS: [(Shelf, i64); 4] = [
    (Shelf::People, 500_000),
    (Shelf::Refusals, 100_000),
    (Shelf::Listeners, 500_000),
    (Shelf::Dropped, 100_000),
];

pub struct Entry {
    /// It replaces an earlier entry with this id.
    pub id: String,
    /// Entries that share it are found together.
    pub series: String,
    pub shelf: Shelf,
    pub began: Timestamp,
    pub seen: Timestamp,
    /// A DNS label.
    pub namespace: String,
    pub service: String,
    pub person: String,
    pub body: String,
}

/// Empty text, and no namespaces, select all.
#[derive(Default)]
pub struct Search {
    pub since: Timestamp,
    pub namespaces: Vec<String>,
    pub service: String,
    pub person: String,
    pub limit: u32,
}

pub struct Found {
    /// The latest first.
    pub bodies: Vec<String>,
    /// Whether the limit on series was reached.
    pub more: bool,
    pub dropped: u64,
}

pub struct Connections {
    writer: Line,
    reader: Line,
    insert: &'static str,
    prune_at: Mutex<Instant>,
}

impl Connections {
    pub(crate) fn new(location: &Location) -> Self {
        let (location, setup, insert) = match location {
            Location::Sqlite(path) => {
                (&Location::Sqlite(path.with_extension("connections")), SQLITE_SETUP, SQLITE_INSERT)
            }
            Location::Postgres(_) => (location, POSTGRES_SETUP, POSTGRES_INSERT),
        };
        let line = || Line::with_setup(location, setup);
        Self {
            writer: line(),
            reader: line().for_reading(),
            insert,
            prune_at: Mutex::new(Instant::now()),
        }
    }

    pub async fn add(&self, entries: Vec<Entry>) -> Result<(), Error> {
        // In order of id, so that two replicas cannot deadlock.
        let rows: BTreeMap<_, _> = entries.iter().map(|it| (&it.id, it)).collect();
        let rows = rows.values().map(|it| {
            json!([
                it.id,
                it.shelf as u8,
                it.seen.as_millisecond(),
                it.namespace,
                it.service,
                it.person,
                it.body,
                it.series,
                it.began.as_millisecond()
            ])
        });
        let insert = query(self.insert).bind(json!(Vec::from_iter(rows)).to_string());
        let mut session = self.writer.begin("SELECT 1").await?;
        within(PROMPT, insert.execute(&mut session.connection)).await?;
        session.release();
        self.prune_if_due().await
    }

    pub async fn find(&self, search: Search) -> Result<Found, Error> {
        let since = search.since.max(Timestamp::now() - KEPT_FOR).as_millisecond();
        let namespaces: String = search.namespaces.iter().map(|it| format!(",{it},")).collect();
        let find = query(FIND).bind(since).bind(&namespaces);
        let find = find.bind(search.service).bind(search.person).bind(i64::from(search.limit));
        let mut session = self.reader.begin("SELECT 1").await?;
        let rows: Vec<(String, String)> =
            within(LENGTHY, find.fetch_all(&mut session.connection)).await?;
        let dropped = query(DROPPED).bind(since).bind(&namespaces);
        let dropped: i64 = within(LENGTHY, dropped.fetch_count(&mut session.connection)).await?;
        session.release();
        let (series, bodies): (BTreeSet<_>, _) = rows.into_iter().unzip();
        Ok(Found {
            bodies,
            more: series.len() >= search.limit as usize,
            dropped: dropped.unsigned_abs(),
        })
    }

    pub async fn close(&self) {
        self.reader.close().await;
        self.writer.close().await;
    }

    async fn prune_if_due(&self) -> Result<(), Error> {
        let Some(mut due) = self.prune_at.try_lock().ok().filter(|due| **due <= Instant::now())
        else {
            return Ok(());
        };
        *due = Instant::now() + PRUNE_EVERY;
        self.prune(Timestamp::now() - KEPT_FOR, &LIMITS).await
    }

    pub(crate) async fn prune(
        &self,
        oldest: Timestamp,
        limits: &[(Shelf, i64)],
    ) -> Result<(), Error> {
        let mut session = self.writer.begin("SELECT 1").await?;
        let connection = &mut session.connection;
        within(LENGTHY, query(PRUNE_OLD).bind(oldest.as_millisecond()).execute(connection)).await?;
        for &(shelf, most) in limits {
            let count = query(COUNT).bind(shelf as i64);
            let mut excess = within(LENGTHY, count.fetch_count(connection)).await? - most;
            // Whoever has most loses their oldest, so that a flood erases nobody else's.
            while excess > 0 {
                let largest = query(LARGEST).bind(shelf as i64);
                let largest: Vec<(String, String, i64)> =
                    within(LENGTHY, largest.fetch_all(connection)).await?;
                let Some(level) = largest.first().map(|(.., count)| count / 2) else { break };
                for (namespace, person, count) in largest {
                    let some = (count - level).clamp(0, excess);
                    let prune = query(PRUNE_SOME).bind(shelf as i64).bind(namespace).bind(person);
                    if some > 0 {
                        within(LENGTHY, prune.bind(some).execute(connection)).await?;
                    }
                    excess -= some;
                }
            }
        }
        session.release();
        Ok(())
    }
}
