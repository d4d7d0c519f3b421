//! How long a backend leaves an idle connection open, as far as its connections have shown.
//!
//! A request that crosses the closing is lost. One that may be repeated takes that risk; any other
//! takes only a connection that is well short of it.

use std::cell::Cell;
use std::time::Duration;

/// With the margin, it stays below the common servers' shortest: gunicorn's 2 s.
const ASSUMED: Duration = Duration::from_millis(2500);
/// Servers look at their timers about this often.
const MARGIN: Duration = Duration::from_secs(1);

pub struct KeepAlive(Cell<Duration>);

impl Default for KeepAlive {
    fn default() -> Self {
        Self(ASSUMED.into())
    }
}

impl KeepAlive {
    pub fn saw_open(&self, idle: Duration) {
        self.0.update(|kept| kept.max(idle));
    }

    /// A reload closes young connections too. The next ones that stay open put that right.
    pub fn saw_closed(&self, idle: Duration) {
        self.0.set(idle);
    }

    /// The backend's timer began before its answer arrived, and runs until the request does.
    pub fn outlasts(&self, idle: Duration, round_trip: Duration) -> bool {
        let kept = self.0.get();
        idle + round_trip + MARGIN.min(kept / 2) < kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trust_follows_what_the_backend_was_seen_to_do() {
        let (backend, ms) = (KeepAlive::default(), Duration::from_millis);
        let longest = |round_trip| {
            (0..100_000).take_while(|idle| backend.outlasts(ms(*idle), ms(round_trip))).count()
        };
        assert_eq!([0, 100].map(longest), [1500, 1400]);
        backend.saw_closed(ms(100));
        assert_eq!([0, 100].map(longest), [50, 0]);
        backend.saw_open(ms(30_000));
        backend.saw_open(ms(5));
        assert_eq!([0, 100].map(longest), [29_000, 28_900]);
    }
}
