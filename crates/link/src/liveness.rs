//! When to beat on a link, when to distrust it, and when to give it up.

use std::time::{Duration, Instant};

use crate::limits::{DEAD_AFTER, IDLE_BEAT, TICK};

/// A stall must not teach a link to wait for ever.
const MAX_ROUND_TRIP: Duration = Duration::from_secs(10);
/// What a pong may take, beyond one and a half base round trips, and not be late.
const LATE_MARGIN: Duration = Duration::from_micros(500);
/// With less traffic than this between two pings, the second met no queue of our own making.
const QUIET_BYTES: usize = 16 * 1024;

#[derive(Debug)]
pub(crate) struct Liveness {
    born: Instant,
    last_heard: Instant,
    last_ping: Instant,
    /// Since when the peer has had reason to speak often. `None` on an idle link.
    busy_since: Option<Instant>,
    suspect: bool,
    /// When its last suspicion ended.
    sound_since: Instant,
    /// Our own `helloMaxAgeSeconds`.
    max_age: Duration,
    busy_beat: Duration,
    idle_beat: Duration,
    smoothed: Option<Duration>,
    /// The round trip without queues. Windows follow this one, or they would chase their own delay.
    base: Option<Duration>,
    traffic: usize,
    /// The token of the latest ping that was answered.
    last_pong: Option<u64>,
    last_late_pong: Option<Instant>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub ping: bool,
    pub turned_suspect: bool,
    pub dead: bool,
}

impl Liveness {
    pub fn new(now: Instant, max_age: Duration, dialled: bool) -> Self {
        // The acceptor waits a little longer, so that one exchange serves both sides.
        let idle_beat = if dialled { IDLE_BEAT } else { IDLE_BEAT + Duration::from_secs(2) };
        Self {
            born: now,
            last_heard: now,
            last_ping: now,
            busy_since: Some(now),
            suspect: false,
            sound_since: now,
            max_age,
            busy_beat: max_age / 3,
            idle_beat,
            smoothed: None,
            base: None,
            traffic: 0,
            last_pong: None,
            last_late_pong: None,
        }
    }

    pub fn learn_peer_max_age(&mut self, max_age: Duration) {
        self.busy_beat = (self.max_age.min(max_age) / 3).clamp(TICK, IDLE_BEAT);
    }

    pub fn born(&self) -> Instant {
        self.born
    }

    pub fn is_suspect(&self) -> bool {
        self.suspect
    }

    pub fn round_trip(&self) -> Option<Duration> {
        self.smoothed
    }

    pub fn base_round_trip(&self) -> Duration {
        self.base.unwrap_or_default()
    }

    /// Returns whether this ends a suspicion.
    pub fn hear(&mut self, now: Instant) -> bool {
        self.last_heard = now;
        if self.suspect {
            self.sound_since = now;
        }
        std::mem::take(&mut self.suspect)
    }

    pub fn count_traffic(&mut self, bytes: usize) {
        self.traffic = self.traffic.saturating_add(bytes);
    }

    pub fn stream_opened(&mut self, now: Instant) {
        self.busy_since.get_or_insert(now);
    }

    pub fn ping_token(&self, now: Instant) -> u64 {
        now.saturating_duration_since(self.born).as_micros() as u64
    }

    /// Answering a ping is as good as a beat of our own on an idle link.
    pub fn answered_ping(&mut self, now: Instant) {
        if self.busy_since.is_none() && self.idle_beat > IDLE_BEAT {
            self.last_ping = now;
        }
    }

    pub fn pong(&mut self, token: u64, now: Instant) {
        let Some(micros) = self.ping_token(now).checked_sub(token) else { return };
        self.last_pong = Some(token);
        let sample = Duration::from_micros(micros).min(MAX_ROUND_TRIP);
        let blend = |old: Duration| (old * 3 + sample) / 4;
        self.smoothed = Some(self.smoothed.map_or(sample, blend));
        if self.base.is_some_and(|base| sample > base + base / 2 + LATE_MARGIN) {
            self.last_late_pong = Some(now);
        }
        let quiet = std::mem::take(&mut self.traffic) < QUIET_BYTES;
        self.base = Some(match self.base {
            Some(base) if base < sample && quiet => base + ((sample - base) / 4).min(base / 2),
            Some(base) => base.min(sample),
            None => sample,
        });
    }

