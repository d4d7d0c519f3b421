//! Keeps faults that others can repeat at will from flooding the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_PERIOD: u32 = 20;

#[derive(Debug, Default)]
pub struct LogLimit(Mutex<Option<(Instant, u32)>>);

impl LogLimit {
    pub fn allows(&self) -> bool {
        let mut state = self.0.lock();
        state.take_if(|(start, _)| start.elapsed() >= PERIOD);
        let (_, lines) = state.get_or_insert_with(|| (Instant::now(), 0));
        *lines = lines.saturating_add(1);
        *lines <= LINES_PER_PERIOD
    }
}
