//! One of the gateway's ports.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use selvedge_handover as handover;
use selvedge_model::status::ListenerStatus;
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::config::Config;
use crate::gateway::Shared;
use crate::limits;
use crate::worker::Workers;

const BIND_RETRY: Duration = Duration::from_secs(1);
const ACCEPT_RETRY: Duration = Duration::from_millis(50);
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(limits::KEEPALIVE_IDLE)
    .with_interval(limits::KEEPALIVE_INTERVAL)
    .with_retries(limits::KEEPALIVE_PROBES);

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

/// Dropping it closes the port, and leaves its connections open.
pub struct Listener {
    scheme: Scheme,
    address: SocketAddr,
    is_shared: bool,
    /// The port that is bound, or why none is.
    state: watch::Receiver<Result<u16, String>>,
    /// The task is not aborted, since it may hold a client that no worker has taken yet.
    open: DropGuard,
    task: JoinHandle<()>,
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
    pub fn open(scheme: Scheme, port: u16, shared: &Arc<Shared>, workers: &Arc<Workers>) -> Self {
        let host = shared.options.bind;
        let address = SocketAddr::new(host.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), port);
        let (report, state) = watch::channel(Ok(port));
        let try_bind = move || {
            let attempt = inherit_or_bind(&format!("{} {address}", name(scheme)), host, port);
            let state = attempt.as_ref().map(|(_, port)| *port).map_err(|e| explain(address, e));
            match (report.send_replace(state.clone()), state) {
                (_, Ok(port)) => {
                    let address = SocketAddr::new(address.ip(), port);
                    tracing::info!(name = %name(scheme), %address, "listening");
                }
                (Ok(_), Err(error)) => tracing::warn!("gateway: {error}"),
                (Err(_), Err(_)) => {}
            }
            attempt.ok().map(|(listener, _)| listener)
        };
        let runtime = workers.runtime();
        let _entered = runtime.enter();
        let mut bound = try_bind();
        let (shared, workers) = (shared.clone(), workers.clone());
        let closed = CancellationToken::new();
        let open = closed.clone().drop_guard();
        let task = runtime.spawn(async move {
            loop {
                if let Some(listener) = bound {
                    return accept(listener, scheme, &shared, &workers, &closed).await;
                }
                closed.run_until_cancelled(sleep(BIND_RETRY)).await;
                if closed.is_cancelled() {
                    return;
                }
                bound = try_bind().inspect(|_| shared.listeners_changed.notify_one());
            }
        });
        Self { scheme, address, is_shared: false, state, open, task }
    }

    /// One that the node's shared port accepts for.
    pub fn shared(port: u16, shared: &Shared, workers: &Workers) -> Self {
        let host = shared.options.bind.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        Self {
            scheme: Scheme::Https,
            address: SocketAddr::new(host, port),
            is_shared: true,
            state: watch::channel(Ok(port)).1,
            open: CancellationToken::new().drop_guard(),
            task: workers.runtime().spawn(async {}),
        }
    }

    /// Once this returns, every client that it accepted is counted.
    pub async fn close(self) {
        drop(self.open);
        let _ = self.task.await;
    }

    pub fn key(&self) -> (Scheme, u16, bool) {
        (self.scheme, self.address.port(), self.is_shared)
    }

    pub fn status(&self, config: &Config) -> ListenerStatus {
        let state = self.state.borrow().clone();
        let tls_error = config.certificates.error.clone().filter(|_| self.scheme == Scheme::Https);
        ListenerStatus {
            name: name(self.scheme),
            host: self.address.ip().to_string(),
            port: *state.as_ref().unwrap_or(&self.address.port()),
            bound: state.is_ok(),
            address: None,
            routed: false,
            error: state.err().or(tls_error),
        }
    }
}

fn name(scheme: Scheme) -> String {
    format!("gateway-{}", scheme.as_str())
}

/// A listener that outlives a handover, and whose sockets have the options that clients need.
pub fn inherit_or_bind(
    name: &str,
    host: Option<IpAddr>,
    port: u16,
) -> io::Result<(handover::Listener, u16)> {
    let listener = match handover::Listener::inherited(name) {
        Some(listener) => listener,
        None => handover::Listener::new(name, bind(host, port)?),
    };
    let port = listener.local_addr()?.port();
    Ok((listener, port))
}

fn bind(host: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    let open = |host: IpAddr| {
        let address = SocketAddr::new(host, port);
        Socket::new(Domain::for_address(address), Type::STREAM, None).map(|s| (s, address))
    };
    let (socket, address) = match host {
        Some(host) => open(host)?,
        // A kernel without IPv6 refuses the socket itself.
        None => {
            open(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| open(Ipv4Addr::UNSPECIFIED.into()))?
        }
    };
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    // Accepted sockets inherit these two.
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    socket.bind(&address.into())?;
    socket.listen(limits::BACKLOG)?;
    TcpListener::from_std(socket.into())
}

fn explain(address: SocketAddr, error: &io::Error) -> String {
    let advice = match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "grant CAP_NET_BIND_SERVICE, or choose a port above 1023"
        }
        io::ErrorKind::AddrInUse => "free the port, or choose another in the TFRCluster",
        _ => "check the node's --bind address",
    };
    format!("cannot listen on {address}: {error}; {advice}")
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
