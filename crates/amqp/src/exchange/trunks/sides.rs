//! What each end of a trunk keeps count of.

use std::collections::BTreeMap;

use selvedge_model::ids::NodeId;

use crate::engine::{Ending, Output, Ticket};
use crate::exchange::feeds::FeedId;
use crate::exchange::peers::Readiness;
use crate::exchange::trunk_wire::{Breach, Record};
use crate::limits::MAX_UNSETTLED;
use crate::outcome::Outcome;

#[derive(Debug)]
pub(crate) struct Trunk {
    pub(super) feed: FeedId,
    pub side: Side,
    /// The start of a record.
    pub(super) input: Vec<u8>,
    pub(super) output: Output,
    pub listed: bool,
}

#[derive(Debug)]
pub(crate) enum Side {
    Sending(Sending),
    Receiving(Receiving),
}

#[derive(Debug)]
pub(crate) struct Sending {
    pub(super) server: NodeId,
    /// A path to the server is known.
    pub(super) routed: bool,
    pub sent: u64,
    pub taken: u64,
    pub(super) limit: u64,
    /// The feed's number for each message, by the trunk's.
    pub(super) unsettled: BTreeMap<u64, u64>,
    pub(super) mid_message: bool,
    pub(super) finishing: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Receiving {
    arrived: u64,
    taken: u64,
    limit: u64,
    credit_due: bool,
    /// A run of messages, first and last, that one record will settle.
    settling: Option<(u64, u64, Outcome)>,
    pub(super) mid_message: bool,
    vacant: bool,
    pub(super) input_ended: bool,
}

impl Sending {
    pub(super) fn to(server: NodeId) -> Self {
        Self {
            server,
            routed: true,
            sent: 0,
            taken: 0,
            limit: 0,
            unsettled: BTreeMap::new(),
            mid_message: false,
            finishing: false,
        }
    }
}

impl Receiving {
    /// Returns the new message's number.
    pub(super) fn count_arrival(&mut self, ending: Ending) -> Result<u64, Breach> {
        if self.mid_message || self.arrived >= self.limit {
            return Err(Breach);
        }
        self.mid_message = ending == Ending::More;
        self.arrived += 1;
        Ok(self.arrived - 1)
    }

    fn write_outcomes(&mut self, output: &mut Output) {
        if let Some((first, last, outcome)) = self.settling.take() {
            let outcome = if output.is_full() { outcome.within(0) } else { outcome };
            Record::Outcome { first, last, outcome }.encode(output.tail());
        }
    }
}

impl Trunk {
    pub(super) fn new(feed: FeedId, side: Side) -> Box<Self> {
        Box::new(Self { feed, side, input: Vec::new(), output: Output::default(), listed: false })
    }

    /// For a trunk that takes new messages: its server, and whether a path to it is known.
    pub fn route(&self) -> Option<(&NodeId, bool)> {
        match &self.side {
            Side::Sending(sending) if !sending.finishing => Some((&sending.server, sending.routed)),
            _ => None,
        }
    }

    pub(in crate::exchange) fn readiness(&self) -> Option<Readiness> {
        let Side::Sending(sending) = &self.side else { return None };
        let can_continue = !self.output.is_full();
        let has_credit = sending.sent < sending.limit && sending.unsettled.len() < MAX_UNSETTLED;
        let on_the_way = sending.sent.saturating_sub(sending.taken) as usize;
        (sending.mid_message || !sending.finishing).then_some(Readiness {
            can_begin: can_continue && has_credit,
            can_continue,
            load: sending.unsettled.len().max(on_the_way),
        })
    }

    pub fn begin(&mut self, format: u32, ticket: Option<Ticket>, bytes: &[u8], ending: Ending) {
        let Side::Sending(sending) = &mut self.side else { return };
        sending.unsettled.extend(ticket.map(|ticket| (sending.sent, ticket.number)));
        sending.sent += 1;
        sending.mid_message = ending == Ending::More;
        Record::Message { ending, settled: ticket.is_none(), format, bytes }
            .encode(self.output.tail());
    }

    pub fn write(&mut self, bytes: &[u8], ending: Ending) {
        let Side::Sending(sending) = &mut self.side else { return };
        sending.mid_message = ending == Ending::More;
        if ending == Ending::Aborted {
            sending.unsettled.remove(&(sending.sent - 1));
        }
        Record::More { ending, bytes }.encode(self.output.tail());
    }

    /// No new message will be sent.
    pub fn finish(&mut self) {
        if let Side::Sending(sending) = &mut self.side {
            sending.finishing = true;
        }
    }

    pub fn is_vacant(&self) -> bool {
        matches!(&self.side, Side::Receiving(receiving) if receiving.vacant)
    }

    /// This lasts, so that a later receiver never gets this trunk's messages among its successor's.
    pub fn vacate(&mut self) {
        if let Side::Receiving(receiving) = &mut self.side
            && !std::mem::replace(&mut receiving.vacant, true)
        {
            Record::Vacant.encode(self.output.tail());
        }
    }

    /// Returns whether that is more than the other router had been allowed.
    pub fn raise_credit(&mut self, appetite: usize) -> bool {
        let Side::Receiving(receiving) = &mut self.side else { return false };
        let limit = receiving.taken + appetite as u64;
        let raised = limit > receiving.limit && !receiving.vacant && !receiving.input_ended;
        if raised {
            (receiving.limit, receiving.credit_due) = (limit, true);
        }
        raised
    }

    pub fn count_taken(&mut self, new_message: bool) {
        if let Side::Receiving(receiving) = &mut self.side {
            receiving.taken += u64::from(new_message);
            receiving.credit_due |= new_message;
        }
    }

    pub fn settle(&mut self, number: u64, outcome: Outcome) {
        let Side::Receiving(receiving) = &mut self.side else { return };
        match &mut receiving.settling {
            Some((_, last, same)) if *last + 1 == number && *same == outcome => *last = number,
            _ => {
                receiving.write_outcomes(&mut self.output);
                receiving.settling = Some((number, number, outcome));
            }
        }
    }

    /// Returns whether this is a place at which the input may end.
    pub(super) fn end_input(&mut self) -> bool {
        self.input.is_empty()
            && match &mut self.side {
                Side::Sending(sending) => sending.finishing && !sending.mid_message,
                Side::Receiving(receiving) => {
                    receiving.input_ended = true;
                    !receiving.mid_message
                }
            }
    }

    pub(super) fn flush(&mut self) -> &[u8] {
        if let Side::Receiving(receiving) = &mut self.side {
            receiving.write_outcomes(&mut self.output);
            if std::mem::take(&mut receiving.credit_due) {
                let credit = Record::Credit { taken: receiving.taken, limit: receiving.limit };
                credit.encode(self.output.tail());
            }
        }
        self.output.bytes()
    }
}
