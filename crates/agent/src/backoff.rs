//! Pauses between attempts to reach the controller.

use std::collections::VecDeque;
use std::fmt::Display;
use std::time::Duration;

const FIRST: Duration = Duration::from_millis(200);
const LONGEST: Duration = Duration::from_secs(5);
const REMEMBERED_FAULTS: usize = 32;

#[derive(Default)]
pub struct Backoff {
    pause: Duration,
    /// A fault is logged once, not once an attempt: an outage can last for weeks, and each of the
    /// controller's URLs has a fault of its own.
    logged: VecDeque<String>,
}

impl Backoff {
    pub async fn failed(&mut self, fault: impl Display) {
        let fault = fault.to_string();
        if !self.logged.contains(&fault) {
            tracing::warn!("{fault}; trying again");
            self.logged.truncate(REMEMBERED_FAULTS - 1);
            self.logged.push_front(fault);
        }
        self.pause().await;
    }

    /// The jitter keeps a fleet from returning to a restarted controller all at once.
    pub async fn pause(&mut self) {
        self.pause = (self.pause * 2).clamp(FIRST, LONGEST);
        tokio::time::sleep(self.pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }

    pub fn succeeded(&mut self) {
        if !std::mem::take(self).logged.is_empty() {
            tracing::info!("in touch with the controller again");
        }
    }
}
