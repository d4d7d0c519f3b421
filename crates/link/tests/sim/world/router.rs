//! The driver of one node, and what can befall its process.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use selvedge_link::limits::{
    BASE_RETAINED, DEFAULT_GRACE, DEFAULT_TENANT_STREAMS, LINK_BUDGET, MAX_CONTROL_BACKLOG,
    MAX_RETAINED, MAX_STREAMS, MAX_TOPOLOGY_ENTRIES, OPENING_WINDOW, ROUTER_RETAINED,
};
use selvedge_link::{
    Access, Census, Certified, Event, LinkError, LinkKey, LinkReport, LinkSetup, Node, Settings,
    StreamKey,
};
use selvedge_model::ids::{KeyId, NodeId};
use selvedge_model::policy::Role;

use super::{Backend, Outcome, Wake, World, seconds};

#[derive(Clone, Copy)]
pub(super) enum Port {
    Socket { connection: usize, side: usize },
    Puppet(usize),
}

pub struct Router {
    pub id: NodeId,
    pub certificate: Certified,
    pub settings: Settings,
    pub backend: Backend,
    pub killed_at: Vec<Duration>,
    /// Without lanes.
    pub links_made: usize,
    /// Why the node closed links.
    pub closures: Vec<LinkError>,
    /// The most bytes that it ever held for readers, and kept for want of acknowledgement.
    pub most_held: usize,
    pub most_retained: usize,
    pub wakings: usize,
    pub(super) node: Option<Node>,
    pub(super) streams: BTreeMap<StreamKey, usize>,
    /// Parties whose sockets are ready.
    pub(super) ready: BTreeSet<usize>,
    frozen: bool,
    ports: BTreeMap<LinkKey, Port>,
    /// Links that were named writable and have not run dry since.
    unflushed: BTreeSet<LinkKey>,
}

pub fn key_of(id: &NodeId) -> KeyId {
    format!("key of {id}").into()
}

impl Router {
    pub fn is_awake(&self) -> bool {
        self.node.is_some() && !self.frozen
    }

    pub fn census(&self) -> Census {
        self.node.as_ref().map(Node::census).unwrap_or_default()
    }

    pub fn node(&self) -> &Node {
        self.node.as_ref().expect("the router runs")
    }

    pub fn links(&self) -> impl Iterator<Item = LinkReport> {
        self.ports.keys().map(|key| self.node().link_report(*key))
    }

    /// How many streams each of its lanes carries, the fewest first.
    pub fn lanes(&self) -> Vec<usize> {
        let mut lanes = Vec::from_iter(self.links().filter(|it| it.is_lane).map(|it| it.streams));
        lanes.sort();
        lanes
    }

    fn check_bounds(&mut self, census: Census) {
        // The node's pair of links to itself has budgets too.
        let budgets = (self.links_made + 2) * LINK_BUDGET;
        let retained = ROUTER_RETAINED + census.ends * BASE_RETAINED;
        let kept = census.ends <= MAX_STREAMS
            && census.legs <= census.ends + 2 * census.transits
            && census.largest_budget <= LINK_BUDGET
            && census.held <= budgets + (census.legs + census.ends) * OPENING_WINDOW
            && census.retained <= retained.min(census.ends * MAX_RETAINED)
            && census.largest_backlog <= MAX_CONTROL_BACKLOG + 1024
            && census.link_state <= MAX_TOPOLOGY_ENTRIES;
        assert!(kept, "{} is past a bound: {census:?}", self.id);
        self.most_held = self.most_held.max(census.held);
        self.most_retained = self.most_retained.max(census.retained);
    }
}

impl World {
    pub fn interior(&mut self, name: &str) -> usize {
        self.add_router(name, Role::Interior)
    }

    pub fn edge(&mut self, name: &str) -> usize {
        self.add_router(name, Role::Edge)
    }

    pub fn configure(&mut self, router: usize, change: impl FnOnce(&mut Settings)) {
        let now = self.now();
        let Router { settings, node, .. } = &mut self.routers[router];
        change(settings);
        if let Some(node) = node {
            node.configure(settings.clone(), now);
        }
        self.wake(self.clock, Wake::Router(router));
    }

    /// The process dies, and its kernel closes its sockets.
    pub fn kill(&mut self, router: usize) {
        self.stop(router, false);
    }

    pub fn power_off(&mut self, router: usize) {
        self.stop(router, true);
    }

    /// Starts a new run, if none is going.
    pub fn start(&mut self, index: usize) {
        let (now, boot) = (self.now(), self.random.u64(..));
        let router = &mut self.routers[index];
        if router.node.is_none() {
            router.node = Some(Node::new(router.id.clone(), boot, router.settings.clone(), now));
            self.wake(self.clock, Wake::Router(index));
        }
    }

    /// Another process takes over the run, with its clients' and backends' sockets but no link.
    /// The old one's last frames leave only if it gets to `say_goodbye`.
    pub fn hand_over(&mut self, index: usize, say_goodbye: bool) {
        self.drive(index);
        let (now, router) = (self.now(), &mut self.routers[index]);
        let Some(mut old) = router.node.take_if(|_| !router.frozen) else { return };
        let (snapshot, bytes) = old.snapshot();
        let snapshot = serde_json::from_value(serde_json::json!(snapshot)).expect("it reads back");
        let new =
            Node::restore(snapshot, &bytes, router.settings.clone(), now).expect("it is whole");
        let kept = |census: Census| (census.ends, census.retained);
        assert_eq!(kept(new.census()), kept(old.census()));
        for key in Vec::from_iter(router.ports.keys().copied()) {
            if say_goodbye {
                old.close_link(key, LinkError::HandingOver, now);
                self.flush(&mut old, index, key);
            }
            self.unplug(&mut old, index, key);
        }
        self.routers[index].node = Some(new);
        self.wake(self.clock, Wake::Router(index));
    }

