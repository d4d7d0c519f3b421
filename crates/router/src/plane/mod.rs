//! The data path: one thread that owns the protocol state and every link and bridged socket.
//!
//! Each pass takes what all ready sockets have, then writes once to each socket that gained
//! something, so small messages share TLS records and system calls. No source gets more than one
//! turn in a pass, and the buffers belong to the thread, not to connections.

mod amqp;
mod bridges;
mod gauge;
mod handshakes;
mod links;
mod listeners;
mod mailbox;
mod meters;
mod probes;
mod spread;
mod status;
mod wire;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token};
use selvedge_amqp::ClientId;
use selvedge_link::{Event, LinkError, LinkKey, Node, Reason, Settings, StreamKey};
use selvedge_model::ids::{Address, NodeId};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tracing::error;

pub(crate) use amqp::NewClient;
pub(crate) use links::{Dialled, NewLink};
pub(crate) use listeners::ports;
pub(crate) use mailbox::{Command, Mailbox};
pub(crate) use meters::{OUTCOMES, Reading};
pub(crate) use probes::PROBE_LIMIT;

use self::amqp::Amqp;
use self::bridges::Bridge;
use self::links::LinkSocket;
use self::listeners::Listeners;
use self::meters::Totals;
use self::probes::Probing;
use self::spread::Spread;
use crate::log_limit::LogLimit;
use crate::router::Shared;

const READ_BUFFER: usize = 256 * 1024;
const MAX_DRAIN: Duration = Duration::from_secs(24 * 60 * 60);

/// What a poll token stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source {
    Mailbox,
    Client(ClientId),
    Listener(usize),
    Link(LinkKey),
    Bridge(StreamKey),
}

impl From<Source> for Token {
    fn from(source: Source) -> Self {
        Token(match source {
            Source::Mailbox => 0,
            Source::Client(id) => (id.0 as usize) << 2,
            Source::Listener(key) => key << 2 | 1,
            Source::Link(key) => key.0 << 2 | 2,
            Source::Bridge(key) => key.0 << 2 | 3,
        })
    }
}

impl From<Token> for Source {
    fn from(Token(token): Token) -> Self {
        match token & 3 {
            0 if token == 0 => Source::Mailbox,
            0 => Source::Client(ClientId(token as u64 >> 2)),
            1 => Source::Listener(token >> 2),
            2 => Source::Link(LinkKey(token >> 2)),
            _ => Source::Bridge(StreamKey(token >> 2)),
        }
    }
}

struct Plane {
    poll: Poll,
    shared: Arc<Shared>,
    runtime: Handle,
    node: Node,
    now: Instant,
    links: foldhash::HashMap<LinkKey, Box<LinkSocket>>,
    bridges: foldhash::HashMap<StreamKey, Bridge>,
    amqp: Amqp,
    listeners: Listeners,
    /// Sources that had more to do than one turn allows.
    unfinished: Vec<Source>,
    /// Pipes whose task has left, oldest first, and when the far end's time to follow is up.
    orphans: VecDeque<(Instant, StreamKey, u64)>,
    last_serial: u64,
    /// Why the last connection to each address failed, until one works.
    failures: BTreeMap<Address, Reason>,
    failure_log: LogLimit,
    totals: Totals,
    probes: Vec<Probing>,
    read_buffer: Vec<u8>,
    write_buffer: Vec<u8>,
    spread: Spread,
    /// Takes no new connections or incoming streams.
    leaving: bool,
    draining: Option<(Instant, Vec<oneshot::Sender<()>>)>,
}

pub(crate) fn spawn(
    poll: Poll,
    shared: Arc<Shared>,
    id: NodeId,
    settings: Settings,
    always_spread: bool,
) -> io::Result<()> {
    let now = Instant::now();
    let plane = Plane {
        poll,
        shared,
        runtime: Handle::current(),
        amqp: Amqp::new(id.clone(), now),
        node: Node::new(id, boot_id(), settings, now),
        now,
        links: Default::default(),
        bridges: Default::default(),
        listeners: Listeners::default(),
        unfinished: Vec::new(),
        orphans: VecDeque::new(),
        last_serial: 0,
        failures: BTreeMap::new(),
        failure_log: LogLimit::default(),
        totals: Totals::default(),
        probes: Vec::new(),
        read_buffer: vec![0; READ_BUFFER],
        write_buffer: Vec::new(),
        spread: Spread::new(always_spread, now),
        leaving: false,
        draining: None,
    };
    let run = move || {
        // A process that looks alive and moves nothing is worse than one that gets restarted.
        if !std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| plane.run())).unwrap_or(false)
        {
            std::process::abort();
        }
    };
    std::thread::Builder::new().name("router".into()).spawn(run).map(drop)
}

/// The standard hasher's keys come from the operating system's random source.
fn boot_id() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

