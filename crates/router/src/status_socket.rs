//! The socket beside a router's status file, on which its agent asks for a trace.
//!
//! The question is an address, and the answer is what the router saw, as JSON. Each is all that
//! its side sends.

use std::convert::Infallible;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt;
use rustix::fs::{Mode, OFlags};
use selvedge_link::limits::MAX_TEXT;
use selvedge_model::api::MAX_ORDERS_PER_NODE;
use selvedge_model::ids::Address;
use selvedge_model::status::Probe;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::Router;
use crate::plane::PROBE_LIMIT;

const EXCHANGE_LIMIT: Duration = PROBE_LIMIT.saturating_add(Duration::from_secs(2));
const MAX_ANSWER: u64 = 1 << 20;
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

/// Has the router whose status is at `path` try one connection.
pub async fn probe_through_socket(path: &Path, address: &Address) -> Probe {
    match timeout(EXCHANGE_LIMIT, ask(&path.with_added_extension("sock"), address)).await {
        Ok(Ok(probe)) => probe,
        Ok(Err(error)) => Probe::failed(format!(
            "cannot ask the router's container: {error}; check that its image is as new as the agent"
        )),
        Err(_) => Probe::failed("the router's container did not answer"),
    }
}

/// A router that cannot make the socket runs without it.
pub(crate) async fn answer_probes(path: &Path, router: &Router) -> Infallible {
    match bind(&path.with_added_extension("sock")) {
        Ok(listener) => {
            let accepted = futures_util::stream::poll_fn(|cx| listener.poll_accept(cx).map(Some));
            let serve = async |accepted: io::Result<(UnixStream, _)>| match accepted {
                // The asker sees for itself that no answer came.
                Ok((socket, _)) => drop(timeout(EXCHANGE_LIMIT, answer(socket, router)).await),
                Err(_) => sleep(ACCEPT_PAUSE).await,
            };
            accepted.for_each_concurrent(MAX_ORDERS_PER_NODE, serve).await;
        }
        Err(error) => warn!("traces will fail: cannot listen beside {}: {error}", path.display()),
    }
    std::future::pending().await
}

async fn ask(path: &Path, address: &Address) -> io::Result<Probe> {
    // The container can write here, so a link that it left must not be followed.
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if !file.metadata()?.file_type().is_socket() {
        return Err(io::Error::other("its socket has been replaced"));
    }
    let mut socket = UnixStream::connect(short_path(&file)).await?;
    socket.write_all(address.as_str().as_bytes()).await?;
    socket.shutdown().await?;
    let mut answer = Vec::new();
    socket.take(MAX_ANSWER).read_to_end(&mut answer).await?;
    Ok(serde_json::from_slice(&answer)?)
}

async fn answer(mut socket: UnixStream, router: &Router) -> io::Result<()> {
    let mut address = String::new();
    (&mut socket).take(MAX_TEXT as u64).read_to_string(&mut address).await?;
    socket.write_all(&serde_json::to_vec(&router.probe(&address.into()).await)?).await
}

fn bind(path: &Path) -> io::Result<UnixListener> {
    let directory = File::open(std::path::absolute(path)?.parent().unwrap_or(path))?;
    let path = short_path(&directory).join(path.file_name().unwrap_or_default());
    // The status file's lock is ours, so whoever left this is gone or has handed over.
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path)?;
    // The agent is another user. Whoever may write in the directory may ask, and nobody else.
    let writers = directory.metadata()?.permissions().mode() & 0o022;
    fs::set_permissions(&path, Permissions::from_mode(0o600 | writers))?;
    Ok(listener)
}

/// A socket's path may have only about 100 bytes.
fn short_path(open: &File) -> PathBuf {
    format!("/proc/self/fd/{}", open.as_raw_fd()).into()
}
