//! One of the gateway's ports.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use selvedge_handover as handover;
use selvedge_model::status::ListenerStatus;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Port;
use crate::config::Config;
use crate::gateway::Shared;
use crate::worker::Workers;

const BIND_RETRY: Duration = Duration::from_secs(1);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scheme {
    Http,
    Https,
}

/// A client connection on its way to a worker.
pub struct Accepted {
    pub stream: std::net::TcpStream,
    pub peer: IpAddr,
    pub scheme: Scheme,
    pub counted: TaskTrackerToken,
}

/// The scheme, the port, and whether that is the node's shared port.
type Key = (Scheme, u16, bool);

/// Dropping it closes the port, and leaves its connections open.
pub struct Listener {
    scheme: Scheme,
    number: u16,
    status: watch::Receiver<ListenerStatus>,
    /// Absent if the node's shared port accepts for it. The task is not aborted, since it may hold
    /// a client that no worker has taken yet.
    accepting: Option<(DropGuard, JoinHandle<()>)>,
}

impl Scheme {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }
}

impl Listener {
    /// The first attempt to bind is made before this returns.
    pub fn open(key: Key, shared: &Arc<Shared>, workers: &Arc<Workers>) -> Self {
        let (scheme, number, is_shared) = key;
        let name = if scheme == Scheme::Http { "gateway-http" } else { "gateway-https" };
        let port = Port { name, host: shared.options.bind, number };
        let (report, status) = watch::channel(port.status(Ok(number)));
        let accepting = (!is_shared).then(|| {
            let (runtime, told) = (workers.runtime(), shared.clone());
            let _entered = runtime.enter();
            let bound = port.listen(BIND_RETRY, move |status| {
                report.send_replace(status);
                told.listeners_changed.notify_one();
            });
            let (shared, workers) = (shared.clone(), workers.clone());
            let closed = CancellationToken::new();
            let open = closed.clone().drop_guard();
            let task = runtime.spawn(async move {
                if let Some(listener) = closed.run_until_cancelled(bound).await {
                    accept(listener, scheme, &shared, &workers, &closed).await;
                }
            });
            (open, task)
        });
        Self { scheme, number, status, accepting }
    }

    /// Once this returns, every client that it accepted is counted.
    pub async fn close(self) {
        if let Some((open, task)) = self.accepting {
            drop(open);
            let _ = task.await;
        }
    }

    pub fn key(&self) -> Key {
        (self.scheme, self.number, self.accepting.is_none())
    }

    pub fn status(&self, config: &Config) -> ListenerStatus {
        let status = self.status.borrow().clone();
        let tls_error = config.certificates.error.clone().filter(|_| self.scheme == Scheme::Https);
        ListenerStatus { error: status.error.or(tls_error), ..status }
    }
}

async fn accept(
    listener: handover::Listener,
    scheme: Scheme,
    shared: &Shared,
    workers: &Workers,
    closed: &CancellationToken,
) {
    while let Some(accepted) = closed.run_until_cancelled(listener.accept()).await {
        match accepted.and_then(|(stream, peer)| Ok((stream.into_std()?, peer))) {
            Ok((stream, peer)) => take_in(stream, peer.ip(), scheme, shared, workers).await,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                turn_away(shared, format_args!("{error}; check the limit on open files"));
                workers.evict().await;
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

pub async fn take_in(
    stream: std::net::TcpStream,
    peer: IpAddr,
    scheme: Scheme,
    shared: &Shared,
    workers: &Workers,
) {
    let limit = shared.options.max_connections;
    if shared.connections.len() >= limit && !workers.evict().await {
        let advice = "raise the limit on open files, or add a gateway node";
        return turn_away(shared, format_args!("all {limit} connections are busy; {advice}"));
    }
    let (peer, counted) = (peer.to_canonical(), shared.connections.token());
    workers.assign(Accepted { stream, peer, scheme, counted }).await;
}

fn turn_away(shared: &Shared, cause: std::fmt::Arguments<'_>) {
    if shared.refusals.allows() {
        tracing::warn!("gateway: turning clients away: {cause}");
    }
}