impl Plane {
    /// Returns whether it stopped because it was asked to.
    fn run(mut self) -> bool {
        let mut events = Events::with_capacity(1024);
        while !self.is_drained() {
            match self.poll.poll(&mut events, Some(self.patience())) {
                Ok(()) => self.pass(&events),
                // This is how a stopped process resumes; its sockets must be read before its timers.
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                    self.now = Instant::now()
                }
                Err(error) => {
                    error!("the router cannot wait on its sockets: {error}");
                    return false;
                }
            }
        }
        self.shared.mailbox.close();
        self.listeners = Listeners::default();
        self.end_everything();
        true
    }

    fn pass(&mut self, events: &Events) {
        self.now = Instant::now();
        self.spread.reconsider(self.links.len(), self.now);
        // Links that are shared among cores wait for each other, and so are all taken at the end.
        let mut unfinished =
            if self.spread.is_on { Vec::new() } else { std::mem::take(&mut self.unfinished) };
        for event in events {
            match Source::from(event.token()) {
                Source::Mailbox => {
                    self.shared.mailbox.take().into_iter().for_each(|command| self.obey(command))
                }
                Source::Listener(key) => self.accept(key),
                Source::Client(id) => self.client_ready(id, event),
                Source::Link(key) => self.link_ready(key, event),
                Source::Bridge(key) => self.bridge_ready(key, event),
            }
        }
        if self.spread.is_on {
            unfinished = std::mem::take(&mut self.unfinished);
        }
        let mut together = Vec::new();
        for source in unfinished {
            match source {
                Source::Mailbox => {}
                Source::Listener(key) => self.accept(key),
                Source::Client(id) => self.continue_client(id),
                Source::Link(key) if self.spread.is_on => together.push(key),
                Source::Link(key) => self.continue_link(key),
                Source::Bridge(key) => self.continue_bridge(key),
            }
        }
        self.continue_links_together(&together);
        self.node.handle_timeout(self.now);
        self.retry_listeners();
        self.expire_orphans();
        self.follow_node();
    }

    fn follow_node(&mut self) {
        self.node.settle(self.now);
        while let Some(event) = self.node.next_event() {
            match event {
                Event::LinkUp(key) => self.link_up(key),
                Event::LinkClosing(key, error) => self.link_closing(key, &error),
                Event::Incoming(key, address) if address.is_amqp() => {
                    self.accept_trunk(key, &address)
                }
                Event::Incoming(key, address) => self.dial_backend(key, &address),
                Event::Stream(key) if self.amqp.carries(key) => self.pump_trunk(key),
                Event::Stream(key) => self.pump(key),
            }
        }
        self.follow_exchange();
        self.follow_probes();
        while let Some(key) = self.node.next_writable() {
            self.link_wanted(key);
        }
        if self.node.take_status_changed() {
            self.shared.changed.notify_one();
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Configure { id, settings, ports, rules, done } => {
                self.failures.retain(|address, _| settings.listens.contains(address));
                if id == *self.node.id() {
                    self.node.configure(*settings, self.now);
                } else {
                    self.end_everything();
                    self.amqp = Amqp::new(id.clone(), self.now);
                    self.node = Node::new(id, boot_id(), *settings, self.now);
                }
                self.amqp.exchange.set_rules(rules);
                self.judge_clients();
                if !self.leaving {
                    self.set_listeners(ports);
                }
                let _ = done.send(());
            }
            Command::Link(link) => self.add_link(*link),
            Command::Client(client) => self.add_client(client),
            Command::ResumeAccepting => self.resume_accepting(),
            Command::Retire(upstream) => self.retire(upstream),
            Command::Backend { key, serial, outcome } => self.backend_dialled(key, serial, outcome),
            Command::Open { address, pipe, refused_here } => {
                self.open_pipe(&address, pipe, refused_here)
            }
            Command::Pump(key) => self.pump(key),
            Command::Status(reply) => drop(reply.send(self.snapshot())),
            Command::Measure(reply) => drop(reply.send(self.reading())),
            Command::Probe(address, reply) => self.begin_probe(address, reply),
            Command::Ping(reply) => drop(reply.send(())),
            Command::StopListening => (self.leaving, self.listeners) = (true, Listeners::default()),
            Command::Drain { limit, done } => {
                self.obey(Command::StopListening);
                self.amqp.exchange.retire();
                let deadline = self.now + limit.min(MAX_DRAIN);
                let (until, waiters) = self.draining.get_or_insert((deadline, Vec::new()));
                *until = deadline.min(*until);
                // Waiters are answered by being dropped, when the plane has gone.
                waiters.push(done);
            }
        }
    }

    fn patience(&self) -> Duration {
        if !self.unfinished.is_empty()
            || !self.node.is_settled()
            || !self.amqp.exchange.is_settled()
        {
            return Duration::ZERO;
        }
        let others = [
            self.listeners.retry_at,
            self.amqp.exchange.deadline(),
            self.orphans.front().map(|(at, ..)| *at),
            self.draining.as_ref().map(|(at, _)| *at),
            self.probes.iter().map(|probing| probing.until).min(),
        ];
        others
            .into_iter()
            .flatten()
            .fold(self.node.deadline(), Instant::min)
            .saturating_duration_since(self.now)
    }

    fn is_drained(&self) -> bool {
        let is_idle = || self.node.own_streams() == 0 && self.amqp.has_said_everything();
        self.draining.as_ref().is_some_and(|(until, _)| is_idle() || self.now >= *until)
    }

    /// Resets this router's own streams and says goodbye on each link.
    fn end_everything(&mut self) {
        self.end_amqp();
        self.end_probes();
        for key in self.bridges.keys().copied().collect::<Vec<_>>() {
            self.reset(key, Reason::Withdrawn);
        }
        for key in self.links.keys().copied().collect::<Vec<_>>() {
            self.node.close_link(key, LinkError::Retired, self.now);
            self.link_closing(key, &LinkError::Retired);
        }
    }
}
