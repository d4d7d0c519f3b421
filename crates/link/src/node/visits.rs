//! People's streams: judged by the date as well as the policy, and recorded by the first interior.

use std::collections::VecDeque;
use std::time::Instant;

use jiff::Timestamp;
use selvedge_model::api::{Connection, Outcome, Sighting};
use selvedge_model::ids::Address;
use selvedge_model::policy::{Denial, Stamp};

use super::link::{Leg, Link, Partner};
use super::{LinkKey, Node};
use crate::limits::MAX_LINKS_PER_PERSON;
use crate::wire::{Intent, Open};
use crate::{Access, LinkError, Reason, Visitor};

#[derive(Debug, Default)]
pub(super) struct Visits {
    pub date: Timestamp,
    /// No Grant, and no certificate on a link, ends before this.
    next_end: Option<Timestamp>,
    last_id: u64,
    news: VecDeque<Sighting>,
}

impl Visits {
    pub fn look_out_for(&mut self, end: Timestamp) {
        self.next_end = Some(self.next_end.map_or(end, |next| next.min(end)));
    }

    /// `end` is absent while the stream is open.
    pub fn note(&mut self, mut visit: Sighting, end: Option<Reason>) {
        let connection = &mut visit.connection;
        connection.seen_at = self.date;
        connection.outcome = match end {
            None => connection.outcome,
            Some(Reason::Done) => Outcome::Closed,
            Some(reason) if reason.is_backend_refusal() => Outcome::Failed,
            Some(reason) if reason == Reason::Broken || reason.is_passing() => Outcome::Lost,
            Some(_) => Outcome::Reset,
        };
        connection.reason = end.filter(|it| *it != Reason::Done).map(|it| it.to_string());
        self.news.push_back(visit);
    }
}

impl Link {
    pub fn visitor(&self) -> Option<&Visitor> {
        self.certified.as_ref()?.visitor.as_deref()
    }
}

impl Node {
    /// Tells the node the time of day, before anything else that happens at `now`. A link with
    /// streams is pinged every second or so, and that is how late an ended Grant is noticed.
    pub fn set_date(&mut self, date: Timestamp, now: Instant) {
        self.visits.date = date;
        if self.visits.next_end.is_some_and(|end| end <= date) {
            self.configure(self.settings.clone(), now);
        }
    }

    /// What has become of people's streams. The driver takes them all after each batch of calls.
    pub fn next_sighting(&mut self) -> Option<Sighting> {
        self.visits.news.pop_front()
    }

    pub fn is_persons(&self, key: LinkKey) -> bool {
        self.links[key.0].visitor().is_some()
    }

    pub(super) fn find_next_end(&mut self) {
        let (date, policy) = (self.visits.date, self.settings.access.for_people().ok());
        let people = self.links.iter().filter_map(|(_, link)| link.visitor());
        let ends = people.map(|it| it.person.until).filter(|end| *end > date);
        self.visits.next_end = ends.chain(policy.and_then(|it| it.people.next_end(date))).min();
    }

    pub(super) fn check_room_for_visitor(&self, key: usize) -> Result<(), LinkError> {
        let Some(newcomer) = self.links[key].visitor() else { return Ok(()) };
        let others =
            self.links.iter().filter_map(|(_, link)| link.visitor().filter(|_| link.is_up()));
        match others.filter(|it| it.person.user == newcomer.person.user).count() {
            ..MAX_LINKS_PER_PERSON => Ok(()),
            _ => Err(LinkError::Limit("links of one person")),
        }
    }

    /// This router's own check of a stream for its connector.
    pub(super) fn may_take(&self, address: &Address, stamp: &Stamp) -> Result<(), Denial> {
        let access = &self.settings.access;
        access.may_accept(&self.me.node, address, stamp)?;
        match (&stamp.person, access) {
            (Some(pass), Access::Policy(policy)) => {
                policy.may_receive(pass, address, self.visits.date)
            }
            _ => Ok(()),
        }
    }

    /// The record of an open on this link, if it is a person's.
    pub(super) fn visit_by(&mut self, key: usize, open: &Open) -> Option<Sighting> {
        let mut visit = self.new_visit(key, &open.address)?;
        visit.series += &format!("/{}", open.counter);
        if let Intent::Resume { received, .. } = open.intent {
            (visit.continues, visit.connection.received) = (true, received);
        }
        Some(visit)
    }

    pub(super) fn begin_visit(&mut self, leg: Leg, visit: Sighting, admitted: Result<(), Reason>) {
        match (admitted, self.channel(leg)) {
            (Ok(()), Some(channel)) => {
                channel.visit = Some(Box::new(visit.clone()));
                if let Partner::End(end) = channel.partner {
                    self.note_accept(leg, self.ends[end].inbound.received);
                }
                self.visits.note(visit, None);
            }
            (Ok(()), None) => self.visits.note(visit, Some(Reason::Reset)),
            // The opener tries again at once.
            (Err(reason), _) if reason.is_passing() => {}
            (Err(reason), _) => self.note_refusal(visit, reason),
        }
    }

    /// A person who is given no route opens nothing, so this is the only trace of the attempt.
    pub(super) fn note_refused_want(&mut self, key: usize, address: &Address, denial: Denial) {
        if let Some(visit) = self.new_visit(key, address) {
            self.note_refusal(visit, Reason::Denied(denial));
        }
    }

    /// A resumed stream's backend has `received` bytes already.
    pub(super) fn note_accept(&mut self, leg: Leg, received: u64) {
        if let Some(visit) = self.channel(leg).and_then(|channel| channel.visit.as_mut()) {
            visit.connection.sent = visit.connection.sent.max(received);
        }
    }

    pub(super) fn note_open_visits(&mut self) {
        let links = self.links.iter().map(|(_, link)| link).filter(|link| link.visitor().is_some());
        for visit in
            links.flat_map(|link| link.channels.values()).filter_map(|it| it.visit.as_deref())
        {
            self.visits.note(visit.clone(), None);
        }
    }

    fn note_refusal(&mut self, mut visit: Sighting, reason: Reason) {
        if visit.continues {
            return self.visits.note(visit, Some(reason));
        }
        let outcome = if reason.is_backend_refusal() { Outcome::Failed } else { Outcome::Refused };
        (visit.connection.outcome, visit.connection.reason) = (outcome, Some(reason.to_string()));
        self.visits.news.push_back(visit);
    }

    fn new_visit(&mut self, key: usize, address: &Address) -> Option<Sighting> {
        let link = &self.links[key];
        let (Visitor { person, from }, peer) = (link.visitor()?, link.peer.as_ref()?);
        let connection = Connection {
            service: address.clone(),
            user: Some(person.user.clone()),
            from: from.to_string(),
            node: None,
            started_at: self.visits.date,
            seen_at: self.visits.date,
            count: 1,
            sent: 0,
            received: 0,
            outcome: Outcome::Open,
            reason: None,
        };
        self.visits.last_id += 1;
        let (id, series) =
            (self.visits.last_id.to_string(), format!("{}/{:x}", peer.node, peer.boot));
        Some(Sighting { id, series, continues: false, connection })
    }
}

/// Whether the edge or person at the far end of `link` may open streams to `address`.
pub(super) fn may_dial_over(
    access: &Access,
    link: &Link,
    address: &Address,
    date: Timestamp,
) -> Result<Stamp, Denial> {
    match (link.visitor(), &link.peer) {
        (Some(visitor), _) => access.for_people()?.may_reach(&visitor.person, address, date),
        (None, Some(peer)) => access.may_dial(&peer.node, address),
        (None, None) => Err(Denial::UnknownNode),
    }
}
