//! Clients of the shared port, from their arrival until each is someone else's.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use rustix::process::{Resource, getrlimit};
use selvedge_gateway::Door;
use selvedge_router::{LogLimit, Router, is_from_reserve};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::Passage;
use super::hello::{self, Wish};

/// From the connection to the last byte of the hello. It leaves a stalled client the time to try
/// smaller segments.
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// Past this many hellos and link handshakes the oldest is dropped, so slow clients shut nobody out.
const MAX_WAITING: u64 = 4096;
const MAX_PASSED: u64 = 65_536;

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
    /// Connections that lead to the controller.
    passed: TaskTracker,
    waiting: VecDeque<JoinHandle<()>>,
    log: Arc<LogLimit>,
}

/// An eighth of the open files, or `most`. Clients that nobody knows yet must leave the rest alone.
fn share(most: u64) -> usize {
    getrlimit(Resource::Nofile).current.map_or(most, |limit| most.min(limit / 8)) as usize
}

impl Lobby {
    pub fn new(sharers: Arc<ArcSwap<Sharers>>, passed: TaskTracker) -> Self {
        Self { sharers, passed, waiting: VecDeque::new(), log: Arc::default() }
    }

    /// `is_carried` says that it has come in a WebSocket, and so through the gateway already.
    pub fn admit(&mut self, socket: TcpStream, from: SocketAddr, is_carried: bool) {
        while self.waiting.pop_front_if(|task| task.is_finished()).is_some() {}
        if self.waiting.len() >= share(MAX_WAITING) || is_from_reserve(&socket) {
            self.drop_oldest();
        }
        let (sharers, passed, log) = (self.sharers.clone(), self.passed.clone(), self.log.clone());
        self.waiting.push_back(tokio::spawn(async move {
            let direct = async {
                let wish = timeout(HELLO_TIMEOUT, hello::read(&socket)).await??;
                let sharers = sharers.load_full();
                let gateway = sharers.gateway.as_ref().filter(|_| !is_carried);
                match (wish, gateway) {
                    (Wish::Link, _) => {
                        let Sharers { router, profile, .. } = &*sharers;
                        Box::pin(router.accept_link(socket.into_std()?, from, profile.clone()))
                            .await;
                    }
                    (Wish::Web(host), Some(gateway)) if gateway.serves(&host) => {
                        gateway.admit(socket.into_std()?, from.ip()).await;
                    }
                    _ => pass_on(&sharers.controller, &passed, log, socket, from),
                }
                io::Result::Ok(())
            };
            if let Err(error) = direct.await {
                tracing::debug!(%from, "the shared port dropped a client: {error}");
            }
        }));
    }

    pub fn drop_oldest(&mut self) {
        // Only here is the whole queue read, and then it is full of clients that are still waiting.
        self.waiting.retain(|task| !task.is_finished());
        let is_crowded = self.waiting.len() >= share(MAX_WAITING) * 7 / 8;
        let count = if is_crowded { self.waiting.len().div_ceil(8) } else { 0 };
        self.waiting.drain(..count).for_each(|task| task.abort());
    }
}

fn pass_on(
    passage: &Passage,
    passed: &TaskTracker,
    log: Arc<LogLimit>,
    socket: TcpStream,
    from: SocketAddr,
) {
    let limit = share(MAX_PASSED);
    if passed.len() >= limit || is_from_reserve(&socket) {
        if log.allows() {
            tracing::warn!(
                limit,
                "the shared port turns the controller's clients away; raise the limit on open files"
            );
        }
        return;
    }
    let carrying = passage.clone().carry(socket, from.ip());
    passed.spawn(async move {
        match carrying.await {
            Err(error) if error.kind() == io::ErrorKind::Other && log.allows() => {
                tracing::warn!("the shared port cannot pass clients to the controller: {error}");
            }
            _ => {}
        }
    });
}
