//! One session with a server.

use std::error::Error as _;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::mpsc;
use tokio_postgres::{AsyncMessage, Client, Notification, SimpleQueryMessage, Socket};
use tokio_util::task::AbortOnDropHandle;

use super::connector::Stream;
use crate::Error;
use crate::connection::PROMPT;

/// Further ones wait at the server.
const WAITING_NOTIFICATIONS: usize = 1024;

/// `on` for a primary that is read-only: it has been fenced off, or its disk is full.
const ROLE: &str = "SELECT CASE WHEN pg_is_in_recovery() THEN 'standby' \
    ELSE current_setting('default_transaction_read_only') END";

/// Dropping it closes the socket, whatever is under way.
pub struct Connection {
    pub client: Client,
    /// Ends with the connection.
    pub notifications: mpsc::Receiver<Notification>,
    /// As it was when it was dialled.
    pub is_read_only: bool,
    has_notice: Arc<AtomicBool>,
    driver: AbortOnDropHandle<()>,
}

impl Connection {
    pub(super) fn new(
        client: Client,
        mut wire: tokio_postgres::Connection<Socket, Stream>,
    ) -> Self {
        let (sender, notifications) = mpsc::channel(WAITING_NOTIFICATIONS);
        let has_notice = Arc::new(AtomicBool::new(false));
        let noticed = has_notice.clone();
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| wire.poll_message(context)).await {
                match message {
                    AsyncMessage::Notification(it) => drop(sender.send(it).await),
                    _ => noticed.store(true, Ordering::SeqCst),
                }
            }
        });
        let driver = AbortOnDropHandle::new(driver);
        Self { client, notifications, is_read_only: false, has_notice, driver }
    }

    /// The check shares the round trip of `sql`, which may be empty.
    pub async fn execute_on_primary(&self, sql: &str) -> Result<(), Error> {
        match self.last_value(&format!("{sql}; {ROLE}")).await?.as_deref() {
            Some("off") => Ok(()),
            Some("on") => Err(Error::ReadOnly),
            _ => Err(Error::Standby),
        }
    }

    /// A commit that is cancelled while it waits for a synchronous standby succeeds, with a warning.
    pub async fn commit(&self) -> Result<(), Error> {
        self.has_notice.store(false, Ordering::SeqCst);
        self.client.batch_execute("COMMIT").await?;
        if self.has_notice.load(Ordering::SeqCst) { Err(Error::Unreplicated) } else { Ok(()) }
    }

    /// Takes leave, so that the server logs no lost connection.
    pub async fn close(self) {
        drop(self.client);
        let _ = tokio::time::timeout(PROMPT, self.driver).await;
    }

    pub(super) async fn last_value(&self, sql: &str) -> Result<Option<String>, Error> {
        let answers = self.client.simple_query(sql).await?;
        Ok(answers.iter().rev().find_map(|answer| match answer {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok().flatten().map(String::from),
            _ => None,
        }))
    }
}

/// Without the server's detail, which can quote a row.
pub fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
