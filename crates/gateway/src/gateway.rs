//! The handle by which a node runs its gateway.

use std::io;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwap;
use selvedge_model::tenancy::{GatewayPlan, GatewayStatus};
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::config::Config;
use crate::dial::Dial;
use crate::meters::Meters;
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
    /// Further client connections are closed as they arrive.
    pub max_connections: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            bind: None,
            threads: None,
            head_timeout: Duration::from_secs(10),
            // Longer than a balancer's usual minute, so that the balancer closes first.
            idle_timeout: Duration::from_secs(75),
            stall_timeout: Duration::from_secs(60),
            // A request that crosses a backend's closing of an idle connection is lost, as it may
            // not be sent again. So we give up before the common servers do; gunicorn waits 2 s.
            backend_idle_timeout: Duration::from_millis(1500),
            max_connections: 100_000,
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
    /// Holds one token for each client connection.
    pub connections: TaskTracker,
    pub listeners_changed: Notify,
    pub draining: CancellationToken,
    pub stopped: CancellationToken,
}

impl Gateway {
    /// Fails only if a thread cannot be started; see [`Gateway::apply`].
    pub fn start(options: Options, dialer: impl Dial, plan: &GatewayPlan) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            options,
            dialer: Box::new(dialer),
            config: ArcSwap::from_pointee(Config::new(&GatewayPlan::default(), None)),
            connections: TaskTracker::new(),
            listeners_changed: Notify::new(),
            draining: CancellationToken::new(),
            stopped: CancellationToken::new(),
        });
        let gateway = Self {
            _stop_on_drop: shared.stopped.clone().drop_guard(),
            workers: Arc::new(Workers::start(&shared)?),
            listeners: Mutex::default(),
            shared,
        };
        gateway.apply(plan);
        Ok(gateway)
    }

    /// Takes effect with each connection's next request, and closes none. A port that cannot be
    /// bound is tried again each second; it shows in the status, as does an unusable certificate.
    pub fn apply(&self, plan: &GatewayPlan) {
        let mut listeners = self.listeners();
        let previous = self.shared.config.load_full();
        let config = Config::new(plan, Some(&previous));
        if let Some(error) = &config.tls_error
            && config.tls_error != previous.tls_error
        {
            tracing::warn!("gateway: {error}");
        }
        self.shared.config.store(Arc::new(config));

        let https = plan.ingress.tls.as_ref().map(|tls| (Scheme::Https, tls.port));
        let wanted: Vec<_> = [(Scheme::Http, plan.ingress.port)].into_iter().chain(https).collect();
        listeners.retain(|listener| wanted.contains(&listener.key()));
        for (scheme, port) in wanted {
            if !listeners.iter().any(|listener| listener.key() == (scheme, port)) {
                listeners.push(Listener::open(scheme, port, &self.shared, &self.workers));
            }
        }
        listeners.sort_by_key(Listener::key);
        self.shared.listeners_changed.notify_one();
    }

    pub fn status(&self) -> GatewayStatus {
        let config = self.shared.config.load();
        GatewayStatus {
            listeners: self.listeners().iter().map(|listener| listener.status(&config)).collect(),
            connections: self.shared.connections.len() as u64,
        }
    }

    pub fn meters(&self) -> Meters {
        Meters {
            threads: self.workers.counts.clone(),
            connections: self.shared.connections.clone(),
        }
    }

    /// Resolves when a listener's status may have changed. For one waiter.
    pub async fn changed(&self) {
        self.shared.listeners_changed.notified().await;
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
    }

    fn listeners(&self) -> MutexGuard<'_, Vec<Listener>> {
        self.listeners.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
