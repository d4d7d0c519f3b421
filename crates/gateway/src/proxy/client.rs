//! What the requests of one client connection share.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::rc::Rc;

use http::HeaderValue;
use selvedge_router::ClientAddresses;

use super::Upgrade;
use super::headers::text_value;
use super::login::Login;
use crate::server::{Activity, Scheme};
use crate::worker::Worker;

pub struct Client {
    pub worker: Rc<Worker>,
    pub activity: Rc<Activity>,
    pub(super) peer: IpAddr,
    peer_port: u16,
    local: SocketAddr,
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
    pub fn new(
        worker: Rc<Worker>,
        stream: &TcpStream,
        peer: IpAddr,
        scheme: Scheme,
        activity: Rc<Activity>,
    ) -> Self {
        let peer_text = text_value(&peer.to_string());
        let local = stream.local_addr().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
        Self {
            worker,
            activity,
            peer,
            peer_port: stream.peer_addr().map_or(0, |address| address.port()),
            local: (local.ip().to_canonical(), local.port()).into(),
            peer_text,
            scheme,
            login: RefCell::default(),
            upgrade: Cell::new(None),
            carried: Cell::new(None),
        }
    }

    /// For a PROXY header. A trusted proxy does not tell its client's port.
    pub(super) fn addresses_of(&self, ip: IpAddr) -> ClientAddresses {
        let port = if ip == self.peer { self.peer_port } else { 0 };
        ClientAddresses { source: (ip, port).into(), destination: self.local }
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
