//! Links on which the client receives.

use super::links::{Direction, Link};
use super::session::Session;
use super::{Connection, Ending, Event, LinkId, Output, Ticket, room};
use crate::Fault;
use crate::codec::{Disposition, Flow, Frame, Transfer};
use crate::limits::MAX_UNSETTLED;
use crate::outcome::Outcome;

const ALWAYS_UNSETTLED: Option<u8> = Some(0);
const ALWAYS_SETTLED: Option<u8> = Some(1);
/// The most that a transfer's frame takes besides its payload.
const TRANSFER_OVERHEAD: usize = 48;

#[derive(Debug, Default)]
pub(super) struct Outgoing {
    pub delivery_count: u32,
    pub credit: u32,
    pub drain: bool,
    drain_unanswered: bool,
    settle_mode: Option<u8>,
    unsettled: usize,
    sending: Option<Sending>,
}

/// The delivery that has begun and whose last frame has not been written.
#[derive(Debug)]
struct Sending {
    /// Given with its first frame, since ids must leave in order.
    id: Option<u32>,
    format: u32,
    settled: bool,
    /// Passes to the session with the first frame, unless the receiver reports no outcomes. The
    /// delivery is then accepted once it is written.
    unreported: Option<Ticket>,
    /// What the session's window has not let out yet.
    waiting: Option<(Vec<u8>, Ending)>,
}

/// A client's receiver, as the exchange sees it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receiver {
    /// The messages that it wants. One that polls by draining will be back for one more.
    pub appetite: usize,
    pub unsettled: usize,
    pub can_begin: bool,
    pub can_continue: bool,
}

impl Outgoing {
    pub fn new(settle_mode: Option<u8>) -> Self {
        Self { settle_mode, ..Self::default() }
    }

    pub fn on_flow(&mut self, flow: &Flow<'_>) {
        if let Some(credit) = flow.link_credit {
            self.credit = room(self.delivery_count, flow.delivery_count.unwrap_or(0), credit);
        }
        (self.drain, self.drain_unanswered) = (flow.drain, flow.drain);
    }
}

impl Connection {
    pub fn receiver(&self, id: LinkId) -> Option<Receiver> {
        let link = self.links.get(&id)?;
        let Direction::Outgoing(outgoing) = &link.direction else { return None };
        let has_room = !self.output.is_full() && self.sessions.get(&link.channel)?.peer_window > 0;
        let is_free = outgoing.sending.is_none() && outgoing.unsettled < MAX_UNSETTLED;
        Some(Receiver {
            appetite: (outgoing.credit as usize).max(outgoing.drain.into()),
            unsettled: outgoing.unsettled,
            can_begin: has_room && is_free && outgoing.credit > 0,
            can_continue: has_room
                && outgoing.sending.as_ref().is_some_and(|sending| sending.waiting.is_none()),
        })
    }

    /// Starts a delivery to a receiver that can begin one. [`Connection::write`] follows at once.
    pub fn begin(&mut self, id: LinkId, format: u32, ticket: Option<Ticket>) {
        let Some((.., outgoing)) = outgoing(&mut self.links, &mut self.sessions, id) else {
            return;
        };
        outgoing.delivery_count = outgoing.delivery_count.wrapping_add(1);
        outgoing.credit -= 1;
        let settled = match outgoing.settle_mode {
            ALWAYS_SETTLED => true,
            ALWAYS_UNSETTLED => false,
            _ => ticket.is_none(),
        };
        outgoing.sending =
            Some(Sending { id: None, format, settled, unreported: ticket, waiting: None });
    }

    /// Adds to the delivery that has begun. Only an abort may come while it cannot continue.
    pub fn write(&mut self, id: LinkId, bytes: &[u8], ending: Ending) {
        let Some((channel, handle, session, outgoing)) =
            outgoing(&mut self.links, &mut self.sessions, id)
        else {
            return;
        };
        let Some(sending) = &mut outgoing.sending else { return };
        if sending.id.is_none() && session.peer_window > 0 {
            let delivery = session.next_delivery;
            (sending.id, session.next_delivery) = (Some(delivery), delivery.wrapping_add(1));
            if !sending.settled {
                outgoing.unsettled += 1;
                session.unsettled.insert(delivery, (id, sending.unreported.take()));
            }
        }
        let per_frame = self.peer_max_frame - TRANSFER_OVERHEAD;
        let frames = Frames { channel, handle, per_frame, output: &mut self.output };
        sending.waiting = frames.write(session, sending, bytes, ending);
        if sending.waiting.is_some() || ending == Ending::More {
            return;
        }
        if ending == Ending::Aborted
            && sending.id.and_then(|id| session.unsettled.remove(&id)).is_some()
        {
            outgoing.unsettled -= 1;
        }
        let accepted = sending.unreported.filter(|_| ending == Ending::Complete);
        self.events.extend(accepted.map(|ticket| Event::Outcome(ticket, Outcome::Accepted)));
        outgoing.sending = None;
    }

    /// Nothing more is at hand for this receiver, so a drain that it has asked for is answered.
    pub fn finish_drain(&mut self, id: LinkId) -> bool {
        let could_take_more = self.receiver(id).is_some_and(|receiver| receiver.can_begin);
        let Some((.., outgoing)) = outgoing(&mut self.links, &mut self.sessions, id) else {
            return false;
        };
        let used_up = outgoing.credit == 0 && outgoing.sending.is_none();
        let due = outgoing.drain_unanswered && (could_take_more || used_up);
        if due {
            outgoing.delivery_count = outgoing.delivery_count.wrapping_add(outgoing.credit);
            (outgoing.credit, outgoing.drain_unanswered) = (0, false);
            self.send_link_flow(id);
        }
        due
    }

