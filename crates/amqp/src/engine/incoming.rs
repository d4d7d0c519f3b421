//! Links on which the client sends.

use bytes::Bytes;

use super::links::{Direction, Link};
use super::{Connection, Ending, Event, LinkId, room};
use crate::Fault;
use crate::codec::{Flow, Transfer};
use crate::fault::{
    ILLEGAL_STATE, INVALID_FIELD, RESOURCE_LIMIT, TRANSFER_LIMIT, WINDOW_VIOLATION,
};
use crate::outcome::Outcome;

/// The most that a disposition's frame takes besides its outcome.
const DISPOSITION_OVERHEAD: usize = 40;

#[derive(Debug, Default)]
pub(super) struct Incoming {
    pub delivery_count: u32,
    pub credit: u32,
    /// Also counts credit that was taken back, since deliveries may have been on their way.
    tolerated: u32,
    /// The id of the delivery that has begun and not ended.
    arriving: Option<u32>,
    /// This link's share of its session's budget.
    held: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Delivery {
    /// Absent if the sender has settled it and wants no outcome.
    pub id: Option<u32>,
    pub format: u32,
}

/// One frame's worth of a message. Its bytes count against the session until they are released.
#[derive(Debug)]
pub(crate) struct Part {
    pub begins: Option<Delivery>,
    pub bytes: Bytes,
    pub ending: Ending,
    /// The session is short of room, so waiting for the rest of this message might never end.
    pub pressed: bool,
}

impl Incoming {
    pub fn new(delivery_count: u32) -> Self {
        Self { delivery_count, ..Self::default() }
    }

    /// A sender may use up credit by advancing its count.
    pub fn on_flow(&mut self, flow: &Flow<'_>) {
        let Some(count) = flow.delivery_count else { return };
        if (count.wrapping_sub(self.delivery_count) as i32) > 0 {
            self.credit = room(count, self.delivery_count, self.credit);
            self.delivery_count = count;
        }
    }
}

impl Connection {
    pub(super) fn on_transfer(
        &mut self,
        channel: u16,
        transfer: &Transfer<'_>,
        bytes: Bytes,
    ) -> Result<(), Fault> {
        let id = self.attached(channel, transfer.handle)?;
        self.session_changed(channel);
        let (Some(session), Some(link)) =
            (self.sessions.get_mut(&channel), self.links.get_mut(&id))
        else {
            return Ok(());
        };
        let overrun = || Fault::new(WINDOW_VIOLATION, "a transfer past the session's window");
        session.window = session.window.checked_sub(1).ok_or_else(overrun)?;
        session.next_incoming = session.next_incoming.wrapping_add(1);
        let incoming = match &mut link.direction {
            Direction::Incoming(incoming) => incoming,
            Direction::Refused => return Ok(()),
            Direction::Outgoing(_) => {
                return Err(Fault::new(ILLEGAL_STATE, "a transfer from a receiver"));
            }
        };
        let (delivery, begins) = match (incoming.arriving, transfer.delivery_id) {
            (Some(current), given) if given.is_none_or(|given| given == current) => (current, None),
            (None, Some(new)) => {
                let unasked = || Fault::new(TRANSFER_LIMIT, "a delivery without credit");
                incoming.tolerated = incoming.tolerated.checked_sub(1).ok_or_else(unasked)?;
                incoming.credit = incoming.credit.saturating_sub(1);
                incoming.delivery_count = incoming.delivery_count.wrapping_add(1);
                let id = (transfer.settled != Some(true)).then_some(new);
                (new, Some(Delivery { id, format: transfer.message_format.unwrap_or(0) }))
            }
            _ => {
                let rule = "a delivery keeps one delivery-id from its first transfer to its last";
                return Err(Fault::new(INVALID_FIELD, rule));
            }
        };
        let ending = match (transfer.aborted, transfer.more) {
            (Some(true), _) => Ending::Aborted,
            (_, true) => Ending::More,
            (_, false) => Ending::Complete,
        };
        incoming.arriving = (ending == Ending::More).then_some(delivery);
        if !self.budget.can_take(bytes.len()) {
            let why = "too many messages wait in this router; send more slowly, or add receivers";
            return Err(Fault::new(RESOURCE_LIMIT, why));
        }
        self.budget.take(bytes.len());
        incoming.held += bytes.len();
        session.held += bytes.len();
        let pressed = session.held > self.budget.allowance(session.held) / 2;
        self.events.push_back(Event::Part(id, Part { begins, bytes, ending, pressed }));
        Ok(())
    }

    /// The credit that a client's sender has left.
    pub fn credit(&self, id: LinkId) -> usize {
        match self.links.get(&id).map(|link| &link.direction) {
            Some(Direction::Incoming(incoming)) => incoming.credit as usize,
            _ => 0,
        }
    }

    pub fn set_credit(&mut self, id: LinkId, credit: usize) {
        if let Some(Link { direction: Direction::Incoming(incoming), .. }) = self.links.get_mut(&id)
        {
            incoming.credit = credit as u32;
            incoming.tolerated = incoming.tolerated.max(incoming.credit);
            self.flow_due(id);
        }
    }

    /// That many of the link's bytes have left the router.
    pub fn release(&mut self, id: LinkId, count: usize) {
        let Some(Link { channel, direction: Direction::Incoming(incoming), .. }) =
            self.links.get_mut(&id)
        else {
            return;
        };
        let (channel, count) = (*channel, count.min(incoming.held));
        incoming.held -= count;
        self.budget.give_back(count);
        if let Some(session) = self.sessions.get_mut(&channel) {
            session.held -= count;
        }
        self.session_changed(channel);
    }

    pub fn settle(&mut self, id: LinkId, delivery: u32, outcome: Outcome) {
        let Some(channel) = self.links.get(&id).map(|link| link.channel) else { return };
        // One receiver's long error could otherwise be copied out for every unsettled delivery.
        let fits =
            if self.output.is_full() { 0 } else { self.peer_max_frame - DISPOSITION_OVERHEAD };
        let outcome = outcome.within(fits);
        self.session_changed(channel);
        match self.sessions.get_mut(&channel).and_then(|session| session.settling.as_mut()) {
            Some((_, last, same)) if last.checked_add(1) == Some(delivery) && *same == outcome => {
                *last = delivery;
            }
            _ => {
                self.send_settlements(channel);
                if let Some(session) = self.sessions.get_mut(&channel) {
                    session.settling = Some((delivery, delivery, outcome));
                }
            }
        }
    }
}