    /// Whether a lost packet or a queue has held up a ping `within` this time.
    pub fn was_late(&self, within: Duration, now: Instant) -> bool {
        self.last_late_pong.is_some_and(|at| now < at + within)
    }

    /// Whether it is suspect, and `other` has been sound for two beats of its silence.
    pub fn is_outlived_by(&self, other: &Self) -> bool {
        self.suspect
            && self
                .silent_since()
                .is_some_and(|at| other.last_heard > at.max(other.sound_since) + 2 * self.busy_beat)
    }

    /// Whether the peer has answered a ping that was sent at `time` or later.
    pub fn answered_since(&self, time: Instant) -> bool {
        self.last_pong >= Some(self.ping_token(time))
    }

    pub fn poll(&mut self, now: Instant, has_streams: bool) -> Verdict {
        let answered = self.busy_since.is_some_and(|since| self.last_heard > since);
        if answered && !has_streams && !self.suspect {
            self.busy_since = None;
        }
        let verdict = Verdict {
            ping: now >= self.ping_at(),
            turned_suspect: self.suspect_at().is_some_and(|at| now >= at),
            dead: now >= self.dead_at(),
        };
        if verdict.ping {
            self.last_ping = now;
        }
        self.suspect |= verdict.turned_suspect;
        verdict
    }

    pub fn deadline(&self) -> Instant {
        let next = self.ping_at().min(self.dead_at());
        self.suspect_at().map_or(next, |at| at.min(next))
    }

    fn ping_at(&self) -> Instant {
        self.last_ping + if self.busy_since.is_some() { self.busy_beat } else { self.idle_beat }
    }

    fn silent_since(&self) -> Option<Instant> {
        self.busy_since.map(|since| since.max(self.last_heard))
    }

    fn suspect_at(&self) -> Option<Instant> {
        let since = self.silent_since().filter(|_| !self.suspect)?;
        Some(since + self.max_age + self.base_round_trip())
    }

    fn dead_at(&self) -> Instant {
        let timeout = DEAD_AFTER.max(self.max_age) + 4 * self.smoothed.unwrap_or_default();
        let when_idle = self.last_heard + IDLE_BEAT;
        self.silent_since().map_or(when_idle, |since| since.min(when_idle)) + timeout
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn settled(start: Instant) -> Liveness {
        let mut liveness = Liveness::new(start, 3 * SECOND, true);
        liveness.hear(start + TICK);
        assert_eq!(liveness.poll(start + TICK, false), Verdict::default());
        liveness
    }

    #[test]
    fn an_idle_link_sleeps_until_its_next_beat() {
        let start = Instant::now();
        assert_eq!(settled(start).deadline(), start + IDLE_BEAT);
    }

    #[test]
    fn silence_counts_from_the_first_stream_even_if_its_client_gives_up() {
        let start = Instant::now();
        let mut liveness = settled(start);
        liveness.stream_opened(start + 10 * SECOND);
        assert!(!liveness.poll(start + 12 * SECOND, false).turned_suspect);
        assert!(liveness.poll(start + 13 * SECOND, false).turned_suspect);
        assert!(!liveness.poll(start + 29 * SECOND, false).dead);
        assert!(liveness.poll(start + 30 * SECOND, false).dead);
    }

    #[test]
    fn a_long_round_trip_buys_patience() {
        let start = Instant::now();
        let mut liveness = Liveness::new(start, 3 * SECOND, true);
        liveness.pong(0, start + 2 * SECOND);
        liveness.hear(start + 2 * SECOND);
        assert!(!liveness.poll(start + 29 * SECOND, true).dead);
        assert!(liveness.hear(start + 29 * SECOND));
    }
}
