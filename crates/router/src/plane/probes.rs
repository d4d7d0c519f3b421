//! Streams that are opened only to see how far they get.

use std::time::{Duration, Instant};

use selvedge_link::{Reason, StreamKey, StreamState};
use selvedge_model::api::TraceOutcome;
use selvedge_model::ids::Address;
use selvedge_model::status::Probe;
use tokio::sync::oneshot;

use super::Plane;

/// Longer than the backend's router waits for its dial, so that its verdict arrives first.
pub(crate) const PROBE_LIMIT: Duration = Duration::from_secs(13);
/// How long the backend has to close its side, before it is reset.
const PARTING: Duration = Duration::from_secs(1);

pub(super) struct Probing {
    pub until: Instant,
    key: StreamKey,
    address: Address,
    began: Instant,
    seen: Probe,
    /// Taken once the outcome is known.
    reply: Option<oneshot::Sender<Probe>>,
}

impl Plane {
    pub(super) fn begin_probe(&mut self, address: Address, reply: oneshot::Sender<Probe>) {
        match self.node.open_unbridged(&address, None, self.now) {
            Ok(key) => self.probes.push(Probing {
                until: self.now + PROBE_LIMIT,
                key,
                address,
                began: self.now,
                seen: Probe::default(),
                reply: Some(reply),
            }),
            Err(reason) => drop(reply.send(refused(Probe::default(), reason))),
        }
    }

    pub(super) fn follow_probes(&mut self) {
        for mut probing in std::mem::take(&mut self.probes) {
            if self.is_over(&mut probing) {
                self.node.release(probing.key, self.now);
            } else {
                self.probes.push(probing);
            }
        }
    }

    pub(super) fn end_probes(&mut self) {
        self.probes.drain(..).for_each(|probing| self.node.release(probing.key, self.now));
    }

    fn is_over(&mut self, probing: &mut Probing) -> bool {
        let (key, is_late) = (probing.key, self.now >= probing.until);
        let state = self.node.state(key);
        if let Some((via, server)) = self.node.way_of(key) {
            (probing.seen.via, probing.seen.server) = (Some(via.clone()), Some(server.clone()));
        }
        if let Some(reply) = probing.reply.take_if(|_| is_late || state != StreamState::Opening) {
            let micros = (self.now - probing.began).as_micros() as u64;
            let seen = Probe { micros, ..std::mem::take(&mut probing.seen) };
            let _ = reply.send(match state {
                StreamState::Failed(reason) => refused(seen, reason),
                StreamState::Opening => {
                    Probe { outcome: TraceOutcome::TimedOut, unanswered: true, ..seen }
                }
                StreamState::Open => {
                    self.node.finish(key);
                    probing.until = self.now + PARTING;
                    if self.failures.remove(&probing.address).is_some() {
                        self.shared.changed.notify_one();
                    }
                    Probe { outcome: TraceOutcome::Ok, ..seen }
                }
            });
        }
        let greeting = self.node.readable(key).map(<[u8]>::len).sum();
        if greeting > 0 {
            self.node.consume(key, greeting, self.now);
        }
        is_late || matches!(state, StreamState::Failed(_)) || self.node.is_exhausted(key)
    }
}

pub(super) fn outcome_of(reason: Reason) -> TraceOutcome {
    match reason {
        Reason::NoLink | Reason::NoRoute | Reason::Broken | Reason::GraceExpired => {
            TraceOutcome::LinkDown
        }
        Reason::Denied(_) => TraceOutcome::Denied,
        Reason::NoConnector => TraceOutcome::NoConnector,
        Reason::NameNotResolved => TraceOutcome::NameNotResolved,
        Reason::BackendRefused => TraceOutcome::BackendRefused,
        Reason::TimedOut => TraceOutcome::TimedOut,
        _ => TraceOutcome::Failed,
    }
}

fn refused(seen: Probe, reason: Reason) -> Probe {
    let rule = match reason {
        Reason::Denied(denial) => Some(denial.rule()),
        _ => None,
    };
    Probe { outcome: outcome_of(reason), error: Some(reason.to_string()), rule, ..seen }
}
