//! The ids of single-use tokens, kept so that none works again on another replica or after a
//! restart. They are outside the revisions, and wait for no writer.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use crate::connection::{Line, PROMPT, within};
use crate::sql::query;
use crate::{Error, Location};

/// Further requests wait for a place.
const MAX_BATCH: usize = 8192;
/// Lets a busy controller's tokens gather into one statement.
const GAP: Duration = Duration::from_millis(5);
const PRUNE_EVERY: Duration = Duration::from_secs(10);
/// Replicas' clocks may differ by this much.
const KEPT_AFTER_EXPIRY_SECONDS: i64 = 60;

/// A file of its own, since SQLite has one writer. Neither engine syncs the disk for each request.
const SQLITE_SETUP: &str = "PRAGMA synchronous = NORMAL; \
    CREATE TABLE IF NOT EXISTS spent_tokens \
    (expiry BIGINT NOT NULL, hash BIGINT NOT NULL, PRIMARY KEY (expiry, hash)) WITHOUT ROWID";
const POSTGRES_SETUP: &str = "SET synchronous_commit = off";

const SQLITE_INSERT: &str = "INSERT INTO spent_tokens (expiry, hash) \
    SELECT value ->> 0, value ->> 1 FROM json_each($1) WHERE true \
    ON CONFLICT DO NOTHING RETURNING expiry, hash";
const POSTGRES_INSERT: &str = "INSERT INTO spent_tokens (expiry, hash) \
    SELECT (value ->> 0)::bigint, (value ->> 1)::bigint FROM json_array_elements($1::json) \
    ON CONFLICT DO NOTHING RETURNING expiry, hash";

/// The expiry, then a hash of the id. In this order, rows are added at one end of the index and
/// removed at the other.
type Token = (i64, i64);
type Request = (Token, oneshot::Sender<Spending>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spending {
    First,
    Repeated,
    /// The database cannot be written to. That has been logged.
    Unrecorded,
}

pub struct SpentTokens(mpsc::Sender<Request>);

impl SpentTokens {
    pub(crate) fn new(location: &Location) -> Self {
        let (line, insert) = match location {
            Location::Sqlite(path) => {
                let file = Location::Sqlite(path.with_extension("spent"));
                (Line::with_setup(&file, SQLITE_SETUP), SQLITE_INSERT)
            }
            Location::Postgres(_) => (Line::with_setup(location, POSTGRES_SETUP), POSTGRES_INSERT),
        };
        let (sender, requests) = mpsc::channel(MAX_BATCH);
        tokio::spawn(answer(requests, line, insert));
        Self(sender)
    }

    /// `expiry` is the last Unix second at which the token is accepted.
    pub async fn spend(&self, id: &str, expiry: i64) -> Spending {
        let mut hash = [0; 8];
        hash.copy_from_slice(&digest(&SHA256, id.as_bytes()).as_ref()[..8]);
        let (reply, answer) = oneshot::channel();
        // If this fails, so does the wait.
        let _ = self.0.send(((expiry, i64::from_le_bytes(hash)), reply)).await;
        answer.await.unwrap_or(Spending::Unrecorded)
    }
}

async fn answer(mut requests: mpsc::Receiver<Request>, line: Line, insert: &'static str) {
    let (mut batch, mut prune_at, mut is_failing) = (Vec::new(), Instant::now(), false);
    while requests.recv_many(&mut batch, MAX_BATCH).await > 0 {
        // Sorted, so that two replicas cannot deadlock.
        let tokens = batch.iter().map(|(token, _)| *token).collect();
        let mut added = add(&line, insert, tokens).await;
        match (&added, std::mem::replace(&mut is_failing, added.is_err())) {
            (Err(error), false) => {
                tracing::warn!(%error, "agents' used tokens are remembered in memory only")
            }
            (Ok(_), true) => tracing::info!("agents' used tokens are stored again"),
            _ => {}
        }
        for (token, reply) in batch.drain(..) {
            let _ = reply.send(match added.as_mut().map(|added| added.remove(&token)) {
                Ok(true) => Spending::First,
                Ok(false) => Spending::Repeated,
                Err(_) => Spending::Unrecorded,
            });
        }
        if Instant::now() >= prune_at {
            // Whatever is left goes the next time.
            let _ = prune(&line).await;
            prune_at = Instant::now() + PRUNE_EVERY;
        }
        sleep(GAP).await;
    }
    line.close().await;
}

/// Returns those that were new.
async fn add(
    line: &Line,
    insert: &'static str,
    tokens: BTreeSet<Token>,
) -> Result<HashSet<Token>, Error> {
    let mut session = line.begin("SELECT 1").await?;
    let add = query(insert).bind(serde_json::json!(tokens).to_string());
    let added: Vec<Token> = within(PROMPT, add.fetch_all(&mut session.connection)).await?;
    session.release();
    Ok(added.into_iter().collect())
}

async fn prune(line: &Line) -> Result<(), Error> {
    let mut session = line.begin("SELECT 1").await?;
    let oldest = Timestamp::now().as_second() - KEPT_AFTER_EXPIRY_SECONDS;
    let prune = query("DELETE FROM spent_tokens WHERE expiry < $1").bind(oldest);
    within(PROMPT, prune.execute(&mut session.connection)).await?;
    session.release();
    Ok(())
}
