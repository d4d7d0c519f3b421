//! TLS connections to the controller, by whichever way leads there.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Uri;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use selvedge_model::api::DEFAULT_PORT;
use selvedge_model::ids::loopback_address;
use selvedge_model::node_plan::NodePlan;
use selvedge_model::way::{
    DIRECT_API_PROTOCOL, Entrances, HostPort, MAX_SHARED_PORTS, Way, WayKind,
};
use selvedge_router::way::{Finder, Goal};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::client::TlsStream;

use super::{Caller, Unreachable};

const HTTPS_PORT: u16 = 443;
/// A poll is silent for long, and must neither drop out of a NAT's table nor outwait a dead peer.
const PROBE_AFTER: Duration = Duration::from_secs(15);
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Connector(Arc<State>);

struct State {
    tls: Arc<ClientConfig>,
    caller: Caller,
    given: Entrances,
    /// The plan's shared ports, which replace the given ones, and the node's own.
    planned: Mutex<(Option<Vec<HostPort>>, Option<u16>)>,
    finder: Finder,
    direct: watch::Sender<Option<Way>>,
}

pub struct Stream(Box<TlsStream<TcpStream>>);

/// A proxy's loopback is not this machine's.
pub fn is_local(url: &str) -> bool {
    url.parse::<Uri>().is_ok_and(|url| url.host().and_then(loopback_address).is_some())
}

impl Connector {
    pub(super) fn new(tls: ClientConfig, given: Entrances, caller: Caller) -> Self {
        let (planned, finder, direct) = Default::default();
        Self(Arc::new(State { tls: Arc::new(tls), caller, given, planned, finder, direct }))
    }

    pub(crate) fn follow(&self, plan: &NodePlan) {
        *self.0.planned.lock() = (Some(plan.entrances.clone()), plan.shared_port);
    }

    pub(super) fn finder(&self) -> &Finder {
        &self.0.finder
    }

    /// The last way on which the controller's own listener has proved itself, with no hub between.
    pub(crate) fn direct(&self) -> watch::Receiver<Option<Way>> {
        self.0.direct.subscribe()
    }
}

impl State {
    fn ways(&self, to: &HostPort) -> Vec<Way> {
        let is_command = self.caller == Caller::Command;
        let is_local = is_command && loopback_address(&to.host).is_some();
        let own = to.way(if is_local { WayKind::Local } else { WayKind::Own });
        let (planned, own_port) = self.planned.lock().clone();
        let mut shared = planned.unwrap_or_else(|| self.given.shared_ports.clone());
        shared.truncate(MAX_SHARED_PORTS);
        let local = self.given.local.iter().filter(|it| *it != to).map(|it| it.way(WayKind::Local));
        let mut ways: Vec<_> = local.chain(Way::all(own, &shared)).collect();
        // A hub that joined before it had a shared port may be cut off from its own public address.
        if self.given.local.is_none() && own_port.is_some_and(|port| port != to.port) {
            ways.push(HostPort::new("127.0.0.1", to.port).way(WayKind::Local));
        }
        if is_command && !is_local && shared.is_empty() {
            let likely = if to.port == DEFAULT_PORT { HTTPS_PORT } else { to.port };
            let likely = HostPort { port: likely, ..to.clone() };
            ways.extend((likely != *to).then(|| likely.way(WayKind::Shared)));
            ways.push(likely.way(WayKind::WebSocket));
        }
        ways
    }

    async fn connect(&self, url: Uri) -> Result<TokioIo<Stream>, Unreachable> {
        let to =
            HostPort::new(url.host().unwrap_or_default(), url.port_u16().unwrap_or(HTTPS_PORT));
        let name = ServerName::try_from(to.host.clone())
            .map_err(|_| Unreachable::Network("its host is not a name or an address".into()))?;
        let goal = Goal { name, tls: self.tls.clone(), prepare };
        let (way, stream) = self.finder.find(self.ways(&to), &goal).await?;
        if stream.get_ref().1.alpn_protocol() == Some(DIRECT_API_PROTOCOL) {
            self.direct.send_replace(Some(way));
        }
        Ok(TokioIo::new(Stream(Box::new(stream))))
    }
}

fn prepare(socket: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(socket);
    socket.set_tcp_user_timeout(Some(GIVE_UP_AFTER))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_AFTER).with_interval(PROBE_AFTER))
}

impl tower::Service<Uri> for Connector {
    type Response = Io;
    type Error = Unreachable;
    type Future = BoxFuture<'static, Result<Io, Unreachable>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Unreachable>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, url: Uri) -> Self::Future {
        let state = self.0.clone();
        Box::pin(async move { state.connect(url).await })
    }
}

type Io = TokioIo<Stream>;

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
