//! The data path: one thread that owns the protocol state and every link and bridged socket.
//!
//! Each pass takes what all ready sockets have, then writes once to each socket that gained
//! something, so small messages share TLS records and system calls. No source gets more than one
//! turn in a pass, and the buffers belong to the thread, not to connections.
//!
//! Each part owns its sockets, and is lent the [`Core`] for its turn. This file only routes events
//! and commands to the parts.

mod amqp;
mod bridges;
mod core;
mod duplicates;
mod failures;
mod flows;
mod gauge;
mod handover;
mod handshakes;
mod links;
mod listeners;
mod mailbox;
mod meters;
mod port;
mod predecessors;
mod probes;
mod spread;
mod status;
mod wire;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use mio::{Events, Poll};
use selvedge_handover::Failure;
use selvedge_link::{Event, LinkError, Node, StreamKey};
use selvedge_model::ids::Address;
use tokio::sync::oneshot;
use tracing::error;

pub(crate) use amqp::NewClient;
pub(crate) use flows::DropCause;
pub(crate) use handover::{Handover, State};
pub(crate) use links::{Dialled, Ending, NewLink};
pub(crate) use mailbox::{Command, Configuration, Mailbox};
pub(crate) use meters::{OUTCOMES, Reading};
pub use port::explain_bind;
pub(crate) use probes::PROBE_LIMIT;

use self::amqp::Amqp;
use self::bridges::Bridges;
use self::core::{Core, Phase, Source};
use self::flows::Flows;
use self::links::Links;
use self::listeners::Listeners;
use self::predecessors::Predecessors;
use self::probes::Probes;
use self::status::Status;
use crate::Options;
use crate::shared::Shared;

const MAX_DRAIN: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) struct Plane {
    core: Core,
    links: Links,
    bridges: Bridges,
    flows: Flows,
    amqp: Amqp,
    listeners: Listeners,
    probes: Probes,
    predecessors: Predecessors,
    /// Backends that the predecessor was dialling.
    inherited_dials: Vec<(StreamKey, Address)>,
    /// A handover that begins at the end of this pass.
    handover: Option<(Handover, oneshot::Sender<Result<(), Failure>>)>,
    /// They are answered by being dropped, when the plane has gone.
    awaiting_stop: Vec<oneshot::Sender<()>>,
}

/// The standard hasher's keys come from the operating system's random source.
fn boot_id() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

impl Plane {
    pub fn new(poll: Poll, shared: Arc<Shared>, first: &Configuration, options: &Options) -> Self {
        let now = Instant::now();
        let node = Node::new(first.id.clone(), boot_id(), first.settings.clone(), now);
        Self {
            core: Core::new(poll, shared, node, options.record.clone(), now),
            links: Links::new(options.always_spread, now),
            bridges: Bridges::default(),
            flows: Flows::new(options.flow_idle),
            amqp: Amqp::new(first.id.clone(), now),
            listeners: Listeners::default(),
            probes: Probes::default(),
            predecessors: Predecessors::default(),
            inherited_dials: Vec::new(),
            handover: None,
            awaiting_stop: Vec::new(),
        }
    }

