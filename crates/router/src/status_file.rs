//! The status of a router in a container, as a file that its agent reads.
//!
//! The router holds a lock on `FILE.lock` for as long as it lives, so a reader can tell a quiet
//! router from a dead one. For a trace, the agent writes a numbered address into `FILE.ask`, and
//! the router writes what it saw into `FILE.answer`.

use std::convert::Infallible;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use selvedge_model::ids::Address;
use selvedge_model::status::{Probe, RouterStatus};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::Router;
use crate::files::{MAX_FILE, Stamp, stamp};
use crate::plane::PROBE_LIMIT;

/// How often counters and round trips are written.
const REFRESH: Duration = Duration::from_secs(15);
const COALESCE: Duration = Duration::from_millis(100);
const ASK_POLL: Duration = Duration::from_millis(500);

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

/// Has the router whose status is at `path` try one connection. One caller at a time.
pub async fn probe_through_file(path: &Path, address: &Address) -> Probe {
    let number = fastrand::u32(..);
    if let Err(error) = replace(&path.with_added_extension("ask"), &(number, address)) {
        return Probe::failed(format!("cannot ask the router's container: {error}"));
    }
    let answer = async {
        loop {
            sleep(COALESCE).await;
            match read::<(u32, Probe)>(&path.with_added_extension("answer")) {
                Some((answered, probe)) if answered == number => return probe,
                _ => {}
            }
        }
    };
    let answer = timeout(PROBE_LIMIT + 4 * ASK_POLL, answer).await;
    answer.unwrap_or_else(|_| Probe::failed("the router's container did not answer"))
}

/// Takes the lock, and removes what an earlier router left. A reader holds it only for an instant.
pub(crate) async fn claim(path: &Path) -> io::Result<File> {
    let lock = File::create(path.with_added_extension("lock"))?;
    for _ in 0..20 {
        if lock.try_lock().is_ok() {
            // There is none at the first start.
            let _ = fs::remove_file(path);
            let _ = fs::remove_file(path.with_added_extension("ask"));
            return Ok(lock);
        }
        sleep(COALESCE).await;
    }
    Err(io::Error::other("another router is writing its status there"))
}

pub(crate) async fn keep_current(path: &Path, router: &Router) -> Infallible {
    tokio::select! {
        never = write_status(path, router) => never,
        never = answer_probes(path, router) => never,
    }
}

async fn answer_probes(path: &Path, router: &Router) -> Infallible {
    let (ask, mut answered) = (path.with_added_extension("ask"), None);
    loop {
        sleep(ASK_POLL).await;
        if let Some((number, address)) = read::<(u32, Address)>(&ask)
            && answered.replace(number) != Some(number)
        {
            let answer = (number, router.probe(&address).await);
            if let Err(error) = replace(&path.with_added_extension("answer"), &answer) {
                warn!("cannot answer a trace beside {}: {error}", path.display());
            }
        }
    }
}

async fn write_status(path: &Path, router: &Router) -> Infallible {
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
