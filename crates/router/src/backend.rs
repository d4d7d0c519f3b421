//! The backends of one address on this node: dialled in turn, and the next if one refuses.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use selvedge_link::{Caller, Reason};
use selvedge_model::ids::Address;
use selvedge_model::kinds::Protocol;
use selvedge_model::router_config::{BridgeConnector, RouterConfig};
use selvedge_model::status::BackendStatus;
use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::timeout;
use tracing::warn;

use crate::connect::{
    CONNECT_TIMEOUT, ConnectError, connect, host_and_port, prepare_bridged, unbracketed,
};
use crate::log_limit::LogLimit;
use crate::proxy_protocol;
use crate::resolver::{Asker, resolve};

const NOT_LISTENING: &str = "nothing listens on this port";

pub(crate) type BackendTable = BTreeMap<Address, Arc<Backends>>;

#[derive(Debug)]
pub(crate) struct Backends {
    connectors: Vec<BridgeConnector>,
    last_errors: Vec<Mutex<Option<String>>>,
    /// For each connector, whether its port was last found closed.
    closed: Vec<AtomicBool>,
    turn: AtomicUsize,
    changed: Arc<Notify>,
    log: LogLimit,
}

/// Where a flow's datagrams go.
#[derive(Debug)]
pub(crate) struct UdpTarget {
    pub backends: Arc<Backends>,
    /// The connector's place among them.
    pub index: usize,
    /// In the order in which to try them.
    pub addresses: Vec<SocketAddr>,
}

/// Addresses whose connectors are as they were keep their turn and their last errors.
pub(crate) fn table(
    config: &RouterConfig,
    old: &BackendTable,
    changed: &Arc<Notify>,
) -> BackendTable {
    // A port of the router's own is no backend: it leads to another Service, or round in a circle.
    let is_second_loopback = |host: &str| unbracketed(host).parse() == Ok(Ipv6Addr::LOCALHOST);
    let listeners = config.bridges.listeners.values();
    let own = listeners.filter(|it| it.host.as_deref().is_some_and(is_second_loopback));
    let own: BTreeSet<_> = own.map(|it| (it.port, it.protocol.is_tcp())).collect();

    let mut by_address = BTreeMap::<Address, Vec<BridgeConnector>>::new();
    for (name, connector) in &config.bridges.connectors {
        let is_own = own.contains(&(connector.port, connector.protocol.is_tcp()));
        by_address.entry(connector.address.clone()).or_default().push(BridgeConnector {
            name: name.clone(),
            either_loopback: connector.either_loopback && !is_own,
            ..connector.clone()
        });
    }
    let backends = |(address, connectors): (Address, Vec<BridgeConnector>)| {
        let kept = old.get(&address).filter(|old| old.connectors == connectors).cloned();
        let last_errors = connectors.iter().map(|_| Mutex::default()).collect();
        let closed = connectors.iter().map(|_| AtomicBool::new(false)).collect();
        let (turn, changed, log) = (AtomicUsize::new(0), changed.clone(), LogLimit::default());
        (
            address,
            kept.unwrap_or_else(|| {
                Arc::new(Backends { connectors, last_errors, closed, turn, changed, log })
            }),
        )
    };
    by_address.into_iter().map(backends).collect()
}

impl Backends {
    /// The backend has had its PROXY header, if it wants one.
    pub async fn connect(&self, caller: Caller) -> Result<TcpStream, Reason> {
        let dial = |index: usize| async move {
            let outcome = dial(&self.connectors[index], caller).await;
            self.note_dial(index, outcome.as_ref().err());
            outcome
        };
        self.in_turn(Protocol::Tcp, dial).await
    }

    /// Where the only backend is, if a plain TCP connection is all that it takes.
    pub fn lone_address(&self) -> Option<SocketAddr> {
        let [only] = &self.connectors[..] else { return None };
        let is_plain = only.protocol.is_tcp() && !only.down && !only.proxy_protocol;
        is_plain.then(|| first_address(only))?
    }

    pub fn has_other_loopback_after(&self, error: &ConnectError) -> bool {
        is_refused(error) && self.connectors.iter().any(|it| it.either_loopback)
    }

    pub fn note_dial(&self, index: usize, error: Option<&ConnectError>) {
        if error.is_some_and(is_refused) {
            self.closed[index].store(true, Ordering::Relaxed);
        }
        self.record(index, error.map(ToString::to_string));
    }

