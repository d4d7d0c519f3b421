//! The handle by which a node runs its gateway.

use std::io;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use selvedge_model::tenancy::{GatewayPlan, GatewayStatus};
use selvedge_router::LogLimit;
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::access::Visitors;
use crate::config::Config;
use crate::dial::Dial;
use crate::door::{Carried, Door};
use crate::limits;
use crate::meters::Meters;
use crate::proxy::Capacity;
use crate::server::{Listener, Scheme};
use crate::worker::Workers;

#[derive(Clone, Debug)]
pub struct Options {
    /// Every address of both families if absent.
    pub bind: Option<IpAddr>,
    /// One for each core if absent.
    pub threads: Option<NonZeroUsize>,
    /// How long a client may take over its TLS handshake and first request head, and over each
    /// later head once it has begun.
    pub head_timeout: Duration,
    /// How long a client connection may stay open between requests.
    pub idle_timeout: Duration,
    /// How long a request in progress may wait for its client to send more, or to read.
    pub stall_timeout: Duration,
    /// How long a backend connection may wait for another request.
    pub backend_idle_timeout: Duration,
    /// For client connections, and for the requests and WebSockets that the tenants share.
    pub max_connections: usize,
    /// Whom rules with `login` admit, and where their visits are recorded.
    pub visitors: Visitors,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            bind: None,
            threads: None,
            head_timeout: limits::HEAD_TIMEOUT,
            idle_timeout: limits::IDLE_TIMEOUT,
            stall_timeout: limits::STALL_TIMEOUT,
            backend_idle_timeout: limits::BACKEND_IDLE_TIMEOUT,
            max_connections: limits::capacity(),
            visitors: Visitors::default(),
        }
    }
}

/// A running gateway. Dropping it resets every connection.
pub struct Gateway {
    shared: Arc<Shared>,
    workers: Arc<Workers>,
    listeners: Mutex<Vec<Listener>>,
    _stop_on_drop: DropGuard,
}

/// What the handle, the listeners and the workers all see.
pub(crate) struct Shared {
    pub options: Options,
    pub dialer: Box<dyn Dial>,
    pub config: ArcSwap<Config>,
    capacity: Arc<Capacity>,
    /// Holds one token for each client connection.
    pub connections: TaskTracker,
    pub listeners_changed: Notify,
    pub refusals: LogLimit,
    pub carried: ArcSwapOption<mpsc::Sender<Carried>>,
    /// Another process has the ports now.
    pub is_retired: AtomicBool,
    pub draining: CancellationToken,
    pub stopped: CancellationToken,
}

impl Gateway {
    /// Fails only if a thread cannot be started; see [`Gateway::apply`].
    pub fn start(options: Options, dialer: impl Dial, plan: &GatewayPlan) -> io::Result<Self> {
        let capacity = Arc::new(Capacity::new(options.max_connections));
        let shared = Arc::new(Shared {
            options,
            dialer: Box::new(dialer),
            config: ArcSwap::from_pointee(Config::new(&GatewayPlan::default(), &capacity, None)),
            capacity,
            connections: TaskTracker::new(),
            listeners_changed: Notify::new(),
            refusals: LogLimit::default(),
            carried: ArcSwapOption::empty(),
            is_retired: AtomicBool::new(false),
            draining: CancellationToken::new(),
            stopped: CancellationToken::new(),
        });
        let gateway = Self {
            _stop_on_drop: shared.stopped.clone().drop_guard(),
            workers: Arc::new(Workers::start(&shared)?),
            listeners: Mutex::default(),
            shared,
        };
        gateway.workers.runtime().spawn(gateway.shared.options.visitors.clone().keep_reporting());
        gateway.apply(plan);
        Ok(gateway)
    }

    /// Takes effect with each connection's next request, and closes only those that a guard now
    /// refuses. A port that cannot be bound is tried again each second; it shows in the status, as
    /// does an unusable certificate.
    pub fn apply(&self, plan: &GatewayPlan) {
        let mut listeners = self.listeners();
        self.configure(plan);

        let shares_port = self.shared.config.load().shares_port;
        let key = |(name, port)| match name {
            "HTTP" => (Scheme::Http, port, false),
            _ => (Scheme::Https, port, shares_port),
        };
        let wanted: Vec<_> = plan.ingress.listeners().map(key).collect();
        listeners.retain(|listener| wanted.contains(&listener.key()));
        for key in wanted {
            if !listeners.iter().any(|listener| listener.key() == key) {
                listeners.push(Listener::open(key, &self.shared, &self.workers));
            }
        }
        listeners.sort_by_key(Listener::key);
        self.shared.listeners_changed.notify_one();
    }

    /// As [`Gateway::apply`], but leaves the ports alone, so that a retired gateway can follow plans.
    pub fn configure(&self, plan: &GatewayPlan) {
        let previous = self.shared.config.load_full();
        let config = Config::new(plan, &self.shared.capacity, Some(&previous));
        if let Some(error) = &config.certificates.error
            && config.certificates.error != previous.certificates.error
        {
            tracing::warn!("gateway: {error}");
        }
        self.shared.config.store(Arc::new(config));
    }

    pub fn door(&self) -> Door {
        Door { shared: self.shared.clone(), workers: self.workers.clone() }
    }

    /// Has it take WebSockets for the node's shared port, on any of its own ports.
    pub fn carry_to(&self, port: Option<mpsc::Sender<Carried>>) {
        self.shared.carried.store(port.map(Arc::new));
    }

    pub fn status(&self) -> GatewayStatus {
        let config = self.shared.config.load();
        GatewayStatus {
            listeners: self.listeners().iter().map(|listener| listener.status(&config)).collect(),
            connections: self.shared.connections.len() as u64,
            faults: config.targets.faults(),
        }
    }

    pub fn meters(&self) -> Meters {
        Meters {
            threads: self.workers.counts.clone(),
            connections: self.shared.connections.clone(),
        }
    }

    /// Resolves when the status of a listener or a backend may have changed. For one waiter.
    pub async fn changed(&self) {
        self.shared.listeners_changed.notified().await;
    }

    /// For a process that has handed over. Stops accepting, and resolves when the last connection
    /// has ended. None is cut, and one that is idle has the time for one more request.
    pub async fn retire(&self) {
        let listeners = std::mem::take(&mut *self.listeners());
        for listener in listeners {
            listener.close().await;
        }
        let Shared { options, connections, is_retired, draining, .. } = &*self.shared;
        is_retired.store(true, Ordering::Relaxed);
        connections.close();
        // Closing an idle connection at once could cross a request that is on its way.
        let _ = tokio::time::timeout(options.head_timeout, connections.wait()).await;
        draining.cancel();
        connections.wait().await;
    }

    /// Stops accepting, closes idle connections, gives requests and WebSockets `limit` to end, and
    /// resets the rest.
    pub async fn drain(self, limit: Duration) {
        self.listeners().clear();
        let Shared { connections, draining, stopped, .. } = &*self.shared;
        connections.close();
        draining.cancel();
        if tokio::time::timeout(limit, connections.wait()).await.is_err() {
            tracing::info!(connections = connections.len(), "gateway: resetting open connections");
        }
        stopped.cancel();
        connections.wait().await;
        self.shared.options.visitors.end_visits();
    }

    fn listeners(&self) -> MutexGuard<'_, Vec<Listener>> {
        self.listeners.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
