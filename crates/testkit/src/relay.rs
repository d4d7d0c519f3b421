//! A TCP forwarder that misbehaves on request, as the boxes between two sites do.

use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::backend::Acceptor;
use crate::lock;
use crate::net::{free_address, reset_on_close};

const CHUNK: usize = 16 * 1024;
/// Chunks in flight in one direction. A throttled relay holds few, as a slow line would.
const QUEUE: usize = 256;

pub struct Relay {
    address: SocketAddr,
    shared: Arc<Shared>,
    acceptor: Acceptor,
}

#[derive(Clone, Copy)]
struct Faults {
    target: SocketAddr,
    delay: Duration,
    bytes_per_second: Option<u32>,
    forget_after: Option<Duration>,
    frozen: bool,
    refusing: bool,
}

struct Shared {
    faults: Mutex<Faults>,
    changed: Condvar,
    flows: Mutex<Vec<Weak<Connection>>>,
    /// Swallowed connections, held so that neither end sees them close.
    held: Mutex<Vec<Arc<Connection>>>,
    bytes: AtomicU64,
}

struct Connection {
    sockets: [TcpStream; 2],
    last_use: Mutex<Instant>,
    swallowed: AtomicBool,
    cut: AtomicBool,
}

/// Bytes and the time to deliver them. No bytes means the end of input.
type Parcel = (Vec<u8>, Instant);

impl Relay {
    /// Listens on a free port of `ip`.
    pub fn start(ip: IpAddr, target: SocketAddr) -> Result<Self> {
        let faults = Faults {
            target,
            delay: Duration::ZERO,
            bytes_per_second: None,
            forget_after: None,
            frozen: false,
            refusing: false,
        };
        let shared = Arc::new(Shared {
            faults: faults.into(),
            changed: Condvar::new(),
            flows: Mutex::default(),
            held: Mutex::default(),
            bytes: AtomicU64::new(0),
        });
        let (address, state) = (free_address(ip)?, shared.clone());
        let acceptor = Acceptor::start(address, move |client| drop(state.forward(client)))?;
        Ok(Self { address, shared, acceptor })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Connections accepted so far.
    pub fn accepted(&self) -> usize {
        self.acceptor.accepted.load(SeqCst)
    }

    /// Bytes delivered so far, in both directions together.
    pub fn bytes(&self) -> u64 {
        self.shared.bytes.load(SeqCst)
    }

    /// Where new connections go.
    pub fn retarget(&self, target: SocketAddr) {
        self.shared.change(|faults| faults.target = target);
    }

    /// Delays each direction by `one_way`.
    pub fn delay(&self, one_way: Duration) {
        self.shared.change(|faults| faults.delay = one_way);
    }

    /// Limits each direction of each connection.
    pub fn throttle(&self, bytes_per_second: Option<u32>) {
        self.shared.change(|faults| faults.bytes_per_second = bytes_per_second);
    }

    /// Holds every byte, and loses none, until it is called again with `false`.
    pub fn freeze(&self, frozen: bool) {
        self.shared.change(|faults| faults.frozen = frozen);
    }

    /// Resets new connections, until it is called again with `false`.
    pub fn refuse(&self, refusing: bool) {
        self.shared.change(|faults| faults.refusing = refusing);
    }

    /// Swallows any connection that has been idle for so long, as a NAT does.
    pub fn forget_after(&self, idle: Duration) {
        self.shared.change(|faults| faults.forget_after = Some(idle));
    }

    /// The open connections carry nothing more, not even their end. New ones work.
    pub fn swallow(&self) {
        self.shared.open().iter().for_each(|connection| self.shared.swallow(connection));
    }

    /// Resets the open connections. New ones work.
    pub fn cut(&self) {
        self.shared.open().iter().for_each(|connection| connection.cut());
        lock(&self.shared.held).clear();
        self.shared.change(|_| {});
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.refuse(true);
        self.cut();
    }
}

impl Shared {
    fn change(&self, edit: impl FnOnce(&mut Faults)) {
        edit(&mut lock(&self.faults));
        self.changed.notify_all();
    }

    fn faults(&self) -> Faults {
        *lock(&self.faults)
    }

    fn open(&self) -> Vec<Arc<Connection>> {
        lock(&self.flows).iter().filter_map(Weak::upgrade).collect()
    }

    fn swallow(&self, connection: &Arc<Connection>) {
        if !connection.swallowed.swap(true, SeqCst) {
            lock(&self.held).push(connection.clone());
        }
    }

