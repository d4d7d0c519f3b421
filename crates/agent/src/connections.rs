//! Tells the controller who has connected. While it is away, the router's record fills up and counts
//! what it drops.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use selvedge_model::api::{ConnectionReport, MAX_SIGHTINGS};
use selvedge_router::{Batch, Record};

use crate::backoff::Backoff;
use crate::client::{Client, Fault};

/// How long a process that is ending tries to send the rest. A stopped node's ports are closed meanwhile.
const LAST_REPORT: Duration = Duration::from_millis(500);

pub struct Reporter<'a> {
    client: &'a Client,
    record: Record,
    unsent: Mutex<Batch>,
}

impl<'a> Reporter<'a> {
    pub fn new(client: &'a Client, record: Record) -> Self {
        Self { client, record, unsent: Mutex::default() }
    }

    pub async fn run(&self) -> Infallible {
        loop {
            let batch = self.record.next().await;
            *self.unsent.lock() = batch;
            let mut backoff = Backoff::default();
            // The poll meets the same outages, and is the one that logs them.
            while self.send().await.is_err() {
                backoff.pause().await;
            }
        }
    }

    /// What cannot be sent is logged here instead.
    pub async fn finish(&self) {
        let Batch { sightings, dropped } = self.record.take_all();
        {
            let mut unsent = self.unsent.lock();
            unsent.sightings.extend(sightings);
            unsent.dropped += dropped;
        }
        let _ = tokio::time::timeout(LAST_REPORT, self.send()).await;
        let Batch { sightings, dropped } = std::mem::take(&mut *self.unsent.lock());
        selvedge_monitor::log_connections(sightings.iter().map(|it| &it.connection), dropped);
    }

    /// Sending one twice does no harm.
    async fn send(&self) -> Result<(), Fault> {
        loop {
            let report = {
                let Batch { sightings, dropped } = &*self.unsent.lock();
                let sightings = sightings.iter().take(MAX_SIGHTINGS).cloned().collect();
                ConnectionReport { now: Timestamp::now(), sightings, dropped: *dropped }
            };
            if report.sightings.is_empty() && report.dropped == 0 {
                return Ok(());
            }
            match self.client.report_connections(&report).await {
                Err(fault) if fault.is_about_the_request() => {
                    tracing::warn!("cannot report connections: {fault}");
                    let lost = report.sightings.iter().map(|it| &it.connection);
                    selvedge_monitor::log_connections(lost, report.dropped);
                }
                outcome => outcome?,
            }
            let mut unsent = self.unsent.lock();
            unsent.sightings.drain(..report.sightings.len());
            unsent.dropped = 0;
        }
    }
}
