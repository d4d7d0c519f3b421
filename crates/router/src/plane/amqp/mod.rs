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
use super::boot_id;
use super::core::Core;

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

    pub(super) fn follow_exchange(&mut self, core: &mut Core) {
        core.node.take_moved().iter().for_each(|address| self.report_servers(core, address));
        self.exchange.settle(core.now);
        while let Some(action) = self.exchange.next_action() {
            match action {
                Action::Client(id) => self.write_client(core, id),
                Action::Disconnect(id) => self.drop_client(core, id),
                Action::Offer(address, on) => core.node.offer(&address, on),
                Action::Watch(address, on) => {
                    core.node.watch(&address, on);
                    self.report_servers(core, &address);
                }
                Action::Open(id, address, server) => self.open_trunk(core, id, &address, server),
                Action::Trunk(id) if let Some(&key) = self.streams.get(&id) => {
                    self.pump_trunk(core, key);
                }
                Action::Reset(id) if let Some(&key) = self.streams.get(&id) => {
                    self.end_trunk(core, key);
                }
                Action::Trunk(_) | Action::Reset(_) => {}
            }
        }
    }

    /// Resets every trunk, and gives each client one chance to hear of it.
    pub(super) fn end(&mut self, core: &mut Core) {
        for key in self.trunks.keys().copied().collect::<Vec<_>>() {
            self.end_trunk(core, key);
        }
        self.exchange.settle(core.now);
        self.exchange.close_all();
        for id in self.clients.keys().copied().collect::<Vec<_>>() {
            self.write_client(core, id);
        }
        self.clients.clear();
    }

    fn report_servers(&mut self, core: &mut Core, address: &Address) {
        self.exchange.set_servers(address, core.node.servers(address).into_iter().collect());
    }
}
