//! What the plane and the router's tasks have in common.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arc_swap::ArcSwap;
use selvedge_link::{Access, Certified, Reason};
use selvedge_model::ids::{Address, NodeId, TenantName};
use selvedge_model::policy::{Denial, Role};
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio_util::task::TaskTracker;

use crate::backend::{self, BackendTable, Backends};
use crate::dialer::LocalStreams;
use crate::log_limit::LogLimit;
use crate::plane::Mailbox;
use crate::setup::{self, Error, Setup};
use crate::tls::Profile;

#[derive(Debug)]
pub(crate) struct Shared {
    pub mailbox: Arc<Mailbox>,
    /// Where dials and handshakes run.
    pub runtime: Handle,
    pub changed: Arc<Notify>,
    pub applied: watch::Sender<()>,
    pub refusals: LogLimit,
    pub local_streams: LocalStreams,
    /// After a handover, a task for each of the gateway's streams.
    pub relays: TaskTracker,
    pub current: ArcSwap<Current>,
}

/// The settings that tasks read for themselves.
#[derive(Clone, Debug)]
pub(crate) struct Current {
    id: NodeId,
    pub role: Role,
    pub access: Access,
    pub profiles: BTreeMap<String, Arc<Profile>>,
    pub backends: BackendTable,
}

impl Shared {
    /// It allows nothing until [`Shared::publish`].
    pub fn new(mailbox: Mailbox, runtime: Handle, setup: &Setup) -> Self {
        Self {
            mailbox: Arc::new(mailbox),
            runtime,
            changed: Arc::default(),
            applied: watch::Sender::new(()),
            refusals: LogLimit::default(),
            local_streams: LocalStreams::default(),
            relays: TaskTracker::new(),
            current: ArcSwap::from_pointee(Current {
                id: setup.config.metadata.id.clone(),
                role: setup.config.metadata.mode,
                access: Access::Missing,
                profiles: BTreeMap::new(),
                backends: BTreeMap::new(),
            }),
        }
    }

    /// The error names a profile that had to stay as it was. All else is published even then.
    pub fn publish(&self, setup: &Setup) -> Result<(), Error> {
        let old = self.current.load_full();
        let (profiles, unusable) = profiles(setup, &old.profiles);
        self.current.store(Arc::new(Current {
            id: setup.config.metadata.id.clone(),
            role: setup.config.metadata.mode,
            access: setup.access.clone(),
            profiles,
            backends: backend::table(&setup.config, &old.backends, &self.changed),
        }));
        self.local_streams.revoke(|address| self.local_backends(address).err());
        unusable.map_or(Ok(()), Err)
    }

    /// For a process that has handed over, and so gets no more settings.
    pub fn withdraw_backends(&self, chosen: impl Fn(&Address) -> bool) {
        let mut current = Current::clone(&self.current.load());
        current.backends.retain(|address, _| !chosen(address));
        self.current.store(Arc::new(current));
        self.local_streams.revoke(|address| self.local_backends(address).err());
    }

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
    let (mut profiles, mut unusable, people) =
        (BTreeMap::new(), None, setup.access.peoples_roots());
    for name in setup::profiles_in_use(&setup.config).collect::<BTreeSet<_>>() {
        let built = match (setup.credentials.get(name), old.get(name)) {
            (Some(credentials), Some(old))
                if old.credentials == *credentials && old.peoples_roots == people =>
            {
                Ok(old.clone())
            }
            (Some(credentials), _) => Profile::with_people(credentials, people).map(Arc::new),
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
