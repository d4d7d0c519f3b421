//! A client that keeps coming back, for a test in which none may ever fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

/// Leaves a small machine's processors to what is tested.
const INTERVAL: Duration = Duration::from_millis(5);

/// Runs an attempt again and again in the background, until one fails.
pub struct Repeater {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Repeater {
    pub fn start(mut attempt: impl FnMut() -> Result<()> + Send + 'static) -> Self {
        let stop = Arc::<AtomicBool>::default();
        let stopped = stop.clone();
        let thread = std::thread::spawn(move || {
            for number in 1u64.. {
                let is_last = stopped.load(Ordering::SeqCst);
                attempt().with_context(|| format!("attempt {number} failed"))?;
                if is_last {
                    break;
                }
                std::thread::sleep(INTERVAL);
            }
            Ok(())
        });
        Self { stop, thread: Some(thread) }
    }

    /// Succeeds if every attempt did, one that begins after this call included.
    pub fn finish(mut self) -> Result<()> {
        self.stop.store(true, Ordering::SeqCst);
        let thread = self.thread.take().context("it has finished")?;
        thread.join().map_err(|_| anyhow!("an attempt panicked"))?
    }
}

impl Drop for Repeater {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::SeqCst);
    }
}
