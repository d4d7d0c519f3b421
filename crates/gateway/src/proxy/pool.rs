//! One thread's HTTP/1.1 connections to backends.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use selvedge_model::ids::Address;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::login::{Owner, binds_connection};
use super::upload::{Upload, UploadError};
use crate::dial::Dial;
use crate::limits::{BACKEND_BUFFER, BACKEND_MAX_AGE, DIAL_TIMEOUT, HEAD_BYTES, IDLE_PER_BACKEND};
use crate::routing::Refusal;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub struct Pool {
    idle_timeout: Duration,
    /// One for each idle connection, of whichever backend.
    places: Arc<Semaphore>,
    backends: RefCell<HashMap<Address, Rc<Backend>>>,
}

pub struct Backend {
    address: Address,
    idle_timeout: Duration,
    places: Arc<Semaphore>,
    /// The most recently used is last.
    idle: RefCell<Vec<(Connection, OwnedSemaphorePermit)>>,
    warned: Cell<Option<Instant>>,
}

pub struct Connection {
    sender: SendRequest<Upload>,
    retires: Instant,
    usable_until: Instant,
}

/// A connection that is carrying an answer. It is used again if both messages were whole.
pub struct Lease {
    backend: Rc<Backend>,
    connection: Option<Connection>,
    /// Who alone may use it again, if it may be logged in.
    owner: Option<Owner>,
}

impl Pool {
    pub fn new(idle_timeout: Duration, size: usize) -> Self {
        Self { idle_timeout, places: Semaphore::new(size).into(), backends: RefCell::default() }
    }

    pub fn backend(&self, address: &Address) -> Rc<Backend> {
        let mut backends = self.backends.borrow_mut();
        backends.get(address).cloned().unwrap_or_else(|| {
            let (idle, warned) = Default::default();
            let backend = Rc::new(Backend {
                address: address.clone(),
                idle_timeout: self.idle_timeout,
                places: self.places.clone(),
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
                idle.retain(|(connection, _)| connection.is_usable(now));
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
        owner: Owner,
        dialer: &dyn Dial,
    ) -> Result<(Response<Incoming>, Lease), Refusal> {
        let logs_in = binds_connection(request.headers());
        loop {
            let own = self.take_own(&owner).await;
            let is_private = logs_in || own.is_some();
            let pooled = own.or_else(|| self.take_idle());
            let is_last_try = pooled.is_none();
            let mut connection = match pooled {
                Some(connection) => connection,
                None => Box::pin(self.connect(dialer)).await?,
            };
            let mut failure = match connection.sender.try_send_request(request).await {
                Ok(response) => {
                    let owner =
                        (is_private || binds_connection(response.headers())).then_some(owner);
                    return Ok((
                        response,
                        Lease { backend: self, connection: Some(connection), owner },
                    ));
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

    /// No other connection can stand in for it, so it is given a moment to finish its last request.
    async fn take_own(&self, owner: &Owner) -> Option<Connection> {
        let mut connection = owner.take(&self.address)?;
        Box::pin(timeout(self.idle_timeout, connection.sender.ready())).await.ok()?.ok()?;
        Some(connection)
    }

    fn take_idle(&self) -> Option<Connection> {
        let (mut idle, now) = (self.idle.borrow_mut(), Instant::now());
        std::iter::from_fn(|| Some(idle.pop()?.0)).find(|connection| connection.is_usable(now))
    }

    async fn connect(&self, dialer: &dyn Dial) -> Result<Connection, Refusal> {
        let unavailable = |cause: &dyn Display| self.fail(Refusal::BackendUnavailable, cause);
        let stream = timeout(DIAL_TIMEOUT, dialer.dial(&self.address))
            .await
            .map_err(|_| unavailable(&"it did not accept the connection in time"))?
            .map_err(|error| unavailable(&error))?;
        let (sender, driver) = Builder::new()
            .max_header_size(HEAD_BYTES)
            .max_buf_size(BACKEND_BUFFER)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(|error| unavailable(&error))?;
        // Its errors reach the request or the body that they concern.
        tokio::task::spawn_local(driver.with_upgrades());
        let now = Instant::now();
        Ok(Connection { sender, retires: now + BACKEND_MAX_AGE, usable_until: now })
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

impl Lease {
    /// Gives up an answer that cannot be passed on, and its connection.
    pub fn fail(mut self, cause: &dyn Display) -> Refusal {
        self.connection = None;
        self.backend.fail(Refusal::BackendFailed, cause)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        let mut idle = self.backend.idle.borrow_mut();
        if let Some(owner) = &self.owner {
            owner.keep(&self.backend.address, connection);
        } else if connection.sender.is_ready()
            && idle.len() < IDLE_PER_BACKEND
            && let Ok(place) = self.backend.places.clone().try_acquire_owned()
        {
            let usable_until = connection.retires.min(Instant::now() + self.backend.idle_timeout);
            idle.push((Connection { usable_until, ..connection }, place));
        }
    }
}
