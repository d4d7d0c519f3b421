//! A stream's end: the driver's side of it, and what openers and acceptors have in common.

use std::time::Instant;

use selvedge_model::ids::Address;

use super::acceptor::Acceptor;
use super::link::{Channel, Leg, Partner};
use super::opener::Opener;
use super::shares::{Charge, ShareKey};
use super::{LOOP_IN, Node, StreamKey};
use crate::datagram::PREFIX;
use crate::halves::{Inbound, Outbound};
use crate::limits::{
    ACK_BYTES, BASE_FLOW_RETAINED, BASE_RETAINED, FLOW_BACKLOG, FLOWS_RETAINED, MAX_RETAINED,
    MAX_UNSENT, ROUTER_RETAINED,
};
use crate::{Caller, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamState {
    /// No backend has accepted it yet. An opener may already write.
    Opening,
    Open,
    /// Reset the socket. What [`Node::readable`] still gives came before the failure.
    Failed(Reason),
}

#[derive(Debug)]
pub(super) enum Side {
    Opener(Opener),
    Acceptor(Acceptor),
}

#[derive(Debug)]
pub(super) struct End {
    pub address: Address,
    pub side: Side,
    pub caller: Caller,
    pub leg: Option<Leg>,
    pub outbound: Outbound,
    pub inbound: Inbound,
    /// A backend has taken the connection.
    pub accepted: bool,
    /// When the wait for a new path ends.
    pub grace_until: Option<Instant>,
    /// Set once the network has no more part in it; [`Reason::Done`] if all went well.
    pub outcome: Option<Reason>,
    pub released: bool,
    pub woken: bool,
    pub ack_delayed: bool,
}

impl End {
    pub fn new(address: Address, side: Side, caller: Caller) -> Box<Self> {
        Box::new(Self {
            address,
            side,
            caller,
            leg: None,
            outbound: Outbound::default(),
            inbound: Inbound::default(),
            accepted: false,
            grace_until: None,
            outcome: None,
            released: false,
            woken: false,
            ack_delayed: false,
        })
    }

    /// Whether it knows from which offset its present path should be fed.
    pub fn is_sending(&self) -> bool {
        match &self.side {
            Side::Opener(opener) => !opener.is_resuming(),
            Side::Acceptor(_) => self.accepted,
        }
    }

    pub fn is_flow(&self) -> bool {
        !self.caller.protocol.is_tcp()
    }

    pub fn both_directions_ended(&self) -> bool {
        self.inbound.finished && self.outbound.is_finished()
    }
}

impl Node {
    pub fn state(&self, key: StreamKey) -> StreamState {
        let end = &self.ends[key.0];
        match end.outcome {
            Some(reason) if reason != Reason::Done => StreamState::Failed(reason),
            _ if end.accepted => StreamState::Open,
            _ => StreamState::Opening,
        }
    }

    pub fn caller(&self, key: StreamKey) -> Caller {
        self.ends[key.0].caller
    }

    /// How many bytes [`Node::write`] may be given now. A socket is read only as far as there is
    /// credit, so bytes that cannot move stay in the kernel and slow their sender.
    pub fn capacity(&self, key: StreamKey) -> usize {
        let end = &self.ends[key.0];
        let Some(leg) = end.leg.filter(|_| end.is_sending() && !end.outbound.is_finished()) else {
            return 0;
        };
        let credit =
            self.links[leg.link].channels.get(&leg.channel).map_or(0, |channel| channel.credit);
        let retained = end.outbound.retained();
        let may_retain = (retained + ROUTER_RETAINED.saturating_sub(self.retained))
            .clamp(BASE_RETAINED, MAX_RETAINED);
        credit
            .min(MAX_UNSENT)
            .saturating_sub(end.outbound.unsent())
            .min(may_retain.saturating_sub(retained))
    }

    /// Takes `bytes`, which are at most [`Node::capacity`] long.
    pub fn write(&mut self, key: StreamKey, bytes: &[u8]) {
        debug_assert!(bytes.len() <= self.capacity(key));
        self.push(key.0, bytes);
    }

    /// Takes all of a datagram or, if too much of its flow waits already, none. It needs no credit,
    /// since it may be longer than a window, and its sender cannot be slowed.
    #[must_use]
    pub fn write_datagram(&mut self, key: StreamKey, bytes: &[u8]) -> bool {
        let (End { outbound, outcome, .. }, framed) = (&*self.ends[key.0], PREFIX + bytes.len());
        let Ok(length) = u16::try_from(bytes.len()) else { return false };
        let has_room = outbound.unsent() + framed <= FLOW_BACKLOG
            && (self.flows_retained + framed <= FLOWS_RETAINED
                || outbound.retained() + framed <= BASE_FLOW_RETAINED);
        let is_taken = has_room && outcome.is_none() && !outbound.is_finished();
        if is_taken {
            self.push(key.0, &length.to_be_bytes());
            self.push(key.0, bytes);
        }
        is_taken
    }

    /// The socket reached end of input.
    pub fn finish(&mut self, key: StreamKey) {
        self.ends[key.0].outbound.finish();
        self.send_more(key.0);
    }

    /// Gives nothing of a stream that was never accepted, as its opener may take it elsewhere.
    pub fn readable(&self, key: StreamKey) -> impl Iterator<Item = &[u8]> {
        let end = &self.ends[key.0];
        end.inbound.queue.slices(0).take_while(|_| end.accepted)
    }

    /// The socket took the first `count` readable bytes.
    pub fn consume(&mut self, key: StreamKey, count: usize, now: Instant) {
        let end = &mut self.ends[key.0];
        end.inbound.queue.advance(count);
        match end.leg {
            Some(leg) => self.passed_on(leg, count, now),
            None => self.stranded -= count,
        }
    }

    /// Whether the other end's input has ended and all of it has been consumed.
    pub fn is_exhausted(&self, key: StreamKey) -> bool {
        let end = &self.ends[key.0];
        end.accepted && end.inbound.finished && end.inbound.queue.is_empty()
    }

    /// The driver is done with the stream. Unless both directions have ended, that resets it.
    pub fn release(&mut self, key: StreamKey, now: Instant) {
        let clean = self.is_exhausted(key) && self.ends[key.0].outbound.is_finished();
        self.release_with(key.0, (!clean).then_some(Reason::Reset), now);
    }

    pub(super) fn release_with(&mut self, key: usize, reason: Option<Reason>, now: Instant) {
        self.ends[key].released = true;
        if self.ends[key].outcome.is_some() {
            self.remove_end(key);
        } else if let Some(reason) = reason {
            self.conclude(key, reason, now);
        }
    }

    pub(super) fn wake(&mut self, key: usize) {
        if !std::mem::replace(&mut self.ends[key].woken, true) {
            self.woken.push_back(key);
        }
    }

    pub(super) fn send_more(&mut self, key: usize) {
        if let Some(leg) = self.ends[key].leg {
            self.take_turn(leg);
        }
    }

    pub(super) fn attach(
        &mut self,
        key: usize,
        leg: Leg,
        share: Option<ShareKey>,
        resumed: bool,
        now: Instant,
    ) {
        let end = &mut self.ends[key];
        let (held, is_flow) = (end.inbound.queue.len(), end.is_flow());
        self.stranded -= held;
        end.leg = Some(leg);
        end.outbound.rewind();
        // Between two sockets here, each byte is charged as it is sent.
        let charge =
            share.map(|share| Charge::new(share, leg.link != LOOP_IN, leg.link > LOOP_IN, is_flow));
        let channel = Channel::new(Partner::End(key), resumed.then_some(held), now);
        self.add_leg(leg, Channel { charge, is_flow, ..channel }, now);
        self.send_more(key);
        self.wake(key);
    }

    /// Closes the end's leg, if it has one that is still open.
    pub(super) fn detach(&mut self, key: usize, reason: Reason, now: Instant) {
        if let Some(leg) = self.ends[key].leg.take() {
            self.close_leg(leg, reason, now);
            self.stranded += self.ends[key].inbound.queue.len();
        }
    }

    /// Data, or with `None` the end of input, has arrived.
    pub(super) fn deliver(&mut self, key: usize, bytes: Option<&[u8]>, now: Instant) {
        let end = &mut self.ends[key];
        let unexpected =
            matches!(&end.side, Side::Opener(opener) if opener.is_resuming() || !end.accepted);
        if unexpected || end.inbound.finished {
            return self.conclude(key, Reason::Reset, now);
        }
        end.inbound.queue.push(bytes.unwrap_or_default());
        end.inbound.received += bytes.map_or(1, |bytes| bytes.len() as u64);
        end.inbound.finished = bytes.is_none();
        if end.inbound.finished || end.inbound.received - end.inbound.reported >= ACK_BYTES {
            self.report_received(key);
        } else if !std::mem::replace(&mut end.ack_delayed, true) {
            self.timers.delay_ack(key, now);
        }
        self.wake(key);
        self.finish_if_complete(key, now);
    }

    /// Nothing is acknowledged before a backend accepts: the opener may need it for another.
    pub(super) fn report_received(&mut self, key: usize) {
        let end = &mut self.ends[key];
        if let Some(leg) =
            end.leg.filter(|_| end.accepted && end.inbound.reported < end.inbound.received)
        {
            let received = end.inbound.report();
            self.send_ack(leg, received);
        }
    }

    pub(super) fn acknowledged(&mut self, key: usize, offset: u64, now: Instant) {
        let end = &mut self.ends[key];
        let expected = end.accepted || offset == 0;
        match expected.then(|| end.outbound.acknowledge(offset)).flatten() {
            Some(freed) => {
                self.free(key, freed);
                self.wake(key);
                self.finish_if_complete(key, now);
            }
            None => self.conclude(key, Reason::Reset, now),
        }
    }

    /// The end's leg was closed from afar, or lost with its link.
    pub(super) fn path_ended(&mut self, key: usize, reason: Reason, now: Instant) {
        self.detach(key, reason, now);
        let end = &self.ends[key];
        match (&end.side, reason) {
            (_, Reason::Broken) => self.await_path(key, now),
            (Side::Acceptor(_), Reason::Done) if end.both_directions_ended() => {
                self.conclude(key, reason, now)
            }
            (_, Reason::Done) => self.conclude(key, Reason::Reset, now),
            (Side::Acceptor(_), _) => self.conclude(key, reason, now),
            (Side::Opener(_), _) => self.attempt_refused(key, reason, now),
        }
    }

    pub(super) fn await_path(&mut self, key: usize, now: Instant) {
        self.ends[key].grace_until.get_or_insert(now + self.settings.grace);
        self.waiting.insert(key);
        self.waiting_may_move |= matches!(self.ends[key].side, Side::Opener(_));
        self.timers.wake_by(now);
    }

    pub(super) fn path_found(&mut self, key: usize) {
        self.ends[key].grace_until = None;
        self.waiting.remove(&key);
    }

    /// The other end will not be heard from again.
    pub(super) fn give_up(&mut self, key: usize, reason: Reason, now: Instant) {
        // An acceptor with the whole input, whose backend has finished, lacks only the opener's
        // last word. A reset would cost the backend input that the client was told had arrived.
        let end = &self.ends[key];
        let lacks_only_last_word =
            matches!(end.side, Side::Acceptor(_)) && end.both_directions_ended();
        self.detach(key, reason, now);
        self.note_forgotten(key);
        self.conclude(key, if lacks_only_last_word { Reason::Done } else { reason }, now);
    }

    /// Ends the network's part in a stream. The record goes once the driver has released it too.
    pub(super) fn conclude(&mut self, key: usize, reason: Reason, now: Instant) {
        self.detach(key, reason, now);
        self.path_found(key);
        if reason != Reason::Done {
            self.note_forgotten(key);
        }
        let end = &mut self.ends[key];
        end.outcome = Some(reason);
        let freed = end.outbound.discard();
        self.free(key, freed);
        let end = &self.ends[key];
        if let Side::Acceptor(acceptor) = &end.side {
            self.arrivals.streams.remove(&acceptor.id);
        }
        if end.released { self.remove_end(key) } else { self.wake(key) }
    }

    /// Only the opener declares a stream done, since only it can resume one that is not.
    fn finish_if_complete(&mut self, key: usize, now: Instant) {
        let end = &self.ends[key];
        if matches!(end.side, Side::Opener(_))
            && end.inbound.finished
            && end.outbound.is_delivered()
        {
            self.conclude(key, Reason::Done, now);
        }
    }

    fn push(&mut self, key: usize, bytes: &[u8]) {
        self.retain(key, bytes.len());
        self.ends[key].outbound.push(bytes);
        self.send_more(key);
    }

    pub(super) fn retain(&mut self, key: usize, count: usize) {
        self.retained += count;
        self.flows_retained += if self.ends[key].is_flow() { count } else { 0 };
    }

    fn free(&mut self, key: usize, count: usize) {
        self.retained -= count;
        self.flows_retained -= if self.ends[key].is_flow() { count } else { 0 };
    }

    fn remove_end(&mut self, key: usize) {
        self.stranded -= self.ends.remove(key).inbound.queue.len();
    }
}
