//! UDP: each client address has a *flow*, a stream of its datagrams and of the replies to them.
//!
//! A sender cannot be slowed, so sockets are always read, and what a flow has no room for is
//! dropped. Nothing says when a client is done, so flows end by a sweep.

mod backend;
mod flow;
mod handover;
mod listener;
mod quota;

use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use selvedge_link::{Caller, Reason, StreamKey, StreamState};
use selvedge_model::ids::Address;
use selvedge_model::kinds::Protocol;
use tokio_util::task::AbortOnDropHandle;

pub(super) use self::handover::FlowRecord;
pub(super) use self::listener::UdpListener;

use self::backend::Backend;
use self::flow::{ClientId, Flow, Peer, Tally};
use self::quota::{MAX_FLOWS, Quota};
use super::Command;
use super::core::{Core, Phase, Source};
use crate::backend::UdpTarget;
use crate::open_files::{is_from_reserve, tenant_share};
use crate::record::Client;

const SWEEP: Duration = Duration::from_secs(1);
/// Where flows are crowded, one that has been idle this long makes room.
const CROWDED_IDLE: Duration = Duration::from_secs(2);
/// For how many idle times a client may only listen.
const SILENT_CLIENT: u32 = 5;
/// A turn ends at whichever comes first, so that the link is written before a backlog fills.
const DATAGRAMS_PER_TURN: usize = 64;
const BYTES_PER_TURN: usize = 64 * 1024;

pub(super) struct Flows {
    all: foldhash::HashMap<StreamKey, Flow>,
    /// Without those that are ending.
    clients: foldhash::HashMap<ClientId, StreamKey>,
    /// Clients whose flow could not be opened since the last sweep. Each datagram would try again.
    refused: foldhash::HashSet<ClientId>,
    quota: Quota,
    idle: Duration,
    sweep_at: Option<Instant>,
    last_serial: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum DropCause {
    SlowPath,
    TooManyFlows,
    Unsendable,
    NoFlow,
}

impl DropCause {
    pub const ALL: [Self; 4] = [Self::SlowPath, Self::TooManyFlows, Self::Unsendable, Self::NoFlow];

    pub fn label(self) -> &'static str {
        ["slowPath", "tooManyFlows", "unsendable", "noFlow"][self as usize]
    }

    fn count(self, core: &mut Core, address: &Address) {
        core.totals.datagrams_dropped[self as usize] += 1;
        let cause = match self {
            Self::SlowPath => "they come faster than the path takes them",
            Self::TooManyFlows => "too many client addresses send at once",
            Self::Unsendable => "they are too long for their receiver, or too many for its network",
            // Why a flow failed is reported already.
            Self::NoFlow => return,
        };
        core.failures.note_drop(address, cause, core.now);
    }
}

impl Flows {
    pub fn new(idle: Duration) -> Self {
        let (all, clients, refused) = Default::default();
        // Each may take a descriptor.
        let quota = Quota::new(MAX_FLOWS.min(tenant_share() / 2));
        Self { all, clients, refused, quota, idle, sweep_at: None, last_serial: 0 }
    }