    /// Whether no delivery to the client is under way or unsettled.
    pub fn owes_nothing(&self) -> bool {
        self.links.values().all(|link| match &link.direction {
            Direction::Outgoing(outgoing) => outgoing.unsettled == 0 && outgoing.sending.is_none(),
            _ => true,
        })
    }

    /// The output has room again, or with `channel` that session's window has.
    pub(super) fn announce_room(&mut self, channel: Option<u16>) {
        let concerned = |link: &Link| {
            matches!(link.direction, Direction::Outgoing(_))
                && channel.is_none_or(|channel| channel == link.channel)
        };
        let mut ids: Vec<LinkId> =
            self.links.iter().filter(|(_, link)| concerned(link)).map(|(id, _)| *id).collect();
        self.turn = self.turn.wrapping_add(1);
        let first = self.turn.checked_rem(ids.len()).unwrap_or(0);
        ids.rotate_left(first);
        for id in ids {
            let waiting = outgoing(&mut self.links, &mut self.sessions, id)
                .and_then(|(.., outgoing)| outgoing.sending.as_mut()?.waiting.take());
            if let Some((bytes, ending)) = waiting {
                self.write(id, &bytes, ending);
            }
            self.events.push_back(Event::Room(id));
        }
    }

    /// A link that goes in the middle of a delivery whose ticket its session does not have.
    pub(super) fn abandon_unreported(&mut self, link: &Link) {
        if let Direction::Outgoing(Outgoing { sending: Some(sending), .. }) = &link.direction {
            self.report_lost([(0, sending.unreported)].into_iter());
        }
    }

    pub(super) fn on_disposition(
        &mut self,
        channel: u16,
        disposition: &Disposition<'_>,
    ) -> Result<(), Fault> {
        let session = self.session(channel)?;
        let outcome = disposition.state.map(Outcome::of).transpose()?.flatten();
        let outcome = outcome.or(disposition.settled.then_some(Outcome::Unstated));
        // A sender that settles early merely has no use for the outcome that will come.
        let Some(outcome) = outcome.filter(|_| disposition.is_receiver) else { return Ok(()) };
        let (first, last) = (disposition.first, disposition.last.unwrap_or(disposition.first));
        let wrapped = (last < first).then_some(0..=last);
        let before_wrap = first..=if last < first { u32::MAX } else { last };
        let mut settled = Vec::new();
        for range in [before_wrap].into_iter().chain(wrapped) {
            settled.extend(session.unsettled.extract_if(range, |_, _| true));
        }
        for (_, (id, ticket)) in settled {
            if let Some((.., outgoing)) = outgoing(&mut self.links, &mut self.sessions, id) {
                if outgoing.unsettled == MAX_UNSETTLED {
                    self.events.push_back(Event::Room(id));
                }
                outgoing.unsettled -= 1;
            }
            self.events.extend(ticket.map(|ticket| Event::Outcome(ticket, outcome.clone())));
        }
        if !disposition.settled {
            let outcome = outcome.within(0);
            let state = outcome.state();
            let answer =
                Disposition { is_receiver: false, settled: true, state, ..disposition.clone() };
            self.send(channel, answer);
        }
        Ok(())
    }
}

fn outgoing<'a>(
    links: &'a mut foldhash::HashMap<LinkId, Link>,
    sessions: &'a mut std::collections::BTreeMap<u16, Session>,
    id: LinkId,
) -> Option<(u16, u32, &'a mut Session, &'a mut Outgoing)> {
    let link = links.get_mut(&id)?;
    let Direction::Outgoing(outgoing) = &mut link.direction else { return None };
    Some((link.channel, link.handle, sessions.get_mut(&link.channel)?, outgoing))
}

struct Frames<'a> {
    channel: u16,
    handle: u32,
    per_frame: usize,
    output: &'a mut Output,
}

impl Frames<'_> {
    /// Writes transfers as far as the session's window goes, and returns what is left.
    fn write(
        self,
        session: &mut Session,
        sending: &Sending,
        mut bytes: &[u8],
        ending: Ending,
    ) -> Option<(Vec<u8>, Ending)> {
        let tag = sending.id.unwrap_or_default().to_be_bytes();
        while session.peer_window > 0 {
            session.peer_window -= 1;
            session.next_outgoing = session.next_outgoing.wrapping_add(1);
            let (payload, rest) = bytes.split_at(bytes.len().min(self.per_frame));
            let aborted = ending == Ending::Aborted;
            let transfer = Transfer {
                handle: self.handle,
                delivery_id: sending.id,
                delivery_tag: Some(&tag),
                message_format: Some(sending.format),
                settled: Some(sending.settled || aborted),
                more: ending == Ending::More || !rest.is_empty(),
                aborted: aborted.then_some(true),
                ..Transfer::default()
            };
            Frame { payload, ..Frame::new(self.channel, transfer) }.encode(self.output.tail());
            if rest.is_empty() {
                return None;
            }
            bytes = rest;
        }
        Some((bytes.to_vec(), ending))
    }
}
