//! Whether the router's work is more than one core can do.

use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_millis(100);
/// Shares of one core. A thread that has to compete for its core never reaches the first, and more
/// threads would only slow that machine.
const OVERLOADED_FROM: f64 = 0.85;
const RELIEVED_BELOW: f64 = 0.6;

pub(super) struct Gauge {
    mark: (Instant, Duration),
    is_overloaded: bool,
}

impl Gauge {
    pub fn new(now: Instant) -> Self {
        Self { mark: (now, Duration::ZERO), is_overloaded: false }
    }

    /// `worked` gives the processor time used so far, and is called once in a period at most.
    pub fn is_overloaded(&mut self, now: Instant, worked: impl FnOnce() -> Duration) -> bool {
        let (since, before) = self.mark;
        let period = now.saturating_duration_since(since);
        if period >= PERIOD {
            self.mark = (now, worked());
            let load = self.mark.1.saturating_sub(before).div_duration_f64(period);
            let threshold = if self.is_overloaded { RELIEVED_BELOW } else { OVERLOADED_FROM };
            self.is_overloaded = load >= threshold;
        }
        self.is_overloaded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_turns_on_near_a_whole_core_and_off_well_below() {
        let (mut now, mut worked) = (Instant::now(), Duration::ZERO);
        let mut gauge = Gauge::new(now);
        let loads =
            [(0.8, false), (0.9, true), (1.7, true), (0.7, true), (0.5, false), (0.7, false)];
        for (load, expected) in loads {
            (now, worked) = (now + PERIOD, worked + PERIOD.mul_f64(load));
            assert_eq!(gauge.is_overloaded(now, || worked), expected, "at {load}");
            assert_eq!(gauge.is_overloaded(now + PERIOD / 2, || unreachable!()), expected);
        }
    }
}
