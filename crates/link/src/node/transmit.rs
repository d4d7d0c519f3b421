//! What goes out on a link next: control frames first, then streams in turn.

use std::time::Instant;

use super::link::{Leg, Partner};
use super::{LOOP_IN, LOOP_OUT, LinkKey, Node};
use crate::limits::{MAX_UNSENT, TICK, TURN};
use crate::wire::{self, Frame};

impl Node {
    /// A link that has gained something to send. It is named again only when it gains more, so
    /// call [`Node::transmit`] until it gives nothing, now or when the socket has room.
    pub fn next_writable(&mut self) -> Option<LinkKey> {
        while let Some(key) = self.writable.pop_front() {
            if self.links.get_mut(key).is_some_and(|link| std::mem::take(&mut link.listed_writable))
            {
                return Some(LinkKey(key));
            }
        }
        None
    }

    /// Appends the link's next bytes to `out`, stopping within one frame of `limit`.
    pub fn transmit(
        &mut self,
        LinkKey(key): LinkKey,
        now: Instant,
        limit: usize,
        out: &mut Vec<u8>,
    ) {
        let (start, full) = (out.len(), out.len() + limit);
        let link = &mut self.links[key];
        if link.control.len() > limit {
            out.extend(link.control.drain(..limit));
            return;
        }
        out.append(&mut std::mem::take(&mut link.control));
        if link.closing {
            return;
        }
        if let Some(token) = link.pong_due.take() {
            Frame::Pong(token).encode(out);
        }
        if std::mem::take(&mut link.ping_due) {
            Frame::Ping(link.liveness.ping_token(now)).encode(out);
        }
        while out.len() < full && self.send_routing_frame(key, out) {}
        while out.len() < full && self.send_signals(key, now, out) {}
        while out.len() < full
            && let Some(channel) = self.links[key].turns.pop()
        {
            let leg = Leg { link: key, channel };
            let is_staying = self.channel(leg).is_some_and(|it| it.moving.is_none());
            let more = is_staying && self.send_turn(leg, now, out);
            if let Some(state) = self.channel(leg) {
                state.in_turns = more;
                if more {
                    let is_flow = state.is_flow;
                    self.links[key].turns.push(channel, is_flow);
                }
            }
        }
        self.count_traffic(key, out.len() - start);
    }

    pub(super) fn list_writable(&mut self, key: usize) {
        let listed = std::mem::replace(&mut self.links[key].listed_writable, true);
        if !listed && key > LOOP_IN {
            self.writable.push_back(key);
        }
    }

    pub(super) fn send_control(&mut self, key: usize, frame: &Frame) {
        if !self.links[key].closing {
            self.links[key].push(frame);
            self.list_writable(key);
        }
    }

    /// Puts `leg` in line, if it is not there already.
    pub(super) fn take_turn(&mut self, leg: Leg) {
        if let Some(channel) = self.channel(leg).filter(|channel| !channel.in_turns) {
            channel.in_turns = true;
            let is_flow = channel.is_flow;
            self.links[leg.link].turns.push(leg.channel, is_flow);
            self.list_writable(leg.link);
        }
    }

    /// Puts back in line the legs whose tenants have bandwidth again.
    pub(super) fn unpark(&mut self, now: Instant) {
        let mut legs = Vec::new();
        for leg in self.shares.unpark(now) {
            if let Some(charge) = self.channel(leg).and_then(|channel| channel.charge.as_mut()) {
                charge.is_parked = false;
                legs.push((charge.last_turn, leg));
            }
        }
        legs.sort_by_key(|(last_turn, _)| *last_turn);
        for (_, leg) in legs {
            self.links[leg.link].signal_if_due(leg.channel);
            self.list_writable(leg.link);
            self.take_turn(leg);
        }
    }

    /// Sends one turn of `leg`'s data. Returns whether it could send more at once.
    pub(super) fn send_turn(&mut self, leg: Leg, now: Instant, out: &mut Vec<u8>) -> bool {
        let Some(channel) = self.links[leg.link].channels.get_mut(&leg.channel) else {
            return false;
        };
        let waiting = match channel.partner {
            Partner::End(end) if self.ends[end].is_sending() => self.ends[end].outbound.unsent(),
            Partner::End(_) => return false,
            Partner::Leg(_) => channel.queue.len(),
        };
        let count = waiting.min(channel.credit).min(TURN);
        if let Some(charge) = channel.charge.as_mut().filter(|_| count > 0) {
            if self.shares.park_if_spent(charge, leg, now) {
                self.timers.wake_by(now + TICK);
                return false;
            }
            self.shares.spend(charge, count);
        }
        channel.credit -= count;
        let more = count < waiting && channel.credit > 0;
        if count > 0 {
            channel.sent_since_sweep = true;
            if let Some(visit) = &mut channel.visit {
                visit.connection.received = visit.connection.received.saturating_add(count as u64);
            }
            wire::data_header(leg.channel, count, out);
        }
        let finished = match channel.partner {
            Partner::End(end) => {
                self.ends[end].outbound.send(count, out);
                if waiting >= MAX_UNSENT / 2 {
                    self.wake(end);
                }
                self.ends[end].outbound.send_end()
            }
            Partner::Leg(source) => {
                channel.queue.copy_to(0, count, out);
                channel.queue.advance(count);
                let finished = channel.queue.is_empty() && std::mem::take(&mut channel.finish_due);
                self.passed_on(source, count, now);
                finished
            }
        };
        if finished {
            Frame::Finish { channel: leg.channel }.encode(out);
        }
        if count > 0 {
            self.note_activity(leg, count, now);
        }
        more
    }

    /// Carries what the node has to say to itself. Returns whether there was anything.
    pub(super) fn feed_loop(&mut self, now: Instant) -> bool {
        let mut fed = false;
        for (from, to) in [(LOOP_OUT, LOOP_IN), (LOOP_IN, LOOP_OUT)] {
            let mut bytes = Vec::new();
            while std::mem::take(&mut self.links[from].listed_writable) {
                bytes.clear();
                self.transmit(LinkKey(from), now, MAX_UNSENT, &mut bytes);
                self.links[from].listed_writable |= bytes.len() >= MAX_UNSENT;
                self.receive(LinkKey(to), &bytes, now);
                fed = true;
            }
        }
        fed
    }

    fn send_signals(&mut self, key: usize, now: Instant, out: &mut Vec<u8>) -> bool {
        let link = &mut self.links[key];
        let Some(number) = link.signals.pop_front() else { return false };
        let Some(channel) = link.channels.get_mut(&number).filter(|it| it.moving.is_none()) else {
            return true;
        };
        channel.in_signals = false;
        if let Some(received) = channel.ack_due.take() {
            Frame::Ack { channel: number, received }.encode(out);
        }
        if channel.window.is_grant_due() {
            if let Some(charge) = channel.charge.as_mut().filter(|charge| charge.meters_input)
                && self.shares.park_if_spent(charge, Leg { link: key, channel: number }, now)
            {
                self.timers.wake_by(now + TICK);
                return true;
            }
            Frame::Credit { channel: number, bytes: channel.window.grant() as u32 }.encode(out);
        }
        true
    }
}
