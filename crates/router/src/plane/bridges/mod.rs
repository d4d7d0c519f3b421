//! The ends of streams: how each begins, takes its turns and ends.

mod bridge;
mod deadlines;
mod dials;
mod handover;

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use mio::Interest;
use mio::event::Event;
use mio::net::TcpStream;
use selvedge_link::{Caller, ClientAddresses, Reason, StreamKey};
use selvedge_model::ids::Address;

pub(super) use self::handover::BridgeRecord;

use self::bridge::{Bridge, Input, Origin, Output, Peer, Tally, Turn};
use self::deadlines::Deadlines;
use super::core::{Core, Source};
use crate::pipe::PlaneEnd;
use crate::record::Client;

/// How long a backend may keep its direction open after a task has shut its own and left.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Bridges {
    all: foldhash::HashMap<StreamKey, Bridge>,
    /// Pipes whose task has left, until the far end's time to follow is up.
    orphans: Deadlines,
    /// Backends that this thread is dialling.
    dials: Deadlines,
    last_serial: u64,
}

impl Bridges {
    pub fn open_for_client(
        &mut self,
        core: &mut Core,
        address: Address,
        socket: TcpStream,
        source: SocketAddr,
    ) {
        let client = Client::new(source.ip(), core.date);
        let is_shown = core.shared.current.load().access.shows_clients(&address);
        let destination = is_shown.then(|| socket.local_addr().ok()).flatten();
        let addresses = destination.map(|destination| ClientAddresses { source, destination });
        match core.node.open(&address, Caller { addresses, ..Caller::default() }, core.now) {
            // A client has often spoken already, and its bytes can then leave with the open.
            Ok(key) => self.add_socket(core, key, socket, Some((address, client)), Input::Ready),
            Err(reason) => core.count_connection(&address, Some(client), Some(reason)),
        }
    }

    /// For a caller in an earlier process, to which a refusal is a reset of its socket.
    pub fn open_for_predecessor(&mut self, core: &mut Core, address: &Address, socket: TcpStream) {
        if let Ok(key) = open_unbridged(core, address, Caller::default(), None) {
            self.add_socket(core, key, socket, None, Input::Ready);
        }
    }

    pub fn open_pipe(
        &mut self,
        core: &mut Core,
        address: &Address,
        caller: Caller,
        pipe: PlaneEnd,
        refused_here: Option<Reason>,
    ) {
        match open_unbridged(core, address, caller, refused_here) {
            Ok(key) => {
                pipe.attach(key);
                self.insert(key, Peer::Pipe(pipe), Origin::Other, Input::Unsure);
                self.pump(core, key);
            }
            Err(reason) => pipe.fail(reason),
        }
    }

    pub fn handle_event(&mut self, core: &mut Core, key: StreamKey, event: &Event) {
        let Some(bridge) = self.all.get_mut(&key) else { return };
        if matches!(bridge.peer, Peer::Dialling { .. }) {
            return self.follow_dial(core, key, event);
        }
        bridge.note(event);
        if !bridge.is_queued {
            self.pump(core, key);
        }
    }

    pub fn resume(&mut self, core: &mut Core, key: StreamKey) {
        if self.all.get_mut(&key).is_some_and(|bridge| std::mem::take(&mut bridge.is_queued)) {
            self.pump(core, key);
        }
    }

    /// Gives the stream one turn in each direction, and ends it if it is over.
    pub fn pump(&mut self, core: &mut Core, key: StreamKey) {
        let Some(bridge) = self.all.get_mut(&key) else { return };
        if bridge.look_at_pipe(core, key) {
            self.orphans.push(core.now + ORPHAN_TIMEOUT, key, bridge.serial);
        }
        match bridge.take_turn(core, key) {
            Turn::HasMore if !bridge.is_queued => {
                bridge.is_queued = true;
                core.unfinished.push(Source::Bridge(key));
            }
            Turn::HasMore | Turn::Idle => {}
            Turn::Finished => {
                bridge.record_bytes(core, true);
                self.all.remove(&key);
                core.node.release(key, core.now);
            }
            Turn::Failed(reason) => self.reset(core, key, reason),
        }
    }

