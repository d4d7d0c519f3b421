//! A feed's turn: choosing outlets for its first message, and passing the message on.
//!
//! A long message holds its receivers until it ends. Two long multicast messages could each hold
//! some and wait for the other's, so they claim one router at a time, in the order of router ids.

use bytes::Buf;

use super::Exchange;
use super::feeds::{FeedId, Pending, Source};
use super::peers::Outlet;
use crate::Fault;
use crate::engine::{Ending, Ticket};
use crate::fault::RESOURCE_LIMIT;
use crate::limits::CHUNK;
use crate::outcome::Outcome;

#[derive(Clone, Copy, Debug)]
pub(super) enum Stop {
    One(Outlet),
    /// Every receiver on this router, claimed all at once.
    Here,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Underway {
    ticket: Option<Ticket>,
    /// The length and ending of the bytes with which each outlet is claimed, until all are.
    head: Option<(usize, Ending)>,
}

enum Halt {
    /// It needs more from its sender.
    Starved,
    /// It needs an outlet, or room in one.
    Blocked,
}

impl Exchange {
    pub(super) fn take_turn(&mut self, id: FeedId) {
        let result = self.advance(id);
        let Some(feed) = self.feeds.get_mut(&id) else { return };
        let Some(place) = self.places.get_mut(&feed.address) else { return };
        (feed.runnable, feed.blocked) = (result.is_ok(), matches!(result, Err(Halt::Blocked)));
        match result {
            Ok(()) => {
                feed.moved_since_sweep = true;
                self.runnable.push_back(id);
                if !std::mem::replace(&mut place.touched, true) {
                    self.touched.push(feed.address.clone());
                }
            }
            Err(Halt::Blocked) if !std::mem::replace(&mut feed.parked, true) => {
                place.parked.push_back(id);
            }
            Err(Halt::Blocked) => {}
            Err(Halt::Starved) => self.wind_up(id),
        }
    }

    /// A trunk has failed. A message that had yet to claim it will miss its receivers.
    pub(super) fn miss_stop(&mut self, id: FeedId, lost: Outlet) {
        if let Some(feed) = self.feeds.get_mut(&id)
            && feed.stops.iter().any(|stop| matches!(stop, Stop::One(outlet) if *outlet == lost))
            && let Some(ticket) = feed.underway.and_then(|underway| underway.ticket)
            && let Some(pending) = feed.pending.get_mut(&ticket.number)
        {
            pending.outcome = pending.outcome.clone().and(Outcome::IN_DOUBT);
        }
    }

    /// Frees the outlets of a client's message that waits for its rest, which is then discarded.
    /// The rest may be stuck behind another message of its session that waits for these outlets.
    pub(super) fn abort_if_stalled(&mut self, id: FeedId) {
        let Some(feed) = self.feeds.get_mut(&id).filter(|it| !it.blocked && !it.runnable) else {
            return;
        };
        let Some(underway) = feed.underway.as_mut().filter(|_| !feed.outlets.is_empty()) else {
            return;
        };
        feed.outlets.drain(..).for_each(|outlet| self.peers.write(outlet, &[], Ending::Aborted));
        if let Some(ticket) = &mut underway.ticket
            && let Some(pending) = feed.pending.remove(&ticket.number)
        {
            // Under a new number, so that nothing that those outlets still report can count.
            feed.last_number += 1;
            ticket.number = feed.last_number;
            let why = "the message stalled while it held a receiver; send long messages without pauses, and one at a time on a session";
            let outcome = Outcome::refusal(&Fault::new(RESOURCE_LIMIT, why));
            feed.pending.insert(ticket.number, Pending { awaited: 1, outcome, ..pending });
        }
        let address = feed.address.clone();
        self.wake(&address);
    }