    pub fn freeze(&mut self, router: usize) {
        self.routers[router].frozen = true;
    }

    pub fn thaw(&mut self, router: usize) {
        self.routers[router].frozen = false;
        self.wake(self.clock, Wake::Router(router));
    }

    pub(super) fn plug(
        &mut self,
        index: usize,
        setup: LinkSetup,
        certified: Certified,
        port: Port,
    ) -> LinkKey {
        let now = self.now();
        let router = &mut self.routers[index];
        let key = router.node.as_mut().expect("the router runs").add_link(setup, certified, now);
        router.ports.insert(key, port);
        self.wake(self.clock, Wake::Router(index));
        key
    }

    pub(super) fn drive(&mut self, index: usize) {
        let (now, router) = (self.now(), &mut self.routers[index]);
        let Some(mut node) = router.node.take_if(|_| !router.frozen) else { return };
        router.wakings += 1;
        for (key, port) in Vec::from_iter(router.ports.iter().map(|(key, port)| (*key, *port))) {
            if let Port::Socket { connection, side } = port
                && !self.read_socket(&mut node, key, connection, side)
            {
                self.unplug(&mut node, index, key);
            }
        }
        node.handle_timeout(now);
        while let Some(party) = self.routers[index].ready.pop_first() {
            self.pump(&mut node, party);
        }
        for round in 0.. {
            assert!(round < 100_000, "{} never settles", node.id());
            node.settle(now);
            while let Some(event) = node.next_event() {
                self.handle(&mut node, index, event);
            }
            let mut unflushed = std::mem::take(&mut self.routers[index].unflushed);
            while let Some(key) = node.next_writable() {
                unflushed.insert(key);
            }
            unflushed.retain(|key| !self.flush(&mut node, index, *key));
            self.routers[index].unflushed = unflushed;
            if node.is_settled() {
                break;
            }
        }
        self.wake(node.deadline() - self.start, Wake::Router(index));
        self.routers[index].check_bounds(node.census());
        self.routers[index].node = Some(node);
    }

    fn handle(&mut self, node: &mut Node, index: usize, event: Event) {
        match event {
            Event::LinkUp(key) => {
                self.routers[index].links_made += usize::from(!node.link_report(key).is_lane)
            }
            Event::LanesWanted(key, count) => {
                if let Port::Socket { connection, .. } = self.routers[index].ports[&key] {
                    self.want_lanes(connection, count);
                }
            }
            Event::LinkClosing(key, error) => {
                self.flush(node, index, key);
                if let Port::Puppet(puppet) = self.routers[index].ports[&key] {
                    self.puppets[puppet].closed = Some(error.clone());
                }
                self.routers[index].closures.push(error);
                self.unplug(node, index, key);
            }
            Event::Incoming(key, address) => self.dial_backend(index, key, address),
            Event::Stream(key) => self.pump(node, self.routers[index].streams[&key]),
        }
    }

    /// Returns whether the link has nothing more to send.
    fn flush(&mut self, node: &mut Node, index: usize, key: LinkKey) -> bool {
        match self.routers[index].ports[&key] {
            Port::Socket { connection, side } => self.write_socket(node, key, connection, side),
            Port::Puppet(puppet) => self.write_to_puppet(node, puppet),
        }
    }

    fn unplug(&mut self, node: &mut Node, index: usize, key: LinkKey) {
        node.remove_link(key, self.now());
        self.routers[index].unflushed.remove(&key);
        if let Some(Port::Socket { connection, side }) = self.routers[index].ports.remove(&key) {
            self.close_socket(connection, side, false);
        }
    }

    fn stop(&mut self, index: usize, silent: bool) {
        let router = &mut self.routers[index];
        (router.node, router.frozen) = (None, false);
        router.killed_at.push(self.clock);
        router.unflushed.clear();
        router.ready.clear();
        for party in std::mem::take(&mut router.streams).into_values() {
            self.parties[party].end(Outcome::Killed, self.clock);
        }
        for port in std::mem::take(&mut router.ports).into_values() {
            if let Port::Socket { connection, side } = port {
                self.close_socket(connection, side, silent);
            }
        }
    }

    fn add_router(&mut self, name: &str, role: Role) -> usize {
        let id = NodeId::from(name);
        self.routers.push(Router {
            certificate: Certified::of_node(Some(id.clone()), key_of(&id)),
            id,
            settings: Settings {
                role,
                access: Access::Open,
                serves: BTreeSet::new(),
                listens: BTreeSet::new(),
                max_age: seconds(3),
                grace: DEFAULT_GRACE,
                tenant_streams: DEFAULT_TENANT_STREAMS,
            },
            backend: Backend::default(),
            killed_at: Vec::new(),
            links_made: 0,
            closures: Vec::new(),
            most_held: 0,
            most_retained: 0,
            wakings: 0,
            node: None,
            streams: BTreeMap::new(),
            ready: BTreeSet::new(),
            frozen: false,
            ports: BTreeMap::new(),
            unflushed: BTreeSet::new(),
        });
        self.start(self.routers.len() - 1);
        self.routers.len() - 1
    }
}
