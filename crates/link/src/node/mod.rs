//! One router's protocol state.
//!
//! A stream has two *ends*, which keep its bytes and outlive any path, and one *leg* on each link
//! that its present path crosses. An interior joins two legs and keeps nothing else.
//!
//! After any batch of calls, the driver calls [`Node::settle`], then drains
//! [`Node::next_event`] and [`Node::next_writable`], and repeats until [`Node::is_settled`].

mod acceptor;
mod changes;
mod duplicates;
mod end;
mod enforce;
mod lanes;
mod legs;
mod link;
mod links;
mod opener;
mod routing;
mod shares;
mod snapshot;
mod timers;
mod transit;
mod transmit;
mod turns;
mod visits;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use selvedge_model::ids::{Address, NodeId, TenantName};
use selvedge_model::policy::Role;
use slab::Slab;

pub use end::StreamState;
pub use links::{LinkReport, LinkSetup};
pub use snapshot::{DamagedSnapshot, Snapshot};

use self::acceptor::Arrivals;
use self::duplicates::Challenge;
use self::end::End;
use self::link::Link;
use self::routing::Routing;
use self::shares::Shares;
use self::timers::Timers;
use self::transit::Orphans;
use self::visits::Visits;
use crate::wire::Instance;
use crate::{Access, LinkError};

/// Everything about a node that can change while it runs.
#[derive(Clone, Debug)]
pub struct Settings {
    pub role: Role,
    pub access: Access,
    /// The addresses for which it has a connector.
    pub serves: BTreeSet<Address>,
    /// The addresses for which it has a listener.
    pub listens: BTreeSet<Address>,
    /// How long a busy link may be silent before it is suspect.
    pub max_age: Duration,
    /// How long a stream waits for a new path.
    pub grace: Duration,
    /// On an interior, the streams of a tenant for which the policy sets no limit.
    pub tenant_streams: usize,
}

/// Valid from [`Node::add_link`] until [`Node::remove_link`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkKey(pub usize);

/// Valid from [`Node::open`] or [`Event::Incoming`] until [`Node::release`] or [`Node::refuse`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamKey(pub usize);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    LinkUp(LinkKey),
    /// Send what [`Node::transmit`] still gives, close the socket, and call [`Node::remove_link`].
    LinkClosing(LinkKey, LinkError),
    /// Dial this many more connections to the link's peer, and add each as [`LinkSetup::Lane`].
    LanesWanted(LinkKey, usize),
    /// Dial a backend, then call [`Node::accept`] or [`Node::refuse`].
    Incoming(StreamKey, Address),
    /// The stream may have more to read, room to write, or a new state.
    Stream(StreamKey),
}

/// What a node holds, counted afresh.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// Streams that start or end here.
    pub ends: usize,
    /// Streams that cross here.
    pub transits: usize,
    pub legs: usize,
    /// Bytes that have arrived and wait for a socket or for the next link.
    pub held: usize,
    /// Bytes kept until the other end acknowledges them.
    pub retained: usize,
    /// The most that any one link has drawn from its budget.
    pub largest_budget: usize,
    /// The most control bytes that wait on any one link.
    pub largest_backlog: usize,
    /// Pages plus their entries, in an interior's copy of the link state.
    pub link_state: usize,
    /// Addresses that this node follows, and that its edges offer or follow.
    pub addresses: usize,
}

/// A stream to this node's own connector crosses a pair of links that the node feeds itself.
const LOOP_OUT: usize = 0;
const LOOP_IN: usize = 1;

#[derive(Debug)]
pub struct Node {
    me: Instance,
    settings: Settings,
    links: Slab<Link>,
    links_by_peer: BTreeMap<NodeId, Vec<usize>>,
    /// By the link whose hello waits.
    challenges: BTreeMap<usize, Challenge>,
    ends: Slab<Box<End>>,
    /// Ends that have no working path.
    waiting: BTreeSet<usize>,
    waiting_may_move: bool,
    last_counter: u64,
    last_ticket: u64,
    arrivals: Arrivals,
    orphans: BTreeMap<NodeId, Orphans>,
    routing: Routing,
    shares: Shares,
    timers: Timers,
    visits: Visits,
    retained: usize,
    /// The part of `retained` that is datagrams.
    flows_retained: usize,
    /// Bytes held by ends without a leg. Every link's budget counts them.
    stranded: usize,
    events: VecDeque<Event>,
    woken: VecDeque<usize>,
    writable: VecDeque<usize>,
    status_changed: bool,
}

