//! Attaching and detaching links.

use super::incoming::Incoming;
use super::outgoing::Outgoing;
use super::{Connection, Event, Ticket};
use crate::Fault;
use crate::codec::{Attach, Detach, Field, Flow, Source, Target, Value};
use crate::fault::{
    FRAMING_ERROR, HANDLE_IN_USE, INVALID_FIELD, NOT_IMPLEMENTED, UNATTACHED_HANDLE,
};
use crate::limits::MAX_LINKS;
use crate::outcome::Outcome;

/// Never used twice on one connection, unlike a handle.
pub(crate) type LinkId = u64;

#[derive(Debug)]
pub(super) struct Link {
    pub channel: u16,
    pub handle: u32,
    pub direction: Direction,
    flow_due: bool,
}

#[derive(Debug)]
pub(super) enum Direction {
    /// The client sends.
    Incoming(Incoming),
    Outgoing(Outgoing),
    /// The router has detached it, and ignores its frames until the client does so too.
    Refused,
}

/// The router's end of a link, as the client asks for it.
#[derive(Debug)]
pub(crate) enum Terminus {
    Named(String),
    Dynamic,
    Absent,
}

#[derive(Debug)]
pub(crate) struct Request {
    pub link: LinkId,
    pub client_receives: bool,
    pub terminus: Terminus,
    name: String,
    /// The address of the client's own end, which is only repeated to it.
    client_address: Option<String>,
    settle_modes: (Option<u8>, Option<u8>),
    delivery_count: u32,
}

impl Connection {
    pub(super) fn attached(&mut self, channel: u16, handle: u32) -> Result<LinkId, Fault> {
        let missing = || Fault::new(UNATTACHED_HANDLE, format!("handle {handle} has no link"));
        self.session(channel)?.handles.get(&handle).copied().ok_or_else(missing)
    }

    pub(super) fn on_attach(&mut self, channel: u16, attach: &Attach<'_>) -> Result<(), Fault> {
        let (id, handle, links) = (self.last_link + 1, attach.handle, self.links.len());
        let session = self.session(channel)?;
        if handle as usize >= MAX_LINKS || handle > session.peer_handle_max {
            return Err(Fault::new(FRAMING_ERROR, format!("handle {handle} is past handle-max")));
        } else if session.handles.contains_key(&handle) {
            return Err(Fault::new(HANDLE_IN_USE, format!("handle {handle} has a link already")));
        } else if links >= MAX_LINKS {
            return Err(Fault::limit(MAX_LINKS, "links on one connection"));
        } else if attach.snd_settle_mode > Some(2) || attach.rcv_settle_mode > Some(1) {
            return Err(Fault::new(INVALID_FIELD, "no such settle mode"));
        }
        let is_target = |value: Value<'_>| {
            value.described().is_ok_and(|(descriptor, _)| Target::is_described_by(descriptor))
        };
        let target = attach.target.filter(|value| is_target(*value));
        let is_coordinator = target != attach.target;
        let target = target.map(Target::read).transpose()?.unwrap_or_default();
        let source = attach.source.clone().unwrap_or_default();
        session.handles.insert(handle, id);
        self.last_link = id;
        let link = Link { channel, handle, direction: Direction::Refused, flow_due: false };
        self.links.insert(id, link);

