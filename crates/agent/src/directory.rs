//! The agent's directory: `lock`, `identity`, `plan`, `controllers`, `authorities`, `doctor.sock`,
//! `joining`, `join-failure`, `certs/` for the node's own clients, and `workloads/` for its containers.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use selvedge_model::node_plan::NodePlan;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;

use crate::attempt::Attempt;
use crate::envelope::{self, Unreadable};
use crate::files;
use crate::identity::Identity;

const IDENTITY: &str = "identity";
const PLAN: &str = "plan";
const CONTROLLERS: &str = "controllers";
const AUTHORITIES: &str = "authorities";
const JOINING: &str = "joining";
const JOIN_FAILURE: &str = "join-failure";
const CERTIFICATES: &str = "certs";
/// How the names of the credentials meant for a node's own programs begin.
const CLIENT_PROFILE: &str = "router-local-agent-";
const LOCK_WAIT: Duration = Duration::from_secs(3);
const LOCK_RETRY: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("another agent is running from {0}; stop it, or give this one its own --data-dir")]
    InUse(PathBuf),
    #[error("{0} belongs to another user; run this as that user, or with sudo")]
    NotOwner(PathBuf),
    #[error("cannot use {path}: {cause}; a new invite, given to --join, replaces it")]
    Identity { path: PathBuf, cause: Unreadable },
    #[error("cannot use {path}: {cause}; nothing is allowed until the controller sends a plan")]
    Plan { path: PathBuf, cause: Unreadable },
}

/// It stays locked while any clone lives, here or in a successor.
#[derive(Clone)]
pub struct Directory {
    path: PathBuf,
    lock: Option<Arc<File>>,
    writes: TaskTracker,
}

impl Directory {
    fn new(path: &Path, lock: Option<File>) -> Self {
        let writes = TaskTracker::new();
        // A closed one still takes tasks, and can be waited for whenever it has none.
        writes.close();
        Self { path: path.to_owned(), lock: lock.map(Arc::new), writes }
    }

