//! Waiting for a condition, with a deadline.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// How long anything may take before a test gives up. It is generous, for loaded machines.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `condition` holds. `what` completes the words "waiting for".
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) -> Result<()> {
    retry(what, || {
        ensure!(condition(), "it has not happened");
        Ok(())
    })
}

/// Repeats `attempt` until it succeeds. Past the deadline, the last failure is the cause.
pub fn retry<T>(what: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    retry_within(PATIENCE, what, attempt)
}

pub fn retry_within<T>(
    limit: Duration,
    what: &str,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    let mut pause = Duration::from_millis(5);
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if start.elapsed() > limit => {
                return Err(error.context(format!("gave up after {limit:?} waiting for {what}")));
            }
            Err(_) => std::thread::sleep(pause),
        }
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}
