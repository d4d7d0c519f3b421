//! AMQP on the plane: the exchange, joined to clients' sockets and to the node's streams.

mod clients;
mod trunks;

use std::time::Instant;

use selvedge_amqp::{Action, ClientId, Exchange, TrunkId};
use selvedge_link::StreamKey;
use selvedge_model::ids::{Address, NodeId};

pub(crate) use self::clients::NewClient;

use self::clients::ClientSocket;
use self::trunks::Trunk;
use super::{Plane, boot_id};

pub(super) struct Amqp {
    pub exchange: Exchange,
    clients: foldhash::HashMap<ClientId, Box<ClientSocket>>,
    trunks: foldhash::HashMap<StreamKey, Trunk>,
    streams: foldhash::HashMap<TrunkId, StreamKey>,
}

impl Amqp {
    pub fn new(id: NodeId, now: Instant) -> Self {
        Self {
            exchange: Exchange::new(id, boot_id(), now),
            clients: Default::default(),
            trunks: Default::default(),
            streams: Default::default(),
        }
    }

    pub fn client_count(&self) -> usize {
        self.clients.len()
    }

    pub fn carries(&self, key: StreamKey) -> bool {
        self.trunks.contains_key(&key)
    }

    pub fn has_said_everything(&self) -> bool {
        self.clients.values().all(|client| client.shut)
    }
}

impl Plane {
    pub(super) fn follow_exchange(&mut self) {
        self.node.take_moved().iter().for_each(|address| self.report_servers(address));
        self.amqp.exchange.settle(self.now);
        while let Some(action) = self.amqp.exchange.next_action() {
            match action {
                Action::Client(id) => self.write_client(id),
                Action::Disconnect(id) => self.drop_client(id),
                Action::Offer(address, on) => self.node.offer(&address, on),
                Action::Watch(address, on) => {
                    self.node.watch(&address, on);
                    self.report_servers(&address);
                }
                Action::Open(id, address, server) => self.open_trunk(id, &address, server),
                Action::Trunk(id) if let Some(&key) = self.amqp.streams.get(&id) => {
                    self.pump_trunk(key);
                }
                Action::Reset(id) if let Some(&key) = self.amqp.streams.get(&id) => {
                    self.end_trunk(key);
                }
                Action::Trunk(_) | Action::Reset(_) => {}
            }
        }
    }

    /// Resets every trunk, and gives each client one chance to hear of it.
    pub(super) fn end_amqp(&mut self) {
        for key in self.amqp.trunks.keys().copied().collect::<Vec<_>>() {
            self.end_trunk(key);
        }
        self.amqp.exchange.settle(self.now);
        self.amqp.exchange.close_all();
        for id in self.amqp.clients.keys().copied().collect::<Vec<_>>() {
            self.write_client(id);
        }
        self.amqp.clients.clear();
    }

    fn report_servers(&mut self, address: &Address) {
        self.amqp.exchange.set_servers(address, self.node.servers(address).into_iter().collect());
    }
}
