//! What the plane counts. These are plain fields of its one thread, raised once per system call or
//! per connection, and never per frame.

use std::time::{Duration, Instant};

use selvedge_link::{Census, Reason};
use selvedge_model::api::TraceOutcome;
use selvedge_model::policy::Role;

use super::amqp::Amqp;
use super::core::{Core, Phase};
use super::flows::{DropCause, Flows};
use super::links::Links;
use super::probes::outcome_of;

/// How a bridged connection's opening can end, each with its label.
pub(crate) const OUTCOMES: [(TraceOutcome, &str); 8] = [
    (TraceOutcome::Ok, "ok"),
    (TraceOutcome::LinkDown, "linkDown"),
    (TraceOutcome::Denied, "denied"),
    (TraceOutcome::NoConnector, "noConnector"),
    (TraceOutcome::NameNotResolved, "nameNotResolved"),
    (TraceOutcome::BackendRefused, "backendRefused"),
    (TraceOutcome::TimedOut, "timedOut"),
    (TraceOutcome::Failed, "failed"),
];
/// A rate over less time than this would be mostly noise.
const SHORTEST_PERIOD: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bytes {
    pub sent: u64,
    pub received: u64,
}

impl std::ops::Add for Bytes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { sent: self.sent + other.sent, received: self.received + other.received }
    }
}

/// One link's bytes.
pub(super) struct Traffic {
    pub bytes: Bytes,
    mark: (Instant, Bytes),
    rate: Bytes,
}

/// Since the router started.
#[derive(Clone, Debug, Default)]
pub(crate) struct Totals {
    /// In the plane's own copy, those of links that have ended.
    pub bytes: Bytes,
    pub links_lost: u64,
    /// In the order of [`OUTCOMES`].
    pub connections: [u64; OUTCOMES.len()],
    pub connections_lost: u64,
    /// Taken from sockets into flows, and given from flows to sockets.
    pub datagrams_taken: u64,
    pub datagrams_delivered: u64,
    /// In the order of [`DropCause::ALL`].
    pub datagrams_dropped: [u64; DropCause::ALL.len()],
}

#[derive(Debug, Default)]
pub(crate) struct Reading {
    pub totals: Totals,
    pub census: Census,
    /// Each link that is up: the peer's role, and whether it is suspect.
    pub links: Vec<(Role, bool)>,
    pub lanes: usize,
    pub amqp_clients: usize,
    pub flows: usize,
    pub leaving: bool,
}

impl Traffic {
    pub fn new(now: Instant) -> Self {
        Self { bytes: Bytes::default(), mark: (now, Bytes::default()), rate: Bytes::default() }
    }

    /// Bytes a second since the rate was last worked out.
    pub fn rate(&mut self, now: Instant) -> Bytes {
        let (since, then) = self.mark;
        let period = now.saturating_duration_since(since);
        if period >= SHORTEST_PERIOD {
            let per_second = |bytes: u64| (bytes as f64 / period.as_secs_f64()) as u64;
            self.rate = Bytes {
                sent: per_second(self.bytes.sent - then.sent),
                received: per_second(self.bytes.received - then.received),
            };
            self.mark = (now, self.bytes);
        }
        self.rate
    }
}

impl Totals {
    pub fn count_connection(&mut self, failure: Option<Reason>) {
        let outcome = failure.map_or(TraceOutcome::Ok, outcome_of);
        if let Some(index) = OUTCOMES.iter().position(|(known, _)| *known == outcome) {
            self.connections[index] += 1;
        }
    }

    pub(super) fn count_ended_link(&mut self, traffic: &Traffic, was_up: bool) {
        self.add(traffic);
        self.links_lost += u64::from(was_up);
    }

    fn add(&mut self, traffic: &Traffic) {
        self.bytes = self.bytes + traffic.bytes;
    }
}

impl Reading {
    pub(super) fn new(core: &Core, links: &Links, amqp: &Amqp, flows: &Flows) -> Self {
        let mut totals = core.totals.clone();
        links.all.values().for_each(|link| totals.add(&link.wire.traffic));
        let up = links
            .all
            .iter()
            .filter(|(key, link)| link.up_since.is_some() && !core.node.is_persons(**key));
        let reports = up.map(|(key, _)| core.node.link_report(*key));
        Self {
            totals,
            census: core.node.census(),
            links: reports.map(|report| (report.peer_role, report.suspect)).collect(),
            lanes: links.all.keys().filter(|key| core.node.main_of(**key) != **key).count(),
            amqp_clients: amqp.client_count(),
            flows: flows.count(),
            leaving: core.phase != Phase::Serving,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_holds_until_there_is_time_enough_for_the_next() {
        let start = Instant::now();
        let (mut traffic, at) = (Traffic::new(start), |s| start + Duration::from_secs(s));
        traffic.bytes = Bytes { sent: 4000, received: 40 };
        assert_eq!(traffic.rate(at(4)), Bytes { sent: 1000, received: 10 });
        assert_eq!(traffic.rate(at(5)), Bytes { sent: 1000, received: 10 });
        assert_eq!(traffic.rate(at(6)), Bytes::default());
    }
}
