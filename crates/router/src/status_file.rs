//! The status of a router in a container, as a file that its agent reads.
//!
//! The router holds a lock on `FILE.lock` for as long as it lives, so a reader can tell a quiet
//! router from a dead one.

use std::convert::Infallible;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use selvedge_model::status::RouterStatus;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::Router;
use crate::files::{MAX_FILE, Stamp, stamp};

/// How often counters and round trips are written.
const REFRESH: Duration = Duration::from_secs(15);
const COALESCE: Duration = Duration::from_millis(100);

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
            let file = File::open(&self.path).ok().map(|file| BufReader::new(file.take(MAX_FILE)));
            let status = file.and_then(|file| serde_json::from_reader(file).ok());
            self.last = Some((now, status.unwrap_or_default()));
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

pub(crate) async fn keep_current(path: &Path, router: &Router) -> Infallible {
    let (mut written, mut is_failing) = (None, false);
    loop {
        let status = router.status().await;
        if written.as_ref() != Some(&status) {
            let outcome = replace(path, &status);
            if let (Err(error), false) = (&outcome, is_failing) {
                warn!("cannot write {}: {error}", path.display());
            }
            is_failing = outcome.is_err();
            written = outcome.ok().map(|()| status);
        }
        let _ = timeout(REFRESH, router.changed()).await;
        sleep(COALESCE).await;
    }
}

fn replace(path: &Path, status: &RouterStatus) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    fs::write(&draft, serde_json::to_vec(status)?)?;
    fs::rename(draft, path)
}
