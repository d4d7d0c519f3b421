//! Trunks: the driver's side of them, and which ones a feed keeps open.
//!
//! The stream beneath a trunk outlives links, so nothing here is ever sent twice. When the stream
//! does fail, whatever it had unsettled is in doubt.

mod sides;

use selvedge_model::ids::Address;

pub(super) use self::sides::{Side, Trunk};

use self::sides::{Receiving, Sending};
use super::feeds::{FeedId, Message, Source};
use super::peers::Outlet;
use super::trunk_wire::{Breach, Record};
use super::{Action, Exchange, Timer, TrunkId};
use crate::engine::{Ending, Ticket};
use crate::limits::{MAX_OUTPUT, MAX_UNSETTLED, TRUNK_BUDGET, TRUNK_RETRY};
use crate::outcome::Outcome;

impl Exchange {
    /// Another router has opened a stream. `None` refuses it.
    pub fn accept_trunk(&mut self, address: &Address) -> Option<TrunkId> {
        self.places.get(address).filter(|place| !place.receivers.is_empty())?;
        let id = TrunkId(self.next_id());
        let feed = self.add_feed(address, Source::Trunk(id)).ok()?;
        self.peers.trunks.insert(id, Trunk::new(feed, Side::Receiving(Receiving::default())));
        self.wake(address);
        Some(id)
    }

    /// While this is false, what has arrived stays in the stream and slows its sender.
    pub fn trunk_wants_input(&self, id: TrunkId) -> bool {
        self.peers.trunks.get(&id).is_some_and(|trunk| {
            let has_room = self.feeds.get(&trunk.feed).is_some_and(|feed| {
                feed.bytes < TRUNK_BUDGET && feed.pending.len() <= MAX_UNSETTLED
            });
            matches!(trunk.side, Side::Sending(_)) || (has_room && trunk.output.len() < MAX_OUTPUT)
        })
    }

    pub fn trunk_receive(&mut self, id: TrunkId, bytes: &[u8]) {
        let Some(trunk) = self.peers.trunks.get_mut(&id) else { return };
        let mut input = std::mem::take(&mut trunk.input);
        input.extend_from_slice(bytes);
        let mut rest = &input[..];
        let mut read_all = || {
            while let Some(record) = Record::take(&mut rest)? {
                self.obey(id, record)?;
            }
            Ok(())
        };
        if let Err(Breach) = read_all() {
            return self.reset_trunk(id);
        }
        if let Some(trunk) = self.peers.trunks.get_mut(&id).filter(|_| !rest.is_empty()) {
            input.drain(..input.len() - rest.len());
            trunk.input = input;
        }
    }

    /// The other router has finished its direction, and all of it has been received.
    pub fn trunk_input_ended(&mut self, id: TrunkId) {
        let Some(trunk) = self.peers.trunks.get_mut(&id) else { return };
        if !trunk.end_input() {
            self.reset_trunk(id);
        }
    }

    pub fn trunk_output(&mut self, id: TrunkId) -> &[u8] {
        self.peers.trunks.get_mut(&id).map_or(&[], |trunk| trunk.flush())
    }

    /// The stream took the first `count` bytes of the output.
    pub fn trunk_sent(&mut self, id: TrunkId, count: usize) {
        let Some(trunk) = self.peers.trunks.get_mut(&id) else { return };
        let (feed, made_room) = (trunk.feed, trunk.output.advance(count));
        self.feeds.get_mut(&feed).into_iter().for_each(|feed| feed.moved_since_sweep = true);
        if made_room {
            self.rouse(feed);
        }
    }

    /// Whether its present output is its last.
    pub fn is_trunk_finished(&self, id: TrunkId) -> bool {
        self.peers.trunks.get(&id).is_some_and(|trunk| match &trunk.side {
            Side::Sending(sending) => sending.finishing && !sending.mid_message,
            Side::Receiving(receiving) => {
                receiving.input_ended && self.feeds.get(&trunk.feed).is_none_or(|it| it.is_idle())
            }
        })
    }

