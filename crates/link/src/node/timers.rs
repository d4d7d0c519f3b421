//! Everything that happens because time has passed. An idle node wakes only to beat and to sweep.

use std::time::Instant;

use super::link::Partner;
use super::{LinkKey, Node};
use crate::LinkError;
use crate::limits::{ACK_DELAY, EXPIRY_SWEEP, LANE_REVIEW, OPENING_WINDOW, RELEASE_SWEEP, TICK};
use crate::wire::Frame;

#[derive(Debug)]
pub(super) struct Timers {
    last_tick: Instant,
    next: Instant,
    delayed_acks: Vec<usize>,
    acks_at: Option<Instant>,
    windows_at: Option<Instant>,
    lanes_at: Option<Instant>,
    expiry_at: Instant,
}

impl Timers {
    pub fn new(now: Instant) -> Self {
        let expiry_at = now + EXPIRY_SWEEP;
        Self {
            last_tick: now,
            next: expiry_at,
            delayed_acks: Vec::new(),
            acks_at: None,
            windows_at: None,
            lanes_at: None,
            expiry_at,
        }
    }

    pub fn wake_by(&mut self, at: Instant) {
        self.next = self.next.min(at.max(self.last_tick + TICK));
    }

    pub fn delay_ack(&mut self, end: usize, now: Instant) {
        self.delayed_acks.push(end);
        let at = *self.acks_at.get_or_insert(now + ACK_DELAY);
        self.wake_by(at);
    }

    pub fn review_lanes_soon(&mut self, now: Instant) {
        let at = *self.lanes_at.get_or_insert(now + LANE_REVIEW);
        self.wake_by(at);
    }

    pub fn sweep_windows_soon(&mut self, now: Instant) {
        let at = *self.windows_at.get_or_insert(now + RELEASE_SWEEP);
        self.wake_by(at);
    }
}

impl Node {
    /// When [`Node::handle_timeout`] next has work.
    pub fn deadline(&self) -> Instant {
        self.timers.next
    }

    /// Read the links first: after a pause of this process, what waits in them shows that the
    /// peers were not the silent ones.
    pub fn handle_timeout(&mut self, now: Instant) {
        if now < self.timers.next {
            return;
        }
        self.timers.last_tick = now;
        if now >= self.timers.expiry_at {
            self.timers.expiry_at = now + EXPIRY_SWEEP;
            self.expire_routes();
            self.note_open_visits();
            self.routing.outages.sweep(now);
            self.shares.sweep(now);
            self.orphans.retain(|_, orphans| !std::mem::replace(&mut orphans.fading, true));
            self.ends.shrink_to_fit();
        }
        self.timers.next = self.timers.expiry_at;
        if self.timers.acks_at.take_if(|at| now >= *at).is_some() {
            self.send_delayed_acks();
        }
        if self.timers.windows_at.take_if(|at| now >= *at).is_some() {
            self.release_idle_credit(now);
        }
        if self.timers.lanes_at.take_if(|at| now >= *at).is_some() {
            self.review_lanes(now);
        }
        for key in self.live_links() {
            self.check_liveness(key, now);
        }
        self.decide_challenges(now);
        self.unpark(now);
        self.refresh_routes(now);
        self.leave_suspect_paths(now);
        self.retry_waiting(now);

        let waiting = (!self.waiting.is_empty()).then_some(now);
        let Timers { acks_at, windows_at, lanes_at, .. } = self.timers;
        for at in [acks_at, windows_at, lanes_at, waiting, self.shares.deadline(now)]
            .into_iter()
            .flatten()
        {
            self.timers.wake_by(at);
        }
    }

    fn check_liveness(&mut self, key: usize, now: Instant) {
        let has_streams = self.streams_of(key) > 0;
        let verdict = self.links[key].liveness.poll(now, has_streams);
        if verdict.dead || self.is_lost_lane(key, now) {
            return self.close_link(LinkKey(key), LinkError::Silent, now);
        }
        let link = &mut self.links[key];
        self.timers.wake_by(link.liveness.deadline());
        link.finishes_by.into_iter().for_each(|at| self.timers.wake_by(at));
        if link.is_up() {
            link.ping_due |= verdict.ping;
            if verdict.ping {
                self.list_writable(key);
            }
            if verdict.turned_suspect {
                self.link_cost_changed(key);
            }
        }
    }

    fn send_delayed_acks(&mut self) {
        for key in std::mem::take(&mut self.timers.delayed_acks) {
            if self.ends.get_mut(key).is_some_and(|end| std::mem::take(&mut end.ack_delayed)) {
                self.report_received(key);
            }
        }
    }

    /// Credit cannot be taken back, so a quiet sender returns it and frees the peer's budget.
    fn release_idle_credit(&mut self, now: Instant) {
        let keys: Vec<usize> = self.links.iter().map(|(key, _)| key).collect();
        for key in keys {
            for number in self.links[key].channel_numbers() {
                let Some(channel) = self.links[key].channels.get_mut(&number) else { continue };
                let waiting = match channel.partner {
                    Partner::End(end) => self.ends[end].outbound.unsent(),
                    Partner::Leg(_) => channel.queue.len(),
                };
                let active = std::mem::take(&mut channel.sent_since_sweep)
                    || waiting > 0
                    || channel.moving.is_some();
                let spare = channel.credit.saturating_sub(OPENING_WINDOW);
                if spare > 0 && active {
                    self.timers.sweep_windows_soon(now);
                } else if spare > 0 {
                    channel.credit -= spare;
                    self.send_control(
                        key,
                        &Frame::Release { channel: number, bytes: spare as u32 },
                    );
                }
            }
        }
    }
}
