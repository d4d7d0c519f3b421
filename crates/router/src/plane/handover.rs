//! The plane's state as it passes to another process.
//!
//! The pause of a handover is this thread being busy with it: it sends its state and waits for the
//! answer, so nothing can change meanwhile.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use selvedge_handover::{Failure, Received, Successor};
use selvedge_link::{LinkError, Node, Settings, Snapshot};
use serde::{Deserialize, Serialize};

use super::Plane;
use super::bridges::BridgeRecord;
use super::flows::FlowRecord;
use super::listeners::ListenerRecord;
use super::predecessors::PredecessorRecord;
use crate::loopback::Loopback;
use crate::relay::Relays;

/// What is made ready before the pause.
#[derive(Debug)]
pub(crate) struct Handover {
    successor: Successor,
    loopback: Loopback,
}

/// A later release reads this: add only fields that have a default, or raise the handover's format.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct State {
    node: Snapshot,
    bridges: Vec<BridgeRecord>,
    listeners: Vec<ListenerRecord>,
    predecessors: Vec<PredecessorRecord>,
    #[serde(default)]
    flows: Vec<FlowRecord>,
}

/// The sockets that go with a [`State`], which names them by position.
#[derive(Default)]
pub(super) struct Sockets<'a>(Vec<BorrowedFd<'a>>);

/// The same, as they arrive.
pub(super) struct Inherited(Vec<Option<OwnedFd>>);

impl Handover {
    /// Makes sockets for the `pipes` that the plane has now. Only those that are opened on top of
    /// them have theirs made in the pause.
    pub async fn prepare(successor: Successor, pipes: usize) -> Result<Self, Failure> {
        let loopback = tokio::task::spawn_blocking(move || Loopback::with_stock(pipes)).await;
        let loopback = loopback.map_err(io::Error::other).flatten().map_err(no_sockets)?;
        Ok(Self { successor, loopback })
    }
}

impl<'a> Sockets<'a> {
    pub fn add(&mut self, socket: BorrowedFd<'a>) -> usize {
        self.0.push(socket);
        self.0.len() - 1
    }
}

impl Inherited {
    pub fn take(&mut self, position: usize) -> io::Result<OwnedFd> {
        let socket = self.0.get_mut(position).and_then(Option::take);
        socket.ok_or_else(|| io::Error::other("a socket is missing"))
    }
}

impl Plane {
    /// After a failure all is as it was. After success, only [`Plane::say_goodbye`] may follow.
    pub(super) fn hand_over(&self, handover: Handover) -> Result<Relays, Failure> {
        let Handover { successor, mut loopback } = handover;
        let pairs = self.bridges.pair_pipes(&mut loopback).map_err(no_sockets)?;
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let (near, far) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)
            .map_err(|error| no_sockets(error.into()))?;

        let mut sockets = Sockets::default();
        let mut predecessors = self.predecessors.records(&mut sockets);
        let (shared, current) = (&self.core.shared, self.core.shared.current.load());
        let local = current
            .backends
            .keys()
            .filter(|it| shared.local_backends(it).is_ok())
            .cloned()
            .collect();
        predecessors.push(PredecessorRecord { socket: sockets.add(far.as_fd()), local });
        let (node, bytes) = self.core.node.snapshot();
        let bridges = self.bridges.records(&pairs, &mut sockets);
        let listeners = self.listeners.records(&mut sockets);
        let flows = self.flows.records(&self.listeners, &mut sockets);
        let state = State { node, bridges, listeners, predecessors, flows };
        successor.commit(&state, &bytes, &sockets.0)?;

        let pipes = pairs.into_iter().map(|(_, pipe, pair)| (pipe, pair.near)).collect();
        Ok(Relays { successor: near, pipes })
    }

    /// Ends what could not be passed on. Dropping the plane then only closes copies of the rest.
    pub(super) fn say_goodbye(&mut self) {
        self.core.now = Instant::now();
        self.amqp.end(&mut self.core);
        self.probes.end(&mut self.core);
        self.links.close_all(&mut self.core, &LinkError::HandingOver);
    }

    /// Call it before [`Plane::configure`]. The sockets are not touched until the plane runs.
    pub(crate) fn restore(
        &mut self,
        received: Received<State>,
        settings: Settings,
    ) -> io::Result<()> {
        let Received { state, bytes, descriptors } = received;
        if state.node.node() != self.core.node.id() {
            return Err(io::Error::other("the router's id has changed, which takes a restart"));
        }
        let core = &mut self.core;
        core.now = Instant::now();
        core.node =
            Node::restore(state.node, &bytes, settings, core.now).map_err(io::Error::other)?;
        let mut sockets = Inherited(descriptors.into_iter().map(Some).collect());
        self.listeners.restore(core, state.listeners, &mut sockets)?;
        self.flows.restore(core, state.flows, &self.listeners, &mut sockets)?;
        self.inherited_dials =
            self.bridges.restore(core, state.bridges, &mut sockets, &self.flows)?;
        self.predecessors.restore(core, state.predecessors, &mut sockets)
    }
}

fn no_sockets(error: io::Error) -> Failure {
    Failure(format!("cannot make sockets for the gateway's connections: {error}"))
}
