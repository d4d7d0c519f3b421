//! Standard error behind a queue, so that no thread that logs waits for the log's reader.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use selvedge_agent::operations::RecentLog;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder};

/// Further lines are dropped and counted.
const QUEUED_LINES: usize = 4096;
/// A longer line is cut.
const LINE_BYTES: usize = 16 * 1024;
/// How long an exit waits for the reader.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const FLUSH_POLL: Duration = Duration::from_millis(1);

static QUEUE: OnceLock<NonBlocking> = OnceLock::new();
static RECENT: OnceLock<RecentLog> = OnceLock::new();
static OFFERED: AtomicUsize = AtomicUsize::new(0);
static WRITTEN: AtomicUsize = AtomicUsize::new(0);
static REPORTED_DROPS: AtomicUsize = AtomicUsize::new(0);
static READER_IS_STUCK: AtomicBool = AtomicBool::new(false);

/// Takes one line with each write. Until [`start`], it is plain standard error.
pub struct Log;

/// The queue's far end, on a thread of its own.
struct Sink;

pub fn start() {
    QUEUE.get_or_init(|| {
        let builder = NonBlockingBuilder::default().lossy(true).buffered_lines_limit(QUEUED_LINES);
        let (queue, guard) = builder.thread_name("log").finish(Sink);
        // If the queue is full, dropping it prints to standard output, which may be the same pipe.
        std::mem::forget(guard);
        queue
    });
}

/// From now on, the last lines are kept in memory too.
pub fn keep_recent() -> RecentLog {
    RECENT.get_or_init(RecentLog::default).clone()
}

/// Waits for what has been logged to be written, unless its reader takes too long.
pub fn flush() {
    let deadline = Instant::now() + FLUSH_TIMEOUT;
    let drain = || {
        let offered = OFFERED.load(SeqCst);
        while WRITTEN.load(SeqCst) + dropped() < offered && !READER_IS_STUCK.load(SeqCst) {
            READER_IS_STUCK.store(Instant::now() > deadline, SeqCst);
            std::thread::sleep(FLUSH_POLL);
        }
    };
    drain();
    report_drops();
    drain();
}

fn dropped() -> usize {
    QUEUE.get().map_or(0, |queue| queue.error_counter().dropped_lines())
}

fn report_drops() {
    let dropped = dropped();
    let lines = dropped.saturating_sub(REPORTED_DROPS.fetch_max(dropped, SeqCst));
    if lines > 0 {
        tracing::warn!(lines, "log lines were dropped; read standard error faster, or log less");
    }
}

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Some(mut queue) = QUEUE.get().cloned() else { return io::stderr().write(line) };
        OFFERED.fetch_add(1, SeqCst);
        if line.len() > LINE_BYTES {
            queue.write_all(&[&line[..LINE_BYTES - 1], b"\n"].concat())?;
        } else {
            queue.write_all(line)?;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        RECENT.get().inspect(|recent| recent.push(line));
        // A log that cannot be written, as on a full disk, has nowhere to say so.
        let _ = io::stderr().write_all(line);
        WRITTEN.fetch_add(1, SeqCst);
        Ok(line.len())
    }

    /// Called whenever the queue has run empty, so the report finds room.
    fn flush(&mut self) -> io::Result<()> {
        report_drops();
        Ok(())
    }
}
