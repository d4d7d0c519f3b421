//! One flow's end: datagrams between its stream and a client or a backend.

use std::io::{self, ErrorKind};
use std::sync::Weak;
use std::time::Instant;

use selvedge_link::datagram::Splitter;
use selvedge_link::{ClientAddresses, Reason, StreamKey, StreamState};
use selvedge_model::ids::Address;
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use super::backend::Backend;
use super::{BYTES_PER_TURN, DATAGRAMS_PER_TURN, DropCause, UdpListener};
use crate::plane::core::Core;
use crate::record::{Client, Sum};

pub(super) struct Flow {
    pub address: Address,
    pub peer: Peer,
    pub splitter: Splitter,
    /// When a datagram last came, from either side.
    pub active_at: Instant,
    /// When one last came from the socket at this end.
    pub heard_at: Instant,
    /// This end has finished its direction, and waits for the other end to follow.
    pub is_ending: bool,
    /// It has a turn in the next pass.
    pub is_queued: bool,
}

pub(super) enum Peer {
    Client { id: ClientId, socket: Weak<UdpListener>, tally: Tally },
    Locating { serial: u64, _task: AbortOnDropHandle<()> },
    Backend(Backend),
}

/// The key of the listener, and the two addresses of a client's datagrams.
pub(super) type ClientId = (usize, ClientAddresses);

/// What goes into the record of connections.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Tally {
    client: Client,
    is_served: bool,
    sent: u64,
    received: u64,
}

impl Tally {
    pub fn new(client: Client) -> Self {
        Self { client, is_served: false, sent: 0, received: 0 }
    }
}

impl Flow {
    pub fn new(address: Address, peer: Peer, now: Instant) -> Self {
        let splitter = Splitter::default();
        Self {
            address,
            peer,
            splitter,
            active_at: now,
            heard_at: now,
            is_ending: false,
            is_queued: false,
        }
    }

    /// A datagram from the client or the backend.
    pub fn take(&mut self, core: &mut Core, key: StreamKey, datagram: &[u8]) {
        let is_taken = core.node.write_datagram(key, datagram);
        self.count_taken(core, is_taken, datagram.len());
    }

    /// Some datagrams in each direction. Returns whether there are more.
    pub fn take_turn(&mut self, core: &mut Core, key: StreamKey) -> bool {
        if let Peer::Client { tally, .. } = &mut self.peer
            && core.node.state(key) == StreamState::Open
            && !std::mem::replace(&mut tally.is_served, true)
        {
            core.count_connection(&self.address, Some(tally.client), None);
        }
        self.deliver(core, key);
        self.read_backend(core, key) || core.node.readable(key).next().is_some()
    }

    /// Call it once, when the flow is over. Returns whether it could not be opened.
    pub fn record(&self, core: &mut Core, failure: Option<Reason>) -> bool {
        let Peer::Client { tally: Tally { client, is_served, sent, received }, .. } = self.peer
        else {
            return false;
        };
        let is_refused = failure.is_some() && !is_served;
        let failure = failure.filter(|it| !matches!(it, Reason::Reset | Reason::Withdrawn));
        if failure.is_some() && !is_served {
            core.count_connection(&self.address, Some(client), failure);
            return true;
        }
        let sum = Sum { count: u64::from(!is_served), sent, received, failure: None };
        core.record.add_to_sum(&self.address, client, sum);
        if let Some(reason) = failure {
            core.totals.connections_lost += 1;
            core.failures.note(self.address.clone(), reason);
        }
        is_refused
    }

    fn deliver(&mut self, core: &mut Core, key: StreamKey) {
        let (mut used, mut datagrams, mut failed) = (0, 0, 0);
        for mut slice in core.node.readable(key) {
            used += slice.len();
            while datagrams < DATAGRAMS_PER_TURN
                && let Some(sent) = self.splitter.next(&mut slice, |it| self.peer.send(core, it))
            {
                datagrams += 1;
                // A refusal is the backend's fault, and is reported as that.
                let is_refusal = |error: &io::Error| error.kind() == ErrorKind::ConnectionRefused;
                failed += u64::from(sent.is_err_and(|error| !is_refusal(&error)));
            }
            used -= slice.len();
            if datagrams == DATAGRAMS_PER_TURN || used >= BYTES_PER_TURN {
                break;
            }
        }
        if used > 0 {
            core.node.consume(key, used, core.now);
            core.totals.datagrams_delivered += datagrams as u64 - failed;
            (0..failed).for_each(|_| DropCause::Unsendable.count(core, &self.address));
            self.active_at = core.now;
        }
    }

    /// Returns whether there may be more.
    fn read_backend(&mut self, core: &mut Core, key: StreamKey) -> bool {
        let mut bytes = 0;
        for _ in 0..DATAGRAMS_PER_TURN {
            let Peer::Backend(backend @ Backend { is_readable: true, .. }) = &mut self.peer else {
                return false;
            };
            let Some(length) = backend.receive(core) else { continue };
            let is_taken = core.node.write_datagram(key, &core.read_buffer[..length]);
            self.count_taken(core, is_taken, length);
            bytes += length;
            if bytes >= BYTES_PER_TURN {
                break;
            }
        }
        true
    }

    fn count_taken(&mut self, core: &mut Core, is_taken: bool, length: usize) {
        if self.is_ending {
            return DropCause::NoFlow.count(core, &self.address);
        }
        (self.active_at, self.heard_at) = (core.now, core.now);
        if !is_taken {
            return DropCause::SlowPath.count(core, &self.address);
        }
        core.totals.datagrams_taken += 1;
        if let Peer::Client { tally, .. } = &mut self.peer {
            tally.sent += length as u64;
        }
    }
}

impl Peer {
    fn send(&mut self, core: &Core, datagram: &[u8]) -> io::Result<()> {
        match self {
            Self::Client { id: (_, addresses), socket, tally } => {
                tally.received += datagram.len() as u64;
                socket.upgrade().map_or(Ok(()), |socket| socket.reply(*addresses, datagram))
            }
            Self::Backend(backend) => backend.send(core, datagram),
            Self::Locating { .. } => Ok(()),
        }
    }
}
