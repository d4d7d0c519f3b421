//! One thread's connections to one backend, and which of them a request gets.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use http::Version;
use selvedge_router::ClientAddresses;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::connection::Connection;
use super::failure::Failure;
use super::idle::Idle;
use super::places::Places;
use crate::gateway::Shared;
use crate::limits::{BACKEND_MEMORY, BACKEND_OVERDUE};
use crate::proxy::Client;
use crate::proxy::login::Owner;
use crate::proxy::target::Target;
use crate::routing::Refusal;

pub struct Backend {
    pub target: Arc<Target>,
    /// The one client that these connections serve, if the backend is told who that is.
    client: Option<(ClientAddresses, Weak<Client>)>,
    places: Rc<Places>,
    idle_http1: Idle,
    idle_http2: Idle,
    /// HTTP/2 connections with requests in progress, which others may join.
    busy: RefCell<Vec<Rc<Connection>>>,
    /// Held during a dial for HTTP/2, which serves all who wait. It keeps the last failure.
    dialling: Mutex<Option<(Instant, Refusal)>>,
    is_closed: Cell<bool>,
    used: Cell<Instant>,
}

/// A request's hold on a connection. That is used again if both messages were whole.
pub struct Lease {
    backend: Rc<Backend>,
    pub(super) connection: Rc<Connection>,
    /// Absent if the connection was opened for this request.
    pub(super) reuse: Option<Reuse>,
    /// Who alone may use it again, if it may be logged in.
    pub(super) owner: Option<Owner>,
    /// The request's body will never be sent, so its connection cannot end by itself.
    pub is_unfinished: bool,
}

#[derive(Clone, Copy)]
pub enum Reuse {
    Idle(Duration),
    Other,
}

impl Backend {
    pub fn new(
        target: Arc<Target>,
        client: Option<(ClientAddresses, Weak<Client>)>,
        places: Rc<Places>,
    ) -> Self {
        Self {
            target,
            client,
            places,
            idle_http1: Idle::default(),
            idle_http2: Idle::default(),
            busy: RefCell::default(),
            dialling: Mutex::default(),
            is_closed: false.into(),
            used: Instant::now().into(),
        }
    }

    /// An open connection, if one suits.
    pub fn take(self: &Rc<Self>, version: Version, may_repeat: bool) -> Option<Lease> {
        let now = Instant::now();
        self.used.set(now);
        let takes_more = |it: &&Rc<Connection>| it.has_room() && !it.is_retired(now);
        if version == Version::HTTP_2
            && let Some(shared) = self.busy.borrow().iter().find(takes_more)
        {
            return Some(self.lease(shared.clone(), Some(Reuse::Other)));
        }
        let (connection, idle) = self.idle(version).take(may_repeat, now)?;
        Some(self.offer(self.lease(connection, Some(Reuse::Idle(idle)))))
    }

    /// A connection that is new, or on HTTP/2 one that another request has just opened.
    pub async fn dial(
        self: &Rc<Self>,
        version: Version,
        shared: &Shared,
    ) -> Result<Lease, Refusal> {
        if version != Version::HTTP_2 {
            return self.dial_own(version, shared).await;
        }
        let asked = Instant::now();
        let mut last_failure = match self.dialling.try_lock() {
            Ok(first) => first,
            Err(_) => {
                let later = self.dialling.lock().await;
                if let Some((_, refusal)) = later.filter(|(when, _)| *when > asked) {
                    return Err(refusal);
                } else if let Some(lease) = self.take(version, false) {
                    return Ok(lease);
                }
                later
            }
        };
        let lease = self.dial_own(version, shared).await;
        *last_failure = lease.as_ref().err().map(|refusal| (Instant::now(), *refusal));
        Ok(self.offer(lease?))
    }

