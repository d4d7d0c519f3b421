//! The time limits of one client connection. While a request is in progress, only a client that
//! does not read, or that may have left, can run out of time here.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::idle::{Idle, Seat};
use crate::gateway::Options;
use crate::limits::HALF_CLOSE;

/// Requests only note the time here. The timer wakes on its own schedule and reads the notes.
pub struct Activity {
    pub(super) seat: Seat,
    head_timeout: Duration,
    idle_timeout: Duration,
    stall_timeout: Duration,
    blocked_since: Cell<Option<Instant>>,
    requests: Cell<u32>,
    head_started: Cell<Option<Instant>>,
    last_output: Cell<Instant>,
    /// On HTTP/2, bytes between requests are housekeeping and do not begin a head.
    multiplexed: Cell<bool>,
    /// On HTTP/1.1, hyper does not read while it answers, so the socket watches for the end itself.
    watching: Cell<bool>,
    last_input: Cell<Instant>,
    input_ended: Cell<bool>,
}

impl Activity {
    pub fn new(options: &Options, idle: &Rc<Idle>) -> Self {
        let now = Instant::now();
        Self {
            seat: Seat::new(idle),
            head_timeout: options.head_timeout,
            idle_timeout: options.idle_timeout,
            stall_timeout: options.stall_timeout,
            blocked_since: Cell::new(None),
            requests: Cell::new(0),
            head_started: Cell::new(Some(now)),
            last_output: Cell::new(now),
            multiplexed: Cell::new(false),
            watching: Cell::new(false),
            last_input: Cell::new(now),
            input_ended: Cell::new(false),
        }
    }

    /// Resets the connection, with all that it carries.
    pub fn cut(&self) {
        self.seat.cut();
    }

    pub fn set_multiplexed(&self) {
        self.multiplexed.set(true);
    }

    pub fn set_watching(&self, watching: bool) {
        self.watching.set(watching);
    }

    pub fn is_busy(&self) -> bool {
        self.requests.get() > 0
    }

    pub fn must_watch_input(&self) -> bool {
        self.watching.get() && self.is_busy() && !self.input_ended.get()
    }

    /// A client that has left and one that has only said all send the same FIN. True if it came
    /// right behind the request, as from the latter, which is then given a while to be answered.
    pub fn end_input(&self) -> bool {
        self.input_ended.set(true);
        self.last_output.set(Instant::now());
        self.last_input.get().elapsed() < HALF_CLOSE
    }

    pub fn received(&self) {
        self.last_input.set(Instant::now());
        if self.requests.get() == 0 && !self.multiplexed.get() && self.head_started.get().is_none()
        {
            self.expect_head();
        }
    }

    /// Whether the client has yet to make room for something that was written.
    pub fn is_write_blocked(&self) -> bool {
        self.blocked_since.get().is_some()
    }

    pub fn wrote(&self, blocked: bool) {
        if blocked != self.is_write_blocked() {
            let now = Instant::now();
            self.blocked_since.set(blocked.then_some(now));
            self.last_output.set(now);
        }
    }

    pub fn sent(&self) {
        if self.input_ended.get() {
            self.last_output.set(Instant::now());
        }
    }

    /// Gives the connection the time allowed for one head, from now.
    pub fn expect_head(&self) {
        self.head_started.set(Some(Instant::now()));
    }

    pub fn request_began(&self) {
        if self.requests.get() == 0 {
            self.seat.leave();
        }
        self.requests.update(|count| count + 1);
        self.head_started.set(None);
    }

    pub fn request_ended(&self) {
        self.requests.update(|count| count - 1);
        if self.requests.get() == 0 {
            self.seat.join();
        }
        self.last_output.set(Instant::now());
    }

    pub async fn expired(&self) {
        loop {
            let now = Instant::now();
            // No deadline that is set during the sleep can fall before this.
            let next_look = now + self.head_timeout.min(self.idle_timeout).min(self.stall_timeout);
            let deadline = match self.head_started.get() {
                _ if self.is_busy() => match self.blocked_since.get() {
                    Some(since) => since + self.stall_timeout,
                    None if self.input_ended.get() => self.last_output.get() + self.head_timeout,
                    None => next_look,
                },
                Some(started) => started + self.head_timeout,
                None => self.last_output.get() + self.idle_timeout,
            };
            if deadline <= now {
                return;
            }
            sleep_until(deadline.min(next_look)).await;
        }
    }
}
