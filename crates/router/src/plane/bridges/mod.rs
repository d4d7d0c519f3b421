//! The ends of streams: bytes between the node and a client's socket, a backend's, or a pipe.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{IpAddr, Shutdown};
use std::time::Duration;

use mio::Interest;
use mio::event::Event;
use mio::net::TcpStream;
use selvedge_link::{Reason, StreamKey, StreamState};
use selvedge_model::ids::Address;
use socket2::SockRef;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::{Command, Plane, Source};
use crate::pipe::{PlaneEnd, Presence};

const SLICES_PER_WRITE: usize = 32;
/// How long a backend may keep its direction open after a task has shut its own and left.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(300);

enum Peer {
    Dialling { _task: AbortOnDropHandle<()> },
    Socket(TcpStream),
    Pipe(PlaneEnd),
}

pub(super) struct Bridge {
    peer: Peer,
    /// Tells this stream from an earlier one that had its key.
    serial: u64,
    /// The listener's address, for a stream whose failure belongs in its status.
    listener: Option<Address>,
    readable: bool,
    writable: bool,
    /// A read also stops short at end of input and at urgent data, so it then proves nothing.
    distrust_short_reads: bool,
    broken: bool,
    input_ended: bool,
    output_ended: bool,
    accepted: bool,
    orphaned: bool,
    listed_unfinished: bool,
}

impl Plane {
    pub(super) fn open_bridge(&mut self, address: Address, socket: TcpStream) {
        match self.node.open(&address, self.now) {
            Ok(key) => {
                self.add_bridge(key, Peer::Socket(socket), Some(address));
                self.watch(key);
            }
            Err(reason) => {
                self.totals.count_connection(Some(reason));
                self.note_failure(address, reason);
            }
        }
    }

    pub(super) fn open_pipe(
        &mut self,
        address: &Address,
        pipe: PlaneEnd,
        refused_here: Option<Reason>,
    ) {
        let opened = match self.draining {
            Some(_) => Err(Reason::Withdrawn),
            None => self.node.open_unbridged(address, refused_here, self.now),
        };
        match opened {
            Ok(key) => {
                pipe.attach(key);
                self.add_bridge(key, Peer::Pipe(pipe), None);
                self.pump(key);
            }
            Err(reason) => pipe.fail(reason),
        }
    }

    pub(super) fn dial_backend(&mut self, key: StreamKey, address: &Address) {
        let wanted = !self.leaving && self.node.state(key) == StreamState::Opening;
        let Some(backends) = self.shared.backends(address).filter(|_| wanted) else {
            return self.node.refuse(key, Reason::NoConnector, self.now);
        };
        let (mailbox, serial) = (self.shared.mailbox.clone(), self.last_serial + 1);
        let task = self.runtime.spawn(async move {
            let outcome = backends
                .connect()
                .await
                .and_then(|socket| socket.into_std().map_err(|_| Reason::BackendRefused));
            mailbox.send(Command::Backend { key, serial, outcome });
        });
        self.add_bridge(key, Peer::Dialling { _task: AbortOnDropHandle::new(task) }, None);
    }

    pub(super) fn backend_dialled(
        &mut self,
        key: StreamKey,
        serial: u64,
        outcome: Result<std::net::TcpStream, Reason>,
    ) {
        let Some(bridge) = self.bridges.get_mut(&key).filter(|bridge| bridge.serial == serial)
        else {
            return;
        };
        match outcome {
            Ok(socket) => {
                bridge.peer = Peer::Socket(TcpStream::from_std(socket));
                self.node.accept(key);
                self.watch(key);
            }
            Err(reason) => {
                self.bridges.remove(&key);
                self.node.refuse(key, reason, self.now);
            }
        }
    }

    pub(super) fn bridge_ready(&mut self, key: StreamKey, event: &Event) {
        let Some(bridge) = self.bridges.get_mut(&key) else { return };
        bridge.distrust_short_reads |= event.is_read_closed() || event.is_priority();
        bridge.readable |= event.is_readable() || event.is_read_closed();
        bridge.writable |= event.is_writable();
        // The event may be a former socket's whose key this stream took over in the same pass.
        if let (true, Peer::Socket(socket)) = (event.is_error(), &bridge.peer) {
            bridge.broken |= !matches!(socket.take_error(), Ok(None));
        }
        if !bridge.listed_unfinished {
            self.pump(key);
        }
    }

