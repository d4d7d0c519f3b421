//! Feeds: what they hold, what they tell their senders, and how they begin and end.

use std::collections::VecDeque;
use std::time::Instant;

use bytes::BytesMut;
use foldhash::HashMap;
use selvedge_model::ids::{Address, NodeId};

use super::dispatch::{Stop, Underway};
use super::peers::{ClientLink, Outlet};
use super::{Action, Exchange, Timer, TrunkId};
use crate::Fault;
use crate::engine::{Ending, Ticket};
use crate::limits::{MAX_FEEDS, MAX_WHOLE_MESSAGE, ORPHAN_BUDGET, SWEEP, WAIT_FOR_ROUTE};
use crate::outcome::Outcome;

pub(super) type FeedId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    /// A client's sender whose target is this address.
    Link(ClientLink),
    /// A client's sender without a target, for those of its messages that name this address.
    Relay(ClientLink),
    Trunk(TrunkId),
    /// The sender has left this many bytes behind, which are still delivered.
    Gone(usize),
}

#[derive(Debug)]
pub(super) struct Message {
    /// Its sender's number for it, if the sender wants an outcome.
    pub delivery: Option<u64>,
    pub format: u32,
    /// What has arrived and has not been passed on.
    pub body: BytesMut,
    pub ending: Ending,
    /// It goes out in chunks, without waiting for its end.
    pub streams: bool,
}

/// A message that has been handed out, and the outcomes that it has had so far.
#[derive(Debug)]
pub(super) struct Pending {
    pub delivery: u64,
    pub awaited: usize,
    pub outcome: Outcome,
}

#[derive(Debug)]
pub(super) struct Feed {
    pub address: Address,
    pub source: Source,
    pub queue: VecDeque<Message>,
    pub bytes: usize,
    /// The first message of the queue: how far it has come, the outlets that it has yet to claim
    /// (last first), and those that it has.
    pub underway: Option<Underway>,
    pub stops: Vec<Stop>,
    pub outlets: Vec<Outlet>,
    pub pending: HashMap<u64, Pending>,
    pub last_number: u64,
    pub trunks: Vec<TrunkId>,
    /// Routers to which a trunk has just failed.
    pub refused_by: Vec<NodeId>,
    /// Until then, an address with no known receiver may only be one whose route is on its way.
    pub patient_until: Option<Instant>,
    pub runnable: bool,
    /// Its last turn ended for want of an outlet, so more input would not help it.
    pub blocked: bool,
    /// It is in its place's line, where it may still be after a trunk has unblocked it.
    pub parked: bool,
    pub moved_since_sweep: bool,
}

impl Message {
    pub fn new(delivery: Option<u64>, format: u32) -> Self {
        Self { delivery, format, body: BytesMut::new(), ending: Ending::More, streams: false }
    }

    pub fn extend(&mut self, bytes: &[u8], ending: Ending, urgent: bool) {
        self.body.extend_from_slice(bytes);
        self.ending = ending;
        self.streams |= self.body.len() > MAX_WHOLE_MESSAGE
            || (urgent && ending == Ending::More && !self.body.is_empty());
    }
}

impl Feed {
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.pending.is_empty()
    }
}

impl Exchange {
    pub(super) fn add_feed(&mut self, address: &Address, source: Source) -> Result<FeedId, Fault> {
        if self.feeds.len() >= MAX_FEEDS {
            return Err(Fault::limit(MAX_FEEDS, "senders on one router"));
        }
        let (id, now) = (self.next_id(), self.now);
        let place = self.place(address)?;
        let patient = matches!(source, Source::Relay(_)) && !place.has_receivers();
        if let Source::Trunk(_) = source {
            place.trunk_feeds.insert(id);
        } else if place.own_feeds.insert(id) && place.own_feeds.len() == 1 {
            self.peers.actions.push_back(Action::Watch(address.clone(), true));
        }
        let feed = Feed {
            address: address.clone(),
            source,
            queue: VecDeque::new(),
            bytes: 0,
            underway: None,
            stops: Vec::new(),
            outlets: Vec::new(),
            pending: HashMap::default(),
            last_number: 0,
            trunks: Vec::new(),
            refused_by: Vec::new(),
            patient_until: patient.then_some(now + WAIT_FOR_ROUTE),
            runnable: false,
            blocked: false,
            parked: false,
            moved_since_sweep: true,
        };
        self.timers.extend(feed.patient_until.map(|until| (until, Timer::Feed(id))));
        self.feeds.insert(id, feed);
        self.set_sweep();
        self.match_trunks_to_servers(id);
        Ok(id)
    }

    pub(super) fn enqueue(&mut self, id: FeedId, message: Message) {
        let Some(feed) = self.feeds.get_mut(&id) else { return };
        feed.bytes += message.body.len();
        feed.queue.push_back(message);
        // A blocked feed keeps its place in the line.
        if !feed.blocked {
            self.rouse(id);
        }
    }

    pub(super) fn extend_last(&mut self, id: FeedId, bytes: &[u8], ending: Ending, urgent: bool) {
        let Some(feed) = self.feeds.get_mut(&id) else { return };
        let Some(message) = feed.queue.back_mut() else { return };
        message.extend(bytes, ending, urgent);
        feed.bytes += bytes.len();
        if !feed.blocked || ending == Ending::Aborted {
            self.rouse(id);
        }
    }

