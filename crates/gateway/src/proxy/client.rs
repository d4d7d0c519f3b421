//! What the requests of one client connection share.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;

use http::HeaderValue;

use super::Upgrade;
use super::headers::text_value;
use super::login::Login;
use crate::server::{Activity, Scheme};
use crate::worker::Worker;

pub struct Client {
    pub worker: Rc<Worker>,
    pub activity: Rc<Activity>,
    pub(super) peer: IpAddr,
    pub(super) peer_text: HeaderValue,
    pub(super) scheme: Scheme,
    pub(super) login: RefCell<Option<Box<Login>>>,
    upgrade: Cell<Option<Upgrade>>,
    /// Where the contents of its WebSocket go, if that is for the shared port.
    pub carried: Cell<Option<tokio::net::UnixStream>>,
}

/// A request in progress, until the last byte of its answer.
pub struct Exchange {
    pub(super) client: Rc<Client>,
}

impl Client {
    pub fn new(worker: Rc<Worker>, peer: IpAddr, scheme: Scheme, activity: Rc<Activity>) -> Self {
        let peer_text = text_value(&peer.to_string());
        Self {
            worker,
            activity,
            peer,
            peer_text,
            scheme,
            login: RefCell::default(),
            upgrade: Cell::new(None),
            carried: Cell::new(None),
        }
    }

    pub fn begin(self: &Rc<Self>) -> Exchange {
        self.activity.request_began();
        Exchange { client: self.clone() }
    }

    /// The backend to join the client to, if the last answer was a 101.
    pub fn take_upgrade(&self) -> Option<Upgrade> {
        self.upgrade.take()
    }

    pub(super) fn set_upgrade(&self, upgrade: Upgrade) {
        self.upgrade.set(Some(upgrade));
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.client.activity.request_ended();
    }
}
