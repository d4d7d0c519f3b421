//! The server's side of one AMQP connection. It decides nothing about where messages go: credit,
//! transfers and outcomes all pass between it and the exchange.
//!
//! Any breach of the protocol closes the whole connection, with the standard's error for it.

mod budget;
mod handshake;
mod incoming;
mod links;
mod outgoing;
mod output;
mod session;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use selvedge_model::ids::NodeId;

pub(crate) use self::budget::{Budget, Pool};
pub use self::handshake::Mechanism;
pub(crate) use self::incoming::Part;
pub(crate) use self::links::{LinkId, Request, Terminus};
pub(crate) use self::output::Output;

use self::links::Link;
use self::session::Session;
use crate::Fault;
use crate::codec::{Body, Close, Frame};
use crate::fault::{FRAME_SIZE_TOO_SMALL, ILLEGAL_STATE, RESOURCE_LIMIT};
use crate::limits::{IDLE_TIMEOUT, MIN_FRAME, OPEN_TIMEOUT};
use crate::outcome::Outcome;

/// The exchange's name for one message, which comes back with its outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket {
    pub feed: u64,
    pub number: u64,
}

/// Whether a message goes on after some of its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    More,
    Complete,
    Aborted,
}

#[derive(Debug)]
pub(crate) enum Event {
    /// Answer with [`Connection::accept`] or [`Connection::refuse`] before the next event.
    Attach(Request),
    Part(LinkId, Part),
    /// A client's receiver may have room for more, or may wish to drain.
    Room(LinkId),
    Outcome(Ticket, Outcome),
    Detached(LinkId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Header { authenticated: bool },
    Sasl,
    Opening,
    Open,
    Closed,
}

#[derive(Debug)]
pub(crate) struct Connection {
    phase: Phase,
    container: NodeId,
    mechanism: Mechanism,
    /// Why it is closed, or will be as soon as the client can be told.
    fault: Option<Fault>,
    budget: Budget,
    input: BytesMut,
    output: Output,
    events: VecDeque<Event>,
    /// By channel. The router answers on the channel, and with the handle, that the client chose.
    sessions: BTreeMap<u16, Session>,
    links: foldhash::HashMap<LinkId, Link>,
    last_link: LinkId,
    /// Sessions and links that have a flow or a disposition to send with the next batch.
    stale_sessions: Vec<u16>,
    stale_links: Vec<LinkId>,
    /// Varies which receiver is first to hear of room in the output.
    turn: usize,
    peer_max_frame: usize,
    peer_channel_max: u16,
    heartbeat: Option<Duration>,
    started: Instant,
    last_heard: Instant,
    last_spoke: Instant,
}

impl Connection {
    pub fn new(container: NodeId, mechanism: Mechanism, budget: Budget, now: Instant) -> Self {
        Self {
            phase: Phase::Header { authenticated: false },
            container,
            mechanism,
            fault: None,
            budget,
            input: BytesMut::new(),
            output: Output::default(),
            events: VecDeque::new(),
            sessions: BTreeMap::new(),
            links: Default::default(),
            last_link: 0,
            stale_sessions: Vec::new(),
            stale_links: Vec::new(),
            turn: 0,
            peer_max_frame: MIN_FRAME,
            peer_channel_max: 0,
            heartbeat: None,
            started: now,
            last_heard: now,
            last_spoke: now,
        }
    }

    pub fn receive(&mut self, bytes: &[u8], now: Instant) {
        if !self.is_closed() {
            self.input.extend_from_slice(bytes);
            self.last_heard = now;
        }
    }

    /// Reads frames only as far as the next event, so that each is answered in its place.
    pub fn next_event(&mut self) -> Option<Event> {
        while self.events.is_empty() && !self.is_closed() {
            match self.read_next() {
                Ok(true) => {}
                Ok(false) => {
                    if self.input.is_empty() {
                        self.input = BytesMut::new();
                    }
                    break;
                }
                Err(fault) => self.end(Some(fault)),
            }
        }
        self.events.pop_front()
    }

