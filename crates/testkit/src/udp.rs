//! A UDP echo, and its clients.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::{PATIENCE, free_address, retry};

/// The longest datagram that IPv4 carries.
pub const LONGEST: usize = 65_507;
const WHO: &[u8] = b"who am I?";

/// Sends each datagram back, but answers [`seen_as`]. Dropping it closes the port.
pub struct UdpEcho {
    address: SocketAddr,
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl UdpEcho {
    pub fn start(ip: IpAddr) -> Result<Self> {
        Self::at(free_address(ip)?)
    }

    pub fn at(address: SocketAddr) -> Result<Self> {
        let (socket, is_stopped) = (UdpSocket::bind(address)?, Arc::new(AtomicBool::new(false)));
        socket.set_read_timeout(Some(Duration::from_millis(50)))?;
        let (address, stop) = (socket.local_addr()?, is_stopped.clone());
        let thread = std::thread::spawn(move || {
            let mut buffer = vec![0; LONGEST];
            while !stop.load(Ordering::Relaxed) {
                let Ok((length, from)) = socket.recv_from(&mut buffer) else { continue };
                let _ = match &buffer[..length] {
                    WHO => socket.send_to(format!("{from} {address}").as_bytes(), from),
                    datagram => socket.send_to(datagram, from),
                };
            }
        });
        Ok(Self { address, is_stopped, thread: Some(thread) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for UdpEcho {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

/// It takes replies only from `server`, and waits for one for [`PATIENCE`].
pub fn client(server: SocketAddr) -> Result<UdpSocket> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    client_at(any, server)
}

pub fn client_at(ip: IpAddr, server: SocketAddr) -> Result<UdpSocket> {
    let socket = UdpSocket::bind((ip, 0))?;
    socket.connect(server)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    Ok(socket)
}

/// Sends one datagram, once, and returns the next that comes.
pub fn ask(client: &UdpSocket, datagram: &[u8]) -> Result<Vec<u8>> {
    client.send(datagram)?;
    let mut reply = vec![0; LONGEST + 1];
    let length = client.recv(&mut reply).context("no reply")?;
    reply.truncate(length);
    Ok(reply)
}

/// Checks that `length` random bytes come back as one datagram.
pub fn echoes(client: &UdpSocket, length: usize) -> Result<()> {
    let mut sent = vec![0; length];
    fastrand::fill(&mut sent);
    let reply = ask(client, &sent)?;
    ensure!(reply == sent, "{length} bytes came back as {} others", reply.len());
    Ok(())
}

/// The address from which the echo hears this client, which names its flow; and the echo's own.
pub fn seen_as(client: &UdpSocket) -> Result<(SocketAddr, SocketAddr)> {
    let reply = String::from_utf8(ask(client, WHO)?)?;
    let (from, echo) = reply.split_once(' ').context("no echo answered")?;
    Ok((from.parse()?, echo.parse()?))
}

/// Asks until an echo answers and `fits`, where datagrams may be lost.
pub fn wait_until_seen(client: &UdpSocket, fits: impl Fn(SocketAddr) -> bool) -> Result<()> {
    client.set_read_timeout(Some(Duration::from_millis(200)))?;
    retry("an echo over UDP", || {
        let (_, echo) = seen_as(client)?;
        ensure!(fits(echo), "{echo} answered");
        Ok(())
    })
}

/// Waits until a client of `listener` reaches an echo, as routes follow links.
pub fn wait_for_echo(listener: SocketAddr) -> Result<()> {
    wait_until_seen(&client(listener)?, |_| true)
}
