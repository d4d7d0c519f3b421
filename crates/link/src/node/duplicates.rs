//! A second run of a node that is linked already: a restart, or a copy of its directory.
//!
//! The newcomer's hello is left unanswered while the linked run is pinged. If that run answers,
//! two machines have one identity, and the first keeps its place.

use std::time::{Duration, Instant};

use super::{LinkKey, Node};
use crate::LinkError;
use crate::limits::{TICK, WAIT_FOR_RIVAL};
use crate::wire::{Hello, Instance};

/// A hello that waits for the linked run's answer.
#[derive(Debug)]
pub(super) struct Challenge {
    hello: Hello,
    since: Instant,
    reviewed_at: Instant,
    time_left: Duration,
}

impl Node {
    /// Returns the hello if no other run of its sender is linked.
    pub(super) fn challenge_other_runs(
        &mut self,
        key: usize,
        hello: Hello,
        now: Instant,
    ) -> Option<Hello> {
        let mut rivals = self.links_of_other_runs(&hello.sender);
        // A hello that is older than their links is turned away without a challenge.
        rivals.retain(|it| self.links[*it].liveness.born() <= self.links[key].liveness.born());
        let round_trips = rivals.iter().map(|rival| self.links[*rival].liveness.round_trip());
        let Some(slowest) = round_trips.max() else { return Some(hello) };
        for rival in rivals {
            self.links[rival].ping_due = true;
            self.list_writable(rival);
        }
        let time_left = WAIT_FOR_RIVAL + slowest.unwrap_or_default();
        self.challenges.insert(key, Challenge { hello, since: now, reviewed_at: now, time_left });
        self.timers.wake_by(now + TICK);
        None
    }

    pub(super) fn decide_challenges(&mut self, now: Instant) {
        for key in self.challenges.keys().copied().collect::<Vec<_>>() {
            let Some(mut challenge) = self.challenges.remove(&key) else { continue };
            // Time in which this router did not run is not held against the linked run.
            let waited = now - std::mem::replace(&mut challenge.reviewed_at, now);
            challenge.time_left = challenge.time_left.saturating_sub(waited.min(2 * TICK));
            let rivals = self.links_of_other_runs(&challenge.hello.sender);
            let has_answered =
                |it: &usize| self.links[*it].liveness.answered_since(challenge.since);
            let outcome = if rivals.iter().any(has_answered) {
                Err(LinkError::Duplicate(challenge.hello.sender.node))
            } else if rivals.is_empty() || challenge.time_left.is_zero() {
                self.bring_up(key, challenge.hello, now)
            } else {
                self.challenges.insert(key, challenge);
                self.timers.wake_by(now + TICK);
                Ok(())
            };
            if let Err(error) = outcome {
                self.close_link(LinkKey(key), error, now);
            }
        }
    }

    fn links_of_other_runs(&self, peer: &Instance) -> Vec<usize> {
        let links = self.links_by_peer.get(&peer.node).into_iter().flatten().copied();
        links.filter(|link| self.links[*link].peer.as_ref() != Some(peer)).collect()
    }
}
