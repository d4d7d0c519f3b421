//! Pairs of TCP sockets that are connected to each other.

use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use socket2::SockRef;

use crate::connect::prepare_bridged;

/// Loopback answers at once, unless a firewall drops its packets.
const CONNECT_LIMIT: Duration = Duration::from_secs(1);
/// The kernel has about 28,000 source ports for each destination, and slows as they fill.
const PAIRS_PER_PORT: usize = 4096;

#[derive(Debug)]
pub(crate) struct SocketPair {
    pub near: TcpStream,
    pub far: TcpStream,
}

/// It listens from the first pair until it is dropped.
#[derive(Debug, Default)]
pub(crate) struct Loopback {
    stock: Vec<SocketPair>,
    /// With the number of pairs that it has made.
    listener: Option<(TcpListener, usize)>,
}

impl Loopback {
    /// Makes `count` pairs now, so that taking them costs no time later.
    pub fn with_stock(count: usize) -> io::Result<Self> {
        let mut loopback = Self::default();
        loopback.stock = (0..count).map(|_| loopback.connect()).collect::<io::Result<_>>()?;
        Ok(loopback)
    }

    pub fn pair(&mut self) -> io::Result<SocketPair> {
        self.stock.pop().map_or_else(|| self.connect(), Ok)
    }

    /// A listener that fails is not used again: others may have filled its backlog.
    fn connect(&mut self) -> io::Result<SocketPair> {
        let (listener, made) = match self.listener.take() {
            Some((listener, made)) if made < PAIRS_PER_PORT => (listener, made),
            _ => (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, 0),
        };
        let near = TcpStream::connect_timeout(&listener.local_addr()?, CONNECT_LIMIT)?;
        SockRef::from(&listener).set_read_timeout(Some(CONNECT_LIMIT))?;
        let far = loop {
            // Any program on this machine could have connected too.
            let (socket, from) = listener.accept()?;
            if from == near.local_addr()? {
                break socket;
            }
        };
        for socket in [&near, &far] {
            socket.set_nonblocking(true)?;
            socket.set_nodelay(true)?;
            prepare_bridged(SockRef::from(socket))?;
        }
        self.listener = Some((listener, made + 1));
        Ok(SocketPair { near, far })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_go_on_past_the_stock_and_move_to_another_port() {
        let mut loopback = Loopback::with_stock(2).unwrap();
        let first = loopback.pair().unwrap();
        let port = |pair: &SocketPair| pair.far.local_addr().unwrap().port();
        for _ in 1..PAIRS_PER_PORT {
            assert_eq!(port(&loopback.pair().unwrap()), port(&first));
        }
        assert_ne!(port(&loopback.pair().unwrap()), port(&first));
    }
}
