//! One thread's connections to backends.

mod backend;
mod connection;
mod failure;
mod idle;
mod keep_alive;
mod places;
mod send;
mod wire;

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use selvedge_model::ids::Address;
use selvedge_router::ClientAddresses;
use tokio::time::sleep;

pub use backend::{Backend, Lease};
pub use connection::Connection;
use places::Places;
pub use send::send;
pub use wire::Wire;

use super::Client;
use super::target::Target;
use crate::gateway::Shared;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct Pool {
    idle_timeout: Duration,
    places: Rc<Places>,
    backends: RefCell<HashMap<Key, Rc<Backend>>>,
}

/// A connection that began with one client's PROXY header is never found for another.
type Key = (Address, Option<ClientAddresses>);

impl Pool {
    pub fn new(Shared { options, connections, .. }: &Shared, threads: usize) -> Self {
        Self {
            idle_timeout: options.backend_idle_timeout,
            places: Places::new(options.max_connections, threads, connections.clone()).into(),
            backends: RefCell::default(),
        }
    }

    /// `ip` is the request's sender, for whom `client` may be a trusted proxy.
    pub fn backend(&self, target: &Arc<Target>, client: &Rc<Client>, ip: IpAddr) -> Rc<Backend> {
        let addresses = target.is_told_of_clients().then(|| client.addresses_of(ip));
        let key = (target.address.clone(), addresses);
        let mut backends = self.backends.borrow_mut();
        let known = backends.get(&key).filter(|it| Arc::ptr_eq(&it.target, target));
        known.cloned().unwrap_or_else(|| {
            let client = addresses.map(|addresses| (addresses, Rc::downgrade(client)));
            let backend = Rc::new(Backend::new(target.clone(), client, self.places.clone()));
            if let Some(former) = backends.insert(key, backend.clone()) {
                former.close();
            }
            backend
        })
    }

    /// Closes idle connections, if they hold descriptors that new clients are owed.
    pub fn repay(&self) {
        if self.places.is_overdrawn() {
            let (backends, now) = (self.backends.borrow(), Instant::now());
            for backend in backends.values().take_while(|_| !self.places.has_room()) {
                backend.sweep(Duration::ZERO, true, now);
            }
        }
    }

    /// Closes stale connections and forgets unused backends, for ever.
    pub async fn sweep(&self) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            self.repay();
            let (now, is_full) = (Instant::now(), self.places.is_full());
            self.backends.borrow_mut().retain(|_, backend| {
                backend.sweep(self.idle_timeout, is_full, now) || Rc::strong_count(backend) > 1
            });
        }
    }
}
