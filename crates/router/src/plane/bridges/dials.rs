//! A stream's way to its backend.
//!
//! A lone backend with an IP address is dialled on this thread, which saves two wake-ups. Names,
//! several backends and PROXY headers take a task on the thread for dials.

use std::sync::Arc;

use mio::event::Event;
use mio::net::TcpStream;
use selvedge_link::{Reason, StreamKey, StreamState};
use selvedge_model::ids::Address;
use socket2::SockRef;
use tokio_util::task::AbortOnDropHandle;

use super::bridge::{Input, Origin, Peer};
use super::{Bridges, register};
use crate::backend::Backends;
use crate::connect::{CONNECT_TIMEOUT, ConnectError, prepare_bridged};
use crate::open_files::is_from_reserve;
use crate::plane::Command;
use crate::plane::core::{Core, Phase};

pub(super) enum Attempt {
    Here(TcpStream, Arc<Backends>),
    Task { _handle: AbortOnDropHandle<()> },
}

impl Bridges {
    pub fn dial_backend(&mut self, core: &mut Core, key: StreamKey, address: Address) {
        let wanted = core.phase == Phase::Serving && core.node.state(key) == StreamState::Opening;
        let Some(backends) = core.shared.backends(&address).filter(|_| wanted) else {
            return core.node.refuse(key, Reason::NoConnector, core.now);
        };
        // The task meets the same fault, and reports it.
        let begun = backends.lone_address().and_then(|to| TcpStream::connect(to).ok());
        if let Some(mut socket) = begun
            && register(core, &mut socket, key).is_ok()
        {
            let peer = Peer::Dialling { address, attempt: Attempt::Here(socket, backends) };
            let serial = self.insert(key, peer, Origin::Other, Input::Empty).serial;
            self.dials.push(core.now + CONNECT_TIMEOUT, key, serial);
        } else {
            self.dial_in_task(core, key, address, backends);
        }
    }

    pub fn backend_dialled(
        &mut self,
        core: &mut Core,
        key: StreamKey,
        serial: u64,
        outcome: Result<std::net::TcpStream, Reason>,
    ) {
        if self.all.get(&key).is_none_or(|bridge| bridge.serial != serial) {
            return;
        }
        self.all.remove(&key);
        if let Some(socket) = answer(core, key, outcome.map(TcpStream::from_std)) {
            self.add_socket(core, key, socket, None, Input::Empty);
        }
    }

    /// The socket of an [`Attempt::Here`] may have news. The event may also be a former socket's.
    pub(super) fn follow_dial(&mut self, core: &mut Core, key: StreamKey, event: &Event) {
        let Some(Peer::Dialling { attempt: Attempt::Here(socket, _), .. }) =
            self.all.get(&key).map(|bridge| &bridge.peer)
        else {
            return;
        };
        let outcome = match socket.take_error() {
            Ok(None) if socket.peer_addr().is_err() => return,
            Ok(None) => {
                socket.set_nodelay(true).and_then(|()| prepare_bridged(SockRef::from(socket)))
            }
            Ok(Some(error)) | Err(error) => Err(error),
        };
        self.end_dial(core, key, outcome.map_err(ConnectError::Socket));
        if let Some(bridge) = self.all.get_mut(&key) {
            bridge.note(event);
            self.pump(core, key);
        }
    }

    pub(super) fn expire_dials(&mut self, core: &mut Core) {
        while let Some(key) = self.dials.pop_overdue(&self.all, core.now) {
            self.end_dial(core, key, Err(ConnectError::TimedOut));
        }
    }

    fn end_dial(&mut self, core: &mut Core, key: StreamKey, outcome: Result<(), ConnectError>) {
        let Some(Peer::Dialling { address, attempt: Attempt::Here(socket, backends) }) =
            self.all.remove(&key).map(|bridge| bridge.peer)
        else {
            return;
        };
        if outcome.as_ref().is_err_and(|error| backends.has_other_loopback_after(error)) {
            return self.dial_in_task(core, key, address, backends);
        }
        backends.note_dial(0, outcome.as_ref().err());
        if let Some(socket) = answer(core, key, outcome.map(|()| socket).map_err(Reason::from)) {
            self.insert(key, Peer::Socket(socket), Origin::Other, Input::Empty);
        }
    }

    fn dial_in_task(
        &mut self,
        core: &Core,
        key: StreamKey,
        address: Address,
        backends: Arc<Backends>,
    ) {
        let (mailbox, serial) = (core.shared.mailbox.clone(), self.last_serial + 1);
        let caller = core.node.caller(key);
        let task = core.shared.runtime.spawn(async move {
            let outcome = backends
                .connect(caller)
                .await
                .and_then(|socket| socket.into_std().map_err(|_| Reason::BackendRefused));
            mailbox.send(Command::Backend { key, serial, outcome });
        });
        let attempt = Attempt::Task { _handle: AbortOnDropHandle::new(task) };
        self.insert(key, Peer::Dialling { address, attempt }, Origin::Other, Input::Empty);
    }
}

/// Tells the stream's opener how the dial has ended. Returns the socket if the stream goes on.
fn answer(
    core: &mut Core,
    key: StreamKey,
    outcome: Result<TcpStream, Reason>,
) -> Option<TcpStream> {
    let reason = match outcome {
        Ok(socket) if is_from_reserve(&socket) => {
            core.failures.note_out_of_files(core.now);
            Reason::OutOfFiles
        }
        Ok(socket) => {
            core.node.accept(key);
            return Some(socket);
        }
        Err(reason) => reason,
    };
    core.node.refuse(key, reason, core.now);
    None
}