    /// Closes the connection as soon as the client can be told why.
    pub fn close(&mut self, fault: Fault) {
        match self.phase {
            Phase::Open => self.end(Some(fault)),
            _ => drop(self.fault.get_or_insert(fault)),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    pub fn fault(&self) -> Option<&Fault> {
        self.fault.as_ref()
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub fn backlog(&self) -> usize {
        self.output.len()
    }

    pub fn output(&mut self) -> &[u8] {
        self.flush();
        self.output.bytes()
    }

    pub fn sent(&mut self, count: usize, now: Instant) {
        self.last_spoke = now;
        if self.output.advance(count) {
            self.announce_room(None);
        }
    }

    pub fn deadline(&self) -> Instant {
        let silence = self.last_heard + IDLE_TIMEOUT;
        match (self.phase, self.heartbeat) {
            (Phase::Open, Some(beat)) => silence.min(self.last_spoke + beat),
            (Phase::Open, None) => silence,
            _ => self.started + OPEN_TIMEOUT,
        }
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        let expired = |what, limit: Duration| {
            Some(Fault::new(RESOURCE_LIMIT, format!("{what} for {} s", limit.as_secs())))
        };
        if now < self.deadline() || self.is_closed() {
        } else if self.phase != Phase::Open {
            self.end(expired("the connection was not opened", OPEN_TIMEOUT));
        } else if now >= self.last_heard + IDLE_TIMEOUT {
            self.end(expired("idle timeout: no frame arrived", IDLE_TIMEOUT));
        } else {
            self.last_spoke = now;
            if self.output.len() == 0 {
                self.send(0, Body::Empty);
            }
        }
    }

    /// Says what can still be said, and reports every link as detached.
    pub fn end(&mut self, fault: Option<Fault>) {
        if self.is_closed() {
            return;
        }
        self.flush();
        if self.phase == Phase::Opening {
            self.send_open();
        }
        if matches!(self.phase, Phase::Opening | Phase::Open) {
            self.send(0, Close { error: fault.as_ref().map(Fault::report) });
        }
        for channel in self.sessions.keys().copied().collect::<Vec<_>>() {
            self.drop_session(channel);
        }
        (self.phase, self.fault, self.input) = (Phase::Closed, fault, BytesMut::new());
    }

    /// Returns whether there was a whole header or frame to read.
    fn read_next(&mut self) -> Result<bool, Fault> {
        if let Phase::Header { authenticated } = self.phase {
            return self.read_header(authenticated);
        }
        let Some(length) = Frame::length(&self.input)? else { return Ok(false) };
        let bytes: Bytes = self.input.split_to(length).freeze();
        let Frame { channel, body, payload } = Frame::decode(&bytes)?;
        match (self.phase, body) {
            (Phase::Open, Body::Transfer(transfer)) => {
                self.on_transfer(channel, &transfer, bytes.slice_ref(payload))?;
            }
            (Phase::Open, Body::Disposition(fields)) => self.on_disposition(channel, &fields)?,
            (Phase::Open, Body::Flow(flow)) => self.on_flow(channel, &flow)?,
            (Phase::Open, Body::Attach(attach)) => self.on_attach(channel, &attach)?,
            (Phase::Open, Body::Detach(detach)) => self.on_detach(channel, &detach)?,
            (Phase::Open, Body::Begin(begin)) => self.on_begin(channel, &begin)?,
            (Phase::Open, Body::End(_)) => self.on_end(channel)?,
            (Phase::Open, Body::Close(_)) => self.end(None),
            (Phase::Open | Phase::Opening, Body::Empty) => {}
            (Phase::Opening, Body::Open(open)) => self.on_open(&open)?,
            (Phase::Sasl, Body::SaslInit(init)) => self.on_sasl_init(&init)?,
            _ => return Err(Fault::new(ILLEGAL_STATE, "a frame came out of its order")),
        }
        Ok(true)
    }

    /// For frames that are known to fit the smallest frame size.
    fn send<'a>(&mut self, channel: u16, body: impl Into<Body<'a>>) {
        Frame::new(channel, body).encode(self.output.tail());
    }

    fn send_if_it_fits<'a>(&mut self, channel: u16, body: impl Into<Body<'a>>) {
        let mut bytes = Vec::new();
        Frame::new(channel, body).encode(&mut bytes);
        if bytes.len() > self.peer_max_frame {
            let advice = "the answer does not fit the client's max-frame-size; raise it";
            return self.end(Some(Fault::new(FRAME_SIZE_TOO_SMALL, advice)));
        }
        self.output.tail().append(&mut bytes);
    }
}

/// What is left at `count` of a `window` that was granted at `start`, in wrapping serial numbers.
fn room(count: u32, start: u32, window: u32) -> u32 {
    let used = i64::from(count.wrapping_sub(start) as i32);
    (i64::from(window) - used).clamp(0, u32::MAX.into()) as u32
}
