//! The handle by which a router is configured, watched and stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use selvedge_handover::{Failure, Successor};
use selvedge_link::Reason;
use selvedge_model::ids::Address;
use selvedge_model::status::{LinkStatus, ListenerStatus, Probe, RouterStatus};
use tokio::sync::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::dialer::Dialer;
use crate::plane::{Command, Configuration, Handover};
use crate::setup::{self, Error, Options, Setup};
use crate::shared::Shared;
use crate::upstream::{Target, Upstream};
use crate::{Standby, inbound, listening};

/// Each with the name of its connector.
type Upstreams = BTreeMap<Target, (String, Upstream)>;

/// A running router. It stops, resetting its streams, when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Router(Arc<Owner>);

#[derive(Debug)]
struct Owner {
    shared: Arc<Shared>,
    options: Options,
    upstreams: Mutex<Upstreams>,
    shared_port: parking_lot::Mutex<Option<ListenerStatus>>,
    handed_over: CancellationToken,
    _runtime: DropGuard,
}

impl Router {
    pub async fn start(options: Options, setup: Setup) -> Result<Self, Error> {
        Standby::new(options, setup).await?.run(None).await
    }

    pub(crate) fn new(shared: Arc<Shared>, options: Options, runtime: DropGuard) -> Self {
        let (upstreams, shared_port, handed_over) = Default::default();
        Self(Arc::new(Owner {
            shared,
            options,
            upstreams,
            shared_port,
            handed_over,
            _runtime: runtime,
        }))
    }

    /// Call it once, when the plane has been told to run.
    pub(crate) async fn begin(&self, setup: &Setup) {
        let Owner { shared, upstreams, handed_over, .. } = &*self.0;
        let watching = listening::watch(shared.clone());
        shared.runtime.spawn(handed_over.clone().run_until_cancelled_owned(watching));
        self.dial_upstreams(&mut *upstreams.lock().await, setup);
        // By the time that it answers, its ports are bound.
        shared.mailbox.ask(Command::Ping).await;
        shared.changed.notify_one();
    }

    /// Puts `setup` in force, disturbing only the streams whose access it withdraws.
    ///
    /// An invalid config changes nothing. Unusable credentials are an error too, but the rest is
    /// applied and their profile keeps its last good ones. A port that cannot be bound is no
    /// error: it shows in the status and is tried again.
    pub async fn apply(&self, setup: Setup) -> Result<(), Error> {
        setup::check(&setup.config)?;
        let Owner { shared, options, upstreams, .. } = &*self.0;
        let mut upstreams = upstreams.lock().await;
        let configuration = Box::new(Configuration::new(&setup, options).await);
        // Held, so that a large policy is freed here and not on the plane's thread.
        let _replaced = shared.current.load_full();
        let published = shared.publish(&setup);
        shared.mailbox.ask(|done| Command::Configure(configuration, done)).await;
        self.dial_upstreams(&mut upstreams, &setup);
        shared.applied.send_replace(());
        shared.changed.notify_one();
        published
    }

    fn dial_upstreams(&self, upstreams: &mut Upstreams, setup: &Setup) {
        let shared = &self.0.shared;
        let wanted: BTreeMap<Target, &String> = setup
            .config
            .connectors
            .iter()
            .map(|(name, connector)| (connector.into(), name))
            .collect();
        upstreams.retain(|target, _| wanted.contains_key(target));
        let taken: BTreeSet<u16> =
            upstreams.values().map(|(_, upstream)| upstream.number).collect();
        let mut free_numbers = (0..=u16::MAX).filter(|number| !taken.contains(number));
        for (target, name) in wanted {
            let start = || {
                Upstream::start(
                    shared.clone(),
                    target.clone(),
                    free_numbers.next().unwrap_or_default(),
                )
            };
            let upstream = upstreams.remove(&target).map_or_else(start, |(_, upstream)| upstream);
            upstreams.insert(target, (name.clone(), upstream));
        }
    }

