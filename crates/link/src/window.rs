//! How much one stream may have in flight on one hop.

use std::time::{Duration, Instant};

use crate::limits::{LARGE_WINDOW_BUDGET, LINK_BUDGET, MAX_WINDOW, MODEST_WINDOW, OPENING_WINDOW};

/// On a LAN, scheduling and not the wire decides how soon credit returns. So a window covers this
/// much time whatever the round trip, up to a size past which batches gain nothing.
const JITTER_COVER: Duration = Duration::from_millis(30);
const MAX_FOR_JITTER: usize = 1024 * 1024;
/// Windows aim at this many round trips of data. Above one, a stream that its window holds back
/// keeps growing; credit is returned in quarters, which takes some of the margin.
const ROUND_TRIPS_COVERED: u32 = 3;

/// The receiving side's account. `allowed + held` never exceeds `size`.
#[derive(Debug)]
pub(crate) struct Window {
    size: usize,
    /// Credit that the sender has not used.
    allowed: usize,
    /// Bytes that have arrived and have not been passed on.
    held: usize,
    sample_start: Instant,
    sample_bytes: usize,
    /// What `size` is to fall to as held bytes drain.
    goal: usize,
}

impl Window {
    pub fn opening(now: Instant) -> Self {
        Self { allowed: OPENING_WINDOW, ..Self::resumed(0, now) }
    }

    /// A resumed path starts without credit, because the end may still hold bytes from the last.
    pub fn resumed(held: usize, now: Instant) -> Self {
        let size = held.max(OPENING_WINDOW);
        Self { size, allowed: 0, held, sample_start: now, sample_bytes: 0, goal: OPENING_WINDOW }
    }

    /// What this window takes from its link's budget.
    pub fn growth(&self) -> usize {
        self.size - OPENING_WINDOW
    }

    /// Returns false if the sender had no credit for these bytes.
    #[must_use]
    pub fn receive(&mut self, count: usize) -> bool {
        let Some(left) = self.allowed.checked_sub(count) else { return false };
        self.allowed = left;
        self.held += count;
        true
    }

    /// The reader took `count` bytes. `spent` is how much of the link's budget is in use.
    pub fn consume(&mut self, count: usize, now: Instant, round_trip: Duration, spent: usize) {
        self.held -= count;
        self.sample_bytes += count;
        if self.sample_bytes >= self.goal {
            self.goal = self.wanted(now, round_trip).min(self.affordable(spent));
            (self.sample_start, self.sample_bytes) = (now, 0);
        }
        self.size = self.goal.max(self.allowed + self.held);
    }

    /// The sender gave back `count` bytes of credit. Returns false if it did not have them.
    #[must_use]
    pub fn release(&mut self, count: usize) -> bool {
        let Some(left) = self.allowed.checked_sub(count) else { return false };
        self.allowed = left;
        self.goal = OPENING_WINDOW;
        self.size = self.goal.max(self.allowed + self.held);
        true
    }

    pub fn is_grant_due(&self) -> bool {
        self.size - self.allowed - self.held >= self.size / 4
    }

    pub fn grant(&mut self) -> usize {
        let count = self.size - self.allowed - self.held;
        self.allowed += count;
        count
    }

    fn wanted(&self, now: Instant, round_trip: Duration) -> usize {
        let elapsed = now.saturating_duration_since(self.sample_start).as_secs_f64().max(1e-6);
        let bytes_in =
            |time: Duration| (self.sample_bytes as f64 * time.as_secs_f64() / elapsed) as usize;
        let for_distance = bytes_in(round_trip * ROUND_TRIPS_COVERED);
        let for_jitter = bytes_in(JITTER_COVER).min(MAX_FOR_JITTER);
        for_distance
            .max(for_jitter)
            .clamp(self.goal / 2, self.goal * 4)
            .clamp(OPENING_WINDOW, MAX_WINDOW)
    }

    fn affordable(&self, spent: usize) -> usize {
        let others = spent.saturating_sub(self.growth());
        let within = |budget: usize| OPENING_WINDOW + budget.saturating_sub(others);
        within(LARGE_WINDOW_BUDGET).max(within(LINK_BUDGET).min(MODEST_WINDOW))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND_TRIP: Duration = Duration::from_millis(200);

    /// Moves one whole window in each `period`, and returns the size that it ends at.
    fn run(window: &mut Window, now: &mut Instant, period: Duration, others: usize) -> usize {
        for _ in 0..30 {
            *now += period;
            let count = window.allowed;
            assert!(window.receive(count));
            window.consume(count, *now, ROUND_TRIP, others + window.growth());
            window.grant();
        }
        window.size
    }

    #[test]
    fn grows_while_the_reader_keeps_up_and_shrinks_when_it_does_not() {
        let mut now = Instant::now();
        let mut window = Window::opening(now);
        assert_eq!(run(&mut window, &mut now, ROUND_TRIP, 0), MAX_WINDOW);
        assert_eq!(run(&mut window, &mut now, ROUND_TRIP * 20, 0), OPENING_WINDOW);
    }

    #[test]
    fn large_windows_leave_room_for_modest_ones() {
        let mut now = Instant::now();
        assert_eq!(
            run(&mut Window::opening(now), &mut now, ROUND_TRIP, LARGE_WINDOW_BUDGET),
            MODEST_WINDOW
        );
        assert_eq!(
            run(&mut Window::opening(now), &mut now, ROUND_TRIP, LINK_BUDGET),
            OPENING_WINDOW
        );
    }

    #[test]
    fn a_resumed_window_grants_nothing_until_the_old_bytes_drain() {
        let now = Instant::now();
        let mut window = Window::resumed(MODEST_WINDOW, now);
        assert!(!window.is_grant_due());
        assert!(!window.receive(1));
        window.consume(MODEST_WINDOW, now + ROUND_TRIP * 100, ROUND_TRIP, 0);
        assert_eq!(window.grant(), OPENING_WINDOW);
    }
}
