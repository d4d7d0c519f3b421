//! Listening sockets that pass from each process to its successor, and so never close.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

// Like the ports themselves, these belong to the process.
static OPEN: Mutex<Vec<(String, Weak<TcpListener>)>> = Mutex::new(Vec::new());
static INHERITED: Mutex<BTreeMap<String, OwnedFd>> = Mutex::new(BTreeMap::new());
/// Set in a successor, and cancelled at the commit.
static HELD: OnceLock<CancellationToken> = OnceLock::new();

/// A TCP listener that is a part of every offer for as long as it lives.
#[derive(Debug)]
pub struct Listener(Arc<TcpListener>);

impl Listener {
    /// `name` says what it is for and where it was asked to listen, the same in every release.
    pub fn new(name: &str, listener: TcpListener) -> Self {
        let (listener, mut open) = (Arc::new(listener), OPEN.lock());
        open.retain(|(_, listener)| listener.strong_count() > 0);
        open.push((name.to_owned(), Arc::downgrade(&listener)));
        Self(listener)
    }

    /// The predecessor's listener of this name. Ask before the commit, and inside the runtime that
    /// will accept.
    pub fn inherited(name: &str) -> Option<Self> {
        let socket = INHERITED.lock().remove(name)?;
        Some(Self::new(name, TcpListener::from_std(socket.into()).ok()?))
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        in_charge().await;
        self.0.accept().await
    }
}

/// Resolves at once, unless this process has had an offer and no commit yet.
pub async fn in_charge() {
    if let Some(held) = HELD.get().filter(|held| !held.is_cancelled()) {
        held.cancelled().await;
    }
}

pub(crate) fn duplicate_all() -> io::Result<(Vec<String>, Vec<OwnedFd>)> {
    let open = OPEN.lock();
    let alive = open.iter().filter_map(|(name, listener)| Some((name, listener.upgrade()?)));
    alive.map(|(name, it)| Ok((name.clone(), it.as_fd().try_clone_to_owned()?))).collect()
}

pub(crate) fn inherit(listeners: impl Iterator<Item = (String, OwnedFd)>) {
    HELD.get_or_init(CancellationToken::new);
    INHERITED.lock().extend(listeners);
}

/// Also closes the ports that this process has no use for.
pub(crate) fn begin_accepting() {
    INHERITED.lock().clear();
    HELD.get().into_iter().for_each(CancellationToken::cancel);
}
