//! What every part of the plane works with: the protocol's state, the poll and the time.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use mio::{Interest, Poll, Token};
use selvedge_amqp::ClientId;
use selvedge_link::{LinkKey, Node, Reason, StreamKey};
use selvedge_model::ids::Address;

use super::failures::Failures;
use super::meters::Totals;
use crate::record::{Client, Record, Sum};
use crate::shared::Shared;

pub(super) const READ_BUFFER: usize = 256 * 1024;

pub(super) struct Core {
    pub poll: Poll,
    pub shared: Arc<Shared>,
    pub node: Node,
    /// When this pass began.
    pub now: Instant,
    /// The same, as a time of day.
    pub date: Timestamp,
    pub record: Record,
    pub phase: Phase,
    /// Sources that had more to do than one turn allows.
    pub unfinished: Vec<Source>,
    pub read_buffer: Vec<u8>,
    /// When a flow last gave up each local port.
    pub freed_ports: foldhash::HashMap<u16, Instant>,
    pub failures: Failures,
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Serving,
    /// Takes no new connections or incoming streams. Callers in this process may still dial.
    Leaving,
    /// Takes nothing new, and stops when it is idle or at this time.
    Draining(Instant),
}

/// What a poll token stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Mailbox,
    Client(ClientId),
    Listener(usize),
    Link(LinkKey),
    Bridge(StreamKey),
    Predecessor(usize),
    Flow(StreamKey),
}

impl Core {
    pub fn new(poll: Poll, shared: Arc<Shared>, node: Node, record: Record, now: Instant) -> Self {
        Self {
            poll,
            failures: Failures::new(shared.changed.clone()),
            shared,
            node,
            now,
            date: Timestamp::now(),
            record,
            phase: Phase::Serving,
            unfinished: Vec::new(),
            read_buffer: vec![0; READ_BUFFER],
            freed_ports: Default::default(),
            totals: Totals::default(),
        }
    }

    pub fn read_clocks(&mut self) {
        (self.now, self.date) = (Instant::now(), Timestamp::now());
        self.node.set_date(self.date, self.now);
    }

    pub fn record_visits(&mut self) {
        while let Some(visit) = self.node.next_sighting() {
            self.record.add_visit(visit);
        }
    }

    /// A backend has taken a listener's connection, or it has failed before that.
    pub fn count_connection(
        &mut self,
        address: &Address,
        client: Option<Client>,
        failure: Option<Reason>,
    ) {
        self.totals.count_connection(failure);
        match failure {
            Some(reason) => self.failures.note(address.clone(), reason),
            None => self.failures.clear(address),
        }
        if let Some(client) = client {
            self.record.add_to_sum(address, client, Sum { count: 1, failure, ..Sum::default() });
        }
    }

    pub fn register(
        &self,
        socket: &mut impl mio::event::Source,
        source: Source,
        interest: Interest,
    ) -> io::Result<()> {
        self.poll.registry().register(socket, source.into(), interest)
    }

    pub fn is_draining(&self) -> bool {
        matches!(self.phase, Phase::Draining(_))
    }
}

impl From<Source> for Token {
    fn from(source: Source) -> Self {
        let (kind, key) = match source {
            Source::Mailbox => (0, 0),
            Source::Client(id) => (1, id.0 as usize),
            Source::Listener(key) => (2, key),
            Source::Link(key) => (3, key.0),
            Source::Bridge(key) => (4, key.0),
            Source::Predecessor(key) => (5, key),
            Source::Flow(key) => (6, key.0),
        };
        Token(key << 3 | kind)
    }
}

impl From<Token> for Source {
    fn from(Token(token): Token) -> Self {
        match (token & 7, token >> 3) {
            (1, key) => Source::Client(ClientId(key as u64)),
            (2, key) => Source::Listener(key),
            (3, key) => Source::Link(LinkKey(key)),
            (4, key) => Source::Bridge(StreamKey(key)),
            (5, key) => Source::Predecessor(key),
            (6, key) => Source::Flow(StreamKey(key)),
            _ => Source::Mailbox,
        }
    }
}
