//! One stream's end: bytes between the node and a client's socket, a backend's, or a pipe.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::Shutdown;

use mio::event::Event;
use mio::net::TcpStream;
use selvedge_link::{Reason, StreamKey, StreamState};
use selvedge_model::ids::Address;
use serde::{Deserialize, Serialize};
use socket2::SockRef;

use super::dials::Attempt;
use crate::pipe::{PlaneEnd, Presence};
use crate::plane::core::Core;
use crate::record::{Client, Sum};

const SLICES_PER_WRITE: usize = 32;

pub(super) struct Bridge {
    pub peer: Peer,
    pub origin: Origin,
    pub input: Input,
    pub output: Output,
    /// Tells this stream from an earlier one that had its key.
    pub serial: u64,
    /// It has a turn in the next pass.
    pub is_queued: bool,
    pub tally: Tally,
}

/// What goes into the record of connections.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(in crate::plane) struct Tally {
    pub client: Option<Client>,
    sent: u64,
    received: u64,
}

pub(super) enum Peer {
    Dialling {
        address: Address,
        attempt: Attempt,
    },
    Socket(TcpStream),
    Pipe(PlaneEnd),
    /// Its task has shut its own direction and left.
    Orphan(PlaneEnd),
}

/// Only what comes by a listener shows in the status and the counts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::plane) enum Origin {
    /// A listener's client, which no backend has accepted yet.
    Waiting(Address),
    Served(Address),
    Other,
}

/// The direction from the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::plane) enum Input {
    Empty,
    /// A short read will have emptied the socket, which saves the call that would say so.
    Ready,
    /// A read also stops short at end of input and at urgent data, so read until it would block.
    Unsure,
    Ended,
    /// It is read one last time, for what its peer said before it went.
    Broken,
}

/// The direction to the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::plane) enum Output {
    Ready,
    Full,
    Ended,
}

/// What became of a bridge in its turn.
pub(super) enum Turn {
    Idle,
    HasMore,
    Finished,
    Failed(Reason),
}

impl Bridge {
    pub fn note(&mut self, event: &Event) {
        // The event may be a former socket's whose key this stream took over in the same pass.
        let is_broken = event.is_error()
            && matches!(&self.peer, Peer::Socket(socket) if !matches!(socket.take_error(), Ok(None)));
        self.input = match self.input {
            _ if is_broken => Input::Broken,
            Input::Empty | Input::Ready if event.is_read_closed() || event.is_priority() => {
                Input::Unsure
            }
            Input::Empty if event.is_readable() => Input::Ready,
            input => input,
        };
        if self.output == Output::Full && event.is_writable() {
            self.output = Output::Ready;
        }
    }

    /// A pipe has no events, so it is looked at before each turn. Returns whether its task has
    /// just left.
    pub fn look_at_pipe(&mut self, core: &Core, key: StreamKey) -> bool {
        let (Peer::Pipe(pipe) | Peer::Orphan(pipe)) = &self.peer else { return false };
        let is_accepted =
            core.node.state(key) == StreamState::Open || core.node.readable(key).next().is_some();
        let presence = pipe.look(is_accepted);
        self.input = match self.input {
            _ if presence == Presence::Aborted => Input::Broken,
            Input::Ended => Input::Ended,
            _ if presence == Presence::Present => Input::Ready,
            _ => Input::Unsure,
        };
        if self.output == Output::Full {
            self.output = Output::Ready;
        }
        let has_left = presence == Presence::LeftCleanly && matches!(self.peer, Peer::Pipe(_));
        if has_left {
            self.peer = Peer::Orphan(pipe.clone());
        }
        has_left
    }

