//! Exchanges joined by streams in memory, and their clients.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::time::{Duration, Instant};

use selvedge_amqp::{Action, ClientId, Exchange, Mechanism, TrunkId};
use selvedge_model::ids::Address;
use selvedge_model::router_config::AddressRule;

use crate::client::Client;

/// The most that crosses a socket or a stream in one step.
const STEP: usize = 50_000;

pub struct Fabric {
    pub routers: Vec<Exchange>,
    pub now: Instant,
    /// Routers to and from which nothing passes, and which no route names.
    pub cut_off: BTreeSet<usize>,
    clients: Vec<(usize, Option<ClientId>, Client)>,
    offers: BTreeSet<(Address, usize)>,
    watches: BTreeSet<(Address, usize)>,
    /// Each end of each stream: its far end, and whether it has finished sending.
    streams: BTreeMap<(usize, TrunkId), ((usize, TrunkId), bool)>,
}

impl Fabric {
    pub fn new(routers: usize) -> Self {
        let now = Instant::now();
        let router = |number: usize| {
            let mut exchange = Exchange::new(number.to_string().into(), number as u64, now);
            let rule = |prefix: &str, how: &str| AddressRule {
                prefix: prefix.into(),
                distribution: how.into(),
            };
            exchange.set_rules(vec![rule("mc", "multicast"), rule("mc/one", "balanced")]);
            exchange
        };
        Self {
            routers: (0..routers).map(router).collect(),
            now,
            cut_off: BTreeSet::new(),
            clients: Vec::new(),
            offers: BTreeSet::new(),
            watches: BTreeSet::new(),
            streams: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, router: usize, namespace: &str, how: Mechanism, client: Client) -> usize {
        let id = self.routers[router].connect(Ok(namespace.into()), how, self.now);
        self.clients.push((router, Some(id), client));
        self.clients.len() - 1
    }

    pub fn connect(&mut self, router: usize) -> usize {
        self.add(router, "default", Mechanism::Anonymous, Client::new(65_536, 1 << 30, None))
    }

    /// A client whose link 0 receives.
    pub fn receiver(&mut self, router: usize, address: &str, credit: u32) -> usize {
        let client = self.connect(router);
        self[client].receiver(address, credit);
        self.run();
        client
    }

    /// A client whose link 0 sends.
    pub fn sender(&mut self, router: usize, address: Option<&str>) -> usize {
        let client = self.connect(router);
        self[client].sender(address);
        self.run();
        client
    }

    pub fn unplug(&mut self, client: usize) {
        let (router, id, _) = &mut self.clients[client];
        id.take().map(|id| self.routers[*router].remove_client(id));
    }

    pub fn is_connected(&self, client: usize) -> bool {
        self.clients[client].1.is_some()
    }

    /// What the end of the grace period does.
    pub fn fail_streams(&mut self) {
        for (router, trunk) in std::mem::take(&mut self.streams).into_keys() {
            self.routers[router].remove_trunk(trunk);
        }
        self.run();
    }

    /// Lets time pass, in which every client that reads also sends heartbeats.
    pub fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            let alive =
                self.clients.iter_mut().filter(|(.., client)| client.reads && client.window > 0);
            alive.for_each(|(.., client)| client.say(selvedge_amqp::codec::Body::Empty));
            self.run();
        }
    }

    pub fn run(&mut self) {
        assert!((0..100_000).any(|_| !self.step()), "the fabric never came to rest");
    }

    /// Returns whether anything moved.
    pub fn step(&mut self) -> bool {
        let mut moved = false;
        for router in 0..self.routers.len() {
            self.report_servers(router);
            self.routers[router].settle(self.now);
            while let Some(action) = self.routers[router].next_action() {
                self.carry_out(router, action);
                moved = true;
            }
        }
        for (router, id, client) in &mut self.clients {
            let (exchange, Some(id)) = (&mut self.routers[*router], *id) else { continue };
            let count = if client.reads { exchange.output(id).len().min(STEP) } else { 0 };
            if count > 0 {
                client.hear(&exchange.output(id)[..count]);
                exchange.sent(id, count, self.now);
                moved = true;
            }
            if exchange.wants_input(id) && !client.outgoing.is_empty() {
                let count = client.outgoing.len().min(STEP);
                exchange.receive(id, &client.outgoing[..count], self.now);
                client.outgoing.drain(..count);
                moved = true;
            }
        }
        for end in self.streams.keys().copied().collect::<Vec<_>>() {
            moved |= self.carry(end);
        }
        moved || self.routers.iter().any(|exchange| !exchange.is_settled())
    }

    fn report_servers(&mut self, router: usize) {
        for (address, _) in self.watches.iter().filter(|(_, watcher)| *watcher == router) {
            let reachable = |server: usize| {
                server != router
                    && !self.cut_off.contains(&server)
                    && !self.cut_off.contains(&router)
            };
            let servers =
                self.offers.iter().filter(|(offered, by)| offered == address && reachable(*by));
            self.routers[router]
                .set_servers(address, servers.map(|(_, by)| by.to_string().into()).collect());
        }
    }

    fn carry_out(&mut self, router: usize, action: Action) {
        let toggle = |set: &mut BTreeSet<_>, address, on| {
            assert!(if on {
                set.insert((address, router))
            } else {
                set.remove(&(address, router))
            });
        };
        match action {
            Action::Offer(address, on) => toggle(&mut self.offers, address, on),
            Action::Watch(address, on) => toggle(&mut self.watches, address, on),
            Action::Open(trunk, address, server) => {
                let server: usize = server.as_str().parse().unwrap();
                match self.routers[server].accept_trunk(&address) {
                    Some(far) => {
                        self.streams.insert((router, trunk), ((server, far), false));
                        self.streams.insert((server, far), ((router, trunk), false));
                    }
                    None => self.routers[router].remove_trunk(trunk),
                }
            }
            Action::Reset(trunk) => self.end_stream((router, trunk)),
            Action::Disconnect(id) => {
                let client = self.clients.iter().position(|it| (it.0, it.1) == (router, Some(id)));
                self.unplug(client.unwrap());
            }
            Action::Client(_) | Action::Trunk(_) => {}
        }
    }

    fn carry(&mut self, near: (usize, TrunkId)) -> bool {
        let Some(&(far, false)) = self.streams.get(&near) else { return false };
        let Ok([from, to]) = self.routers.get_disjoint_mut([near.0, far.0]) else { return false };
        if self.cut_off.contains(&near.0) || self.cut_off.contains(&far.0) {
            return false;
        }
        let count = from.trunk_output(near.1).len().min(STEP);
        if count > 0 && to.trunk_wants_input(far.1) {
            to.trunk_receive(far.1, &from.trunk_output(near.1)[..count]);
            from.trunk_sent(near.1, count);
        } else if count == 0 && from.is_trunk_finished(near.1) {
            to.trunk_input_ended(far.1);
            self.streams.insert(near, (far, true));
            if self.streams[&far].1 {
                self.end_stream(near);
            }
        } else {
            return false;
        }
        true
    }

    fn end_stream(&mut self, near: (usize, TrunkId)) {
        if let Some((far, _)) = self.streams.remove(&near) {
            self.streams.remove(&far);
            [near, far]
                .into_iter()
                .for_each(|(router, trunk)| self.routers[router].remove_trunk(trunk));
        }
    }
}

impl Index<usize> for Fabric {
    type Output = Client;

    fn index(&self, client: usize) -> &Client {
        &self.clients[client].2
    }
}

impl IndexMut<usize> for Fabric {
    fn index_mut(&mut self, client: usize) -> &mut Client {
        &mut self.clients[client].2
    }
}