    /// Resets the clients that came in by an address on which their Service no longer listens.
    pub fn reset_shut_out(
        &mut self,
        core: &mut Core,
        listens_on: impl Fn(&Address, IpAddr) -> bool,
    ) {
        self.withdraw(core, |bridge| match (&bridge.origin, &bridge.peer) {
            (Origin::Waiting(address) | Origin::Served(address), Peer::Socket(socket)) => socket
                .local_addr()
                .is_ok_and(|local| !listens_on(address, local.ip().to_canonical())),
            _ => false,
        });
    }

    pub fn reset_all(&mut self, core: &mut Core) {
        self.withdraw(core, |_| true);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.orphans.next().into_iter().chain(self.dials.next()).min()
    }

    pub fn expire(&mut self, core: &mut Core) {
        while let Some(key) = self.orphans.pop_overdue(&self.all, core.now) {
            self.reset(core, key, Reason::Reset);
        }
        self.expire_dials(core);
    }

    fn withdraw(&mut self, core: &mut Core, chosen: impl Fn(&Bridge) -> bool) {
        let keys = self.all.iter().filter(|(_, bridge)| chosen(bridge)).map(|(key, _)| *key);
        for key in keys.collect::<Vec<_>>() {
            self.reset(core, key, Reason::Withdrawn);
        }
    }

    fn reset(&mut self, core: &mut Core, key: StreamKey, reason: Reason) {
        let Some(bridge) = self.all.remove(&key) else { return };
        core.node.release(key, core.now);
        if let Peer::Pipe(pipe) | Peer::Orphan(pipe) = &bridge.peer {
            pipe.fail(reason);
        }
        bridge.record_bytes(core, matches!(reason, Reason::Reset | Reason::Withdrawn));
        match bridge.origin {
            _ if matches!(reason, Reason::Reset | Reason::Withdrawn) => {}
            Origin::Waiting(address) => {
                core.count_connection(&address, bridge.tally.client, Some(reason))
            }
            Origin::Served(address) => {
                core.totals.connections_lost += 1;
                core.failures.note(address, reason);
            }
            Origin::Other => {}
        }
    }

    fn add_socket(
        &mut self,
        core: &mut Core,
        key: StreamKey,
        mut socket: TcpStream,
        by_listener: Option<(Address, Client)>,
        input: Input,
    ) {
        let (registered, (address, client)) =
            (register(core, &mut socket, key), by_listener.unzip());
        let origin = address.map_or(Origin::Other, Origin::Waiting);
        self.insert(key, Peer::Socket(socket), origin, input).tally.client = client;
        match registered {
            Ok(()) => self.pump(core, key),
            Err(_) => self.reset(core, key, Reason::Busy),
        }
    }

    fn insert(&mut self, key: StreamKey, peer: Peer, origin: Origin, input: Input) -> &mut Bridge {
        self.last_serial += 1;
        let (output, serial) = (Output::Ready, self.last_serial);
        let bridge = Bridge {
            peer,
            origin,
            input,
            output,
            serial,
            is_queued: false,
            tally: Tally::default(),
        };
        self.all.entry(key).insert_entry(bridge).into_mut()
    }
}

fn open_unbridged(
    core: &mut Core,
    address: &Address,
    caller: Caller,
    refused_here: Option<Reason>,
) -> Result<StreamKey, Reason> {
    match core.is_draining() {
        true => Err(Reason::Withdrawn),
        false => core.node.open_unbridged(address, caller, refused_here, core.now),
    }
}

fn register(core: &Core, socket: &mut TcpStream, key: StreamKey) -> std::io::Result<()> {
    let interest = Interest::READABLE | Interest::WRITABLE;
    #[cfg(target_os = "linux")]
    let interest = interest | Interest::PRIORITY;
    core.register(socket, Source::Bridge(key), interest)
}
