//! Streams that are opened only to see how far they get.

use std::time::{Duration, Instant};

use selvedge_link::{Caller, Reason, StreamKey, StreamState};
use selvedge_model::api::TraceOutcome;
use selvedge_model::ids::Address;
use selvedge_model::kinds::Protocol;
use selvedge_model::status::Probe;
use tokio::sync::oneshot;

use super::core::Core;

/// Longer than the backend's router waits for its dial, so that its verdict arrives first.
pub(crate) const PROBE_LIMIT: Duration = Duration::from_secs(13);
/// How long the backend has to close its side, before it is reset.
const CLOSE_LIMIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Probes(Vec<Probing>);

struct Probing {
    until: Instant,
    key: StreamKey,
    address: Address,
    began: Instant,
    seen: Probe,
    /// Taken once the outcome is known.
    reply: Option<oneshot::Sender<Probe>>,
}

impl Probes {
    pub fn begin(
        &mut self,
        core: &mut Core,
        address: Address,
        protocol: Protocol,
        reply: oneshot::Sender<Probe>,
    ) {
        match core.node.open_unbridged(
            &address,
            Caller { protocol, addresses: None },
            None,
            core.now,
        ) {
            Ok(key) => self.0.push(Probing {
                until: core.now + PROBE_LIMIT,
                key,
                address,
                began: core.now,
                seen: Probe::default(),
                reply: Some(reply),
            }),
            Err(reason) => drop(reply.send(refused(Probe::default(), reason))),
        }
    }

    pub fn follow(&mut self, core: &mut Core) {
        for mut probing in std::mem::take(&mut self.0) {
            if probing.is_over(core) {
                core.node.release(probing.key, core.now);
            } else {
                self.0.push(probing);
            }
        }
    }

    pub fn end(&mut self, core: &mut Core) {
        self.0.drain(..).for_each(|probing| core.node.release(probing.key, core.now));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.0.iter().map(|probing| probing.until).min()
    }
}

impl Probing {
    fn is_over(&mut self, core: &mut Core) -> bool {
        let (key, is_late) = (self.key, core.now >= self.until);
        let state = core.node.state(key);
        if let Some((via, server)) = core.node.way_of(key) {
            (self.seen.via, self.seen.server) = (Some(via.clone()), Some(server.clone()));
        }
        if let Some(reply) = self.reply.take_if(|_| is_late || state != StreamState::Opening) {
            let micros = (core.now - self.began).as_micros() as u64;
            let seen = Probe { micros, ..std::mem::take(&mut self.seen) };
            let _ = reply.send(match state {
                StreamState::Failed(reason) => refused(seen, reason),
                StreamState::Opening => {
                    Probe { outcome: TraceOutcome::TimedOut, unanswered: true, ..seen }
                }
                StreamState::Open => {
                    core.node.finish(key);
                    self.until = core.now + CLOSE_LIMIT;
                    core.failures.clear(&self.address);
                    Probe { outcome: TraceOutcome::Ok, ..seen }
                }
            });
        }
        let greeting = core.node.readable(key).map(<[u8]>::len).sum();
        if greeting > 0 {
            core.node.consume(key, greeting, core.now);
        }
        is_late || matches!(state, StreamState::Failed(_)) || core.node.is_exhausted(key)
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
