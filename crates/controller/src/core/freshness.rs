//! Catching up with the database: when asked, and on a timer in case a notification was lost.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::core::Error;
use crate::core::ledger::Ledger;

const TIMER: Duration = Duration::from_secs(2);
/// Keeps a fleet's retries from becoming a storm of connections to a database that is down.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// All who ask while one look at the database is under way share the next.
#[derive(Default)]
pub struct Freshness {
    tickets: AtomicU64,
    wanted: Notify,
    latest: watch::Sender<Look>,
}

#[derive(Clone, Copy, Default)]
struct Look {
    /// The last ticket that was drawn before it began.
    covers: u64,
    failed: bool,
}

impl Ledger {
    /// Afterwards, the state holds every write that any replica had acknowledged before the call.
    pub async fn catch_up(&self) -> Result<(), Error> {
        let Some(freshness) = &self.freshness else { return Ok(()) };
        let ticket = freshness.tickets.fetch_add(1, Ordering::SeqCst) + 1;
        freshness.wanted.notify_one();
        let mut looks = freshness.latest.subscribe();
        match timeout(LONGEST_WAIT, looks.wait_for(|look| look.covers >= ticket)).await {
            Ok(Ok(look)) if !look.failed => Ok(()),
            _ => Err(cut_off()),
        }
    }

    /// Resolves when a look at the database next fails.
    pub async fn loses_database(&self) -> Error {
        let Some(freshness) = &self.freshness else { return std::future::pending().await };
        let _ = freshness.latest.subscribe().wait_for(|look| look.failed).await;
        cut_off()
    }
}

/// Strangers may read this, so the cause is only logged.
fn cut_off() -> Error {
    Error::busy("this controller cannot read its database; its log says why")
}

impl Freshness {
    pub async fn keep(&self, ledger: &Ledger) -> Infallible {
        let mut fault = None;
        loop {
            let _ = timeout(TIMER, self.wanted.notified()).await;
            let covers = self.tickets.load(Ordering::SeqCst);
            let outcome = ledger.follow().await.err().map(|refusal| refusal.to_string());
            self.latest.send_replace(Look { covers, failed: outcome.is_some() });
            match &outcome {
                _ if outcome == fault => {}
                Some(error) => {
                    tracing::error!(%error, "refusing requests until the database can be read")
                }
                None => tracing::info!("the database can be read again"),
            }
            fault = outcome;
            if fault.is_some() {
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}
