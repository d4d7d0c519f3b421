//! One backend's connections of one HTTP version that have no request in progress.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::keep_alive::KeepAlive;
use super::places::Place;
use crate::limits::{BACKEND_BRIEF_IDLE, IDLE_PER_BACKEND};

#[derive(Default)]
pub struct Idle {
    /// The most recently used is last.
    queue: RefCell<VecDeque<Entry>>,
    pub keep_alive: KeepAlive,
}

struct Entry {
    connection: Rc<Connection>,
    since: Instant,
    _place: Place,
}

impl Idle {
    pub fn put(&self, connection: Rc<Connection>, place: Place, now: Instant) {
        let mut queue = self.queue.borrow_mut();
        if queue.len() < IDLE_PER_BACKEND {
            queue.push_back(Entry { connection, since: now, _place: place });
        }
    }

    /// A connection, and how long it was idle.
    pub fn take(&self, may_repeat: bool, now: Instant) -> Option<(Rc<Connection>, Duration)> {
        let mut queue = self.queue.borrow_mut();
        while queue.pop_front_if(|oldest| !self.observe(oldest, now)).is_some() {}
        loop {
            let newest = queue.back()?;
            let idle = now - newest.since;
            if !self.observe(newest, now) {
                queue.pop_back();
            } else if may_repeat || self.keep_alive.outlasts(idle, newest.connection.round_trip) {
                return Some((queue.pop_back()?.connection, idle));
            } else {
                return None;
            }
        }
    }

    /// Only the `kept_long` newest may reach the limit. True if any is left.
    pub fn sweep(&self, limit: Duration, kept_long: usize, now: Instant) -> bool {
        let mut queue = self.queue.borrow_mut();
        queue.retain(|entry| self.observe(entry, now) && now - entry.since < limit);
        let old = queue.partition_point(|entry| now - entry.since >= BACKEND_BRIEF_IDLE);
        let surplus = queue.len().saturating_sub(kept_long);
        queue.drain(..old.min(surplus));
        !queue.is_empty()
    }

    /// Learns from the entry, and says whether it can still be used.
    fn observe(&self, Entry { connection, since, .. }: &Entry, now: Instant) -> bool {
        match connection.closed_at() {
            Some(closed) => self.keep_alive.saw_closed(closed - *since),
            None => self.keep_alive.saw_open(now - *since),
        }
        connection.has_room() && !connection.is_retired(now)
    }
}
