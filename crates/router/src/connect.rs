//! Outgoing TCP: names resolved at each dial, and every address tried.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use selvedge_link::Reason;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, sleep, timeout_at};

use crate::resolver::{Asker, resolve};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long one address has the field to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
/// Left alone, the kernel would hold megabytes for each reader that has stalled.
const BRIDGED_UNSENT: u32 = 256 * 1024;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error("the name did not resolve: {0}")]
    Name(io::Error),
    #[error("{0}")]
    Socket(io::Error),
    #[error("no answer within {} s", CONNECT_TIMEOUT.as_secs())]
    TimedOut,
}

impl From<ConnectError> for Reason {
    fn from(error: ConnectError) -> Self {
        match error {
            ConnectError::Name(_) => Self::NameNotResolved,
            ConnectError::Socket(_) => Self::BackendRefused,
            ConnectError::TimedOut => Self::TimedOut,
        }
    }
}

pub(crate) async fn connect(
    asker: &Asker,
    host: &str,
    port: u16,
) -> Result<TcpStream, ConnectError> {
    connect_in_segments(asker, host, port, None).await
}

/// `segment` is the most that either end may send in one packet.
pub(crate) async fn connect_in_segments(
    asker: &Asker,
    host: &str,
    port: u16,
    segment: Option<u16>,
) -> Result<TcpStream, ConnectError> {
    let deadline = Instant::now() + CONNECT_TIMEOUT;
    let addresses = timeout_at(deadline, resolve(asker, host, port)).await;
    let addresses = addresses.unwrap_or_else(|_| Err(io::Error::other("no DNS server answered")));
    let attempt = first_to_answer(addresses.map_err(ConnectError::Name)?, segment);
    let socket = timeout_at(deadline, attempt).await.map_err(|_| ConnectError::TimedOut)??;
    socket.set_nodelay(true).map_err(ConnectError::Socket)?;
    Ok(socket)
}

pub(crate) fn unbracketed(host: &str) -> &str {
    host.trim_start_matches('[').trim_end_matches(']')
}

pub(crate) fn host_and_port(host: &str, port: u16) -> String {
    selvedge_model::ids::endpoint(unbracketed(host), port)
}

/// Closing a bridged socket resets it until it is told otherwise, so that not even `kill -9` can
/// pass for a clean end. Sockets inherit these options from their listener.
pub(crate) fn prepare_bridged(socket: SockRef<'_>) -> io::Result<()> {
    let probes = TcpKeepalive::new()
        .with_time(Duration::from_secs(60))
        .with_interval(Duration::from_secs(10));
    socket.set_tcp_keepalive(&probes.with_retries(6))?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_notsent_lowat(BRIDGED_UNSENT)?;
    socket.set_linger(Some(Duration::ZERO))
}

async fn first_to_answer(
    addresses: Vec<SocketAddr>,
    segment: Option<u16>,
) -> Result<TcpStream, ConnectError> {
    let dial = async |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        segment.map(|size| SockRef::from(&socket).set_tcp_mss(size.into())).transpose()?;
        socket.connect(address).await
    };
    let mut untried = addresses.into_iter();
    let mut attempts = FuturesUnordered::new();
    let mut last_error = ConnectError::Name(io::Error::other("it has no address"));
    loop {
        attempts.extend(untried.next().map(&dial));
        tokio::select! {
            outcome = attempts.next() => match outcome {
                Some(Ok(socket)) => return Ok(socket),
                Some(Err(error)) => last_error = ConnectError::Socket(error),
                None => return Err(last_error),
            },
            () = sleep(HEAD_START), if untried.len() > 0 => {}
        }
    }
}
