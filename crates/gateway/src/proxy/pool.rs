//! One thread's HTTP/1.1 connections to backends.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::fmt::Display;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use selvedge_model::ids::Address;
use tokio::time::{sleep, timeout};

use super::MAX_HEAD_BYTES;
use super::upload::{Upload, UploadError};
use crate::dial::Dial;
use crate::routing::Refusal;

/// Busy connections are retired too, so that requests follow a backend that has moved.
const MAX_AGE: Duration = Duration::from_secs(10);
const MAX_IDLE_PER_BACKEND: usize = 1024;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const DIAL_TIMEOUT: Duration = Duration::from_secs(15);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub struct Pool {
    idle_timeout: Duration,
    backends: RefCell<HashMap<Address, Rc<Backend>>>,
}

pub struct Backend {
    address: Address,
    idle_timeout: Duration,
    /// The most recently used is last.
    idle: RefCell<Vec<Connection>>,
    warned: Cell<Option<Instant>>,
}

struct Connection {
    sender: SendRequest<Upload>,
    retires: Instant,
    usable_until: Instant,
}

/// A connection that is carrying an answer. It returns to the pool if both messages were whole.
pub struct Lease {
    backend: Rc<Backend>,
    connection: Option<Connection>,
}

impl Pool {
    pub fn new(idle_timeout: Duration) -> Self {
        Self { idle_timeout, backends: RefCell::default() }
    }

    pub fn backend(&self, address: &Address) -> Rc<Backend> {
        let mut backends = self.backends.borrow_mut();
        backends.get(address).cloned().unwrap_or_else(|| {
            let (idle, warned) = Default::default();
            let backend = Rc::new(Backend {
                address: address.clone(),
                idle_timeout: self.idle_timeout,
                idle,
                warned,
            });
            backends.insert(address.clone(), backend.clone());
            backend
        })
    }

    /// Closes stale connections and forgets unused backends, for ever.
    pub async fn sweep(&self) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            let now = Instant::now();
            self.backends.borrow_mut().retain(|_, backend| {
                let mut idle = backend.idle.borrow_mut();
                idle.retain(|connection| connection.is_usable(now));
                !idle.is_empty() || Rc::strong_count(backend) > 1 || backend.has_just_warned()
            });
        }
    }
}

impl Backend {
    /// Another connection is tried only when hyper hands the request back with no byte of it sent.
    pub async fn send(
        self: Rc<Self>,
        mut request: Request<Upload>,
        dialer: &dyn Dial,
    ) -> Result<(Response<Incoming>, Lease), Refusal> {
        loop {
            let pooled = self.take_idle();
            let is_last_try = pooled.is_none();
            let mut connection = match pooled {
                Some(connection) => connection,
                None => Box::pin(self.connect(dialer)).await?,
            };
            let mut failure = match connection.sender.try_send_request(request).await {
                Ok(response) => {
                    return Ok((response, Lease { backend: self, connection: Some(connection) }));
                }
                Err(failure) => failure,
            };
            request = match failure.take_message() {
                Some(unsent) if !is_last_try => unsent,
                Some(_) => return Err(self.fail(Refusal::BackendUnavailable, failure.error())),
                None => {
                    return Err(
                        match failure.error().source().and_then(|cause| cause.downcast_ref()) {
                            Some(UploadError::Broken(_)) => Refusal::MalformedBody,
                            Some(UploadError::Stalled) => Refusal::BodyStalled,
                            None => self.fail(Refusal::BackendFailed, failure.error()),
                        },
                    );
                }
            };
        }
    }

    fn take_idle(&self) -> Option<Connection> {
        let (mut idle, now) = (self.idle.borrow_mut(), Instant::now());
        std::iter::from_fn(|| idle.pop()).find(|connection| connection.is_usable(now))
    }

    async fn connect(&self, dialer: &dyn Dial) -> Result<Connection, Refusal> {
        let unavailable = |cause: &dyn Display| self.fail(Refusal::BackendUnavailable, cause);
        let stream = timeout(DIAL_TIMEOUT, dialer.dial(&self.address))
            .await
            .map_err(|_| unavailable(&"it did not accept the connection in time"))?
            .map_err(|error| unavailable(&error))?;
        let (sender, driver) = Builder::new()
            .max_header_size(MAX_HEAD_BYTES)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(|error| unavailable(&error))?;
        // Its errors reach the request or the body that they concern.
        tokio::task::spawn_local(driver.with_upgrades());
        let now = Instant::now();
        Ok(Connection { sender, retires: now + MAX_AGE, usable_until: now })
    }

    fn fail(&self, refusal: Refusal, cause: &dyn Display) -> Refusal {
        if !self.has_just_warned() {
            self.warned.set(Some(Instant::now()));
            tracing::warn!(service = %self.address, "gateway: {}: {cause}", refusal.name());
        }
        refusal
    }

    fn has_just_warned(&self) -> bool {
        self.warned.get().is_some_and(|when| when.elapsed() < WARNING_INTERVAL)
    }
}

impl Connection {
    fn is_usable(&self, now: Instant) -> bool {
        self.sender.is_ready() && now < self.usable_until
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut idle = self.backend.idle.borrow_mut();
        if let Some(connection) = self.connection.take()
            && connection.sender.is_ready()
            && idle.len() < MAX_IDLE_PER_BACKEND
        {
            let usable_until = connection.retires.min(Instant::now() + self.backend.idle_timeout);
            idle.push(Connection { usable_until, ..connection });
        }
    }
}
