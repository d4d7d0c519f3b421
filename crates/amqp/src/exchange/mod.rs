//! One router's AMQP state: its clients, and the way that messages take among them and beyond.
//!
//! A *feed* is the queue of one sender's messages for one address. It hands each message to one
//! *outlet*, or for multicast to all: a receiver on this router, or a *trunk*, which is a fabric
//! stream to another router that has receivers. There the trunk is the sender of a feed whose only
//! outlets are that router's receivers. Credit and outcomes travel back the same way.
//!
//! After any batch of calls, the driver calls [`Exchange::settle`] and carries out each
//! [`Exchange::next_action`], and repeats until [`Exchange::is_settled`].

mod addresses;
mod clients;
mod dispatch;
mod feeds;
mod peers;
mod senders;
mod trunk_wire;
mod trunks;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use selvedge_model::ids::{Address, NodeId, TenantName};
use selvedge_model::router_config::AddressRule;

use self::addresses::Place;
use self::feeds::{Feed, FeedId};
use self::peers::Peers;
use crate::engine::Pool;

/// Valid from [`Exchange::connect`] until [`Exchange::remove_client`], and never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

/// Valid from [`Action::Open`] or [`Exchange::accept_trunk`] until [`Action::Reset`] or
/// [`Exchange::remove_trunk`], and never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TrunkId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// The connection may have something to send, or may have closed.
    Client(ClientId),
    /// A closed connection has had its time: drop the socket, and call [`Exchange::remove_client`].
    Disconnect(ClientId),
    /// This router starts or stops having receivers for an address.
    Offer(Address, bool),
    /// Start or stop reporting the address's routers through [`Exchange::set_servers`].
    Watch(Address, bool),
    /// Open a stream for this address to that router.
    Open(TrunkId, Address, NodeId),
    /// The trunk may have something to send, or room for more input.
    Trunk(TrunkId),
    /// The trunk is gone: reset its stream.
    Reset(TrunkId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Client(ClientId),
    Feed(FeedId),
    Sweep,
}

#[derive(Debug)]
pub struct Exchange {
    me: NodeId,
    seed: u64,
    rules: Vec<AddressRule>,
    now: Instant,
    peers: Peers,
    places: HashMap<Address, Place>,
    feeds: HashMap<FeedId, Feed>,
    /// Places whose receivers have changed, and places that have been busy in this batch.
    woken: Vec<Address>,
    touched: Vec<Address>,
    /// Feeds that get a turn, of one message or chunk each.
    runnable: VecDeque<FeedId>,
    timers: BTreeSet<(Instant, Timer)>,
    sweep_is_set: bool,
    router_pool: Arc<Pool>,
    namespace_pools: HashMap<TenantName, Arc<Pool>>,
    orphaned_bytes: usize,
    last_id: u64,
    retiring: bool,
}

impl Exchange {
    /// `seed` makes dynamic addresses unique, so it must be random.
    pub fn new(me: NodeId, seed: u64, now: Instant) -> Self {
        Self {
            me,
            seed,
            rules: Vec::new(),
            now,
            peers: Peers::default(),
            places: HashMap::default(),
            feeds: HashMap::default(),
            woken: Vec::new(),
            touched: Vec::new(),
            runnable: VecDeque::new(),
            timers: BTreeSet::new(),
            sweep_is_set: false,
            router_pool: Arc::default(),
            namespace_pools: HashMap::default(),
            orphaned_bytes: 0,
            last_id: 0,
            retiring: false,
        }
    }

    /// Moves every message that can move, and does what the time calls for.
    pub fn settle(&mut self, now: Instant) {
        self.now = now;
        while let Some(&(_, timer)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.timers.pop_first();
            match timer {
                Timer::Client(id) => self.client_timeout(id),
                Timer::Feed(id) => self.feed_timeout(id),
                Timer::Sweep => self.sweep(),
            }
        }
        while self.has_work() {
            while let Some(id) = self.peers.stirred.pop_front() {
                self.follow_client(id);
            }
            std::mem::take(&mut self.woken).iter().for_each(|address| self.resume_feeds(address));
            while let Some(id) = self.runnable.pop_front() {
                self.take_turn(id);
            }
            // Only once nothing more can move may a draining receiver be told that nothing is left.
            if self.woken.is_empty() {
                std::mem::take(&mut self.touched).iter().for_each(|address| self.review(address));
            }
        }
        if self.router_pool.take_relieved() {
            self.reopen_windows();
        }
        if self.retiring {
            self.close_finished_clients();
        }
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.peers.next_action()
    }

    pub fn is_settled(&self) -> bool {
        !self.has_work() && self.peers.actions.is_empty()
    }

    /// When [`Exchange::settle`] is next due if nothing else happens.
    pub fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Whether it holds nothing at all.
    pub fn is_empty(&self) -> bool {
        let Peers { clients, trunks, .. } = &self.peers;
        clients.len() + trunks.len() + self.feeds.len() + self.places.len() == 0
    }

    /// Takes and delivers no new messages, and closes each connection once its own are settled.
    pub fn retire(&mut self) {
        self.retiring = true;
        for address in self.places.keys().cloned().collect::<Vec<_>>() {
            self.remove_receivers(&address, |_| true);
        }
        for id in self.peers.clients.keys().copied().collect::<Vec<_>>() {
            self.top_up_all(id);
        }
    }

    fn has_work(&self) -> bool {
        self.peers.stirred.len() + self.woken.len() + self.runnable.len() + self.touched.len() > 0
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}