    fn forward(self: &Arc<Self>, client: TcpStream) -> std::io::Result<()> {
        let faults = self.faults();
        let server = (!faults.refusing).then(|| TcpStream::connect(faults.target));
        let Some(Ok(server)) = server else { return reset_on_close(&client) };
        server.set_nodelay(true)?;
        let connection = Arc::new(Connection {
            sockets: [client, server],
            last_use: Instant::now().into(),
            swallowed: false.into(),
            cut: false.into(),
        });
        lock(&self.flows).push(Arc::downgrade(&connection));
        for from in 0..2 {
            let (sender, receiver) = sync_channel(QUEUE);
            let (shared, flow) = (self.clone(), connection.clone());
            std::thread::spawn(move || shared.collect(&flow, from, &sender));
            let (shared, flow) = (self.clone(), connection.clone());
            std::thread::spawn(move || shared.deliver(&flow, 1 - from, &receiver));
        }
        Ok(())
    }

    fn collect(&self, connection: &Arc<Connection>, from: usize, queue: &SyncSender<Parcel>) {
        let mut buffer = vec![0; CHUNK];
        loop {
            // A twentieth of a second at a time keeps a slow line smooth.
            let rate = self.faults().bytes_per_second;
            let size = rate.map_or(CHUNK, |rate| (rate as usize / 20).clamp(1, CHUNK));
            let read = (&connection.sockets[from]).read(&mut buffer[..size]);
            let faults = self.faults();
            let idle = std::mem::replace(&mut *lock(&connection.last_use), Instant::now());
            if faults.forget_after.is_some_and(|limit| idle.elapsed() > limit) {
                self.swallow(connection);
            }
            let count = match read {
                Ok(count) => count,
                Err(_) if connection.swallowed.load(SeqCst) => return,
                Err(_) => return connection.cut(),
            };
            let parcel = (buffer[..count].to_vec(), Instant::now() + faults.delay);
            if queue.send(parcel).is_err() || count == 0 {
                return;
            }
            if let Some(rate) = faults.bytes_per_second {
                std::thread::sleep(Duration::from_secs_f64(count as f64 / f64::from(rate)));
            }
        }
    }

    fn deliver(&self, connection: &Connection, to: usize, queue: &Receiver<Parcel>) {
        let mut socket = &connection.sockets[to];
        for (bytes, due) in queue {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let frozen = |faults: &mut Faults| faults.frozen && !connection.cut.load(SeqCst);
            let thawed = self.changed.wait_while(lock(&self.faults), frozen);
            drop(thawed.unwrap_or_else(PoisonError::into_inner));
            if connection.cut.load(SeqCst) {
                return;
            } else if connection.swallowed.load(SeqCst) {
                continue;
            }
            self.bytes.fetch_add(bytes.len() as u64, SeqCst);
            let written = match bytes.is_empty() {
                true => socket.shutdown(Shutdown::Write),
                false => socket.write_all(&bytes),
            };
            if written.is_err() {
                return connection.cut();
            }
        }
    }
}

impl Connection {
    /// Wakes the reading threads without sending anything; the last of them to leave resets.
    fn cut(&self) {
        self.cut.store(true, SeqCst);
        for socket in &self.sockets {
            let _ = reset_on_close(socket);
            let _ = socket.shutdown(Shutdown::Read);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::{connect_echo, echoes, expect_reset, expect_reset_on_connect};
    use crate::{Backend, Flow, Loopback};

    fn relayed_echo() -> Result<(Backend, Relay)> {
        let ip = Loopback::random().ip(1);
        let backend = Backend::echo(ip)?;
        let relay = Relay::start(ip, backend.address())?;
        Ok((backend, relay))
    }

    fn is_silent(stream: &TcpStream) -> Result<bool> {
        stream.set_read_timeout(Some(Duration::from_millis(100)))?;
        let kind = |error: anyhow::Error| error.downcast_ref().map(std::io::Error::kind);
        Ok(echoes(stream).err().and_then(kind) == Some(std::io::ErrorKind::WouldBlock))
    }

    #[test]
    fn delays_and_freezes_without_losing_a_byte() -> Result<()> {
        let (_backend, relay) = relayed_echo()?;
        let mut flow = Flow::start(relay.address())?;
        relay.freeze(true);
        assert!(is_silent(&crate::connect(relay.address())?)?);
        relay.freeze(false);
        relay.delay(Duration::from_millis(50));
        let start = Instant::now();
        flow.wait_for_progress()?;
        assert!(start.elapsed() >= Duration::from_millis(100));
        assert!(flow.finish()? * 2 <= relay.bytes());
        Ok(())
    }

    #[test]
    fn swallows_forgets_cuts_and_refuses() -> Result<()> {
        let (_backend, relay) = relayed_echo()?;
        let swallowed = connect_echo(relay.address())?;
        relay.swallow();
        assert!(is_silent(&swallowed)?);
        let cut = connect_echo(relay.address())?;
        relay.cut();
        expect_reset(&cut)?;
        let forgotten = connect_echo(relay.address())?;
        relay.forget_after(Duration::ZERO);
        assert!(is_silent(&forgotten)?);
        relay.refuse(true);
        expect_reset_on_connect(relay.address())
    }
}
