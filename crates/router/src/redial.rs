//! How long a connector waits before it dials again.

use std::time::{Duration, Instant};

const FIRST_DELAY: Duration = Duration::from_millis(100);
/// Short while streams may still be waiting for this link, and longer once the upstream is plainly away.
const MAX_DELAY: Duration = Duration::from_secs(2);
const MAX_DELAY_WHEN_AWAY: Duration = Duration::from_secs(15);
const AWAY_AFTER: Duration = Duration::from_secs(120);
/// A link that lasted this long starts the back-off afresh.
const STABLE_AFTER: Duration = Duration::from_secs(1);

pub struct Pauses {
    delay: Duration,
    last_up: Instant,
}

impl Pauses {
    pub fn new(now: Instant) -> Self {
        Self { delay: FIRST_DELAY, last_up: now }
    }

    /// The pause after an attempt whose link, if it came up, `lasted` so long.
    pub fn after(&mut self, lasted: Option<Duration>, now: Instant) -> Duration {
        if lasted.is_some_and(|lasted| lasted >= STABLE_AFTER) {
            *self = Self::new(now);
        }
        let pause = self.delay.mul_f64(0.5 + fastrand::f64() / 2.0);
        let longest = if now - self.last_up < AWAY_AFTER { MAX_DELAY } else { MAX_DELAY_WHEN_AWAY };
        self.delay = (self.delay * 2).min(longest);
        pause
    }
}
