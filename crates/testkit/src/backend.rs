//! TCP servers for the far end of a Service.

use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use socket2::SockRef;

use crate::lock;
use crate::net::free_address;
use crate::stream::Pattern;
use crate::wait::PATIENCE;

const BACKLOG: i32 = 4096;

/// A server with a thread for each connection. Dropping it closes the port and the connections.
pub struct Backend {
    address: SocketAddr,
    acceptor: Acceptor,
    connections: Arc<Mutex<Vec<Weak<TcpStream>>>>,
}

impl Backend {
    /// Runs `handler` on each connection, and closes the connection when it returns.
    pub fn serve(
        address: SocketAddr,
        handler: impl Fn(&TcpStream) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        let handler = Arc::new(handler);
        let connections = Arc::<Mutex<Vec<_>>>::default();
        let known = connections.clone();
        let acceptor = Acceptor::start(address, move |stream| {
            let (stream, handler) = (Arc::new(stream), handler.clone());
            lock(&known).push(Arc::downgrade(&stream));
            std::thread::spawn(move || handler(&stream));
        })?;
        Ok(Self { address: acceptor.listener.local_addr()?, acceptor, connections })
    }

    /// Sends back what it receives, on a free port of `ip`.
    pub fn echo(ip: IpAddr) -> Result<Self> {
        Self::serve(free_address(ip)?, echo)
    }

    /// Speaks first, with `name` on a line, and then echoes.
    pub fn named(ip: IpAddr, name: &str) -> Result<Self> {
        Self::named_at(free_address(ip)?, name)
    }

    pub fn named_at(address: SocketAddr, name: &str) -> Result<Self> {
        let banner = format!("{name}\n");
        Self::serve(address, move |mut stream| {
            stream.write_all(banner.as_bytes())?;
            echo(stream)
        })
    }

    /// Sends `Pattern::new(seed)` without end.
    pub fn endless(ip: IpAddr, seed: u64) -> Result<Self> {
        Self::serve(free_address(ip)?, move |stream| Pattern::new(seed).send(stream, u64::MAX))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Connections accepted so far.
    pub fn accepted(&self) -> usize {
        self.acceptor.accepted.load(Ordering::SeqCst)
    }

    /// Connections whose handler has not returned.
    pub fn open(&self) -> usize {
        lock(&self.connections).iter().filter(|stream| stream.strong_count() > 0).count()
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        for stream in lock(&self.connections).iter().filter_map(Weak::upgrade) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

/// A server that hands its connections to the test, which then plays both ends.
pub struct ManualBackend {
    address: SocketAddr,
    connections: Mutex<Receiver<TcpStream>>,
    _acceptor: Acceptor,
}

impl ManualBackend {
    pub fn start(ip: IpAddr) -> Result<Self> {
        let (address, (sender, receiver)) = (free_address(ip)?, channel());
        let acceptor = Acceptor::start(address, move |stream| drop(sender.send(stream)))?;
        Ok(Self { address, connections: receiver.into(), _acceptor: acceptor })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn accept(&self) -> Result<TcpStream> {
        let next = lock(&self.connections).recv_timeout(PATIENCE);
        let stream = next.context("no connection reached the backend")?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(stream)
    }
}

pub fn echo(mut stream: &TcpStream) -> Result<()> {
    let mut buffer = vec![0; 32 * 1024];
    loop {
        match stream.read(&mut buffer)? {
            0 => return Ok(()),
            count => stream.write_all(&buffer[..count])?,
        }
    }
}

/// An accept loop. The port is closed by the time that dropping it returns.
pub(crate) struct Acceptor {
    listener: Arc<TcpListener>,
    pub(crate) accepted: Arc<AtomicUsize>,
    thread: Option<JoinHandle<()>>,
}

impl Acceptor {
    pub(crate) fn start(
        address: SocketAddr,
        mut handle: impl FnMut(TcpStream) + Send + 'static,
    ) -> Result<Self> {
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        SockRef::from(&listener).listen(BACKLOG)?;
        let (listener, accepted) = (Arc::new(listener), Arc::<AtomicUsize>::default());
        let (incoming, count) = (listener.clone(), accepted.clone());
        let thread = std::thread::spawn(move || {
            while let Ok((stream, _)) = incoming.accept() {
                let _ = stream.set_nodelay(true);
                count.fetch_add(1, Ordering::SeqCst);
                handle(stream);
            }
        });
        Ok(Self { listener, accepted, thread: Some(thread) })
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        // On Linux this fails the blocked `accept`.
        let _ = SockRef::from(&*self.listener).shutdown(Shutdown::Both);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
