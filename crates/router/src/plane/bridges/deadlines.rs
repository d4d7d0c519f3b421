//! Bridges that wait for something, all for equally long.

use std::collections::VecDeque;
use std::time::Instant;

use selvedge_link::StreamKey;

use super::bridge::Bridge;

/// The oldest first, each with its bridge's serial.
#[derive(Default)]
pub(super) struct Deadlines(VecDeque<(Instant, StreamKey, u64)>);

impl Deadlines {
    pub fn push(&mut self, at: Instant, key: StreamKey, serial: u64) {
        self.0.push_back((at, key, serial));
    }

    pub fn next(&self) -> Option<Instant> {
        self.0.front().map(|(at, ..)| *at)
    }

    /// Forgets those that have gone or been replaced, up to one whose time is up.
    pub fn pop_overdue(
        &mut self,
        bridges: &foldhash::HashMap<StreamKey, Bridge>,
        now: Instant,
    ) -> Option<StreamKey> {
        loop {
            let &(at, key, serial) = self.0.front()?;
            let waits = bridges.get(&key).is_some_and(|bridge| bridge.serial == serial);
            if waits && now < at {
                return None;
            }
            self.0.pop_front();
            if waits {
                return Some(key);
            }
        }
    }
}
