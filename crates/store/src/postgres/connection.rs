//! One session with a server.

use std::error::Error as _;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::mpsc;
use tokio_postgres::{AsyncMessage, Client, Notification, SimpleQueryMessage, Socket};
use tokio_util::task::AbortOnDropHandle;

use super::tls::Stream;
use crate::Error;

/// Further ones wait at the server.
const WAITING_NOTIFICATIONS: usize = 1024;

/// True on a standby, and on a primary that has been fenced off and stays up.
const IS_READ_ONLY: &str =
    "SELECT pg_is_in_recovery() OR current_setting('default_transaction_read_only')::boolean";

/// Dropping it closes the socket, whatever is under way.
pub struct Connection {
    pub client: Client,
    /// Ends with the connection.
    pub notifications: mpsc::Receiver<Notification>,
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
        Self { client, notifications, has_notice, driver: AbortOnDropHandle::new(driver) }
    }

    /// The check shares the round trip of `sql`, which may be empty.
    pub async fn execute_on_primary(&self, sql: &str) -> Result<(), Error> {
        match self.last_value(&format!("{sql}; {IS_READ_ONLY}")).await?.as_deref() {
            Some("f") => Ok(()),
            _ => Err(Error::ReadOnly),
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
        let _ = self.driver.await;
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
