//! Keeps one connector's link up: dial, shake hands, hand over to the plane, and again.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use selvedge_link::LinkSetup;
use selvedge_model::node_plan::Credentials;
use selvedge_model::router_config::Connector;
use selvedge_model::way::{HostPort, Way, WayKind};
use tokio::net::TcpStream;
use tokio::sync::{oneshot, watch};
use tokio::time::sleep;
use tokio_rustls::client::TlsStream;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

use crate::plane::{Command, Dialled, Ending, NewLink};
use crate::redial::Pauses;
use crate::shared::Shared;
use crate::tls;
use crate::way::{Finder, Goal};

/// What makes a connector the same one. Its name does not, as promoting a hub swaps names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    to: HostPort,
    shared_port: Option<u16>,
    cost: u16,
    profile: String,
}

impl From<&Connector> for Target {
    fn from(connector: &Connector) -> Self {
        Self {
            to: HostPort::new(&connector.host, connector.port),
            shared_port: connector.shared_port,
            cost: connector.cost.unwrap_or(1),
            profile: connector.ssl_profile.clone().unwrap_or_default(),
        }
    }
}

impl Target {
    pub fn address(&self) -> String {
        self.to.to_string()
    }

    fn ways(&self) -> Vec<Way> {
        let shared = self.shared_port.map(|port| HostPort { port, ..self.to.clone() });
        Way::all(self.to.way(WayKind::Own), shared.as_slice())
    }

    async fn shake_hands(
        &self,
        finder: &Finder,
        ways: Vec<Way>,
        profile: &tls::Profile,
    ) -> Result<(Way, TlsStream<TcpStream>), String> {
        let name = ServerName::try_from(self.to.host.clone())
            .map_err(|_| "its host is neither a DNS name nor an IP address")?;
        let goal = Goal { name, tls: profile.client.clone(), prepare: NewLink::prepare };
        finder.find(ways, &goal).await.map_err(|faults| faults.to_string())
    }
}

/// Dropping it closes its link.
#[derive(Debug)]
pub(crate) struct Upstream {
    pub id: u64,
    pub number: u16,
    last_error: Arc<Mutex<Option<String>>>,
    finder: Arc<Finder>,
    _task: AbortOnDropHandle<()>,
}

impl Upstream {
    pub fn start(shared: Arc<Shared>, target: Target, number: u16) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, last_error) =
            (NEXT_ID.fetch_add(1, Ordering::Relaxed), Arc::<Mutex<_>>::default());
        let (runtime, finder) = (shared.runtime.clone(), Arc::<Finder>::default());
        let redialler = Redialler {
            shared,
            target,
            id,
            number,
            last_error: last_error.clone(),
            finder: finder.clone(),
        };
        let task = AbortOnDropHandle::new(runtime.spawn(redialler.run()));
        Self { id, number, last_error, finder, _task: task }
    }

    pub fn way(&self) -> Option<String> {
        self.finder.found().map(|found| found.way.to_string())
    }

    pub fn last_error(&self) -> Option<String> {
        self.last_error.lock().clone()
    }
}

struct Redialler {
    shared: Arc<Shared>,
    target: Target,
    id: u64,
    number: u16,
    last_error: Arc<Mutex<Option<String>>>,
    finder: Arc<Finder>,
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

    /// Returns once the link has ended. Until then, it dials the lanes that the link asks for.
    async fn link_once(&self) -> Result<Ending, String> {
        let ((ended, mut end), (lanes, mut wanted)) = (oneshot::channel(), watch::channel(0));
        let setup = LinkSetup::Dialled { connector: self.number, cost: self.target.cost };
        let dialled = Some(Dialled { upstream: self.id, ended, lanes });
        let way = self.dial(&self.finder, self.target.ways(), setup, dialled).await?;
        // Lanes go the link's way, and their luck on a congested path is not remembered.
        let lane = async || {
            let setup = LinkSetup::Lane { connector: self.number };
            self.dial(&Finder::default(), vec![way.clone()], setup, None).await
        };
        let mut dials = FuturesUnordered::new();
        loop {
            tokio::select! {
                ending = &mut end => return ending.map_err(|_| "the router is stopping".to_owned()),
                Ok(()) = wanted.changed() => {
                    let missing = dials.len()..*wanted.borrow_and_update();
                    dials.extend(missing.map(|_| lane()));
                }
                Some(outcome) = dials.next() => if let Err(error) = outcome {
                    debug!(upstream = %self.target.address(), "cannot open a lane: {error}");
                }
            }
        }
    }

    async fn dial(
        &self,
        finder: &Finder,
        ways: Vec<Way>,
        setup: LinkSetup,
        dialled: Option<Dialled>,
    ) -> Result<Way, String> {
        let profile = self.shared.profile(&self.target.profile)?;
        let (way, stream) = self.target.shake_hands(finder, ways, &profile).await?;
        let (socket, connection) = stream.into_inner();
        let remote = socket.peer_addr().unwrap_or((Ipv4Addr::UNSPECIFIED, way.to.port).into());
        let link = NewLink::new(socket, remote, connection.into(), setup, dialled)?;
        self.shared.mailbox.send(Command::Link(link));
        Ok(way)
    }
}

/// Goes as far as a link's TLS handshake, and hangs up.
pub async fn try_upstream(connector: &Connector, credentials: &Credentials) -> Result<Way, String> {
    let profile = tls::Profile::new(credentials)?;
    let target = Target::from(connector);
    let (way, stream) = target.shake_hands(&Finder::default(), target.ways(), &profile).await?;
    tls::certified(stream.get_ref().1).map(|_| way)
}

impl Drop for Redialler {
    fn drop(&mut self) {
        self.shared.mailbox.send(Command::Retire(self.id));
    }
}
