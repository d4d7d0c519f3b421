//! The handle by which a router is configured, watched and stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use selvedge_link::{Access, Certified, Reason};
use selvedge_model::ids::{Address, NodeId, TenantName};
use selvedge_model::policy::{Denial, Role};
use selvedge_model::status::{LinkStatus, Probe, RouterStatus};
use tokio::sync::{Mutex, Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::backend::{self, BackendTable, Backends};
use crate::dialer::{Dialer, LocalStreams};
use crate::listening;
use crate::log_limit::LogLimit;
use crate::plane::{self, Command, Mailbox};
use crate::setup::{self, Error, Options, Setup};
use crate::tls::Profile;
use crate::upstream::{Target, Upstream};

/// A running router. It stops, resetting its streams, when the last clone is dropped.
#[derive(Clone, Debug)]
pub struct Router(Arc<Owner>);

#[derive(Debug)]
struct Owner {
    shared: Arc<Shared>,
    options: Options,
    upstreams: Mutex<BTreeMap<Target, (String, Upstream)>>,
    _watching_backends: AbortOnDropHandle<()>,
}

/// What the plane and the router's tasks have in common.
#[derive(Debug)]
pub(crate) struct Shared {
    pub mailbox: Arc<Mailbox>,
    pub changed: Arc<Notify>,
    pub applied: watch::Sender<()>,
    pub refusals: LogLimit,
    pub local_streams: LocalStreams,
    pub current: ArcSwap<Current>,
}

#[derive(Debug)]
pub(crate) struct Current {
    id: NodeId,
    pub role: Role,
    pub access: Access,
    pub profiles: BTreeMap<String, Arc<Profile>>,
    pub backends: BackendTable,
}

impl Router {
    /// Call inside a tokio runtime, which then runs the router's dials and handshakes.
    pub async fn start(options: Options, setup: Setup) -> Result<Self, Error> {
        setup::check(&setup.config)?;
        let poll = mio::Poll::new().map_err(Error::Start)?;
        let id = setup.config.metadata.id.clone();
        let nothing_yet = Current {
            id: id.clone(),
            role: setup.config.metadata.mode,
            access: Access::Missing,
            profiles: BTreeMap::new(),
            backends: BTreeMap::new(),
        };
        let shared = Arc::new(Shared {
            mailbox: Arc::new(Mailbox::new(&poll).map_err(Error::Start)?),
            changed: Arc::default(),
            applied: watch::Sender::new(()),
            refusals: LogLimit::default(),
            local_streams: LocalStreams::default(),
            current: ArcSwap::from_pointee(nothing_yet),
        });
        plane::spawn(
            poll,
            shared.clone(),
            id,
            setup.link_settings(&options),
            options.always_spread,
        )
        .map_err(Error::Start)?;
        let _watching_backends =
            AbortOnDropHandle::new(tokio::spawn(listening::watch(shared.clone())));
        let upstreams = Mutex::default();
        let router = Self(Arc::new(Owner { shared, options, upstreams, _watching_backends }));
        router.apply(setup).await?;
        Ok(router)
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
        let ports = plane::ports(&setup.config).await;

        let old = shared.current.load_full();
        let (profiles, unusable) = profiles(&setup, &old.profiles);
        let backends =
            backend::table(&setup.config.bridges.tcp_connectors, &old.backends, &shared.changed);
        let id = setup.config.metadata.id.clone();
        shared.current.store(Arc::new(Current {
            id: id.clone(),
            role: setup.config.metadata.mode,
            access: setup.access.clone(),
            profiles,
            backends,
        }));
        shared.local_streams.revoke(|address| shared.local_backends(address).err());
        let rules = setup.config.addresses.values().cloned().collect();
        let settings = Box::new(setup.link_settings(options));
        shared.mailbox.ask(|done| Command::Configure { id, settings, ports, rules, done }).await;

        let wanted: BTreeMap<Target, &String> = setup
            .config
            .connectors
            .iter()
            .map(|(name, connector)| (connector.into(), name))
            .collect();
        upstreams.retain(|target, _| wanted.contains_key(target));
        let taken: BTreeSet<u16> = upstreams.values().map(|(_, upstream)| upstream.lane).collect();
        let mut free_lanes = (0..=u16::MAX).filter(|lane| !taken.contains(lane));
        for (target, name) in wanted {
            let start = || {
                Upstream::start(
                    shared.clone(),
                    target.clone(),
                    free_lanes.next().unwrap_or_default(),
                )
            };
            let upstream = upstreams.remove(&target).map_or_else(start, |(_, upstream)| upstream);
            upstreams.insert(target, (name.clone(), upstream));
        }
        shared.applied.send_replace(());
        shared.changed.notify_one();
        unusable.map_or(Ok(()), Err)
    }

    pub async fn status(&self) -> RouterStatus {
        let Owner { shared, upstreams, .. } = &*self.0;
        let upstreams = upstreams.lock().await;
        let mut snapshot = shared.mailbox.ask(Command::Status).await.unwrap_or_default();
        let dialled = upstreams.values().map(|(name, upstream)| {
            let down = || LinkStatus { error: upstream.last_error(), ..LinkStatus::default() };
            LinkStatus {
                connector: Some(name.clone()),
                ..snapshot.dialled.remove(&upstream.id).unwrap_or_else(down)
            }
        });
        let mut links: Vec<LinkStatus> = dialled.collect();
        links.append(&mut snapshot.accepted);
        let backends = shared
            .current
            .load()
            .backends
            .values()
            .flat_map(|backends| backends.status())
            .collect();
        RouterStatus {
            links,
            unlisted_links: snapshot.unlisted_links,
            listeners: snapshot.listeners,
            backends,
            streams: snapshot.streams,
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

    pub fn dialer(&self) -> Dialer {
        Dialer(self.0.shared.clone())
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

impl Shared {
    pub fn profile(&self, name: &str) -> Result<Arc<Profile>, String> {
        self.current
            .load()
            .profiles
            .get(name)
            .cloned()
            .ok_or_else(|| format!("SSL profile {name:?} has no usable credentials"))
    }

    pub fn tenant_of_client(
        &self,
        certified: Option<&Certified>,
    ) -> Result<Option<TenantName>, Denial> {
        let current = self.current.load();
        current.access.tenant_of_client(&current.id, certified)
    }

    pub fn backends(&self, address: &Address) -> Option<Arc<Backends>> {
        self.current.load().backends.get(address).cloned()
    }

    /// This node's own backends for `address`, if it may both dial and serve it.
    pub fn local_backends(&self, address: &Address) -> Result<Arc<Backends>, Reason> {
        let Current { id, access, backends, .. } = &**self.current.load();
        let backends = backends.get(address).ok_or(Reason::Withdrawn)?;
        access
            .may_dial(id, address)
            .and_then(|stamp| access.may_accept(id, address, &stamp))
            .map_err(Reason::Denied)?;
        Ok(backends.clone())
    }
}

/// The profiles in use, and the first that had to stay as it was.
fn profiles(
    setup: &Setup,
    old: &BTreeMap<String, Arc<Profile>>,
) -> (BTreeMap<String, Arc<Profile>>, Option<Error>) {
    let (mut profiles, mut unusable) = (BTreeMap::new(), None);
    for name in setup::profiles_in_use(&setup.config).collect::<BTreeSet<_>>() {
        let built = match (setup.credentials.get(name), old.get(name)) {
            (Some(credentials), Some(old)) if old.credentials == *credentials => Ok(old.clone()),
            (Some(credentials), _) => Profile::new(credentials).map(Arc::new),
            (None, _) => {
                Err("it needs a CA certificate, a certificate and a private key".to_owned())
            }
        };
        let profile = built.map_err(|problem| {
            unusable.get_or_insert(Error::Credentials { profile: name.clone(), problem })
        });
        profiles.extend(
            profile.ok().or_else(|| old.get(name).cloned()).map(|profile| (name.clone(), profile)),
        );
    }
    (profiles, unusable)
}
