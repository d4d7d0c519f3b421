//! The backends of one address on this node: dialled in turn, and the next if one refuses.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use selvedge_link::Reason;
use selvedge_model::ids::Address;
use selvedge_model::router_config::TcpConnector;
use selvedge_model::status::BackendStatus;
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tracing::warn;

use crate::connect::{ConnectError, connect, host_and_port, prepare_bridged, unbracketed};
use crate::log_limit::LogLimit;
use crate::resolver::Asker;

pub(crate) type BackendTable = BTreeMap<Address, Arc<Backends>>;

#[derive(Debug)]
pub(crate) struct Backends {
    connectors: Vec<TcpConnector>,
    last_errors: Vec<Mutex<Option<String>>>,
    /// For each connector, whether its port of this machine was last found closed.
    closed: Vec<AtomicBool>,
    turn: AtomicUsize,
    changed: Arc<Notify>,
    log: LogLimit,
}

/// Addresses whose connectors are as they were keep their turn and their last errors.
pub(crate) fn table(
    connectors: &BTreeMap<String, TcpConnector>,
    old: &BackendTable,
    changed: &Arc<Notify>,
) -> BackendTable {
    let mut by_address = BTreeMap::<Address, Vec<TcpConnector>>::new();
    for (name, connector) in connectors {
        by_address
            .entry(connector.address.clone())
            .or_default()
            .push(TcpConnector { name: name.clone(), ..connector.clone() });
    }
    let backends = |(address, connectors): (Address, Vec<TcpConnector>)| {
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
    pub async fn connect(&self) -> Result<TcpStream, Reason> {
        let (first, count) = (self.turn.fetch_add(1, Ordering::Relaxed), self.connectors.len());
        let mut refusal = Reason::NoConnector;
        for index in (0..count).map(|step| first.wrapping_add(step) % count) {
            let TcpConnector { address, host, port, down, .. } = &self.connectors[index];
            if *down {
                refusal = Reason::BackendRefused;
                continue;
            }
            let outcome =
                connect(&Asker::for_backend_of(address), host, *port).await.and_then(|socket| {
                    prepare_bridged(SockRef::from(&socket)).map_err(ConnectError::Socket)?;
                    Ok(socket)
                });
            if matches!(&outcome, Err(ConnectError::Socket(e)) if e.kind() == ErrorKind::ConnectionRefused)
            {
                self.closed[index].store(true, Ordering::Relaxed);
            }
            self.record(index, outcome.as_ref().err().map(ToString::to_string));
            refusal = match outcome {
                Ok(socket) => return Ok(socket),
                Err(ConnectError::Name(_)) => Reason::NameNotResolved,
                Err(ConnectError::Socket(_)) => Reason::BackendRefused,
                Err(ConnectError::TimedOut) => Reason::TimedOut,
            };
        }
        Err(refusal)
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

    /// The connectors that dial this machine's loopback, each with its place.
    pub fn local(&self) -> impl Iterator<Item = (usize, SocketAddr)> {
        self.connectors.iter().enumerate().filter_map(|(index, connector)| {
            let address =
                SocketAddr::new(unbracketed(&connector.host).parse().ok()?, connector.port);
            address.ip().is_loopback().then_some((index, address))
        })
    }

    /// Only a change counts, so a dial that works through a firewall's redirect has the last word.
    pub fn note_listening(&self, index: usize, listens: bool) {
        let was_closed = self.closed[index].swap(!listens, Ordering::Relaxed);
        if was_closed == listens {
            self.record(index, (!listens).then(|| "nothing listens on this port".into()));
        }
    }

    fn record(&self, index: usize, error: Option<String>) {
        if std::mem::replace(&mut *self.last_errors[index].lock(), error.clone()) == error {
            return;
        }
        self.changed.notify_one();
        if let Some(error) = error.filter(|_| self.log.allows()) {
            let TcpConnector { address, host, port, .. } = &self.connectors[index];
            warn!(%address, backend = %host_and_port(host, *port), "cannot reach the backend: {error}");
        }
    }
}
