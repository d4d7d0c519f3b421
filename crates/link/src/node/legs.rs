//! Frames that arrive on a stream's leg, handed to its end or switched to its next leg.
//!
//! A fault that only the peer can have made closes the link. A fault that it may merely have
//! passed on resets that one stream.

use std::time::Instant;

use super::lanes::Move;
use super::link::{Channel, Leg, Link, Partner};
use super::{LinkKey, Node};
use crate::limits::{LAST_WORDS_BACKLOG, MESSAGES_EXPECTED_FOR, OPENING_WINDOW};
use crate::window::Conditions;
use crate::wire::Frame;
use crate::{LinkError, Reason};

/// Turns of data that still go out ahead of a reset, as a backend's last words often matter.
const TURNS_BEFORE_RESET: usize = 4;

impl Node {
    pub(super) fn channel(&mut self, leg: Leg) -> Option<&mut Channel> {
        self.links.get_mut(leg.link)?.channels.get_mut(&leg.channel)
    }

    pub(super) fn add_leg(&mut self, leg: Leg, channel: Channel, now: Instant) {
        channel.charge.iter().for_each(|charge| self.shares.add_leg(charge));
        self.place_leg(leg, channel, now);
    }

    pub(super) fn place_leg(&mut self, leg: Leg, channel: Channel, now: Instant) {
        let link = &mut self.links[leg.link];
        link.insert(leg.channel, channel, now);
        if link.is_live() {
            self.timers.wake_by(link.liveness.deadline());
        }
        self.list_writable(leg.link);
    }

    fn remove_leg(&mut self, leg: Leg, reason: Reason) -> Option<Channel> {
        let mut channel = self.links[leg.link].remove(leg.channel)?;
        channel.visit.take().into_iter().for_each(|visit| self.visits.note(*visit, Some(reason)));
        channel.charge.iter().for_each(|charge| self.shares.remove_leg(charge));
        if let Some(Move::Ticketed(ticket)) = channel.moving {
            self.void_ticket(self.main_of(LinkKey(leg.link)).0, ticket, reason);
        }
        Some(channel)
    }

    pub(super) fn receive_data(
        &mut self,
        leg: Leg,
        bytes: &[u8],
        now: Instant,
    ) -> Result<(), LinkError> {
        let Some(channel) = self.links[leg.link].channels.get_mut(&leg.channel) else {
            return Ok(());
        };
        if let Some(charge) = channel.charge.as_mut().filter(|charge| charge.meters_input) {
            self.shares.spend(charge, bytes.len());
        }
        if channel.peer_finished || !channel.window.receive(bytes.len()) {
            return Err(LinkError::Violation("data beyond its credit or after end of input"));
        }
        if let Some(visit) = &mut channel.visit {
            visit.connection.sent = visit.connection.sent.saturating_add(bytes.len() as u64);
        }
        let partner = channel.partner;
        self.note_activity(leg, bytes.len(), now);
        match partner {
            Partner::End(end) => self.deliver(end, Some(bytes), now),
            Partner::Leg(next) => self.queue_on(next, |channel| channel.queue.push(bytes)),
        }
        Ok(())
    }

    pub(super) fn receive_finish(&mut self, leg: Leg, now: Instant) -> Result<(), LinkError> {
        let Some(channel) = self.channel(leg) else { return Ok(()) };
        if std::mem::replace(&mut channel.peer_finished, true) {
            return Err(LinkError::Violation("a second end of input"));
        }
        match channel.partner {
            Partner::End(end) => self.deliver(end, None, now),
            Partner::Leg(next) => self.queue_on(next, |channel| channel.finish_due = true),
        }
        Ok(())
    }

    pub(super) fn receive_credit(&mut self, leg: Leg, bytes: usize, now: Instant) {
        let Some(channel) = self.channel(leg) else { return };
        channel.credit = channel.credit.saturating_add(bytes).min(u32::MAX as usize);
        let (partner, grown) = (channel.partner, channel.credit > OPENING_WINDOW);
        if grown {
            self.timers.sweep_windows_soon(now);
        }
        if let Partner::End(end) = partner {
            self.wake(end);
        }
        self.take_turn(leg);
    }

