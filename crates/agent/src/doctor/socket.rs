//! The socket on which a running agent is asked. A connection is the question; the answer is one
//! byte at once, and then the findings as JSON. Only the directory's owner can reach it.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use super::{Agent, Finding, check};
use crate::directory::Directory;

const NAME: &str = "doctor.sock";
const GREETING_LIMIT: Duration = Duration::from_secs(20);
const ANSWER_LIMIT: Duration = Duration::from_secs(45);
const MAX_ANSWER_BYTES: u64 = 1 << 20;
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

/// A socket's path may have only about 100 bytes, so it goes through the open directory.
struct Place {
    path: PathBuf,
    _directory: File,
}

impl Place {
    fn new(directory: &Path) -> io::Result<Self> {
        let directory = File::open(directory)?;
        let path = format!("/proc/self/fd/{}/{NAME}", directory.as_raw_fd()).into();
        Ok(Self { path, _directory: directory })
    }
}

pub async fn ask(directory: &Path) -> Result<Vec<Finding>, String> {
    let connected = async { UnixStream::connect(&Place::new(directory)?.path).await }.await;
    let mut socket = connected.map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => "it is not running".into(),
        _ => format!("it cannot be asked: {error}"),
    })?;
    let stuck = || "it is running, but does not answer; restart it".to_owned();
    timeout(GREETING_LIMIT, socket.read_u8()).await.ok().and_then(Result::ok).ok_or_else(stuck)?;
    let mut answer = Vec::new();
    let _ = timeout(ANSWER_LIMIT, socket.take(MAX_ANSWER_BYTES).read_to_end(&mut answer)).await;
    serde_json::from_slice(&answer).map_err(|_| stuck())
}

/// An agent that cannot make the socket, as on a read-only disk, runs without it.
pub async fn answer(directory: &Directory, agent: Agent<'_>) -> Infallible {
    let bound = Place::new(directory.path()).and_then(|place| {
        // The directory's lock is ours, so whoever left this is gone.
        let _ = fs::remove_file(&place.path);
        UnixListener::bind(&place.path)
    });
    let listener = match bound {
        Ok(listener) => listener,
        Err(error) => {
            tracing::warn!(
                "`selvedge doctor` will not find this agent: cannot make {NAME}: {error}"
            );
            return std::future::pending().await;
        }
    };
    loop {
        let Ok((mut socket, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let examination = Box::pin(async {
            socket.write_u8(b'\n').await?;
            let running = format!("running, release {}", env!("CARGO_PKG_VERSION"));
            let mut findings = vec![Finding::ok("agent", running)];
            findings.extend(check(directory, Some(agent), agent.options.bind).await);
            socket.write_all(&serde_json::to_vec(&findings)?).await
        });
        // The asker sees for itself that no answer came.
        let _ = timeout(ANSWER_LIMIT, examination).await;
    }
}
