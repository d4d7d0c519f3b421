//! Signed-in users' requests, for the record of connections. A visit is one login's use of one
//! Service from one address, with no long pause in it.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use selvedge_model::api::{Connection, Outcome, Sighting};
use selvedge_model::ids::Address;
use selvedge_model::tenancy::Session;
use selvedge_router::Record;

use crate::limits::{VISIT_IDLE, VISITS};

/// How often one that goes on is told of.
const REPORT_EVERY: SignedDuration = SignedDuration::from_secs(60);

static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

#[derive(Debug, Default)]
pub struct Visits {
    record: Record,
    open: Mutex<HashMap<Key, Entry>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Key {
    login: String,
    user: String,
    service: Address,
    from: IpAddr,
    refusal: Option<&'static str>,
}

#[derive(Debug)]
struct Entry {
    number: u64,
    visit: Arc<Visit>,
    requests: u64,
    started_at: Timestamp,
    seen_at: Timestamp,
    reported_at: Timestamp,
}

/// Held by each request in progress.
#[derive(Debug, Default)]
pub struct Visit {
    pub sent: AtomicU64,
    pub received: AtomicU64,
    /// Why the gateway has reset it.
    pub cut: std::sync::OnceLock<&'static str>,
}

impl Visits {
    pub fn new(record: Record) -> Self {
        Self { record, open: Mutex::default() }
    }

    pub fn count(
        &self,
        session: &Session,
        service: Address,
        from: IpAddr,
        refusal: Option<&'static str>,
        now: Timestamp,
    ) -> Arc<Visit> {
        let key = Key {
            login: session.login.clone(),
            user: session.user.clone(),
            service,
            from,
            refusal,
        };
        let mut open = self.open.lock();
        if let Some(entry) = open.get_mut(&key) {
            (entry.requests, entry.seen_at) = (entry.requests + 1, now);
            return entry.visit.clone();
        }
        let (number, visit) = (NEXT_NUMBER.fetch_add(1, Relaxed), Arc::<Visit>::default());
        let entry = Entry {
            number,
            visit: visit.clone(),
            requests: 1,
            started_at: now,
            seen_at: now,
            reported_at: now,
        };
        let has_room = open.len() < VISITS;
        self.record.add_visit(entry.sighting(&key, !has_room));
        open.extend(has_room.then_some((key, entry)));
        visit
    }

    /// Tells of those that have ended, and now and then of the rest.
    pub fn report(&self, now: Timestamp, all_end: bool) {
        self.open.lock().retain(|key, entry| {
            if Arc::strong_count(&entry.visit) > 1 {
                entry.seen_at = now;
            }
            let is_idle = now.duration_since(entry.seen_at).unsigned_abs() >= VISIT_IDLE;
            let has_ended = all_end || is_idle || entry.visit.cut.get().is_some();
            if has_ended || now.duration_since(entry.reported_at).abs() >= REPORT_EVERY {
                entry.reported_at = now;
                self.record.add_visit(entry.sighting(key, has_ended));
            }
            !has_ended
        });
    }
}

impl Entry {
    fn sighting(&self, key: &Key, has_ended: bool) -> Sighting {
        let cut = self.visit.cut.get().copied();
        let connection = Connection {
            service: key.service.clone(),
            user: Some(key.user.clone()),
            from: key.from.to_string(),
            node: None,
            started_at: self.started_at,
            seen_at: self.seen_at,
            count: self.requests,
            sent: self.visit.sent.load(Relaxed),
            received: self.visit.received.load(Relaxed),
            outcome: match (key.refusal, cut) {
                (Some(_), _) => Outcome::Refused,
                (_, Some(_)) => Outcome::Reset,
                _ if has_ended => Outcome::Closed,
                _ => Outcome::Open,
            },
            reason: key.refusal.or(cut).map(String::from),
        };
        let id = format!("gateway-{}", self.number);
        Sighting { series: id.clone(), id, continues: false, connection }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_visit_lasts_while_a_request_does_and_ends_after_a_pause() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let session = serde_json::from_value(json!({
            "host": "h", "tenant": "a", "user": "vera", "groups": [], "admin": false, "login": "1",
            "issued": {"epoch": 1, "revision": 1}, "since": at(0), "until": at(999),
        }));
        let (session, visits) = (session.unwrap(), Visits::default());
        let request = |second| {
            visits.count(&session, "web.a".into(), [192, 0, 2, 1].into(), None, at(second))
        };
        let told_by = |second| {
            visits.report(at(second), false);
            let told = visits.record.take_all().sightings.into_iter().map(|it| it.connection);
            told.map(|it| (it.outcome, it.count, it.seen_at.as_second())).collect::<Vec<_>>()
        };
        request(0);
        assert_eq!(told_by(1), [(Outcome::Open, 1, 0)]);
        let websocket = request(20);
        assert_eq!(told_by(59), []);
        assert_eq!(told_by(100), [(Outcome::Open, 2, 100)]);
        drop(websocket);
        assert_eq!(told_by(129), []);
        assert_eq!(told_by(130), [(Outcome::Closed, 2, 100)]);
        assert_eq!(told_by(500), []);
    }
}
