//! Connections that wait to be reported. The plane only adds to a table, which is swapped out whole.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use selvedge_link::Reason;
use selvedge_model::api::{Connection, Outcome, Sighting};
use selvedge_model::ids::Address;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

/// Of each sort, so that no flood of refusals or of clients pushes out a person's connection.
const MAX_WAITING: usize = 20_000;
/// Lets a short connection's beginning and end, and its neighbours', go into one report.
const GATHER: Duration = Duration::from_millis(500);
/// Listeners' sums leave no more often than this.
const SUMS_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Record(Arc<Inner>);

#[derive(Debug, Default)]
struct Inner {
    waiting: Mutex<Waiting>,
    news: Notify,
    sums_due: Mutex<Option<Instant>>,
}

#[derive(Debug, Default)]
struct Waiting {
    visits: foldhash::HashMap<String, Sighting>,
    refusals: Vec<Sighting>,
    sums: foldhash::HashMap<(Address, Client, Outcome), Sum>,
    dropped: u64,
}

/// A listener's client, in the minute in which it came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Client {
    ip: IpAddr,
    minute: i64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sum {
    pub count: u64,
    pub sent: u64,
    pub received: u64,
    pub failure: Option<Reason>,
}

#[derive(Debug, Default)]
pub struct Batch {
    pub sightings: Vec<Sighting>,
    pub dropped: u64,
}

impl Client {
    pub fn new(ip: IpAddr, date: Timestamp) -> Self {
        Self { ip: ip.to_canonical(), minute: date.as_second().div_euclid(60) }
    }
}

impl Record {
    pub fn add_visit(&self, visit: Sighting) {
        let Waiting { visits, refusals, dropped, .. } = &mut *self.0.waiting.lock();
        match visit.connection.outcome {
            Outcome::Refused if refusals.len() < MAX_WAITING => refusals.push(visit),
            Outcome::Refused => *dropped += 1,
            _ if visits.len() >= MAX_WAITING && !visits.contains_key(&visit.id) => *dropped += 1,
            _ => drop(visits.insert(visit.id.clone(), visit)),
        }
        self.0.news.notify_one();
    }

    pub(crate) fn add_to_sum(&self, address: &Address, client: Client, more: Sum) {
        let outcome = match more.failure {
            None => Outcome::Accepted,
            Some(Reason::Denied(_) | Reason::TenantLimit) => Outcome::Refused,
            Some(_) => Outcome::Failed,
        };
        let key = (address.clone(), client, outcome);
        let Waiting { sums, dropped, .. } = &mut *self.0.waiting.lock();
        if sums.is_empty() {
            self.0.news.notify_one();
        } else if sums.len() >= MAX_WAITING && !sums.contains_key(&key) {
            return *dropped += more.count;
        }
        let sum = sums.entry(key).or_default();
        (sum.count, sum.failure) = (sum.count + more.count, more.failure);
        (sum.sent, sum.received) = (sum.sent + more.sent, sum.received + more.received);
    }

    /// Waits until something is due. For one caller. Nothing is lost if it is cancelled.
    pub async fn next(&self) -> Batch {
        loop {
            let (has_visits, has_sums) = {
                let waiting = self.0.waiting.lock();
                (waiting.visits.len() + waiting.refusals.len() > 0, !waiting.sums.is_empty())
            };
            let sums_due = self.0.sums_due.lock().filter(|due| *due > Instant::now());
            let with_sums = has_sums && sums_due.is_none();
            if has_visits || with_sums {
                sleep(GATHER).await;
                if with_sums {
                    *self.0.sums_due.lock() = Some(Instant::now() + SUMS_EVERY);
                }
                return self.take(with_sums);
            }
            tokio::select! {
                () = self.0.news.notified() => {}
                () = sleep_until(sums_due.unwrap_or_else(Instant::now)), if has_sums => {}
            }
        }
    }

    pub fn take_all(&self) -> Batch {
        self.take(true)
    }

    fn take(&self, with_sums: bool) -> Batch {
        let Waiting { visits, refusals, sums, dropped } = {
            let mut waiting = self.0.waiting.lock();
            let sums =
                if with_sums { Default::default() } else { std::mem::take(&mut waiting.sums) };
            std::mem::replace(&mut *waiting, Waiting { sums, ..Waiting::default() })
        };
        // A visit's number is the same in each report, and starts again in each process.
        let run = *RUN;
        let visits = visits.into_values().chain(refusals);
        let visits = visits.map(|visit| Sighting { id: format!("{run:x}-{}", visit.id), ..visit });
        let sums = sums
            .into_iter()
            .map(|((address, client, outcome), sum)| summed(address, client, outcome, sum));
        Batch { sightings: visits.chain(sums).collect(), dropped }
    }
}

static RUN: std::sync::LazyLock<u64> = std::sync::LazyLock::new(|| fastrand::u64(..));

fn summed(service: Address, Client { ip, minute }: Client, outcome: Outcome, sum: Sum) -> Sighting {
    let connection = Connection {
        service,
        user: None,
        from: ip.to_string(),
        node: None,
        started_at: Timestamp::from_second(minute * 60).unwrap_or_default(),
        seen_at: Timestamp::now(),
        count: sum.count,
        sent: sum.sent,
        received: sum.received,
        outcome,
        reason: sum.failure.map(|reason| reason.to_string()),
    };
    let (id, series) = (format!("{:x}", fastrand::u128(..)), format!("{ip}/{minute}/{outcome:?}"));
    Sighting { id, series, continues: true, connection }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_summed_by_client_and_minute_and_what_does_not_fit_is_counted() {
        let (record, one) = (Record::default(), Sum { count: 1, sent: 2, ..Sum::default() });
        let client = |n: u32, second| {
            Client::new(IpAddr::V4(n.into()), Timestamp::from_second(second).unwrap())
        };
        for second in (0..120).cycle().take(6000) {
            record.add_to_sum(&"db".into(), client(0, second), one);
        }
        let sums = record
            .take_all()
            .sightings
            .into_iter()
            .map(|it| (it.connection.count, it.connection.sent));
        assert_eq!(sums.collect::<Vec<_>>(), [(3000, 6000); 2]);

        (0..MAX_WAITING as u32 + 7)
            .for_each(|n| record.add_to_sum(&"db".into(), client(n, 0), one));
        let batch = record.take_all();
        assert_eq!((batch.sightings.len(), batch.dropped), (MAX_WAITING, 7));
    }
}
