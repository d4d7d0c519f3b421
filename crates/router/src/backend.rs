//! The backends of one address on this node: dialled in turn, and the next if one refuses.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use selvedge_link::Reason;
use selvedge_model::ids::Address;
use selvedge_model::router_config::TcpConnector;
use selvedge_model::status::BackendStatus;
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tracing::warn;

use crate::connect::{ConnectError, connect, host_and_port, prepare_bridged};
use crate::log_limit::LogLimit;
use crate::pipe::lock;

pub(crate) type BackendTable = BTreeMap<Address, Arc<Backends>>;

#[derive(Debug)]
pub(crate) struct Backends {
    connectors: Vec<TcpConnector>,
    last_errors: Vec<Mutex<Option<String>>>,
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
        let (turn, changed, log) = (AtomicUsize::new(0), changed.clone(), LogLimit::default());
        (
            address,
            kept.unwrap_or_else(|| {
                Arc::new(Backends { connectors, last_errors, turn, changed, log })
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
            let TcpConnector { host, port, .. } = &self.connectors[index];
            let outcome = connect(host, *port).await.and_then(|socket| {
                prepare_bridged(SockRef::from(&socket)).map_err(ConnectError::Socket)?;
                Ok(socket)
            });
            self.record(index, outcome.as_ref().err());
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
            error: lock(error).clone(),
        })
    }

    fn record(&self, index: usize, error: Option<&ConnectError>) {
        let error = error.map(ToString::to_string);
        if std::mem::replace(&mut *lock(&self.last_errors[index]), error.clone()) == error {
            return;
        }
        self.changed.notify_one();
        if let Some(error) = error.filter(|_| self.log.allows()) {
            let TcpConnector { address, host, port, .. } = &self.connectors[index];
            warn!(%address, backend = %host_and_port(host, *port), "cannot reach the backend: {error}");
        }
    }
}