impl Node {
    /// `boot` must differ from that of every earlier run of this node.
    pub fn new(id: NodeId, boot: u64, settings: Settings, now: Instant) -> Self {
        let me = Instance { node: id, boot };
        let mut links = Slab::new();
        links.insert(Link::looped(&me, true, now));
        links.insert(Link::looped(&me, false, now));
        let mut node = Self {
            routing: Routing::new(me.clone()),
            me,
            settings: Settings {
                serves: BTreeSet::new(),
                listens: BTreeSet::new(),
                ..settings.clone()
            },
            links,
            links_by_peer: BTreeMap::new(),
            challenges: BTreeMap::new(),
            ends: Slab::new(),
            waiting: BTreeSet::new(),
            waiting_may_move: false,
            last_counter: 0,
            last_ticket: 0,
            arrivals: Arrivals::default(),
            orphans: BTreeMap::new(),
            shares: Shares::default(),
            timers: Timers::new(now),
            visits: Visits::default(),
            retained: 0,
            flows_retained: 0,
            stranded: 0,
            events: VecDeque::new(),
            woken: VecDeque::new(),
            writable: VecDeque::new(),
            status_changed: false,
        };
        node.configure(settings, now);
        node
    }

    pub fn id(&self) -> &NodeId {
        &self.me.node
    }

    /// Does the work that earlier calls left to be done once for their whole batch.
    pub fn settle(&mut self, now: Instant) {
        loop {
            self.refresh_routes(now);
            if std::mem::take(&mut self.waiting_may_move) {
                self.retry_waiting(now);
            }
            if !self.feed_loop(now) && !self.waiting_may_move {
                return;
            }
        }
    }

    pub fn next_event(&mut self) -> Option<Event> {
        if let Some(event) = self.events.pop_front() {
            return Some(event);
        }
        while let Some(key) = self.woken.pop_front() {
            if self
                .ends
                .get_mut(key)
                .is_some_and(|end| std::mem::take(&mut end.woken) && !end.released)
            {
                return Some(Event::Stream(StreamKey(key)));
            }
        }
        None
    }

    /// Whether another round of [`Node::settle`], events and writable links would find nothing.
    pub fn is_settled(&self) -> bool {
        let looping = self.links[LOOP_OUT].listed_writable || self.links[LOOP_IN].listed_writable;
        let pending = self.events.len() + self.woken.len() + self.writable.len();
        pending == 0 && !looping && !self.waiting_may_move && !self.routing.changed
    }

    /// Whether a link's state or a route has changed since this was last asked.
    pub fn take_status_changed(&mut self) -> bool {
        std::mem::take(&mut self.status_changed) | std::mem::take(&mut self.shares.has_news)
    }

    /// Streams that start or end here, including those that only wait for their last acknowledgement.
    pub fn own_streams(&self) -> usize {
        self.ends.len()
    }

    /// The tenants whose limits have lately refused a stream.
    pub fn limited_tenants(&self, now: Instant) -> impl Iterator<Item = &TenantName> {
        self.shares.limited(now)
    }

    pub fn census(&self) -> Census {
        let channels = || self.links.iter().flat_map(|(_, link)| link.channels.values());
        let ends = || self.ends.iter().map(|(_, end)| end);
        let links = || self.links.iter().map(|(_, link)| link);
        let retained = ends().map(|end| end.outbound.retained()).sum();
        let stranded = ends().filter(|end| end.leg.is_none()).map(|end| end.inbound.queue.len());
        debug_assert_eq!((self.retained, self.stranded), (retained, stranded.sum()));
        let flows = ends().filter(|end| end.is_flow()).map(|end| end.outbound.retained());
        debug_assert_eq!(self.flows_retained, flows.sum::<usize>());
        Census {
            ends: self.ends.len(),
            transits: channels().filter(|channel| channel.transit.is_some()).count(),
            legs: channels().count(),
            held: channels()
                .map(|channel| channel.queue.len())
                .chain(ends().map(|end| end.inbound.queue.len()))
                .sum(),
            retained,
            largest_budget: self.links.iter().map(|(key, _)| self.spent_on(key)).max().unwrap_or(0),
            largest_backlog: links().map(|link| link.control.len()).max().unwrap_or(0),
            link_state: self.routing.link_state(),
            addresses: self.routing.addresses(),
        }
    }

    fn is_interior(&self) -> bool {
        self.settings.role == Role::Interior
    }
}