    /// A new connection, which no other request joins.
    pub async fn dial_own(
        self: &Rc<Self>,
        version: Version,
        shared: &Shared,
    ) -> Result<Lease, Refusal> {
        let client = self.client.as_ref().map(|(addresses, _)| *addresses);
        match self
            .making_way(Connection::open(&self.target, client, version, &*shared.dialer))
            .await
        {
            Ok(connection) => Ok(self.lease(connection.into(), None)),
            Err(failure) => {
                // These it has answered, so it had room.
                if !matches!(failure, Failure::Lacks(_) | Failure::Tls(_) | Failure::Speaks(_)) {
                    self.target.turned_away();
                }
                Err(self.fail(&failure, shared))
            }
        }
    }

    /// While `work` on a new connection is overdue, every thread's sweep closes its idle ones.
    pub async fn making_way<T>(&self, work: impl Future<Output = T>) -> T {
        struct Counted<'a>(&'a AtomicUsize);
        impl Drop for Counted<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        let mut work = pin!(work);
        if let Ok(done) = timeout(BACKEND_OVERDUE, &mut work).await {
            return done;
        }
        self.target.overdue.fetch_add(1, Relaxed);
        let _counted = Counted(&self.target.overdue);
        work.await
    }

    pub fn lease(self: &Rc<Self>, connection: Rc<Connection>, reuse: Option<Reuse>) -> Lease {
        connection.requests.update(|count| count + 1);
        Lease { backend: self.clone(), connection, reuse, owner: None, is_unfinished: false }
    }

    pub fn fail(&self, failure: &Failure, shared: &Shared) -> Refusal {
        let (refusal, service) = (failure.refusal(), &self.target.address);
        if failure.is_fault() && self.target.set_fault(&failure.to_string()) {
            shared.listeners_changed.notify_one();
        }
        if self.target.may_warn() {
            tracing::warn!(%service, "gateway: {}: {failure}", refusal.name());
        }
        refusal
    }

    /// True if there is something to remember.
    pub(super) fn sweep(&self, idle_timeout: Duration, is_full: bool, now: Instant) -> bool {
        let has_left = self.client.as_ref().is_some_and(|(_, client)| client.strong_count() == 0);
        let limit = if has_left { Duration::ZERO } else { idle_timeout };
        // Each idle client would otherwise hold some of its tenant's streams.
        let kept_long =
            if is_full || self.client.is_some() { 0 } else { self.target.kept_long(now) };
        let sweep = |idle: &Idle| idle.sweep(limit, kept_long, now);
        let has_idle = sweep(&self.idle_http1) | sweep(&self.idle_http2);
        has_idle || (self.client.is_none() && now - self.used.get() < BACKEND_MEMORY)
    }

    /// Requests in progress carry on.
    pub(super) fn close(&self) {
        self.is_closed.set(true);
        self.sweep(Duration::ZERO, false, Instant::now());
    }

    pub(super) fn idle(&self, version: Version) -> &Idle {
        if version == Version::HTTP_2 { &self.idle_http2 } else { &self.idle_http1 }
    }

    fn offer(&self, lease: Lease) -> Lease {
        if lease.connection.version() == Version::HTTP_2 {
            self.busy.borrow_mut().push(lease.connection.clone());
        }
        lease
    }
}

impl Lease {
    /// Gives up an answer that cannot be passed on, and its connection.
    pub fn fail(mut self, cause: &str, shared: &Shared) -> Refusal {
        self.owner = None;
        self.connection.retire();
        self.backend.fail(&Failure::Broken(cause.into()), shared)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Self { backend, connection, .. } = &*self;
        connection.requests.update(|count| count - 1);
        if connection.requests.get() > 0 {
            return;
        }
        backend.busy.borrow_mut().retain(|other| !Rc::ptr_eq(other, connection));
        let now = Instant::now();
        if self.is_unfinished {
            connection.abort();
        } else if let Some(owner) = &self.owner {
            owner.keep(&backend.target, connection.clone());
        } else if connection.has_room()
            && !connection.is_retired(now)
            && !backend.is_closed.get()
            && let Some(place) = backend.places.take()
        {
            backend.idle(connection.version()).put(connection.clone(), place, now);
        }
    }
}