    /// The stream has failed, or has ended in both directions.
    pub fn remove_trunk(&mut self, id: TrunkId) {
        let Some(trunk) = self.peers.trunks.remove(&id) else { return };
        let Side::Sending(sending) = trunk.side else { return self.remove_feed(trunk.feed) };
        if let Some(feed) = self.feeds.get_mut(&trunk.feed) {
            feed.trunks.retain(|other| *other != id);
            if !sending.finishing {
                feed.refused_by.push(sending.server);
                self.timers.insert((self.now + TRUNK_RETRY, Timer::Feed(trunk.feed)));
                self.miss_stop(trunk.feed, Outlet::Trunk(id));
            }
        }
        for number in sending.unsettled.into_values() {
            self.resolve(Ticket { feed: trunk.feed, number }, Outcome::IN_DOUBT);
        }
        self.rouse(trunk.feed);
    }

    /// A client's feed keeps one trunk to each other router that has receivers.
    pub(super) fn match_trunks_to_servers(&mut self, id: FeedId) {
        let Some(feed) = self.feeds.get_mut(&id) else { return };
        let Some(place) = self.places.get(&feed.address) else { return };
        let is_spent = matches!(feed.source, Source::Gone(_)) && feed.queue.is_empty();
        if is_spent || matches!(feed.source, Source::Trunk(_)) {
            return;
        }
        let mut lacking = place.servers.clone();
        lacking.retain(|server| !feed.refused_by.contains(server));
        for trunk in &feed.trunks {
            if let Some(Side::Sending(sending)) =
                self.peers.trunks.get_mut(trunk).map(|it| &mut it.side)
                && !sending.finishing
            {
                sending.routed = place.servers.binary_search(&sending.server).is_ok();
                lacking.retain(|server| *server != sending.server);
            }
        }
        for server in lacking {
            self.last_id += 1;
            let (trunk, side) = (TrunkId(self.last_id), Side::Sending(Sending::to(server.clone())));
            feed.trunks.push(trunk);
            self.peers.trunks.insert(trunk, Trunk::new(id, side));
            self.peers.actions.push_back(Action::Open(trunk, feed.address.clone(), server));
        }
    }

    fn reset_trunk(&mut self, id: TrunkId) {
        self.remove_trunk(id);
        self.peers.actions.push_back(Action::Reset(id));
    }

    fn obey(&mut self, id: TrunkId, record: Record<'_>) -> Result<(), Breach> {
        let trunk = self.peers.trunks.get_mut(&id).ok_or(Breach)?;
        let feed = trunk.feed;
        match (&mut trunk.side, record) {
            (Side::Receiving(receiving), Record::Message { ending, settled, format, bytes }) => {
                let number = receiving.count_arrival(ending)?;
                let mut message = Message::new((!settled).then_some(number), format);
                message.extend(bytes, ending, true);
                self.enqueue(feed, message);
            }
            (Side::Receiving(receiving), Record::More { ending, bytes })
                if receiving.mid_message =>
            {
                receiving.mid_message = ending == Ending::More;
                self.extend_last(feed, bytes, ending, true);
            }
            (Side::Sending(sending), Record::Credit { taken, limit }) => {
                let moved = std::mem::replace(&mut sending.taken, taken) != taken;
                sending.limit = limit;
                self.feeds.get_mut(&feed).into_iter().for_each(|it| it.moved_since_sweep |= moved);
                self.rouse(feed);
            }
            (Side::Sending(sending), Record::Outcome { first, last, outcome }) if first <= last => {
                let settled: Vec<_> =
                    sending.unsettled.extract_if(first..=last, |_, _| true).collect();
                for (_, number) in settled {
                    self.resolve(Ticket { feed, number }, outcome.clone());
                }
                self.rouse(feed);
            }
            (Side::Sending(_), Record::Vacant) => {
                self.peers.trunk(id).into_iter().for_each(Trunk::finish);
                // The router may have a new receiver already, and then stays among the servers.
                self.match_trunks_to_servers(feed);
                self.rouse(feed);
            }
            (_, Record::Unknown) => {}
            _ => return Err(Breach),
        }
        Ok(())
    }
}