        let (address, dynamic, client_address) = match attach.is_receiver {
            true => (source.address, source.dynamic, target.address),
            false => (target.address, target.dynamic, source.address),
        };
        let request = Request {
            link: id,
            client_receives: attach.is_receiver,
            terminus: match address {
                _ if dynamic => Terminus::Dynamic,
                None | Some("") => Terminus::Absent,
                Some(address) => Terminus::Named(address.to_owned()),
            },
            name: attach.name.to_owned(),
            client_address: client_address.map(str::to_owned),
            settle_modes: (attach.snd_settle_mode, attach.rcv_settle_mode),
            delivery_count: attach.initial_delivery_count.unwrap_or(0),
        };
        if is_coordinator {
            let why = "a router stores nothing, so it has no transactions";
            self.refuse(&request, &Fault::new(NOT_IMPLEMENTED, why));
        } else {
            self.events.push_back(Event::Attach(request));
        }
        Ok(())
    }

    /// `address` is absent for the anonymous relay.
    pub fn accept(&mut self, request: &Request, address: Option<&str>) {
        let Some(link) = self.links.get_mut(&request.link) else { return };
        link.direction = match request.client_receives {
            true => Direction::Outgoing(Outgoing::new(request.settle_modes.0)),
            false => Direction::Incoming(Incoming::new(request.delivery_count)),
        };
        self.answer(request, Some(address));
    }

    pub fn refuse(&mut self, request: &Request, fault: &Fault) {
        self.answer(request, None);
        if let Some(&Link { channel, handle, .. }) = self.links.get(&request.link) {
            self.send(channel, Detach { handle, closed: true, error: Some(fault.report()) });
        }
    }

    /// The answer states only what is in force: no filter, and nothing durable. A refusal leaves
    /// out the router's own end.
    fn answer(&mut self, request: &Request, own_end: Option<Option<&str>>) {
        let Some(&Link { channel, handle, .. }) = self.links.get(&request.link) else { return };
        let own = own_end.map(|address| (address, matches!(request.terminus, Terminus::Dynamic)));
        let theirs = Some((request.client_address.as_deref(), false));
        let (source, target) = if request.client_receives { (own, theirs) } else { (theirs, own) };
        let mut encoded = Vec::new();
        target
            .map(|(address, dynamic)| Target { address, dynamic, ..Target::default() })
            .write(&mut encoded);
        let answer = Attach {
            name: &request.name,
            handle,
            is_receiver: !request.client_receives,
            snd_settle_mode: request.settle_modes.0,
            rcv_settle_mode: request.settle_modes.1.filter(|_| request.client_receives),
            source: source.map(|(address, dynamic)| Source {
                address,
                dynamic,
                ..Source::default()
            }),
            target: Some(Value::already_checked(&encoded)),
            initial_delivery_count: request.client_receives.then_some(0),
            ..Attach::default()
        };
        self.send_if_it_fits(channel, answer);
    }

    pub(super) fn on_detach(&mut self, channel: u16, detach: &Detach<'_>) -> Result<(), Fault> {
        let id = self.attached(channel, detach.handle)?;
        if self.links.get(&id).is_some_and(|link| !matches!(link.direction, Direction::Refused)) {
            self.send_settlements(channel);
            self.send(channel, Detach { error: None, ..detach.clone() });
        }
        let has_unsettled = self.receiver(id).is_some_and(|receiver| receiver.unsettled > 0);
        self.drop_link(id);
        let session = self.session(channel)?;
        session.handles.remove(&detach.handle);
        if has_unsettled {
            let lost = session.unsettled.extract_if(.., |_, (link, _)| *link == id);
            let lost: Vec<_> = lost.map(|(_, delivery)| delivery).collect();
            self.report_lost(lost.into_iter());
        }
        Ok(())
    }

    pub(super) fn drop_link(&mut self, id: LinkId) {
        self.release(id, usize::MAX);
        let Some(link) = self.links.remove(&id) else { return };
        if !matches!(link.direction, Direction::Refused) {
            self.events.push_back(Event::Detached(id));
            self.abandon_unreported(&link);
        }
    }

    pub(super) fn report_lost(&mut self, lost: impl Iterator<Item = (LinkId, Option<Ticket>)>) {
        let tickets = lost.filter_map(|(_, ticket)| ticket);
        self.events.extend(tickets.map(|ticket| Event::Outcome(ticket, Outcome::IN_DOUBT)));
    }

    pub(super) fn flow_due(&mut self, id: LinkId) {
        if self.links.get_mut(&id).is_some_and(|link| !std::mem::replace(&mut link.flow_due, true))
        {
            self.stale_links.push(id);
        }
    }

    pub(super) fn send_link_flow(&mut self, id: LinkId) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let Some(session) = self.sessions.get_mut(&link.channel) else { return };
        link.flow_due = false;
        let (count, credit, drain) = match &link.direction {
            Direction::Incoming(incoming) => (incoming.delivery_count, incoming.credit, false),
            Direction::Outgoing(outgoing) => {
                (outgoing.delivery_count, outgoing.credit, outgoing.drain)
            }
            Direction::Refused => return,
        };
        let flow = Flow {
            handle: Some(link.handle),
            delivery_count: Some(count),
            link_credit: Some(credit),
            drain,
            ..session.flow(&self.budget)
        };
        let channel = link.channel;
        self.send(channel, flow);
    }
}
