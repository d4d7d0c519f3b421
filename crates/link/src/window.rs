//! How much one stream may have in flight on one hop.

use std::time::{Duration, Instant};

use crate::limits::{
    LARGE_WINDOW_BUDGET, LINK_BUDGET, MAX_MESSAGE, MAX_WINDOW, MODEST_WINDOW, OPENING_WINDOW,
};

/// On a LAN, scheduling and not the wire decides how soon credit returns. So a window covers this
/// much time whatever the round trip, up to a size past which batches gain nothing.
const JITTER_COVER: Duration = Duration::from_millis(30);
const MAX_FOR_JITTER: usize = 1024 * 1024;
/// Windows aim at this many round trips of data. Above one, a stream that its window holds back
/// keeps growing; credit is returned in quarters, which takes some of the margin.
const ROUND_TRIPS_COVERED: u32 = 3;

/// What a window needs to know of its link.
#[derive(Clone, Copy)]
pub(crate) struct Conditions {
    pub round_trip: Duration,
    /// How much of the link's budget is in use.
    pub spent: usize,
    /// Whether a stream has lately sent a small message, which a full window would hold up.
    pub carries_messages: bool,
}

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

    /// Whether `count` bytes look like a whole message of a stream that sends little.
    pub fn is_message(&self, count: usize) -> bool {
        self.growth() == 0 && (1..=MAX_MESSAGE).contains(&count)
    }

    /// The reader took `count` bytes.
    pub fn consume(&mut self, count: usize, now: Instant, link: Conditions) {
        self.held -= count;
        self.sample_bytes += count;
        if self.sample_bytes >= self.goal {
            self.goal = self.wanted(now, link).min(self.affordable(link.spent));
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

    fn wanted(&self, now: Instant, link: Conditions) -> usize {
        let elapsed = now.saturating_duration_since(self.sample_start).as_secs_f64().max(1e-6);
        let bytes_in =
            |time: Duration| (self.sample_bytes as f64 * time.as_secs_f64() / elapsed) as usize;
        let for_distance = bytes_in(link.round_trip * ROUND_TRIPS_COVERED);
        let most = if link.carries_messages { MODEST_WINDOW } else { MAX_FOR_JITTER };
        let for_jitter = bytes_in(JITTER_COVER).min(most);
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
    const FAR: Conditions =
        Conditions { round_trip: ROUND_TRIP, spent: 0, carries_messages: false };

    /// Moves one whole window in each `period`, and returns the size that it ends at.
    fn run(window: &mut Window, now: &mut Instant, period: Duration, others: Conditions) -> usize {
        for _ in 0..30 {
            *now += period;
            let count = window.allowed;
            assert!(window.receive(count));
            let spent = others.spent + window.growth();
            window.consume(count, *now, Conditions { spent, ..others });
            window.grant();
        }
        window.size
    }

    #[test]
    fn grows_while_the_reader_keeps_up_and_shrinks_when_it_does_not() {
        let mut now = Instant::now();
        let mut window = Window::opening(now);
        assert_eq!(run(&mut window, &mut now, ROUND_TRIP, FAR), MAX_WINDOW);
        assert_eq!(run(&mut window, &mut now, ROUND_TRIP * 20, FAR), OPENING_WINDOW);
    }

    #[test]
    fn large_windows_leave_room_for_modest_ones() {
        let mut now = Instant::now();
        assert_eq!(
            run(
                &mut Window::opening(now),
                &mut now,
                ROUND_TRIP,
                Conditions { spent: LARGE_WINDOW_BUDGET, ..FAR }
            ),
            MODEST_WINDOW
        );
        assert_eq!(
            run(
                &mut Window::opening(now),
                &mut now,
                ROUND_TRIP,
                Conditions { spent: LINK_BUDGET, ..FAR }
            ),
            OPENING_WINDOW
        );
    }

    #[test]
    fn small_messages_shorten_the_queue_on_a_lan_and_cost_a_long_link_nothing() {
        let (mut now, round_trip) = (Instant::now(), Duration::from_micros(100));
        let mut window = Window::opening(now);
        assert!(window.is_message(64) && !window.is_message(OPENING_WINDOW));
        let mut size = |period, link| run(&mut window, &mut now, period, link);
        let near = Conditions { round_trip, ..FAR };
        assert_eq!(size(round_trip * 10, near), MAX_FOR_JITTER);
        let shared = Conditions { carries_messages: true, ..near };
        assert_eq!(size(round_trip * 10, shared), MODEST_WINDOW);
        assert_eq!(size(ROUND_TRIP, Conditions { carries_messages: true, ..FAR }), MAX_WINDOW);
        assert!(!window.is_message(64));
    }

    #[test]
    fn a_resumed_window_grants_nothing_until_the_old_bytes_drain() {
        let now = Instant::now();
        let mut window = Window::resumed(MODEST_WINDOW, now);
        assert!(!window.is_grant_due());
        assert!(!window.receive(1));
        window.consume(MODEST_WINDOW, now + ROUND_TRIP * 100, FAR);
        assert_eq!(window.grant(), OPENING_WINDOW);
    }
}
