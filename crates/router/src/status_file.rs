//! The status of a router in a container, as a file that its agent reads.
//!
//! The router holds a lock on `FILE.lock` for as long as it lives, so a reader can tell a quiet
//! router from a dead one. Traces are asked for on `FILE.sock`.

use std::convert::Infallible;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use selvedge_handover::Failure;
use selvedge_model::status::RouterStatus;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::Router;
use crate::files::{MAX_FILE, Stamp, stamp};
use crate::status_socket::answer_probes;

/// How often counters and round trips are written.
const REFRESH: Duration = Duration::from_secs(15);
const COALESCE: Duration = Duration::from_millis(100);
/// How long a handover waits for a write to end.
const WRITE_LIMIT: Duration = Duration::from_secs(20);

/// The right to write the file. A handover takes it, so that no late write replaces the successor's.
#[derive(Clone, Default)]
pub(crate) struct Pen(Arc<Mutex<()>>);

impl Pen {
    pub async fn take(&self) -> Result<OwnedMutexGuard<()>, Failure> {
        let stuck = |_| Failure("the disk has not finished writing the status; try again".into());
        timeout(WRITE_LIMIT, self.0.clone().lock_owned()).await.map_err(stuck)
    }
}

pub struct StatusReader {
    path: PathBuf,
    last: Option<(Stamp, RouterStatus)>,
}

impl StatusReader {
    pub fn new(path: PathBuf) -> Self {
        Self { path, last: None }
    }

    /// Absent unless a router is running on this file.
    pub fn read(&mut self) -> Option<&RouterStatus> {
        let lock = File::open(self.path.with_added_extension("lock")).ok()?;
        if !matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)) {
            return None;
        }
        let now = stamp(&self.path);
        if self.last.as_ref().is_none_or(|(seen, _)| *seen != now) {
            self.last = Some((now, read(&self.path).unwrap_or_default()));
        }
        self.last.as_ref().map(|(_, status)| status)
    }
}

/// Takes the lock, and removes what an earlier router left. A reader holds it only for an instant.
pub(crate) async fn claim(path: &Path) -> io::Result<File> {
    let lock = File::create(path.with_added_extension("lock"))?;
    for _ in 0..20 {
        if lock.try_lock().is_ok() {
            // There is none at the first start.
            let _ = fs::remove_file(path);
            return Ok(lock);
        }
        sleep(COALESCE).await;
    }
    Err(io::Error::other("another router is writing its status there"))
}

/// `handover_error` is what only the owner of the router knows.
pub(crate) async fn keep_current(
    path: &Path,
    router: &Router,
    pen: Pen,
    handover_error: watch::Receiver<Option<String>>,
) -> Infallible {
    tokio::select! {
        // So the socket is there by the time that the file is.
        biased;
        never = answer_probes(path, router) => never,
        never = write_status(path, router, pen, handover_error) => never,
    }
}

async fn write_status(
    path: &Path,
    router: &Router,
    pen: Pen,
    mut handover_error: watch::Receiver<Option<String>>,
) -> Infallible {
    let (mut written, mut is_failing) = (None, false);
    loop {
        let mut status = router.status().await;
        status.handover_error.clone_from(&handover_error.borrow_and_update());
        if written.as_ref() != Some(&status) {
            let (pen, file, content) =
                (pen.0.clone().lock_owned().await, path.to_owned(), status.clone());
            // On this thread, a slow disk would delay the next change of config or policy.
            let write = tokio::task::spawn_blocking(move || {
                let _held = pen;
                replace(&file, &content)
            });
            let outcome = write.await.map_err(io::Error::other).flatten();
            if let (Err(error), false) = (&outcome, is_failing) {
                warn!("cannot write {}: {error}", path.display());
            }
            is_failing = outcome.is_err();
            written = outcome.ok().map(|()| status);
        }
        tokio::select! {
            () = sleep(REFRESH) => {}
            () = router.changed() => {}
            Ok(()) = handover_error.changed() => {}
        }
        sleep(COALESCE).await;
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_reader(BufReader::new(File::open(path).ok()?.take(MAX_FILE))).ok()
}

fn replace(path: &Path, content: &impl Serialize) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    // The other side can write here too, so a link that it left must not be followed.
    let _ = fs::remove_file(&draft);
    File::create_new(&draft)?.write_all(&serde_json::to_vec(content)?)?;
    fs::rename(draft, path)
}
