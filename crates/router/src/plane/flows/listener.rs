//! A UDP port that knows which of the machine's addresses a datagram came to, and replies from it.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use quinn_udp::{RecvMeta, UdpSocketState};
use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};
use selvedge_link::ClientAddresses;
use socket2::{MsgHdr, SockAddr, Socket};

use crate::plane::core::READ_BUFFER;

/// No datagram is longer, nor any batch that the kernel joins.
const SLOT: usize = 64 * 1024;
const SLOTS: usize = READ_BUFFER / SLOT;
/// For bursts, and for the pause of a handover. The kernel's `rmem_max` and `wmem_max` cap it.
const SOCKET_BUFFER: usize = 4 * 1024 * 1024;

#[derive(Debug)]
pub(in crate::plane) struct UdpListener {
    socket: Socket,
    state: UdpSocketState,
    pub local: SocketAddr,
}

impl UdpListener {
    /// The options come first, so that no datagram arrives without its destination.
    pub fn bind(socket: Socket, address: SocketAddr) -> io::Result<Self> {
        let state = prepare(&socket)?;
        socket.bind(&address.into())?;
        Self::new(socket, state)
    }

    pub fn adopt(socket: Socket) -> io::Result<Self> {
        let state = prepare(&socket)?;
        Self::new(socket, state)
    }

    fn new(socket: Socket, state: UdpSocketState) -> io::Result<Self> {
        let local = socket.local_addr()?.as_socket().ok_or(ErrorKind::InvalidInput)?;
        Ok(Self { socket, state, local })
    }

    /// One system call's datagrams.
    pub fn receive<'a>(
        &self,
        buffer: &'a mut [u8],
    ) -> io::Result<impl Iterator<Item = (ClientAddresses, &'a [u8])> + use<'a>> {
        let (mut metas, mut chunks) = ([RecvMeta::default(); SLOTS], buffer.chunks_mut(SLOT));
        let mut slots = [(); SLOTS].map(|()| IoSliceMut::new(chunks.next().unwrap_or_default()));
        let (count, local) =
            (self.state.recv((&self.socket).into(), &mut slots, &mut metas)?, self.local);
        let filled = metas.into_iter().take(count).zip(buffer.chunks(SLOT));
        Ok(filled.flat_map(move |(RecvMeta { addr: source, len, stride, dst_ip, .. }, slot)| {
            let destination = (dst_ip.unwrap_or(local.ip()), local.port()).into();
            // The kernel joins a client's datagrams of one size. An empty one is a datagram too.
            let datagrams = slot[..len].chunks(stride.max(1)).chain((len == 0).then_some(&[][..]));
            datagrams.map(move |bytes| (ClientAddresses { source, destination }, bytes))
        }))
    }

    pub fn reply(&self, to: ClientAddresses, datagram: &[u8]) -> io::Result<()> {
        let (client, slices) = (SockAddr::from(to.source), [IoSlice::new(datagram)]);
        let send = |from| {
            let control = control(self.local.is_ipv6(), from);
            let message = MsgHdr::new().with_addr(&client).with_buffers(&slices);
            self.socket.sendmsg(&message.with_control(&control), 0).map(drop)
        };
        match send(Some(to.destination.ip())) {
            // Nothing can come from a broadcast or multicast address, so the kernel chooses.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::InvalidInput | ErrorKind::NetworkUnreachable
                ) =>
            {
                send(None)
            }
            outcome => outcome,
        }
    }
}

impl AsFd for UdpListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The library is QUIC's, and so forbids fragments, which a long reply needs.
fn prepare(socket: &Socket) -> io::Result<UdpSocketState> {
    let state = UdpSocketState::new(socket.into())?;
    sockopt::set_ip_mtu_discover(socket, Ipv4PathMtuDiscovery::WANT)?;
    if socket.local_addr()?.is_ipv6() {
        sockopt::set_ipv6_mtu_discover(socket, Ipv6PathMtuDiscovery::WANT)?;
    }
    socket.set_recv_buffer_size(SOCKET_BUFFER)?;
    socket.set_send_buffer_size(SOCKET_BUFFER)?;
    Ok(state)
}

/// Control messages, as in cmsg(3), that choose a datagram's source and let it be fragmented.
fn control(is_ipv6: bool, source: Option<IpAddr>) -> Vec<u8> {
    const WORD: usize = size_of::<usize>();
    const ANY_INTERFACE: &[u8] = &[0; 4];
    let mut bytes = Vec::with_capacity(64);
    let mut add = |level: i32, kind: i32, parts: &[&[u8]]| {
        let length = WORD + 2 * size_of::<i32>() + parts.iter().map(|it| it.len()).sum::<usize>();
        bytes.extend(length.to_ne_bytes());
        bytes.extend([level, kind].map(i32::to_ne_bytes).as_flattened());
        parts.iter().for_each(|part| bytes.extend(*part));
        bytes.resize(bytes.len().next_multiple_of(WORD), 0);
    };
    match source {
        Some(IpAddr::V4(ip)) => {
            add(libc::IPPROTO_IP, libc::IP_PKTINFO, &[ANY_INTERFACE, &ip.octets(), &[0; 4]])
        }
        Some(IpAddr::V6(ip)) => {
            add(libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, &[&ip.octets(), ANY_INTERFACE])
        }
        None => {}
    }
    if is_ipv6 {
        add(libc::IPPROTO_IPV6, libc::IPV6_DONTFRAG, &[&0i32.to_ne_bytes()]);
    }
    bytes
}