    pub fn carries(&self, key: StreamKey) -> bool {
        self.all.contains_key(&key)
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// A listener's turn.
    pub fn receive(
        &mut self,
        core: &mut Core,
        listener: usize,
        address: &Address,
        socket: &Arc<UdpListener>,
    ) {
        let mut buffer = std::mem::take(&mut core.read_buffer);
        let (mut datagrams, mut bytes, mut has_more) = (0, 0, true);
        while has_more && datagrams < DATAGRAMS_PER_TURN && bytes < BYTES_PER_TURN {
            match socket.receive(&mut buffer) {
                Ok(batch) => batch.for_each(|(addresses, datagram)| {
                    (datagrams, bytes) = (datagrams + 1, bytes + datagram.len());
                    let id = (listener, addresses);
                    let known = self.clients.get(&id).copied();
                    let key = known.or_else(|| self.open(core, id, address, socket));
                    if let Some((key, flow)) = key.and_then(|it| Some((it, self.all.get_mut(&it)?)))
                    {
                        flow.take(core, key, datagram);
                    }
                }),
                Err(error) if error.kind() == ErrorKind::WouldBlock => has_more = false,
                Err(_) => datagrams += 1,
            }
        }
        core.read_buffer = buffer;
        if has_more && !core.unfinished.contains(&Source::Listener(listener)) {
            core.unfinished.push(Source::Listener(listener));
        }
    }

    pub fn locate_backend(&mut self, core: &mut Core, key: StreamKey, address: Address) {
        let wanted = core.phase == Phase::Serving && core.node.state(key) == StreamState::Opening;
        let Some(backends) = core.shared.backends(&address).filter(|_| wanted) else {
            return core.node.refuse(key, Reason::NoConnector, core.now);
        };
        if !self.quota.has_room(&address) {
            DropCause::TooManyFlows.count(core, &address);
            return core.node.refuse(key, Reason::Busy, core.now);
        }
        self.last_serial += 1;
        let (mailbox, serial) = (core.shared.mailbox.clone(), self.last_serial);
        let task = core.shared.runtime.spawn(async move {
            mailbox.send(Command::UdpBackend { key, serial, outcome: backends.locate_udp().await })
        });
        let peer = Peer::Locating { serial, _task: AbortOnDropHandle::new(task) };
        self.insert(key, Flow::new(address, peer, core.now));
    }

    pub fn backend_located(
        &mut self,
        core: &mut Core,
        key: StreamKey,
        serial: u64,
        outcome: Result<UdpTarget, Reason>,
    ) {
        let is_it = |flow: &&mut Flow| matches!(flow.peer, Peer::Locating { serial: it, .. } if it == serial);
        let Some(flow) = self.all.get_mut(&key).filter(is_it) else { return };
        let connect = |target| Backend::connect(core, key, target).or(Err(Reason::BackendRefused));
        let reason = match outcome.and_then(connect) {
            Ok(backend) if is_from_reserve(&backend.as_fd()) => {
                core.failures.note_out_of_files(core.now);
                Reason::OutOfFiles
            }
            // The opener asks again.
            Ok(backend) if backend.is_outdated(core) => Reason::Stale,
            Ok(backend) => {
                flow.peer = Peer::Backend(backend);
                core.node.accept(key);
                return self.pump(core, key);
            }
            Err(reason) => reason,
        };
        self.remove(key);
        core.node.refuse(key, reason, core.now);
    }

    pub fn handle_event(&mut self, core: &mut Core, key: StreamKey) {
        if let Some(Flow { peer: Peer::Backend(backend), .. }) = self.all.get_mut(&key) {
            backend.is_readable = true;
            self.pump(core, key);
        }
    }

    pub fn resume(&mut self, core: &mut Core, key: StreamKey) {
        if self.all.get_mut(&key).is_some_and(|flow| std::mem::take(&mut flow.is_queued)) {
            self.pump(core, key);
        }
    }

    /// Gives the flow one turn, unless it has one coming, and ends it if it is over.
    pub fn pump(&mut self, core: &mut Core, key: StreamKey) {
        let Some(flow) = self.all.get_mut(&key) else { return };
        if let StreamState::Failed(reason) = core.node.state(key) {
            return self.close(core, key, Some(reason));
        } else if flow.is_queued {
            return;
        }
        let has_more = flow.take_turn(core, key);
        if core.node.is_exhausted(key) {
            core.node.finish(key);
            self.close(core, key, None);
        } else if has_more {
            flow.is_queued = true;
            core.unfinished.push(Source::Flow(key));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.sweep_at
    }

    /// Ends the flows that are idle or whose backend refuses, and makes room where they are crowded.
    pub fn sweep(&mut self, core: &mut Core) {
        let now = core.now;
        if self.sweep_at.take_if(|at| now >= *at).is_none() {
            return;
        }
        self.refused.clear();
        let (mut over, mut spare) = (Vec::new(), Vec::new());
        for (key, flow) in &mut self.all {
            let (limit, is_unwanted) = match &mut flow.peer {
                Peer::Backend(backend) => {
                    backend.end_trial(now);
                    // The client's end goes first, since it knows when no datagram is on its way.
                    (self.idle * 2, backend.has_refused() && !flow.is_ending)
                }
                // Replies alone must not keep it, or one forged datagram could start an endless stream.
                Peer::Client { .. } => {
                    (self.idle, now >= flow.heard_at + self.idle * SILENT_CLIENT && !flow.is_ending)
                }
                Peer::Locating { .. } => (self.idle, false),
            };
            let idle = now.saturating_duration_since(flow.active_at);
            if is_unwanted || idle >= limit {
                over.push(*key);
            } else if idle >= CROWDED_IDLE && self.quota.is_crowded(&flow.address) {
                spare.push((flow.active_at, *key));
            }
        }
        over.into_iter().for_each(|key| self.end(core, key));
        spare.sort_unstable();
        for (_, key) in spare {
            if self.quota.is_crowded(&self.all[&key].address) {
                self.close(core, key, None);
            }
        }
        self.sweep_at = (!self.all.is_empty()).then(|| now + SWEEP);
    }

    /// A client that never pauses would otherwise keep its old backend for ever. Its next datagram
    /// begins a new flow.
    pub fn end_outdated(&mut self, core: &mut Core) {
        self.end_where(core, |core, flow| match &flow.peer {
            Peer::Client { socket, .. } => socket.strong_count() == 0,
            Peer::Backend(backend) => backend.is_outdated(core),
            Peer::Locating { .. } => false,
        });
    }

    pub fn end_all(&mut self, core: &mut Core) {
        self.end_where(core, |_, _| true);
    }

    pub fn reset_all(&mut self, core: &mut Core) {
        for key in Vec::from_iter(self.all.keys().copied()) {
            self.close(core, key, None);
        }
    }

    fn open(
        &mut self,
        core: &mut Core,
        id: ClientId,
        address: &Address,
        socket: &Arc<UdpListener>,
    ) -> Option<StreamKey> {
        if self.refused.contains(&id) {
            DropCause::NoFlow.count(core, address);
            return None;
        } else if !self.quota.has_room(address) {
            DropCause::TooManyFlows.count(core, address);
            return None;
        }
        let client = Client::new(id.1.source.ip(), core.date);
        let caller = Caller { protocol: Protocol::Udp, addresses: Some(id.1) };
        let opened = core.node.open(address, caller, core.now).inspect_err(|reason| {
            core.count_connection(address, Some(client), Some(*reason));
            DropCause::NoFlow.count(core, address);
        });
        let key = opened.ok()?;
        let peer = Peer::Client { id, socket: Arc::downgrade(socket), tally: Tally::new(client) };
        self.insert(key, Flow::new(address.clone(), peer, core.now));
        self.clients.insert(id, key);
        Some(key)
    }

    fn end_where(&mut self, core: &mut Core, chosen: impl Fn(&Core, &Flow) -> bool) {
        let flows = self.all.iter().filter(|(_, flow)| !flow.is_ending && chosen(core, flow));
        for key in Vec::from_iter(flows.map(|(key, _)| *key)) {
            self.end(core, key);
        }
    }

    /// What is on its way still arrives. A flow that is ended twice is reset.
    fn end(&mut self, core: &mut Core, key: StreamKey) {
        let Some(flow) = self.all.get_mut(&key) else { return };
        if flow.is_ending || matches!(flow.peer, Peer::Locating { .. }) {
            return self.close(core, key, None);
        } else if let Peer::Client { id, .. } = &flow.peer {
            self.clients.remove(id);
        }
        (flow.is_ending, flow.active_at) = (true, core.now);
        core.node.finish(key);
    }

    fn close(&mut self, core: &mut Core, key: StreamKey, failure: Option<Reason>) {
        let Some(flow) = self.remove(key) else { return };
        core.node.release(key, core.now);
        if let Peer::Backend(backend) = &flow.peer {
            core.freed_ports.extend(backend.port().map(|port| (port, core.now)));
        }
        if flow.record(core, failure)
            && let Peer::Client { id, .. } = flow.peer
            && self.refused.len() < MAX_FLOWS
        {
            self.refused.insert(id);
        }
    }

    fn insert(&mut self, key: StreamKey, flow: Flow) {
        self.quota.add(&flow.address);
        self.sweep_at.get_or_insert(flow.active_at + SWEEP);
        self.all.insert(key, flow);
    }

    fn remove(&mut self, key: StreamKey) -> Option<Flow> {
        let flow = self.all.remove(&key)?;
        self.quota.remove(&flow.address);
        if let (Peer::Client { id, .. }, false) = (&flow.peer, flow.is_ending) {
            self.clients.remove(id);
        }
        Some(flow)
    }
}
