//! Keeps one connector's link up: dial, shake hands, hand over to the plane, and again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use selvedge_link::LinkSetup;
use selvedge_model::node_plan::Credentials;
use selvedge_model::router_config::Connector;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use crate::connect::{host_and_port, unbracketed};
use crate::plane::{Command, Dialled, Ending, NewLink};
use crate::redial::Pauses;
use crate::shared::Shared;
use crate::{proxy, tls};

/// What makes a connector the same one. Its name does not, as promoting a hub swaps names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    host: String,
    port: u16,
    cost: u16,
    profile: String,
}

impl From<&Connector> for Target {
    fn from(connector: &Connector) -> Self {
        Self {
            host: unbracketed(&connector.host).to_owned(),
            port: connector.port,
            cost: connector.cost.unwrap_or(1),
            profile: connector.ssl_profile.clone().unwrap_or_default(),
        }
    }
}

impl Target {
    pub fn address(&self) -> String {
        host_and_port(&self.host, self.port)
    }
}

/// Dropping it closes its link.
#[derive(Debug)]
pub(crate) struct Upstream {
    pub id: u64,
    pub lane: u16,
    last_error: Arc<Mutex<Option<String>>>,
    _task: AbortOnDropHandle<()>,
}

impl Upstream {
    pub fn start(shared: Arc<Shared>, target: Target, lane: u16) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, last_error) =
            (NEXT_ID.fetch_add(1, Ordering::Relaxed), Arc::<Mutex<_>>::default());
        let task = shared
            .runtime
            .clone()
            .spawn(Redialler { shared, target, id, lane, last_error: last_error.clone() }.run());
        Self { id, lane, last_error, _task: AbortOnDropHandle::new(task) }
    }

    pub fn last_error(&self) -> Option<String> {
        self.last_error.lock().clone()
    }
}

struct Redialler {
    shared: Arc<Shared>,
    target: Target,
    id: u64,
    lane: u16,
    last_error: Arc<Mutex<Option<String>>>,
}

impl Redialler {
    async fn run(self) {
        let mut applied = self.shared.applied.subscribe();
        let mut pauses = Pauses::new(Instant::now());
        loop {
            applied.mark_unchanged();
            let never_up = |why| Ending { why, lasted: None, is_handover: false };
            let Ending { why: error, lasted, is_handover } =
                self.link_once().await.unwrap_or_else(never_up);
            if is_handover && lasted.is_some() {
                pauses = Pauses::new(Instant::now());
                continue;
            }
            let is_news = self.last_error.lock().replace(error.clone()).as_ref() != Some(&error);
            if is_news && lasted.is_none() {
                warn!(upstream = %self.target.address(), "cannot link: {error}");
            }
            if is_news {
                self.shared.changed.notify_one();
            }
            tokio::select! {
                () = sleep(pauses.after(lasted, Instant::now())) => {}
                // A new certificate or policy may be just what was missing.
                _ = applied.changed() => {}
            }
        }
    }

    /// Returns once the link has ended.
    async fn link_once(&self) -> Result<Ending, String> {
        let Target { host, port, cost, profile } = &self.target;
        let stream = shake_hands(host, *port, &*self.shared.profile(profile)?).await?;
        let (socket, connection) = stream.into_inner();
        let (ended, end) = oneshot::channel();
        let setup = LinkSetup::Dialled { lane: self.lane, cost: *cost };
        let link = NewLink::new(
            socket,
            connection.into(),
            setup,
            Some(Dialled { upstream: self.id, ended }),
        )?;
        self.shared.mailbox.send(Command::Link(link));
        end.await.map_err(|_| "the router is stopping".to_owned())
    }
}

/// Goes as far as a link's TLS handshake, and hangs up.
pub async fn try_upstream(connector: &Connector, credentials: &Credentials) -> Result<(), String> {
    let profile = tls::Profile::new(credentials)?;
    let stream = shake_hands(unbracketed(&connector.host), connector.port, &profile).await?;
    tls::certified(stream.get_ref().1).map(drop)
}

async fn shake_hands(
    host: &str,
    port: u16,
    profile: &tls::Profile,
) -> Result<TlsStream<TcpStream>, String> {
    let name = ServerName::try_from(host.to_owned())
        .map_err(|_| "its host is neither a DNS name nor an IP address")?;
    let socket = proxy::connect_upstream(host, port).await?;
    let handshake = TlsConnector::from(profile.client.clone()).connect(name, socket);
    let stream = timeout(tls::HANDSHAKE_TIMEOUT, handshake).await;
    stream.map_err(|_| "the TLS handshake timed out")?.map_err(|error| tls::explain(&error))
}

impl Drop for Redialler {
    fn drop(&mut self) {
        self.shared.mailbox.send(Command::Retire(self.id));
    }
}
