//! Pauses between attempts to reach the controller.

use std::fmt::Display;
use std::time::Duration;

const FIRST: Duration = Duration::from_millis(200);
const LONGEST: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Backoff {
    pause: Duration,
    /// A fault is logged once, not once an attempt: an outage can last for weeks.
    logged: Option<String>,
}

impl Backoff {
    pub async fn failed(&mut self, fault: impl Display) {
        let fault = fault.to_string();
        if self.logged.as_ref() != Some(&fault) {
            tracing::warn!("{fault}; trying again");
            self.logged = Some(fault);
        }
        self.pause().await;
    }

    /// The jitter keeps a fleet from returning to a restarted controller all at once.
    pub async fn pause(&mut self) {
        self.pause = (self.pause * 2).clamp(FIRST, LONGEST);
        tokio::time::sleep(self.pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }

    pub fn succeeded(&mut self) {
        if std::mem::take(self).logged.is_some() {
            tracing::info!("in touch with the controller again");
        }
    }
}
