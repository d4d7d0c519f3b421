//! A leg's move to another connection of its link. No byte is sent twice, and no other hop knows.
//!
//! The dialler says *leave* and the acceptor *left*, each as its last word for the leg on the old
//! connection. The dialler then *enters* on the new one, with the ticket that *left* gave it.

use std::collections::VecDeque;
use std::time::Instant;

use crate::limits::{LAST_WORDS_BACKLOG, MAX_TICKETS, WAIT_FOR_LINK};
use crate::node::link::{Leg, Partner};
use crate::node::{LinkKey, Node};
use crate::wire::{self, Frame};
use crate::{LinkError, Reason};

/// While a leg moves, it sends nothing unless it closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::node) enum Move {
    /// At the dialler: the connection that it is bound for.
    To(usize),
    /// At the acceptor.
    Ticketed(u64),
}

/// The legs that have left a connection of one link and not entered another, the oldest first.
#[derive(Debug, Default)]
pub(super) struct Tickets(VecDeque<Ticket>);

#[derive(Debug)]
struct Ticket {
    number: u64,
    until: Instant,
    /// Or why it has ended meanwhile. The dialler may be past hearing that on the old connection.
    leg: Result<Leg, Reason>,
    /// The frames that go ahead of a reset.
    last_words: Vec<u8>,
}

impl Node {
    /// An accept could not follow its leg, so a leg moves only after that.
    pub(super) fn may_move(&self, leg: Leg) -> bool {
        let channel = |leg: Leg| self.links[leg.link].channels.get(&leg.channel);
        channel(leg).filter(|it| it.moving.is_none()).is_some_and(|near| match near.partner {
            Partner::End(end) => self.ends[end].accepted && self.ends[end].is_sending(),
            Partner::Leg(far) => {
                let transit = near.transit.as_ref().or_else(|| channel(far)?.transit.as_ref());
                transit.is_some_and(|transit| transit.accepted)
            }
        })
    }

    pub(super) fn begin_move(&mut self, leg: Leg, to: usize) {
        if self.may_move(leg)
            && let Some(channel) = self.channel(leg)
        {
            channel.moving = Some(Move::To(to));
            self.send_control(leg.link, &Frame::Leave { channel: leg.channel });
        }
    }

    pub(in crate::node) fn receive_leave(
        &mut self,
        leg: Leg,
        now: Instant,
    ) -> Result<(), LinkError> {
        let (main, number) = (self.main_of(LinkKey(leg.link)).0, self.last_ticket + 1);
        let is_diallers = !self.links[leg.link].dialled;
        let Some(channel) = self.channel(leg) else { return Ok(()) };
        if !is_diallers || channel.moving.is_some() {
            return Err(LinkError::Violation("a move that is not its to make"));
        }
        channel.moving = Some(Move::Ticketed(number));
        self.last_ticket = number;
        self.send_control(leg.link, &Frame::Left { channel: leg.channel, ticket: number });
        let ticket =
            Ticket { number, until: now + WAIT_FOR_LINK, leg: Ok(leg), last_words: Vec::new() };
        self.links[main].lanes.tickets.0.push_back(ticket);
        self.expire_tickets(main, now);
        Ok(())
    }

    pub(in crate::node) fn receive_left(
        &mut self,
        leg: Leg,
        ticket: u64,
        now: Instant,
    ) -> Result<(), LinkError> {
        let Some(channel) = self.channel(leg) else { return Ok(()) };
        let Some(Move::To(to)) = channel.moving else {
            return Err(LinkError::Violation("an answer to a move that nobody made"));
        };
        let main = self.main_of(LinkKey(leg.link)).0;
        let link = if self.links[main].lanes.keys.contains(&to) { to } else { main };
        let channel = self.links[link].next_channel();
        self.send_control(link, &Frame::Enter { channel, ticket });
        self.transfer(leg, Leg { link, channel }, now);
        Ok(())
    }

    pub(in crate::node) fn receive_enter(
        &mut self,
        to: Leg,
        ticket: u64,
        now: Instant,
    ) -> Result<(), LinkError> {
        self.links[to.link].check_peer_may_use(to.channel)?;
        let main = self.main_of(LinkKey(to.link)).0;
        let tickets = &mut self.links[main].lanes.tickets.0;
        let held = tickets.binary_search_by_key(&ticket, |it| it.number).ok();
        let held = held.and_then(|at| tickets.remove(at)).map(|it| (it.leg, it.last_words));
        match held.unwrap_or((Err(Reason::Broken), Vec::new())) {
            (Ok(from), _) => self.transfer(from, to, now),
            (Err(reason), mut last_words) => {
                wire::readdress(&mut last_words, to.channel);
                self.links[to.link].control.append(&mut last_words);
                self.send_control(to.link, &Frame::Close { channel: to.channel, reason })
            }
        }
        Ok(())
    }

    /// A leg of the link `main` has ended while it held this ticket.
    pub(in crate::node) fn void_ticket(&mut self, main: usize, number: u64, reason: Reason) {
        let tickets = &mut self.links[main].lanes.tickets.0;
        if let Ok(at) = tickets.binary_search_by_key(&number, |it| it.number) {
            tickets[at].leg = Err(reason);
        }
    }

    pub(in crate::node) fn keep_last_words(&mut self, leg: Leg, number: u64, frames: Vec<u8>) {
        let LinkKey(main) = self.main_of(LinkKey(leg.link));
        let tickets = &mut self.links[main].lanes.tickets.0;
        if tickets.iter().map(|it| it.last_words.len()).sum::<usize>() < LAST_WORDS_BACKLOG
            && let Some(ticket) = tickets.iter_mut().find(|it| it.number == number)
        {
            ticket.last_words = frames;
        }
    }

    /// A leg whose *enter* was lost with its lane is broken, and its stream resumes.
    pub(super) fn expire_tickets(&mut self, main: usize, now: Instant) {
        loop {
            let tickets = &mut self.links[main].lanes.tickets.0;
            let is_over = tickets.len() > MAX_TICKETS;
            match tickets.pop_front_if(|it| is_over || now >= it.until) {
                Some(Ticket { leg: Ok(leg), .. }) => self.cut(leg, Reason::Broken, now),
                Some(_) => {}
                None if tickets.is_empty() => return tickets.shrink_to_fit(),
                None => return self.timers.review_lanes_soon(now),
            }
        }
    }

    fn transfer(&mut self, from: Leg, to: Leg, now: Instant) {
        let Some(mut channel) = self.links[from.link].remove(from.channel) else { return };
        (channel.moving, channel.in_turns, channel.in_signals) = (None, false, false);
        channel.charge.iter_mut().for_each(|charge| charge.is_parked = false);
        match channel.partner {
            Partner::End(end) => self.ends[end].leg = Some(to),
            Partner::Leg(far) => {
                self.channel(far).into_iter().for_each(|it| it.partner = Partner::Leg(to))
            }
        }
        if channel.activity.is_active() {
            self.links[to.link].active.push(to.channel);
        }
        self.place_leg(to, channel, now);
        self.take_turn(to);
    }
}
