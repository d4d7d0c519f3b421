//! Addresses that no other test uses, and client sockets that cannot hang.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use socket2::SockRef;

use crate::wait::PATIENCE;

/// Below Linux's ephemeral range, so that no outgoing connection takes a port once it is chosen.
const PORTS: Range<u16> = 20_000..32_000;

/// A random `127.x.y.0/24`, in which even the product's fixed ports are free.
#[derive(Clone, Copy, Debug)]
pub struct Loopback([u8; 2]);

impl Loopback {
    pub fn random() -> Self {
        Self([fastrand::u8(1..255), fastrand::u8(..)])
    }

    pub fn ip(&self, host: u8) -> IpAddr {
        Ipv4Addr::new(127, self.0[0], self.0[1], host).into()
    }
}

/// A port that is free on `ip`, and that this process has not handed out before.
pub fn free_address(ip: IpAddr) -> Result<SocketAddr> {
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| fastrand::usize(..PORTS.len()).into());
    for _ in PORTS {
        let step = NEXT.fetch_add(1, Ordering::Relaxed) % PORTS.len();
        let address = SocketAddr::new(ip, PORTS.start + step as u16);
        match TcpListener::bind(address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            // An address that is not local belongs to a test's own namespace, where all is free.
            _ => return Ok(address),
        }
    }
    bail!("no port is free on {ip}")
}

/// A connection whose reads and writes fail after [`PATIENCE`].
pub fn connect(address: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&address, PATIENCE)
        .with_context(|| format!("cannot connect to {address}"))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// Makes closing the socket send a reset in place of a clean end.
pub fn reset_on_close(stream: &TcpStream) -> std::io::Result<()> {
    SockRef::from(stream).set_linger(Some(Duration::ZERO))
}

/// Sends a few fresh bytes and checks that they come back.
pub fn echoes(mut stream: &TcpStream) -> Result<()> {
    let sent = fastrand::u128(..).to_be_bytes();
    let mut received = [0; 16];
    stream.write_all(&sent).context("cannot send")?;
    stream.read_exact(&mut received).context("no echo")?;
    ensure!(sent == received, "the echo differs from what was sent");
    Ok(())
}

/// A new connection to an echo, on which one exchange has worked.
pub fn connect_echo(address: SocketAddr) -> Result<TcpStream> {
    let stream = connect(address)?;
    echoes(&stream)?;
    Ok(stream)
}

/// Copies both ways until either side ends, and then closes the other.
pub fn join(one: &TcpStream, other: &TcpStream) {
    let pump = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = std::io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| pump(one, other));
        pump(other, one);
    });
}

/// Reads one line and nothing past it. The line ending is left off.
pub fn read_line(mut stream: &TcpStream) -> Result<String> {
    let (mut line, mut byte) = (Vec::new(), [0]);
    while byte != *b"\n" {
        stream.read_exact(&mut byte).context("no whole line")?;
        line.extend(byte);
    }
    Ok(String::from_utf8(line)?.trim_end().to_owned())
}

/// Reads to the end, and succeeds only if that end is a reset.
pub fn expect_reset(mut stream: &TcpStream) -> Result<()> {
    match std::io::copy(&mut stream, &mut std::io::sink()) {
        Err(error) if error.kind() == ErrorKind::ConnectionReset => Ok(()),
        Err(error) => Err(error).context("expected a reset"),
        Ok(bytes) => bail!("expected a reset, but the stream ended cleanly after {bytes} bytes"),
    }
}

/// Succeeds only if a new connection is accepted and then reset without a byte.
pub fn expect_reset_on_connect(address: SocketAddr) -> Result<()> {
    // The reset can arrive before `connect` has returned.
    let attempt = connect(address).and_then(|mut stream| Ok(stream.read_exact(&mut [0])?));
    match attempt {
        Ok(()) => bail!("expected a reset from {address}, but a backend answered"),
        Err(error) => match error.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
            Some(ErrorKind::ConnectionReset) => Ok(()),
            Some(ErrorKind::UnexpectedEof) => {
                bail!("expected a reset from {address}, not a clean end")
            }
            _ => Err(error.context(format!("expected a reset from {address}"))),
        },
    }
}

/// Lets this process and its children open as many files as the hard limit allows.
pub fn raise_file_limit() -> Result<()> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}