    /// One write and one read.
    pub fn take_turn(&mut self, core: &mut Core, key: StreamKey) -> Turn {
        let state = core.node.state(key);
        if let (StreamState::Open, Origin::Waiting(address)) = (state, &self.origin) {
            core.count_connection(address, self.tally.client, None);
            self.origin = Origin::Served(address.clone());
        }
        let written = self.write(core, key);
        if let StreamState::Failed(reason) = state {
            return Turn::Failed(reason);
        } else if matches!(self.peer, Peer::Dialling { .. }) {
            return Turn::Idle;
        } else if written.is_err() {
            self.input = Input::Broken;
        }
        if self.read(core, key).is_err() || self.input == Input::Broken {
            return Turn::Failed(Reason::Reset);
        }
        if core.node.is_exhausted(key) {
            match self.end_output() {
                _ if self.input == Input::Ended => return Turn::Finished,
                Ok(()) => {}
                Err(_) => return Turn::Failed(Reason::Reset),
            }
        }
        let can_read =
            matches!(self.input, Input::Ready | Input::Unsure) && core.node.capacity(key) > 0;
        let can_write = self.output == Output::Ready && core.node.readable(key).next().is_some();
        if can_read || can_write { Turn::HasMore } else { Turn::Idle }
    }

    /// Call it once, when the bridge is over. A client that left before a backend took it counts too,
    /// since what it sent may have arrived.
    pub fn record_bytes(&self, core: &Core, is_left: bool) {
        let Tally { client: Some(client), sent, received } = self.tally else { return };
        let (address, count) = match &self.origin {
            Origin::Served(address) => (address, 0),
            Origin::Waiting(address) if is_left => (address, 1),
            _ => return,
        };
        core.record.add_to_sum(address, client, Sum { count, sent, received, failure: None });
    }

    fn write(&mut self, core: &mut Core, key: StreamKey) -> io::Result<()> {
        if self.output != Output::Ready {
            return Ok(());
        }
        let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
        let used = slices
            .iter_mut()
            .zip(core.node.readable(key))
            .map(|(slot, bytes)| *slot = IoSlice::new(bytes))
            .count();
        let outcome = match (&mut self.peer, &slices[..used]) {
            (Peer::Dialling { .. }, _) | (_, []) => return Ok(()),
            (Peer::Socket(socket), [only]) => socket.write(only),
            (Peer::Socket(socket), slices) => socket.write_vectored(slices),
            (Peer::Pipe(pipe) | Peer::Orphan(pipe), slices) => pipe.write(slices),
        };
        match outcome {
            Ok(count) => {
                self.tally.received += count as u64;
                core.node.consume(key, count, core.now);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.output = Output::Full,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn read(&mut self, core: &mut Core, key: StreamKey) -> io::Result<()> {
        let room = core.node.capacity(key).min(core.read_buffer.len());
        if room == 0 || matches!(self.input, Input::Empty | Input::Ended) {
            return Ok(());
        }
        let buffer = &mut core.read_buffer[..room];
        let outcome = match &mut self.peer {
            Peer::Dialling { .. } => return Ok(()),
            Peer::Socket(socket) => socket.read(buffer),
            Peer::Pipe(pipe) | Peer::Orphan(pipe) => pipe.read(buffer),
        };
        match outcome {
            Ok(count @ 1..) => {
                core.node.write(key, &buffer[..count]);
                self.tally.sent += count as u64;
                if count < room && self.input == Input::Ready {
                    self.input = Input::Empty;
                }
            }
            // Once its error has been taken, a reset socket reads as one that ended cleanly.
            _ if self.input == Input::Broken => {}
            Ok(_) => {
                self.input = Input::Ended;
                core.node.finish(key);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.input = Input::Empty,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn end_output(&mut self) -> io::Result<()> {
        let had_ended = std::mem::replace(&mut self.output, Output::Ended) == Output::Ended;
        match &self.peer {
            // Closing it is all that is left, and that must no longer be a reset.
            Peer::Socket(socket) if self.input == Input::Ended => {
                SockRef::from(socket).set_linger(None)
            }
            Peer::Socket(socket) if !had_ended => socket.shutdown(Shutdown::Write),
            Peer::Pipe(pipe) | Peer::Orphan(pipe) if !had_ended => {
                pipe.shut_down();
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