    pub(super) fn continue_bridge(&mut self, key: StreamKey) {
        if self
            .bridges
            .get_mut(&key)
            .is_some_and(|bridge| std::mem::take(&mut bridge.listed_unfinished))
        {
            self.pump(key);
        }
    }

    /// Gives the stream one turn in each direction, and ends it if it is over.
    pub(super) fn pump(&mut self, key: StreamKey) {
        let Some(bridge) = self.bridges.get_mut(&key) else { return };
        let state = self.node.state(key);
        if state == StreamState::Open
            && !std::mem::replace(&mut bridge.accepted, true)
            && let Some(address) = &bridge.listener
        {
            self.totals.count_connection(None);
            if self.failures.remove(address).is_some() {
                self.shared.changed.notify_one();
            }
        }
        if let Peer::Pipe(pipe) = &bridge.peer {
            let presence = pipe.look(bridge.accepted || self.node.readable(key).next().is_some());
            (bridge.readable, bridge.writable, bridge.distrust_short_reads) = (true, true, true);
            bridge.broken = presence == Presence::Aborted;
            if presence == Presence::LeftCleanly && !std::mem::replace(&mut bridge.orphaned, true) {
                self.orphans.push_back((self.now + ORPHAN_TIMEOUT, key, bridge.serial));
            }
        }
        let written = self.write_out(key);
        if let StreamState::Failed(reason) = state {
            return self.reset(key, reason);
        }
        let Some(bridge) = self.bridges.get_mut(&key) else { return };
        bridge.broken |= written.is_err();
        if self.read_in(key).is_err() {
            return self.reset(key, Reason::Reset);
        }
        self.finish_turn(key);
    }

    pub(super) fn reset(&mut self, key: StreamKey, reason: Reason) {
        let Some(bridge) = self.bridges.remove(&key) else { return };
        self.node.release(key, self.now);
        if let Peer::Pipe(pipe) = &bridge.peer {
            pipe.fail(reason);
        }
        if let Some(address) =
            bridge.listener.filter(|_| !matches!(reason, Reason::Reset | Reason::Withdrawn))
        {
            match bridge.accepted {
                true => self.totals.connections_lost += 1,
                false => self.totals.count_connection(Some(reason)),
            }
            self.note_failure(address, reason);
        }
    }

    /// Resets the clients that came in by an address on which their Service no longer listens.
    pub(super) fn reset_shut_out_clients(&mut self, listens_on: impl Fn(&Address, IpAddr) -> bool) {
        let is_shut_out = |bridge: &Bridge| match (&bridge.listener, &bridge.peer) {
            (Some(address), Peer::Socket(socket)) => socket
                .local_addr()
                .is_ok_and(|local| !listens_on(address, local.ip().to_canonical())),
            _ => false,
        };
        let keys: Vec<StreamKey> = self
            .bridges
            .iter()
            .filter(|(_, bridge)| is_shut_out(bridge))
            .map(|(key, _)| *key)
            .collect();
        keys.into_iter().for_each(|key| self.reset(key, Reason::Withdrawn));
    }

    pub(super) fn expire_orphans(&mut self) {
        while let Some(&(at, key, serial)) = self.orphans.front() {
            let lives = self.bridges.get(&key).is_some_and(|bridge| bridge.serial == serial);
            if lives && self.now < at {
                return;
            }
            self.orphans.pop_front();
            if lives {
                self.reset(key, Reason::Reset);
            }
        }
    }

    fn add_bridge(&mut self, key: StreamKey, peer: Peer, listener: Option<Address>) {
        self.last_serial += 1;
        let bridge = Bridge {
            peer,
            serial: self.last_serial,
            listener,
            readable: false,
            writable: true,
            distrust_short_reads: false,
            broken: false,
            input_ended: false,
            output_ended: false,
            accepted: false,
            orphaned: false,
            listed_unfinished: false,
        };
        self.bridges.insert(key, bridge);
    }

