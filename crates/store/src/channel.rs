//! Messages among the replicas that share a PostgreSQL database, by LISTEN and NOTIFY.
//!
//! Any user of a database may listen and notify, so messages are sealed with the replicas' key.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::time::timeout;
use tokio_postgres::Notification;
use tokio_postgres::error::SqlState;

use crate::connection::{Line, PROMPT, within};
use crate::key::Key;
use crate::postgres::{self, Access};
use crate::sql::{Connection, query};
use crate::{Error, Location, PostgresUrl};

const NAME: &str = "selvedge";
/// In base64 and with its label, a part stays under NOTIFY's limit of 8,000 bytes.
const PART_BYTES: usize = 5_900;
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// Every listener shares this advisory lock, and a restore takes it alone.
const REPLICAS_LOCK: i64 = i64::from_be_bytes(*b"selvedge");
/// After this silence, a listener asks whether its server is still the primary.
const LULL: Duration = Duration::from_secs(2);

pub struct Channel {
    url: PostgresUrl,
    sender: Line,
    key: Arc<Key>,
}

/// Hears every message sent while it lasts, its own replica's too, in one order.
pub struct Listener {
    connection: postgres::Connection,
    key: Arc<Key>,
}

impl Channel {
    pub(crate) fn new(url: &PostgresUrl, key: Arc<Key>) -> Self {
        // A read-only primary still passes notifications on.
        let sender = Line::new(&Location::Postgres(url.clone())).for_reading();
        Self { url: url.clone(), sender, key }
    }

    pub async fn send(&self, message: Vec<u8>) -> Result<(), Error> {
        let sealed = self.key.seal("message", NAME, message)?;
        let count = sealed.len().div_ceil(PART_BYTES);
        let label = |(part, number)| format!("{number}:{count}:{}", BASE64_STANDARD.encode(part));
        let parts: Vec<_> = sealed.chunks(PART_BYTES).zip(1..).map(label).collect();
        // The notifications of one transaction arrive together and in order.
        let sql = "SELECT count(pg_notify($1, part)) FROM unnest(string_to_array($2, ' ')) AS part";
        let mut session = self.sender.begin("SELECT 1").await?;
        let notify = query(sql).bind(NAME.to_owned()).bind(parts.join(" "));
        within(PROMPT, notify.execute(&mut session.connection)).await?;
        session.release();
        Ok(())
    }

    pub async fn listen(&self) -> Result<Listener, Error> {
        let connection = postgres::connect(&self.url, Access::Read).await?;
        let sql = format!("SELECT pg_advisory_lock_shared({REPLICAS_LOCK}); LISTEN {NAME}");
        within(PROMPT, connection.client.batch_execute(&sql)).await?;
        Ok(Listener { connection, key: self.key.clone() })
    }
}

impl Listener {
    /// The next message. Fails after a long silence too, which a listener whose own replica keeps
    /// sending should never meet.
    pub async fn next(&mut self) -> Result<Vec<u8>, Error> {
        let mut sealed = Vec::new();
        loop {
            let notification = within(PROMPT, self.notification()).await?;
            let mut fields = notification.payload().splitn(3, ':');
            let (number, count, part) = (fields.next(), fields.next(), fields.next());
            if number == Some("1") || sealed.len() > MAX_MESSAGE_BYTES {
                sealed.clear();
            }
            if part.is_some_and(|part| BASE64_STANDARD.decode_vec(part, &mut sealed).is_ok())
                && number == count
                && let Some(message) = self.key.open("message", NAME, std::mem::take(&mut sealed))
            {
                return Ok(message);
            }
        }
    }

    async fn notification(&mut self) -> Result<Notification, Error> {
        loop {
            match timeout(LULL, self.connection.notifications.recv()).await {
                Ok(Some(notification)) => return Ok(notification),
                // On a closed connection this fails too.
                _ => self.connection.execute_on_primary("").await?,
            }
        }
    }
}

/// Fails if a replica is running, and keeps any from listening while `connection` lasts.
pub async fn shut_out_replicas(connection: &mut Connection) -> Result<(), Error> {
    within(PROMPT, async {
        // The server needs a moment to notice that a replica has just stopped.
        connection.execute("SET lock_timeout = '2s'").await?;
        let take = query("SELECT count(pg_advisory_lock($1))").bind(REPLICAS_LOCK);
        take.execute(connection).await.map_err(|error| match error {
            Error::Postgres(it) if it.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => Error::InUse,
            other => other,
        })?;
        connection.execute("RESET lock_timeout").await
    })
    .await
}
