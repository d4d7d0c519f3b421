//! A hub's one port for links, the controller and the gateway. It reads each client's TLS hello,
//! and decrypts nothing. It has a thread of its own, on which its links shake hands too.

mod hello;
mod lobby;
mod passage;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use lobby::Lobby;
pub use lobby::Sharers;
pub use passage::Passage;
use selvedge_gateway::{Carried, Port};
use selvedge_handover::Listener;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{sleep, timeout};
use tokio_util::sync::DropGuard;
use tokio_util::task::TaskTracker;

const NAME: &str = "shared-port";
const BIND_RETRY: Duration = Duration::from_millis(250);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
/// WebSockets that the gateway has opened, and this thread has yet to take.
const CARRIED_BACKLOG: usize = 1024;

/// Dropping it closes the port, and the connections that it has passed to the controller.
pub struct SharedPort {
    pub port: u16,
    sharers: Arc<ArcSwap<Sharers>>,
    carried: mpsc::Sender<Carried>,
    passed: TaskTracker,
    accepting: JoinHandle<()>,
    _runtime: DropGuard,
}

impl SharedPort {
    /// A port that cannot be bound is no error: it shows in the router's status, and is tried again.
    pub fn open(host: Option<IpAddr>, port: u16, sharers: Sharers) -> io::Result<Self> {
        let (runtime, running) = selvedge_router::runtime::start(NAME)?;
        let (_entered, router) = (runtime.enter(), sharers.router.clone());
        let bound = Port { name: NAME, host, number: port }
            .listen(BIND_RETRY, move |status| router.show_shared_port(Some(status)));
        let (sharers, passed) = (Arc::new(ArcSwap::from_pointee(sharers)), TaskTracker::new());
        let lobby = Lobby::new(sharers.clone(), passed.clone());
        let (carried, arrivals) = mpsc::channel(CARRIED_BACKLOG);
        let accepting = runtime.spawn(async move { accept(bound.await, arrivals, lobby).await });
        Ok(Self { port, sharers, carried, passed, accepting, _runtime: running })
    }

    pub fn set_sharers(&self, sharers: Sharers) {
        self.sharers.store(Arc::new(sharers));
    }

    /// Where the gateway sends what comes in a WebSocket.
    pub fn carried(&self) -> mpsc::Sender<Carried> {
        self.carried.clone()
    }

    /// Once this returns, the port is free.
    pub async fn stop_accepting(&mut self) {
        self.accepting.abort();
        if !self.passed.is_closed() {
            self.passed.close();
            let _ = (&mut self.accepting).await;
        }
    }

    /// Gives requests to the controller `limit` to end.
    pub async fn close(mut self, limit: Duration) {
        self.stop_accepting().await;
        let _ = timeout(limit, self.passed.wait()).await;
    }
}

async fn accept(listener: Listener, mut arrivals: mpsc::Receiver<Carried>, mut lobby: Lobby) {
    loop {
        let arrived = tokio::select! {
            accepted = listener.accept() => accepted.map(|(socket, from)| (socket, from, false)),
            Some(Carried { socket, from }) = arrivals.recv() => {
                TcpStream::from_std(socket).map(|socket| (socket, (from, 0).into(), true))
            }
        };
        match arrived {
            Ok((socket, from, is_carried)) => {
                lobby.admit(socket, (from.ip().to_canonical(), from.port()).into(), is_carried);
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(_) => {
                lobby.waiting.make_room();
                sleep(ACCEPT_RETRY).await;
            }
        }
        // A fleet that returns all at once must wait in the kernel's backlog. If it were accepted,
        // each new handshake would push out a half-done one.
        yield_now().await;
    }
}