    fn advance(&mut self, id: FeedId) -> Result<(), Halt> {
        let feed = self.feeds.get_mut(&id).ok_or(Halt::Starved)?;
        let message = feed.queue.front().ok_or(Halt::Starved)?;
        let (count, ending) = match (message.ending, feed.underway) {
            (Ending::Aborted, _) => {
                feed.outlets.iter().for_each(|it| self.peers.write(*it, &[], Ending::Aborted));
                (message.body.len(), Ending::Aborted)
            }
            (Ending::More, None) if !message.streams => return Err(Halt::Starved),
            (_, None) => self.start(id).and_then(|()| self.claim(id))?,
            (_, Some(Underway { head: Some(_), .. })) => self.claim(id)?,
            (_, Some(_)) => self.pass_chunk(id)?,
        };
        self.passed(id, count, ending);
        Ok(())
    }

    fn start(&mut self, id: FeedId) -> Result<(), Halt> {
        self.choose_stops(id)?;
        let feed = self.feeds.get_mut(&id).ok_or(Halt::Starved)?;
        let message = feed.queue.front().ok_or(Halt::Starved)?;
        let misses_some = self.places.get(&feed.address).is_some_and(|place| {
            place.multicast && feed.refused_by.iter().any(|server| place.servers.contains(server))
        });
        let outcome = if misses_some { Outcome::IN_DOUBT } else { Outcome::Unrouted };
        feed.last_number += 1;
        let ticket = message.delivery.map(|delivery| {
            // The message's own end is awaited too, so that no outcome comes before it.
            let pending = Pending { delivery, awaited: 1, outcome };
            feed.pending.insert(feed.last_number, pending);
            Ticket { feed: id, number: feed.last_number }
        });
        let head = match message.body.len() {
            length if message.streams && length > CHUNK => (CHUNK, Ending::More),
            length => (length, message.ending),
        };
        feed.underway = Some(Underway { ticket, head: Some(head) });
        Ok(())
    }

    /// With no stop at all, the message is discarded and its sender told that it was released.
    fn choose_stops(&mut self, id: FeedId) -> Result<(), Halt> {
        let feed = self.feeds.get_mut(&id).ok_or(Halt::Starved)?;
        let place = self.places.get_mut(&feed.address).ok_or(Halt::Starved)?;
        let peers = &self.peers;
        let trunks =
            || feed.trunks.iter().filter_map(|id| Some((*id, peers.trunks.get(id)?.route()?)));
        if let Source::Trunk(trunk) = feed.source {
            if peers.trunks.get(&trunk).is_none_or(|trunk| trunk.is_vacant()) {
                return Ok(());
            }
        } else if !place.has_receivers() {
            // A trunk without a route has lost its path, and may find another.
            let may_return = feed.patient_until.is_some() || trunks().next().is_some();
            return if may_return { Err(Halt::Blocked) } else { Ok(()) };
        }
        if place.multicast {
            let remote = trunks().map(|(id, (server, _))| (server, Stop::One(Outlet::Trunk(id))));
            let here = (!place.receivers.is_empty()).then_some((&self.me, Stop::Here));
            let mut stops: Vec<_> = remote.chain(here).collect();
            stops.sort_by(|a, b| b.0.cmp(a.0));
            feed.stops.extend(stops.into_iter().map(|(_, stop)| stop));
        } else {
            let local = place.receivers.iter().map(|link| Outlet::Receiver(*link));
            let routed = trunks().filter(|(_, (_, routed))| *routed);
            let outlets = local.chain(routed.map(|(id, _)| Outlet::Trunk(id))).enumerate();
            let ready = outlets.filter_map(|(index, outlet)| {
                let readiness = peers.readiness(outlet).filter(|it| it.can_begin)?;
                Some(((readiness.load, index < place.turn, index), outlet))
            });
            if let Some(((.., index), outlet)) = ready.min_by_key(|(rank, _)| *rank) {
                place.turn = index + 1;
                feed.stops.push(Stop::One(outlet));
            }
        }
        if feed.stops.is_empty() { Err(Halt::Blocked) } else { Ok(()) }
    }