    pub async fn status(&self) -> RouterStatus {
        let Owner { shared, upstreams, .. } = &*self.0;
        let upstreams = upstreams.lock().await;
        let mut status = shared.mailbox.ask(Command::Status).await.unwrap_or_default();
        let dialled = upstreams.values().map(|(name, upstream)| {
            let down = || LinkStatus { error: upstream.last_error(), ..LinkStatus::default() };
            let up = status.dialled.remove(&upstream.id);
            let way = up.as_ref().and(upstream.way());
            LinkStatus { connector: Some(name.clone()), way, ..up.unwrap_or_else(down) }
        });
        let mut links: Vec<LinkStatus> = dialled.collect();
        links.append(&mut status.accepted);
        status.listeners.extend(self.0.shared_port.lock().clone());
        let backends = shared
            .current
            .load()
            .backends
            .values()
            .flat_map(|backends| backends.status())
            .collect();
        RouterStatus {
            links,
            unlisted_links: status.unlisted_links,
            listeners: status.listeners,
            backends,
            streams: status.streams,
            duplicates: status.duplicates,
            limited_tenants: status.limited_tenants,
            out_of_files: status.out_of_files,
            dropping: status.dropping,
            handover_error: None,
        }
    }

    /// Opens one connection to `address` as a listener would, sends nothing, and closes it.
    pub async fn probe(&self, address: &Address) -> Probe {
        let probe = self.0.shared.mailbox.ask(|reply| Command::Probe(address.clone(), reply)).await;
        let mut probe = probe.unwrap_or_else(|| Probe::failed("the router is stopping"));
        let RouterStatus { links, listeners, .. } = self.status().await;
        (probe.links, probe.listeners) = (links, listeners);
        probe.links.retain(|link| link.connector.is_some() || link.peer == probe.via);
        probe.listeners.retain(|listener| listener.address.as_ref() == Some(address));
        probe
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.0.shared
    }

    /// The host and port that each connector dials, by its name.
    pub(crate) async fn upstream_addresses(&self) -> BTreeMap<String, String> {
        let upstreams = self.0.upstreams.lock().await;
        upstreams.iter().map(|(target, (name, _))| (name.clone(), target.address())).collect()
    }

    /// Resolves when the status may have changed in more than its counters. For one waiter.
    pub async fn changed(&self) {
        self.0.shared.changed.notified().await;
    }

    /// Takes a link whose TLS hello is still unread. The handshake runs on the caller's thread.
    pub async fn accept_link(
        &self,
        socket: std::net::TcpStream,
        from: SocketAddr,
        profile: String,
    ) {
        inbound::shake_hands(self.0.shared.clone(), socket, from, None, profile).await;
    }

    /// Lists the port that calls [`Router::accept_link`] among its own.
    pub fn show_shared_port(&self, status: Option<ListenerStatus>) {
        *self.0.shared_port.lock() = status;
        self.0.shared.changed.notify_one();
    }

    pub fn dialer(&self) -> Dialer {
        Dialer(self.0.shared.clone())
    }

    /// Passes the listeners and connections to `successor`, or changes nothing. After success a
    /// [`Dialer`] and its streams still work, by way of the successor, and nothing else does.
    pub async fn hand_over(&self, successor: Successor) -> Result<(), Failure> {
        let mailbox = &self.0.shared.mailbox;
        let pipes = mailbox.ask(Command::CountPipes).await.unwrap_or_default();
        let handover = Handover::prepare(successor, pipes).await?;
        let outcome = mailbox.ask(|done| Command::HandOver(handover, done)).await;
        outcome.unwrap_or_else(|| Err(Failure("the router is stopping".into())))?;
        self.0.handed_over.cancel();
        self.0.upstreams.lock().await.clear();
        Ok(())
    }

    /// Closes the listeners and refuses streams from other nodes, for good. A [`Dialer`] still works.
    pub fn stop_listening(&self) {
        self.0.shared.mailbox.send(Command::StopListening);
    }

    /// Takes no new streams, gives its own at most `limit` to finish, resets the rest and stops.
    /// Streams that only cross this router resume elsewhere.
    pub async fn drain(&self, limit: Duration) {
        self.0.shared.mailbox.ask(|done| Command::Drain { limit, done }).await;
        self.0.upstreams.lock().await.clear();
        if self.0.handed_over.is_cancelled() {
            self.0.shared.relays.close();
            let _ = tokio::time::timeout(limit, self.0.shared.relays.wait()).await;
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shared.mailbox.send(Command::Drain {
            limit: Duration::ZERO,
            done: tokio::sync::oneshot::channel().0,
        });
        self.shared.local_streams.revoke(|_| Some(Reason::Withdrawn));
    }
}