    pub(super) fn rouse(&mut self, id: FeedId) {
        if self.feeds.get_mut(&id).is_some_and(|it| !std::mem::replace(&mut it.runnable, true)) {
            self.runnable.push_back(id);
        }
    }

    /// One outlet's outcome for a message. The sender hears once the last is in.
    pub(super) fn resolve(&mut self, ticket: Ticket, outcome: Outcome) {
        let Some(feed) = self.feeds.get_mut(&ticket.feed) else { return };
        let Some(mut pending) = feed.pending.remove(&ticket.number) else { return };
        feed.moved_since_sweep = true;
        pending.awaited -= 1;
        pending.outcome = pending.outcome.and(outcome);
        if pending.awaited > 0 {
            feed.pending.insert(ticket.number, pending);
        } else {
            let source = feed.source;
            self.tell_outcome(source, pending.delivery, Some(pending.outcome));
        }
    }

    pub(super) fn tell_outcome(&mut self, source: Source, delivery: u64, outcome: Option<Outcome>) {
        match (source, outcome) {
            (Source::Link(link) | Source::Relay(link), outcome) => {
                self.settle_for(link, delivery, outcome);
            }
            (Source::Trunk(id), Some(outcome)) if let Some(trunk) = self.peers.trunk(id) => {
                trunk.settle(delivery, outcome);
            }
            _ => {}
        }
    }

    /// The sender has left. What it sent whole is still delivered, within a budget.
    pub(super) fn orphan(&mut self, id: FeedId) {
        let Some(feed) = self.feeds.get_mut(&id) else { return };
        if let Some(unfinished) = feed.queue.back_mut().filter(|it| it.ending == Ending::More) {
            unfinished.ending = Ending::Aborted;
        }
        let weight = feed.bytes + feed.queue.len() * size_of::<Message>();
        feed.source = Source::Gone(weight);
        feed.moved_since_sweep = true;
        self.orphaned_bytes += weight;
        if self.orphaned_bytes > ORPHAN_BUDGET { self.remove_feed(id) } else { self.rouse(id) }
    }

    pub(super) fn leave_relay_if_idle(&mut self, id: FeedId) {
        let Some(feed) = self.feeds.get(&id).filter(|feed| feed.is_idle()) else { return };
        if let (Source::Relay(link), address) = (feed.source, feed.address.clone()) {
            self.sender(link).map(|sender| sender.relayed.remove(&address));
            self.orphan(id);
        }
    }

    /// An orphan with nothing left ends its trunks, and goes after them.
    pub(super) fn wind_up(&mut self, id: FeedId) {
        let Some(feed) = self.feeds.get(&id) else { return };
        if !matches!(feed.source, Source::Gone(_)) || !feed.queue.is_empty() {
            return;
        } else if feed.trunks.is_empty() {
            return self.remove_feed(id);
        }
        for id in &feed.trunks {
            self.peers.trunk(*id).into_iter().for_each(|trunk| trunk.finish());
        }
    }

    pub(super) fn remove_feed(&mut self, id: FeedId) {
        let Some(feed) = self.feeds.remove(&id) else { return };
        for outlet in feed.outlets {
            self.peers.write(outlet, &[], Ending::Aborted);
        }
        for trunk in feed.trunks {
            self.peers.trunks.remove(&trunk);
            self.peers.actions.push_back(Action::Reset(trunk));
        }
        if let Source::Gone(bytes) = feed.source {
            self.orphaned_bytes -= bytes;
        }
        let Some(place) = self.places.get_mut(&feed.address) else { return };
        place.trunk_feeds.remove(&id);
        if feed.parked {
            place.parked.retain(|other| *other != id);
        }
        if place.own_feeds.remove(&id) && place.own_feeds.is_empty() {
            place.servers.clear();
            self.peers.actions.push_back(Action::Watch(feed.address.clone(), false));
        }
        self.wake(&feed.address);
        self.forget_if_unused(&feed.address);
    }

    pub(super) fn feed_timeout(&mut self, id: FeedId) {
        let Some(feed) = self.feeds.get_mut(&id) else { return };
        feed.patient_until.take_if(|until| self.now >= *until);
        feed.refused_by.clear();
        self.match_trunks_to_servers(id);
        self.rouse(id);
    }

    pub(super) fn sweep(&mut self) {
        let still = self.feeds.iter_mut().filter_map(|(id, feed)| {
            (!std::mem::take(&mut feed.moved_since_sweep)).then_some((*id, feed.source))
        });
        for (id, source) in still.collect::<Vec<_>>() {
            match source {
                Source::Gone(_) => self.remove_feed(id),
                Source::Link(_) | Source::Relay(_) => {
                    self.abort_if_stalled(id);
                    self.leave_relay_if_idle(id);
                }
                Source::Trunk(_) => {}
            }
        }
        self.sweep_is_set = false;
        self.set_sweep();
    }

    fn set_sweep(&mut self) {
        if !self.feeds.is_empty() && !std::mem::replace(&mut self.sweep_is_set, true) {
            self.timers.insert((self.now + SWEEP, Timer::Sweep));
        }
    }
}