    fn claim(&mut self, id: FeedId) -> Result<(usize, Ending), Halt> {
        let feed = self.feeds.get_mut(&id).ok_or(Halt::Starved)?;
        let (Some(message), Some(place), Some(Underway { ticket, head: Some((count, ending)) })) =
            (feed.queue.front(), self.places.get(&feed.address), feed.underway)
        else {
            return Err(Halt::Starved);
        };
        while let Some(stop) = feed.stops.last() {
            let (one, here) = match stop {
                Stop::One(outlet) => (Some(*outlet), &[][..]),
                Stop::Here => (None, &place.receivers[..]),
            };
            let outlets = here.iter().map(|link| Outlet::Receiver(*link)).chain(one);
            let previous = feed.outlets.last().filter(|_| ending == Ending::More);
            if previous.is_some_and(|outlet| !self.peers.has_receiver_begun(*outlet))
                || outlets.clone().filter_map(|it| self.peers.readiness(it)).any(|it| !it.can_begin)
            {
                return Err(Halt::Blocked);
            }
            for outlet in outlets {
                if self.peers.readiness(outlet).is_some() {
                    self.peers.begin(
                        outlet,
                        message.format,
                        ticket,
                        &message.body[..count],
                        ending,
                    );
                    feed.outlets.extend((ending == Ending::More).then_some(outlet));
                    let pending = ticket.and_then(|ticket| feed.pending.get_mut(&ticket.number));
                    pending.into_iter().for_each(|pending| pending.awaited += 1);
                }
            }
            feed.stops.pop();
        }
        Ok((count, ending))
    }

    fn pass_chunk(&mut self, id: FeedId) -> Result<(usize, Ending), Halt> {
        let feed = self.feeds.get_mut(&id).ok_or(Halt::Starved)?;
        let message = feed.queue.front().ok_or(Halt::Starved)?;
        let (count, ending) = match message.body.len() {
            0 if message.ending == Ending::More => return Err(Halt::Starved),
            length if length > CHUNK => (CHUNK, Ending::More),
            length => (length, message.ending),
        };
        if feed.outlets.iter().filter_map(|it| self.peers.readiness(*it)).any(|it| !it.can_continue)
        {
            return Err(Halt::Blocked);
        }
        feed.outlets.iter().for_each(|it| self.peers.write(*it, &message.body[..count], ending));
        Ok((count, ending))
    }

    /// Every outlet has been given `count` more bytes of the first message.
    fn passed(&mut self, id: FeedId, count: usize, ending: Ending) {
        let Some(feed) = self.feeds.get_mut(&id) else { return };
        let Some(message) = feed.queue.front_mut() else { return };
        message.body.advance(count);
        feed.bytes -= count;
        let (source, delivery) = (feed.source, message.delivery);
        let ticket = feed.underway.and_then(|underway| underway.ticket);
        let began = feed.underway.as_mut().is_none_or(|underway| underway.head.take().is_some());
        if ending != Ending::More {
            feed.queue.pop_front();
            feed.stops.clear();
            feed.underway = None;
            if ending == Ending::Aborted {
                ticket.map(|ticket| feed.pending.remove(&ticket.number));
            }
            if feed.outlets.drain(..).count() > 0 {
                let address = feed.address.clone();
                self.wake(&address);
            }
        }
        match source {
            Source::Link(link) | Source::Relay(link) => {
                self.release(link, count);
                if ending != Ending::More {
                    self.message_left(link);
                }
            }
            Source::Trunk(id) if let Some(trunk) = self.peers.trunk(id) => trunk.count_taken(began),
            _ => {}
        }
        match (ending, ticket, delivery) {
            (Ending::Complete, Some(ticket), _) => self.resolve(ticket, Outcome::Unrouted),
            (Ending::Aborted, _, Some(delivery)) => self.tell_outcome(source, delivery, None),
            _ => {}
        }
    }
}
