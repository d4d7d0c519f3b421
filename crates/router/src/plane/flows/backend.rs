//! A flow's own socket to its backend.
//!
//! UDP has no handshake, so only a datagram shows whether an address refuses. While another address
//! is left to try, the last datagram is kept, to be sent there.

use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::Interest;
use mio::net::UdpSocket;
use selvedge_link::StreamKey;
use selvedge_model::router_config::BridgeConnector;
use socket2::{Domain, SockRef, Socket, Type};

use crate::backend::UdpTarget;
use crate::plane::core::{Core, Source};
use crate::proxy_protocol;

/// A backend that has not refused for this long is taken to listen. ARP gives up after 3 s.
const TRIAL: Duration = Duration::from_secs(4);
/// A port rests this long between flows, so that a late reply does not reach another client.
const PORT_REST: Duration = Duration::from_secs(5);
const PORT_DRAWS: usize = 32;
/// The kernel's `rmem_max` and `wmem_max` cap it, and only what waits takes memory.
const SOCKET_BUFFER: usize = 1024 * 1024;

pub(super) struct Backend {
    key: StreamKey,
    socket: UdpSocket,
    target: UdpTarget,
    /// The place of the next address to try.
    next: usize,
    /// Goes before each datagram. It is empty unless the Service has `proxyProtocol`.
    header: Vec<u8>,
    health: Health,
    pub is_readable: bool,
}

enum Health {
    Unused,
    Trying { since: Instant, last: Vec<u8> },
    Working,
    Refused,
}

impl Backend {
    pub fn connect(core: &Core, key: StreamKey, target: UdpTarget) -> io::Result<Self> {
        let mut next = 0;
        let socket = next_socket(core, key, &target.addresses, &mut next)
            .inspect_err(|error| target.backends.note_delivery(target.index, Some(error)))?;
        Ok(Self { next, ..Self::new(core, key, socket, target) })
    }

    /// Takes a socket that is connected and registered.
    pub fn new(core: &Core, key: StreamKey, socket: UdpSocket, target: UdpTarget) -> Self {
        let has_header = target.backends.connectors()[target.index].proxy_protocol;
        let header = has_header.then(|| proxy_protocol::header(core.node.caller(key)));
        let (header, health) = (header.unwrap_or_default(), Health::Unused);
        Self { key, socket, target, next: 0, header, health, is_readable: false }
    }

    pub fn connector(&self) -> &BridgeConnector {
        &self.target.backends.connectors()[self.target.index]
    }

    /// Whether the config now names another backend.
    pub fn is_outdated(&self, core: &Core) -> bool {
        let current = core.shared.backends(&self.connector().address);
        !current.is_some_and(|it| Arc::ptr_eq(&it, &self.target.backends))
    }

    pub fn port(&self) -> Option<u16> {
        self.socket.local_addr().ok().map(|it| it.port())
    }

    pub fn has_refused(&self) -> bool {
        matches!(self.health, Health::Refused)
    }

    pub fn end_trial(&mut self, now: Instant) {
        if matches!(self.health, Health::Trying { since, .. } if now >= since + TRIAL) {
            self.note_working();
        }
    }

    pub fn send(&mut self, core: &Core, datagram: &[u8]) -> io::Result<()> {
        // The error of a first try may be an earlier datagram's.
        self.send_once(datagram).or_else(|error| {
            self.note_error(core, &error);
            self.send_once(datagram).inspect_err(|error| self.note_error(core, error))
        })?;
        if let Health::Unused = self.health {
            self.health = Health::Trying { since: core.now, last: Vec::new() };
        }
        if let Health::Trying { last, .. } = &mut self.health
            && self.next < self.target.addresses.len()
        {
            datagram.clone_into(last);
        }
        Ok(())
    }

    /// The length of the next datagram. After `None`, there may be more if it is still readable.
    pub fn receive(&mut self, core: &mut Core) -> Option<usize> {
        let outcome = self.socket.recv(&mut core.read_buffer);
        match &outcome {
            Ok(_) if matches!(self.health, Health::Working) => {}
            Ok(_) => self.note_working(),
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_readable = false,
            Err(error) => self.note_error(core, error),
        }
        outcome.ok()
    }

    fn send_once(&self, datagram: &[u8]) -> io::Result<()> {
        let slices = [IoSlice::new(&self.header), IoSlice::new(datagram)];
        SockRef::from(&self.socket).send_vectored(&slices).map(drop)
    }

    fn note_working(&mut self) {
        self.health = Health::Working;
        self.target.backends.note_delivery(self.target.index, None);
    }

    fn note_error(&mut self, core: &Core, error: &io::Error) {
        use ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable};
        if !matches!(error.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable) {
            return;
        }
        let UdpTarget { backends, index, addresses } = &self.target;
        if let Health::Trying { last, .. } = &self.health {
            if let Ok(socket) = next_socket(core, self.key, addresses, &mut self.next) {
                self.socket = socket;
                return drop(self.send_once(last));
            } else if addresses.len() > 1
                // A backend that starts now is likeliest to be at the first.
                && let Ok(socket) = next_socket(core, self.key, addresses, &mut 0)
            {
                self.socket = socket;
            }
        }
        self.health = Health::Refused;
        backends.note_delivery(*index, Some(error));
    }
}

impl AsFd for Backend {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// A socket to the first address, from `next` on, to which this machine has a route.
fn next_socket(
    core: &Core,
    key: StreamKey,
    addresses: &[SocketAddr],
    next: &mut usize,
) -> io::Result<UdpSocket> {
    let draw = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
        socket.connect(&address.into()).map(|()| socket)
    };
    let is_fresh = |socket: &Socket| {
        let port = socket.local_addr().ok().and_then(|it| it.as_socket()).map(|it| it.port());
        port.and_then(|port| core.freed_ports.get(&port))
            .is_none_or(|at| core.now >= *at + PORT_REST)
    };
    let connect = |address: SocketAddr| {
        let mut draws = (0..PORT_DRAWS).map(|_| draw(address));
        let socket = draws.find(|it| it.as_ref().map_or(true, is_fresh));
        let socket = socket.unwrap_or_else(|| Err(ErrorKind::AddrInUse.into()))?;
        socket.set_recv_buffer_size(SOCKET_BUFFER)?;
        socket.set_send_buffer_size(SOCKET_BUFFER)?;
        // The kernel may choose the port of a backend that is down, which would then be an echo.
        if socket.local_addr()?.as_socket() == Some(address) {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        let mut socket = UdpSocket::from_std(socket.into());
        core.register(&mut socket, Source::Flow(key), Interest::READABLE).map(|()| socket)
    };
    let mut outcome = Err(io::Error::other("it has no address"));
    while let Some(address) = addresses.get(*next).filter(|_| outcome.is_err()) {
        (outcome, *next) = (connect(*address), *next + 1);
    }
    outcome
}