    pub(super) fn receive_release(&mut self, leg: Leg, bytes: usize) -> Result<(), LinkError> {
        let mut had_them = true;
        if self.links[leg.link]
            .change_window(leg.channel, |window| had_them = window.release(bytes))
        {
            self.list_writable(leg.link);
        }
        if had_them {
            Ok(())
        } else {
            Err(LinkError::Violation("credit given back that it did not have"))
        }
    }

    pub(super) fn receive_ack(&mut self, leg: Leg, received: u64, now: Instant) {
        match self.channel(leg).map(|channel| channel.partner) {
            Some(Partner::End(end)) => self.acknowledged(end, received, now),
            Some(Partner::Leg(next)) => self.send_ack(next, received),
            None => {}
        }
    }

    pub(super) fn receive_accept(&mut self, leg: Leg, received: u64, now: Instant) {
        let Some(channel) = self.channel(leg) else { return };
        let first = channel
            .transit
            .as_mut()
            .is_some_and(|transit| !std::mem::replace(&mut transit.accepted, true));
        match channel.partner {
            Partner::End(end) => self.path_accepted(end, received, now),
            Partner::Leg(back) if first => {
                self.note_accept(back, received);
                self.send_control(back.link, &Frame::Accept { channel: back.channel, received })
            }
            Partner::Leg(_) => self.cut(leg, Reason::Reset, now),
        }
    }

    /// The far side of `leg` is done with it, or gone: tell whatever is on this side.
    pub(super) fn drop_leg(&mut self, leg: Leg, reason: Reason, now: Instant) {
        let Some(channel) = self.remove_leg(leg, reason) else { return };
        match channel.partner {
            Partner::End(end) => self.path_ended(end, reason, now),
            Partner::Leg(next) => self.close_leg(next, reason, now),
        }
    }

    /// This side is done with `leg`: tell the far side.
    pub(super) fn close_leg(&mut self, leg: Leg, reason: Reason, now: Instant) {
        if reason == Reason::Reset && self.links[leg.link].control.len() < LAST_WORDS_BACKLOG {
            let mut frames = Vec::new();
            for _ in 0..TURNS_BEFORE_RESET {
                self.send_turn(leg, now, &mut frames);
            }
            match self.channel(leg).and_then(|channel| channel.moving) {
                Some(Move::Ticketed(ticket)) => self.keep_last_words(leg, ticket, frames),
                _ => self.links[leg.link].control.append(&mut frames),
            }
        }
        if self.remove_leg(leg, reason).is_some() {
            self.send_control(leg.link, &Frame::Close { channel: leg.channel, reason });
        }
    }

    /// Ends `leg` towards both sides.
    pub(super) fn cut(&mut self, leg: Leg, reason: Reason, now: Instant) {
        if self.channel(leg).is_some() {
            self.send_control(leg.link, &Frame::Close { channel: leg.channel, reason });
            self.drop_leg(leg, reason, now);
        }
    }

    pub(super) fn send_ack(&mut self, leg: Leg, received: u64) {
        let Some(channel) = self.channel(leg) else { return };
        channel.ack_due = Some(received);
        self.links[leg.link].signal_if_due(leg.channel);
        self.list_writable(leg.link);
    }

    /// Bytes that came in on `leg` have been passed on, so its sender may be given credit again.
    pub(super) fn passed_on(&mut self, leg: Leg, count: usize, now: Instant) {
        let LinkKey(main) = self.main_of(LinkKey(leg.link));
        let Link { liveness, last_message, .. } = &self.links[main];
        let round_trip = liveness.base_round_trip();
        let carries_messages = last_message.is_some_and(|at| now < at + MESSAGES_EXPECTED_FOR);
        let (spent, mut is_message) = (self.spent_on(leg.link) + self.stranded, false);
        let is_signal_due = self.links[leg.link].change_window(leg.channel, |window| {
            is_message = window.is_message(count);
            window.consume(count, now, Conditions { round_trip, spent, carries_messages });
        });
        if is_message {
            self.links[main].last_message = Some(now);
        }
        if is_signal_due {
            self.list_writable(leg.link);
        }
    }

    fn queue_on(&mut self, leg: Leg, add: impl FnOnce(&mut Channel)) {
        if let Some(channel) = self.channel(leg) {
            add(channel);
            self.take_turn(leg);
        }
    }
}