    /// The thread does nothing until it is sent the word, and ends if that never comes.
    pub fn spawn(mut self, first: Configuration) -> io::Result<mpsc::Sender<()>> {
        let (go, started) = mpsc::channel();
        let run = move || {
            started.recv().map_or(Ok(()), |()| {
                self.configure(first);
                self.run()
            })
        };
        // A process that looks alive and moves nothing is worse than one that gets restarted.
        let run_or_abort = || match catch_unwind(AssertUnwindSafe(run)) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => {
                error!("the router cannot wait on its sockets: {error}");
                std::process::abort();
            }
            Err(_) => std::process::abort(),
        };
        std::thread::Builder::new().name("router".into()).spawn(run_or_abort).map(|_| go)
    }

    fn run(mut self) -> io::Result<()> {
        for (key, address) in std::mem::take(&mut self.inherited_dials) {
            self.bridges.dial_backend(&mut self.core, key, address);
        }
        let mut events = Events::with_capacity(1024);
        while !self.is_drained() {
            let timeout = self.poll_timeout();
            let polled = self.core.poll.poll(&mut events, Some(timeout));
            self.core.read_clocks();
            match polled {
                // This is how a stopped process resumes; its sockets must be read before its timers.
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                polled => polled?,
            }
            self.pass(&events);
            if let Some((handover, done)) = self.handover.take() {
                let outcome =
                    self.hand_over(handover).map(|relays| relays.start(&self.core.shared));
                if outcome.is_ok() {
                    self.say_goodbye();
                    self.core.record_visits();
                    drop(self);
                    let _ = done.send(outcome);
                    return Ok(());
                }
                let _ = done.send(outcome);
            }
        }
        self.core.shared.mailbox.close();
        self.listeners = Listeners::default();
        self.end_everything();
        Ok(())
    }

    fn pass(&mut self, events: &Events) {
        let is_spread = self.links.reconsider_spread(self.core.now);
        // Links that are shared among cores wait for each other, and so are all taken at the end.
        let mut unfinished =
            if is_spread { Vec::new() } else { std::mem::take(&mut self.core.unfinished) };
        for event in events {
            let core = &mut self.core;
            let source = Source::from(event.token());
            match source {
                Source::Mailbox => {
                    core.shared.mailbox.take().into_iter().for_each(|it| self.handle_command(it))
                }
                Source::Listener(key) => match self.listeners.udp(key) {
                    // A flood brings an event in every pass, beside the turn that is left over.
                    Some(_)
                        if [&unfinished, &core.unfinished]
                            .iter()
                            .any(|it| it.contains(&source)) => {}
                    Some((address, socket)) => self.flows.receive(core, key, address, socket),
                    None => self.listeners.accept(core, key, &mut self.bridges, &mut self.amqp),
                },
                Source::Client(id) => self.amqp.client_ready(core, id, event),
                Source::Link(key) => self.links.handle_event(core, key, event),
                Source::Bridge(key) => self.bridges.handle_event(core, key, event),
                Source::Flow(key) => self.flows.handle_event(core, key),
                Source::Predecessor(key) => self.predecessors.receive(core, key, &mut self.bridges),
            }
        }
        let (core, mut together) = (&mut self.core, Vec::new());
        if is_spread {
            unfinished = std::mem::take(&mut core.unfinished);
        }
        for source in unfinished {
            match source {
                Source::Mailbox => {}
                Source::Listener(key) => match self.listeners.udp(key) {
                    Some((address, socket)) => self.flows.receive(core, key, address, socket),
                    None => self.listeners.accept(core, key, &mut self.bridges, &mut self.amqp),
                },
                Source::Client(id) => self.amqp.continue_client(core, id),
                Source::Link(key) if is_spread => together.push(key),
                Source::Link(key) => self.links.resume(core, key),
                Source::Bridge(key) => self.bridges.resume(core, key),
                Source::Flow(key) => self.flows.resume(core, key),
                Source::Predecessor(key) => self.predecessors.receive(core, key, &mut self.bridges),
            }
        }
        self.links.resume_together(core, &together);
        core.node.handle_timeout(core.now);
        self.listeners.retry(core);
        self.bridges.expire(core);
        self.flows.sweep(core);
        self.follow_node();
    }

    fn follow_node(&mut self) {
        let core = &mut self.core;
        core.node.settle(core.now);
        while let Some(event) = core.node.next_event() {
            match event {
                Event::LinkUp(key) => self.links.link_up(core, key),
                Event::LinkClosing(key, error) => self.links.link_closing(core, key, &error),
                Event::LanesWanted(key, count) => self.links.ask_for_lanes(key, count),
                Event::Incoming(key, address) if address.is_amqp() => {
                    self.amqp.accept_trunk(core, key, &address)
                }
                Event::Incoming(key, address) if !core.node.caller(key).protocol.is_tcp() => {
                    self.flows.locate_backend(core, key, address)
                }
                Event::Incoming(key, address) => self.bridges.dial_backend(core, key, address),
                Event::Stream(key) if self.amqp.carries(key) => self.amqp.pump_trunk(core, key),
                Event::Stream(key) if self.flows.carries(key) => self.flows.pump(core, key),
                Event::Stream(key) => self.bridges.pump(core, key),
            }
        }
        self.amqp.follow_exchange(core);
        self.probes.follow(core);
        core.record_visits();
        while let Some(key) = core.node.next_writable() {
            self.links.link_wanted(core, key);
        }
        if core.node.take_status_changed() {
            core.shared.changed.notify_one();
        }
    }

    fn handle_command(&mut self, command: Command) {
        let core = &mut self.core;
        match command {
            Command::Configure(configuration, done) => {
                self.configure(*configuration);
                let _ = done.send(());
            }
            Command::Link(link) => self.links.add(core, *link),
            Command::Client(client) => self.amqp.add_client(core, client),
            Command::ResumeAccepting => self.listeners.resume_accepting(core),
            Command::Located { host, address } => self.listeners.located(core, &host, address),
            Command::Retire(upstream) => self.links.retire(core, upstream),
            Command::Backend { key, serial, outcome } => {
                self.bridges.backend_dialled(core, key, serial, outcome)
            }
            Command::UdpBackend { key, serial, outcome } => {
                self.flows.backend_located(core, key, serial, outcome)
            }
            Command::Open { address, caller, pipe, refused_here } => {
                self.bridges.open_pipe(core, &address, caller, pipe, refused_here)
            }
            Command::Pump(key) => self.bridges.pump(core, key),
            Command::Status(reply) => {
                drop(reply.send(Status::new(core, &mut self.links, &self.listeners)))
            }
            Command::Measure(reply) => {
                drop(reply.send(Reading::new(core, &self.links, &self.amqp, &self.flows)))
            }
            Command::Probe(address, reply) => {
                let protocol = self.listeners.protocol_of(&address);
                self.probes.begin(core, address, protocol, reply)
            }
            Command::Ping(reply) => drop(reply.send(())),
            Command::CountPipes(reply) => drop(reply.send(self.bridges.pipes().count())),
            Command::HandOver(handover, done) => self.handover = Some((handover, done)),
            Command::StopListening => self.leave(Phase::Leaving),
            Command::Drain { limit, done } => {
                let until = core.now + limit.min(MAX_DRAIN);
                self.leave(Phase::Draining(until));
                self.flows.end_all(&mut self.core);
                self.amqp.exchange.retire();
                self.awaiting_stop.push(done);
            }
        }
    }

    fn configure(&mut self, Configuration { id, settings, ports, rules }: Configuration) {
        self.core.failures.keep_only(&settings.listens);
        if id == *self.core.node.id() {
            self.core.node.configure(settings, self.core.now);
        } else {
            self.end_everything();
            self.amqp = Amqp::new(id.clone(), self.core.now);
            self.core.node = Node::new(id, boot_id(), settings, self.core.now);
        }
        self.amqp.exchange.set_rules(rules);
        self.amqp.judge_clients(&mut self.core);
        self.predecessors.withdraw_access(&self.core);
        if self.core.phase == Phase::Serving {
            self.listeners.set_ports(&mut self.core, ports, &mut self.bridges);
        }
        self.flows.end_outdated(&mut self.core);
    }

    /// The router only ever moves towards its end, and a deadline only comes nearer.
    fn leave(&mut self, phase: Phase) {
        self.listeners = Listeners::default();
        self.core.phase = match (self.core.phase, phase) {
            (Phase::Draining(old), Phase::Draining(new)) => Phase::Draining(old.min(new)),
            (Phase::Draining(until), _) => Phase::Draining(until),
            _ => phase,
        };
    }

    fn poll_timeout(&self) -> Duration {
        let Core { node, now, phase, unfinished, .. } = &self.core;
        if !unfinished.is_empty() || !node.is_settled() || !self.amqp.exchange.is_settled() {
            return Duration::ZERO;
        }
        let others = [
            self.listeners.deadline(),
            self.amqp.exchange.deadline(),
            self.bridges.deadline(),
            self.flows.deadline(),
            self.probes.deadline(),
            if let Phase::Draining(until) = phase { Some(*until) } else { None },
        ];
        others
            .into_iter()
            .flatten()
            .fold(node.deadline(), Instant::min)
            .saturating_duration_since(*now)
    }

    fn is_drained(&self) -> bool {
        let is_idle = || self.core.node.own_streams() == 0 && self.amqp.has_said_everything();
        matches!(self.core.phase, Phase::Draining(until) if is_idle() || self.core.now >= until)
    }

    /// Resets this router's own streams and says goodbye on each link.
    fn end_everything(&mut self) {
        self.amqp.end(&mut self.core);
        self.probes.end(&mut self.core);
        self.bridges.reset_all(&mut self.core);
        self.flows.reset_all(&mut self.core);
        self.links.close_all(&mut self.core, &LinkError::Retired);
        self.core.record_visits();
    }
}
