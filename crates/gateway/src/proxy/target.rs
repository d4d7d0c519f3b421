//! What all threads know of each Service that the gateway may dial.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use http::header::UPGRADE;
use http::{Request, Version};
use selvedge_model::ids::Address;
use selvedge_model::status::MAX_LISTED_FAULTS;
use selvedge_model::tenancy::{AppProtocol, GatewayBackend, GatewayFault, GatewayPlan};

use super::grpc;
use super::tls::BackendTls;
use crate::limits::{self, BACKEND_MAX_AGE, BACKEND_MEMORY, BACKEND_MOVE, SILENT_CONNECTIONS};

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub struct Targets(HashMap<Address, Arc<Target>>);

/// A change of the Service makes a new one, and the old one's connections are not used again.
pub struct Target {
    pub address: Address,
    pub protocol: AppProtocol,
    /// For `https` only.
    pub tls: Option<Result<BackendTls, String>>,
    declared: Declared,
    changed: Option<Instant>,
    /// New connections that have waited long for their first answer.
    pub overdue: AtomicUsize,
    /// New connections in a row that ended without a byte. Not zero while there is a fault.
    failures: AtomicUsize,
    troubles: Mutex<Troubles>,
}

#[derive(PartialEq)]
struct Declared {
    backend: GatewayBackend,
    roots: Option<String>,
    kept_long: usize,
}

#[derive(Default)]
struct Troubles {
    fault: Option<String>,
    warned: Option<Instant>,
    /// When a new connection last failed.
    turned_away: Option<Instant>,
}

impl Targets {
    pub fn new(plan: &GatewayPlan, previous: Option<&Self>) -> Self {
        let mut targets = HashMap::default();
        for (tenant, entry) in &plan.tenants {
            for name in entry.services() {
                let address = Address::of_service(name, Some(tenant));
                let backend = entry.backends.get(name).cloned().unwrap_or_default();
                let roots = (backend.authority.as_ref())
                    .map(|key| entry.authorities.get(key).cloned().unwrap_or_default());
                let kept_long = limits::kept_long(entry.limits.streams);
                let declared = Declared { backend, roots, kept_long };
                let target = match previous.and_then(|targets| targets.get(&address)) {
                    Some(old) if old.declared == declared => old.clone(),
                    old => Target::new(address.clone(), declared, old.is_some()).into(),
                };
                targets.insert(address, target);
            }
        }
        Self(targets)
    }

    pub fn get(&self, address: &Address) -> Option<&Arc<Target>> {
        self.0.get(address)
    }

    pub fn faults(&self) -> Vec<GatewayFault> {
        let fault = |target: &Arc<Target>| {
            Some(GatewayFault {
                error: target.troubles().fault.clone()?,
                address: target.address.clone(),
            })
        };
        let mut faults: Vec<_> = self.0.values().filter_map(fault).collect();
        faults.sort_by(|one, other| one.address.cmp(&other.address));
        faults.truncate(MAX_LISTED_FAULTS);
        faults
    }
}

impl Target {
    fn new(address: Address, declared: Declared, is_change: bool) -> Self {
        let Declared { backend, roots, .. } = &declared;
        let protocol = backend.protocol.unwrap_or(AppProtocol::Http);
        let tls = (protocol == AppProtocol::Https)
            .then(|| BackendTls::new(&backend.server_name, roots.as_deref()));
        let fault = tls.as_ref().and_then(|tls| tls.as_ref().err().cloned());
        Self {
            troubles: Troubles { fault, ..Troubles::default() }.into(),
            address,
            protocol,
            tls,
            declared,
            changed: is_change.then(Instant::now),
            overdue: 0.into(),
            // A backend that has never answered gets no benefit of the doubt.
            failures: SILENT_CONNECTIONS.into(),
        }
    }

    /// Only HTTP/1.1 can upgrade, and only HTTP/2 can carry gRPC.
    pub fn version_for<B>(&self, request: &Request<B>) -> Version {
        let needs_http2 = match self.protocol {
            AppProtocol::Http => false,
            AppProtocol::H2c => !request.headers().contains_key(UPGRADE),
            AppProtocol::Https => grpc::is_call(request),
        };
        if needs_http2 { Version::HTTP_2 } else { Version::HTTP_11 }
    }

    /// When a connection that is opened now takes no further request. The backend's node may hear
    /// of a move later than this one, and until then leads to the old place.
    pub fn retirement(&self, now: Instant) -> Instant {
        let is_moving = self.changed.is_some_and(|changed| now < changed + BACKEND_MOVE);
        now + if is_moving { BACKEND_MOVE } else { BACKEND_MAX_AGE }
    }

    /// True if that ends a fault.
    pub fn answered(&self) -> bool {
        // Reading first keeps the threads from writing to one cache line with each request.
        self.failures.load(Relaxed) > 0 && {
            self.failures.store(0, Relaxed);
            self.troubles().fault.take().is_some()
        }
    }

    /// Counts a new connection that ended without a byte. True if that is the backend's habit.
    pub fn stayed_silent(&self) -> bool {
        self.failures.fetch_add(1, Relaxed) + 1 >= SILENT_CONNECTIONS
    }

    /// True if that is news.
    pub fn set_fault(&self, cause: &str) -> bool {
        let is_news = self.troubles().fault.replace(cause.into()).as_deref() != Some(cause);
        self.failures.fetch_max(1, Relaxed);
        is_news
    }

    pub fn may_warn(&self) -> bool {
        let warned = &mut self.troubles().warned;
        let is_due = warned.is_none_or(|when| when.elapsed() >= WARNING_INTERVAL);
        if is_due {
            *warned = Some(Instant::now());
        }
        is_due
    }

    pub fn turned_away(&self) {
        self.troubles().turned_away = Some(Instant::now());
    }

    /// How many idle connections a thread may keep for long. Some devices take only one or two, and
    /// keep a further one waiting or turn it away; ours may be what is in its way.
    pub fn kept_long(&self, now: Instant) -> usize {
        let is_crowded = self.overdue.load(Relaxed) > 0
            || self.troubles().turned_away.is_some_and(|when| now - when < BACKEND_MEMORY);
        if is_crowded { 0 } else { self.declared.kept_long }
    }

    /// Whether each connection begins with its client's address.
    pub fn is_told_of_clients(&self) -> bool {
        self.declared.backend.proxy_protocol
    }

    fn troubles(&self) -> MutexGuard<'_, Troubles> {
        self.troubles.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
