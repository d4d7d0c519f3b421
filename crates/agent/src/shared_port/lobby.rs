//! Clients of the shared port, from their arrival until each is someone else's.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::TryFutureExt;
use parking_lot::Mutex;
use selvedge_gateway::Door;
use selvedge_router::{Crowd, LogLimit, Router};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::Passage;
use super::hello::{self, Wish};

/// From the connection to the last byte of the hello. It leaves a stalled client the time to try
/// smaller segments.
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// Hellos and link handshakes.
const MAX_WAITING: usize = 4096;
/// Each takes one of the 28,000 ports from which Linux dials one address.
const MAX_PASSED: usize = 24_576;

/// Those among whom the port is shared.
pub struct Sharers {
    pub router: Router,
    /// The SSL profile of the router's link ports.
    pub profile: String,
    pub gateway: Option<Door>,
    pub controller: Passage,
}

pub struct Lobby {
    sharers: Arc<ArcSwap<Sharers>>,
    pub waiting: Crowd,
    passed: Arc<Passed>,
}

/// Connections that lead to the controller.
struct Passed {
    crowd: Mutex<Crowd>,
    tracker: TaskTracker,
    log: LogLimit,
}

impl Lobby {
    pub fn new(sharers: Arc<ArcSwap<Sharers>>, tracker: TaskTracker) -> Self {
        let passed = Passed { crowd: Mutex::default(), tracker, log: LogLimit::default() };
        Self { sharers, waiting: Crowd::default(), passed: passed.into() }
    }

    /// `is_carried` says that it has come in a WebSocket, and so through the gateway already.
    pub fn admit(&mut self, socket: TcpStream, from: SocketAddr, is_carried: bool) {
        let (sharers, passed) = (self.sharers.clone(), self.passed.clone());
        let limit = Crowd::limit_for(&socket, MAX_WAITING);
        let direct = async move {
            let wish = timeout(HELLO_TIMEOUT, hello::read(&socket)).await??;
            let sharers = sharers.load_full();
            let gateway = sharers.gateway.as_ref().filter(|_| !is_carried);
            match (wish, gateway) {
                (Wish::Link, _) => {
                    let Sharers { router, profile, .. } = &*sharers;
                    Box::pin(router.accept_link(socket.into_std()?, from, profile.clone())).await;
                }
                (Wish::Web(host), Some(gateway)) if gateway.serves(&host) => {
                    gateway.admit(socket.into_std()?, from.ip()).await;
                }
                _ => passed.add(sharers.controller.clone(), socket, from.ip()),
            }
            io::Result::Ok(())
        };
        let note = move |error| tracing::debug!(%from, "the shared port dropped a client: {error}");
        self.waiting.add(tokio::spawn(direct.unwrap_or_else(note)), limit);
    }
}

impl Passed {
    fn add(self: Arc<Self>, passage: Passage, socket: TcpStream, from: IpAddr) {
        let (this, limit) = (self.clone(), Crowd::limit_for(&socket, MAX_PASSED));
        let note = move |error: io::Error| {
            if error.kind() == io::ErrorKind::Other && this.log.allows() {
                tracing::warn!("the shared port cannot pass clients to the controller: {error}");
            }
        };
        let task = self.tracker.spawn(passage.carry(socket, from).unwrap_or_else(note));
        if self.crowd.lock().add(task, limit) && self.log.allows() {
            tracing::warn!(
                "the shared port has too many of the controller's clients, and closes the oldest; raise the limit on open files, or add a hub"
            );
        }
    }
}