    pub async fn locate_udp(self: &Arc<Self>) -> Result<UdpTarget, Reason> {
        let locate = |index: usize| async move {
            let connector @ BridgeConnector { address, host, port, .. } = &self.connectors[index];
            let asker = Asker::for_backend_of(address);
            let found = timeout(CONNECT_TIMEOUT, resolve(&asker, host, *port)).await;
            let found = found.unwrap_or_else(|_| Err(io::Error::other("no DNS server answered")));
            let found = found.map_err(ConnectError::Name);
            // That its name resolves is no news of a backend that refuses.
            if found.is_err() || !self.closed[index].load(Ordering::Relaxed) {
                self.record(index, found.as_ref().err().map(ToString::to_string));
            }
            let addresses = found?.into_iter().chain(second_loopback(connector)).collect();
            Ok(UdpTarget { backends: self.clone(), index, addresses })
        };
        self.in_turn(Protocol::Udp, locate).await
    }

    async fn in_turn<T, Attempt: Future<Output = Result<T, ConnectError>>>(
        &self,
        protocol: Protocol,
        attempt: impl Fn(usize) -> Attempt,
    ) -> Result<T, Reason> {
        let (first, count) = (self.turn.fetch_add(1, Ordering::Relaxed), self.connectors.len());
        let mut refusal = Reason::OtherProtocol;
        for index in (0..count).map(|step| first.wrapping_add(step) % count) {
            refusal = match &self.connectors[index] {
                connector if connector.protocol != protocol => continue,
                connector if connector.down => Reason::BackendRefused,
                _ => match attempt(index).await {
                    Ok(found) => return Ok(found),
                    Err(error) => error.into(),
                },
            };
        }
        Err(refusal)
    }

    pub fn connectors(&self) -> &[BridgeConnector] {
        &self.connectors
    }

    /// What became of the datagrams that were sent to a backend.
    pub fn note_delivery(&self, index: usize, error: Option<&io::Error>) {
        self.closed[index].store(error.is_some(), Ordering::Relaxed);
        let describe = |error: &io::Error| match error.kind() {
            ErrorKind::ConnectionRefused => NOT_LISTENING.into(),
            _ => error.to_string(),
        };
        self.record(index, error.map(describe));
    }

    pub fn status(&self) -> impl Iterator<Item = BackendStatus> {
        self.connectors.iter().zip(&self.last_errors).map(|(connector, error)| BackendStatus {
            name: connector.name.clone(),
            address: connector.address.clone(),
            host: connector.host.clone(),
            port: connector.port,
            error: error.lock().clone(),
        })
    }

    /// The connectors that dial this machine's loopback, each with its place and its addresses.
    pub fn local(
        &self,
        protocol: Protocol,
    ) -> impl Iterator<Item = (usize, impl Iterator<Item = SocketAddr>)> {
        self.connectors.iter().enumerate().filter_map(move |(index, connector)| {
            let first = first_address(connector)?;
            let is_local = connector.protocol == protocol && first.ip().is_loopback();
            is_local.then(|| (index, [first].into_iter().chain(second_loopback(connector))))
        })
    }

    /// Only a change counts, so a dial that works through a firewall's redirect has the last word.
    pub fn note_listening(&self, index: usize, listens: bool) {
        let was_closed = self.closed[index].swap(!listens, Ordering::Relaxed);
        if was_closed == listens {
            self.record(index, (!listens).then(|| NOT_LISTENING.into()));
        }
    }

    fn record(&self, index: usize, error: Option<String>) {
        if std::mem::replace(&mut *self.last_errors[index].lock(), error.clone()) == error {
            return;
        }
        self.changed.notify_one();
        if let Some(error) = error.filter(|_| self.log.allows()) {
            let BridgeConnector { address, host, port, .. } = &self.connectors[index];
            warn!(%address, backend = %host_and_port(host, *port), "cannot reach the backend: {error}");
        }
    }
}

async fn dial(connector: &BridgeConnector, caller: Caller) -> Result<TcpStream, ConnectError> {
    let asker = Asker::for_backend_of(&connector.address);
    let mut outcome = connect(&asker, &connector.host, connector.port).await;
    if let Some(second) = second_loopback(connector)
        && outcome.as_ref().is_err_and(is_refused)
    {
        outcome = connect(&asker, &second.ip().to_string(), second.port()).await.or(outcome);
    }
    let mut socket = outcome?;
    prepare_bridged(SockRef::from(&socket)).map_err(ConnectError::Socket)?;
    if connector.proxy_protocol {
        socket.write_all(&proxy_protocol::header(caller)).await.map_err(ConnectError::Socket)?;
    }
    Ok(socket)
}

fn first_address(connector: &BridgeConnector) -> Option<SocketAddr> {
    Some(SocketAddr::new(unbracketed(&connector.host).parse().ok()?, connector.port))
}

fn second_loopback(connector: &BridgeConnector) -> Option<SocketAddr> {
    connector.either_loopback.then_some((Ipv6Addr::LOCALHOST, connector.port).into())
}

fn is_refused(error: &ConnectError) -> bool {
    matches!(error, ConnectError::Socket(cause) if cause.kind() == ErrorKind::ConnectionRefused)
}