    fn watch(&mut self, key: StreamKey) {
        let Some(Bridge { peer: Peer::Socket(socket), readable, listener, .. }) =
            self.bridges.get_mut(&key)
        else {
            return;
        };
        // A client has often spoken already, and its bytes can then leave with the open.
        *readable = listener.is_some();
        match self.poll.registry().register(
            socket,
            Source::Bridge(key).into(),
            Interest::READABLE | Interest::WRITABLE | Interest::PRIORITY,
        ) {
            Ok(()) => self.pump(key),
            Err(_) => self.reset(key, Reason::Busy),
        }
    }

    fn write_out(&mut self, key: StreamKey) -> io::Result<()> {
        let Some(bridge) = self.bridges.get_mut(&key).filter(|bridge| bridge.writable) else {
            return Ok(());
        };
        let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
        let used = slices
            .iter_mut()
            .zip(self.node.readable(key))
            .map(|(slot, bytes)| *slot = IoSlice::new(bytes))
            .count();
        let outcome = match (&mut bridge.peer, &slices[..used]) {
            (Peer::Dialling { .. }, _) | (_, []) => return Ok(()),
            (Peer::Socket(socket), [only]) => socket.write(only),
            (Peer::Socket(socket), slices) => socket.write_vectored(slices),
            (Peer::Pipe(pipe), slices) => pipe.write(slices),
        };
        match outcome {
            Ok(count) => self.node.consume(key, count, self.now),
            Err(error) if error.kind() == ErrorKind::WouldBlock => bridge.writable = false,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// A broken socket is read one last time, for what its peer said before it went.
    fn read_in(&mut self, key: StreamKey) -> io::Result<()> {
        let Some(bridge) = self.bridges.get_mut(&key) else { return Ok(()) };
        let room = self.node.capacity(key).min(self.read_buffer.len());
        if room > 0 && (bridge.readable || bridge.broken) {
            let buffer = &mut self.read_buffer[..room];
            let outcome = match &mut bridge.peer {
                Peer::Dialling { .. } => return Ok(()),
                Peer::Socket(socket) => socket.read(buffer),
                Peer::Pipe(pipe) => pipe.read(buffer),
            };
            match outcome {
                // Once its error has been taken, a reset socket reads as one that ended cleanly.
                Ok(0) if bridge.broken => {}
                Ok(0) => {
                    bridge.input_ended = true;
                    self.node.finish(key);
                }
                Ok(count) => {
                    // A short read has emptied the socket, and saves the call that would say so.
                    bridge.readable = count == room || bridge.distrust_short_reads;
                    self.node.write(key, &buffer[..count]);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => bridge.readable = false,
                Err(error) => return Err(error),
            }
        }
        if bridge.broken { Err(ErrorKind::ConnectionReset.into()) } else { Ok(()) }
    }

    fn finish_turn(&mut self, key: StreamKey) {
        let Some(bridge) = self.bridges.get_mut(&key) else { return };
        if self.node.is_exhausted(key) {
            let ended = match &bridge.peer {
                Peer::Dialling { .. } => return,
                Peer::Socket(socket) if bridge.input_ended => {
                    SockRef::from(socket).set_linger(None)
                }
                _ if bridge.output_ended => Ok(()),
                Peer::Socket(socket) => socket.shutdown(Shutdown::Write),
                Peer::Pipe(pipe) => {
                    pipe.shut_down();
                    Ok(())
                }
            };
            bridge.output_ended = true;
            if bridge.input_ended {
                self.bridges.remove(&key);
                return self.node.release(key, self.now);
            } else if ended.is_err() {
                return self.reset(key, Reason::Reset);
            }
        }
        let can_read = bridge.readable && self.node.capacity(key) > 0;
        let can_write = bridge.writable && self.node.readable(key).next().is_some();
        let connected = !matches!(bridge.peer, Peer::Dialling { .. });
        if (can_read || can_write)
            && connected
            && !std::mem::replace(&mut bridge.listed_unfinished, true)
        {
            self.unfinished.push(Source::Bridge(key));
        }
    }

    fn note_failure(&mut self, address: Address, reason: Reason) {
        if self.failure_log.allows() {
            warn!(%address, "connection reset: {reason}");
        }
        if self.failures.insert(address, reason) != Some(reason) {
            self.shared.changed.notify_one();
        }
    }
}