    /// Waits a moment for an agent that is stopping.
    pub async fn lock(path: &Path) -> Result<Self, Error> {
        files::create_private_dir(path).map_err(failed("create", path))?;
        let lock_path = path.join("lock");
        // Opened for reading if it exists, so that a node still starts on a disk gone read-only.
        let lock = File::open(&lock_path).or_else(|_| File::create(&lock_path));
        let lock = lock.map_err(failed("create", &lock_path))?;
        let deadline = Instant::now() + LOCK_WAIT;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Self::new(path, Some(lock))),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    sleep(LOCK_RETRY).await
                }
                Err(TryLockError::WouldBlock) => return Err(Error::InUse(path.to_owned())),
                Err(TryLockError::Error(cause)) => return Err(failed("lock", &lock_path)(cause)),
            }
        }
    }

    /// `lock` is what a predecessor's [`Directory::duplicate_lock`] gave.
    pub fn inherit(path: &Path, lock: Option<OwnedFd>) -> Self {
        Self::new(path, lock.map(File::from))
    }

    pub fn duplicate_lock(&self) -> Result<Option<OwnedFd>, Error> {
        let duplicate = self.lock.as_ref().map(|lock| lock.try_clone().map(OwnedFd::from));
        duplicate.transpose().map_err(failed("pass on the lock of", &self.path))
    }

    /// For reading only, whether or not an agent is running from it.
    pub fn inspect(path: &Path) -> Result<Self, Error> {
        match fs::read_dir(path) {
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                Err(Error::NotOwner(path.to_owned()))
            }
            listing => {
                unless_absent(listing).map(|_| Self::new(path, None)).map_err(failed("read", path))
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Runs `write` on another thread, so that a slow disk delays no plan.
    pub async fn in_background(
        &self,
        write: impl FnOnce(&Self) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let directory = self.clone();
        let written = self.writes.spawn_blocking(move || write(&directory)).await;
        written.map_err(|error| failed("write to", &self.path)(io::Error::other(error)))?
    }

    /// Resolves when no write of [`Directory::in_background`] is going.
    pub async fn idle(&self) {
        self.writes.wait().await;
    }

    pub fn check_writable(&self) -> Result<(), Error> {
        // A full disk still has room for an empty file.
        let write = |mut file: File| file.write_all(&[b'\n'; 16 << 10]).and(file.sync_all());
        tempfile::tempfile_in(&self.path).and_then(write).map_err(failed("write to", &self.path))
    }

    pub fn identity(&self) -> Result<Option<Identity>, Error> {
        self.read(IDENTITY, |path, cause| Error::Identity { path, cause })
    }

    pub fn keep_identity(&self, identity: &Identity) -> Result<(), Error> {
        self.write(IDENTITY, serde_json::json!(identity).to_string().as_bytes())?;
        // They are read only until the join has succeeded.
        for name in [JOINING, JOIN_FAILURE] {
            let _ = fs::remove_file(self.path.join(name));
        }
        Ok(())
    }

    /// The join that was begun last, and has not succeeded.
    pub fn attempt(&self) -> Option<Attempt> {
        self.read(JOINING, |path, cause| Error::Identity { path, cause }).ok().flatten()
    }

    pub fn keep_attempt(&self, attempt: &Attempt) -> Result<(), Error> {
        self.write(JOINING, serde_json::json!(attempt).to_string().as_bytes())
    }

    /// Why the last join ended the agent.
    pub fn join_failure(&self) -> Option<String> {
        self.list(JOIN_FAILURE).pop()
    }

    pub fn keep_join_failure(&self, cause: &str) -> Result<(), Error> {
        self.write(JOIN_FAILURE, serde_json::json!([cause]).to_string().as_bytes())
    }

    /// The controller's URLs. None if the file is unusable, since the next poll replaces it.
    pub fn controllers(&self) -> Vec<String> {
        self.list(CONTROLLERS)
    }

    /// The fingerprints that have replaced the invite's. None until the controller's root changes.
    pub fn authorities(&self) -> Vec<String> {
        self.list(AUTHORITIES)
    }

    pub fn keep_authorities(&self, fingerprints: &[String]) -> Result<(), Error> {
        self.write(AUTHORITIES, serde_json::json!(fingerprints).to_string().as_bytes())
    }

    pub fn keep_controllers(&self, urls: &[String]) -> Result<(), Error> {
        self.write(CONTROLLERS, serde_json::json!(urls).to_string().as_bytes())
    }

    pub fn plan(&self) -> Result<Option<NodePlan>, Error> {
        self.read(PLAN, |path, cause| Error::Plan { path, cause })
    }

    /// For a process that no longer holds the directory at `path`: the plan there and its time, unless
    /// that is `seen`. The plan is absent if it is gone or unreadable.
    pub fn changed_plan(
        path: &Path,
        seen: Option<SystemTime>,
    ) -> Option<(SystemTime, Option<NodePlan>)> {
        let modified = fs::metadata(path.join(PLAN)).and_then(|file| file.modified());
        let modified = modified.unwrap_or(SystemTime::UNIX_EPOCH);
        (Some(modified) != seen).then(|| (modified, Self::new(path, None).plan().ok().flatten()))
    }

    /// A node that has left the fleet has none.
    pub fn has_plan(&self) -> bool {
        self.path.join(PLAN).exists()
    }

    pub fn keep_plan(&self, plan: &NodePlan) -> Result<(), Error> {
        for (name, credentials) in &plan.credentials {
            if name.starts_with(CLIENT_PROFILE) && !name.contains('/') {
                let path = self.path.join(CERTIFICATES).join(name);
                files::write_credentials(&path, credentials).map_err(failed("write", &path))?;
            }
        }
        let text = serde_json::to_vec(plan).map_err(io::Error::from);
        self.write(PLAN, &text.map_err(failed("write to", &self.path))?)
    }

    pub fn forget_plan(&self) -> Result<(), Error> {
        let (plan, certificates) = (self.path.join(PLAN), self.path.join(CERTIFICATES));
        unless_absent(fs::remove_file(&plan)).map_err(failed("remove", &plan))?;
        unless_absent(fs::remove_dir_all(&certificates))
            .map_err(failed("remove", &certificates))?;
        Ok(())
    }

    fn list(&self, name: &str) -> Vec<String> {
        let file = fs::read(self.path.join(name)).unwrap_or_default();
        serde_json::from_slice(envelope::open(&file).unwrap_or_default()).unwrap_or_default()
    }

    fn read<T: DeserializeOwned>(
        &self,
        name: &str,
        unreadable: fn(PathBuf, Unreadable) -> Error,
    ) -> Result<Option<T>, Error> {
        let path = self.path.join(name);
        let file = unless_absent(fs::read(&path)).map_err(failed("read", &path))?;
        let parse = |file: Vec<u8>| {
            serde_json::from_slice(envelope::open(&file)?).map_err(|_| Unreadable::Damaged)
        };
        file.map(parse).transpose().map_err(|cause| unreadable(path, cause))
    }

    fn write(&self, name: &str, content: &[u8]) -> Result<(), Error> {
        let path = self.path.join(name);
        files::write_private(&path, &envelope::seal(content)).map_err(failed("write", &path))
    }
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { action, path: path.to_owned(), cause }
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
