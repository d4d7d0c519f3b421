//! Link sockets: TLS records in and out of the node.

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::Interest;
use mio::event::Event;
use mio::net::TcpStream;
use selvedge_link::{Certified, LinkError, LinkKey, LinkSetup};
use socket2::SockRef;
use tokio::sync::oneshot;
use tracing::{debug, info, warn};

use super::meters::Traffic;
use super::{Plane, Source};
use crate::tls;

/// Bytes that wait in the kernel cannot be overtaken, so the order of frames means something only
/// if they are few.
const KERNEL_UNSENT: u32 = 32 * 1024;
/// A link's batches grow while its socket takes them whole, and shrink when it does not.
const MIN_BATCH: usize = 8 * 1024;
const MAX_BATCH: usize = 256 * 1024;

/// A connection whose handshake is done.
#[derive(Debug)]
pub(crate) struct NewLink {
    socket: TcpStream,
    remote: SocketAddr,
    tls: rustls::Connection,
    setup: LinkSetup,
    certified: Certified,
    dialled: Option<Dialled>,
}

#[derive(Debug)]
pub(crate) struct Dialled {
    pub upstream: u64,
    /// Told why the link ended, and how long it was up if it ever was.
    pub ended: oneshot::Sender<(String, Option<Duration>)>,
}

impl NewLink {
    pub fn new(
        socket: tokio::net::TcpStream,
        mut tls: rustls::Connection,
        setup: LinkSetup,
        dialled: Option<Dialled>,
    ) -> Result<Box<Self>, String> {
        let certified = tls::certified(&tls)?;
        tls.set_buffer_limit(None);
        let prepare = || {
            SockRef::from(&socket).set_tcp_notsent_lowat(KERNEL_UNSENT)?;
            io::Result::Ok((socket.peer_addr()?, TcpStream::from_std(socket.into_std()?)))
        };
        let (remote, socket) = prepare().map_err(|error| error.to_string())?;
        Ok(Box::new(Self { socket, remote, tls, setup, certified, dialled }))
    }
}

pub(super) struct LinkSocket {
    socket: TcpStream,
    remote: SocketAddr,
    tls: rustls::Connection,
    pub dialled: Option<Dialled>,
    pub up_since: Option<Instant>,
    pub traffic: Traffic,
    readable: bool,
    hung_up: bool,
    blocked: bool,
    batch: usize,
    listed_unfinished: bool,
}

impl LinkSocket {
    /// Returns whether everything that TLS had to send is now with the kernel.
    fn flush(&mut self) -> io::Result<bool> {
        while self.tls.wants_write() && !self.blocked {
            match self.tls.write_tls(&mut self.socket) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.blocked = true,
                outcome => self.traffic.bytes.sent += outcome? as u64,
            }
        }
        Ok(!self.tls.wants_write())
    }
}

impl Plane {
    pub(super) fn add_link(
        &mut self,
        NewLink { mut socket, remote, tls, setup, certified, dialled }: NewLink,
    ) {
        let key = self.node.add_link(setup, certified, self.now);
        let registered = self.poll.registry().register(
            &mut socket,
            Source::Link(key).into(),
            Interest::READABLE | Interest::WRITABLE,
        );
        let link = LinkSocket {
            socket,
            remote,
            tls,
            dialled,
            up_since: None,
            traffic: Traffic::new(self.now),
            readable: false,
            hung_up: false,
            blocked: false,
            batch: MIN_BATCH,
            listed_unfinished: false,
        };
        self.links.insert(key, Box::new(link));
        // The peer's hello may have come in with the end of the handshake.
        if let Err(error) = registered.and_then(|()| self.decrypt(key, 0)) {
            self.drop_link(key, &tls::explain(&error));
        }
    }

    pub(super) fn retire(&mut self, upstream: u64) {
        let is_its = |link: &LinkSocket| {
            link.dialled.as_ref().is_some_and(|dialled| dialled.upstream == upstream)
        };
        if let Some((key, _)) = self.links.iter().find(|(_, link)| is_its(link)) {
            self.node.close_link(*key, LinkError::Retired, self.now);
        }
    }

    pub(super) fn link_ready(&mut self, key: LinkKey, event: &Event) {
        let Some(link) = self.links.get_mut(&key) else { return };
        link.hung_up |= event.is_read_closed() || event.is_error();
        link.readable |= event.is_readable() || link.hung_up;
        let unblocked = event.is_writable() && std::mem::take(&mut link.blocked);
        if !link.listed_unfinished {
            self.read_link(key);
            if unblocked {
                self.write_link(key);
            }
        }
    }

    pub(super) fn continue_link(&mut self, key: LinkKey) {
        if self.links.get_mut(&key).is_some_and(|link| std::mem::take(&mut link.listed_unfinished))
        {
            self.read_link(key);
            self.write_link(key);
        }
    }

    pub(super) fn write_link(&mut self, key: LinkKey) {
        match self.write_batch(key) {
            Ok(true) => self.come_back_to_link(key),
            Ok(false) => {}
            // What the peer said last, still to be read, explains this better than the error can.
            Err(error) => {
                debug!("a link cannot be written to: {error}");
                if let Some(link) = self.links.get_mut(&key) {
                    (link.readable, link.hung_up, link.blocked) = (true, true, true);
                }
                self.come_back_to_link(key);
            }
        }
    }

    pub(super) fn link_up(&mut self, key: LinkKey) {
        if let (Some(link), Some(peer)) =
            (self.links.get_mut(&key), self.node.link_report(key).peer)
        {
            link.up_since = Some(self.now);
            info!(%peer, remote = %link.remote, "link up");
        }
    }

    /// The node has closed the link. Its last frames get one chance to leave.
    pub(super) fn link_closing(&mut self, key: LinkKey, error: &LinkError) {
        while self.write_batch(key).unwrap_or(false) {}
        self.drop_link(key, &error.to_string());
    }

    fn read_link(&mut self, key: LinkKey) {
        let Some(link) = self.links.get_mut(&key).filter(|link| link.readable) else { return };
        let outcome = match link.socket.read(&mut self.read_buffer) {
            Ok(0) => Err(io::Error::other("the peer closed the connection")),
            Ok(count) => {
                // A short read has emptied the socket, and saves the call that would say so.
                link.readable = count == self.read_buffer.len() || link.hung_up;
                link.traffic.bytes.received += count as u64;
                self.decrypt(key, count)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock && !link.hung_up => {
                link.readable = false;
                Ok(())
            }
            Err(error) => Err(error),
        };
        match outcome {
            Err(error) => self.drop_link(key, &tls::explain(&error)),
            Ok(()) if self.links.get(&key).is_some_and(|link| link.readable) => {
                self.come_back_to_link(key)
            }
            Ok(()) => {}
        }
    }

    /// Gives the node what the first `count` bytes of the read buffer decrypt to.
    fn decrypt(&mut self, key: LinkKey, count: usize) -> io::Result<()> {
        let Some(link) = self.links.get_mut(&key) else { return Ok(()) };
        let mut records = &self.read_buffer[..count];
        self.node.receive(key, &[], self.now);
        loop {
            let mut reader = link.tls.reader();
            while let Ok(bytes @ [_, ..]) = reader.fill_buf() {
                let count = bytes.len();
                self.node.receive(key, bytes, self.now);
                reader.consume(count);
            }
            if records.is_empty() || link.tls.read_tls(&mut records)? == 0 {
                return Ok(());
            }
            link.tls.process_new_packets().map_err(io::Error::other)?;
        }
    }

    /// Returns whether the node may have more for this link, and the socket room for it.
    fn write_batch(&mut self, key: LinkKey) -> io::Result<bool> {
        let Some(link) = self.links.get_mut(&key) else { return Ok(false) };
        if !link.flush()? {
            return Ok(false);
        }
        self.write_buffer.clear();
        self.node.transmit(key, self.now, link.batch, &mut self.write_buffer);
        link.tls.writer().write_all(&self.write_buffer)?;
        let (full, flushed) = (self.write_buffer.len() >= link.batch, link.flush()?);
        if !flushed {
            link.batch = (link.batch / 2).max(MIN_BATCH);
        } else if full {
            link.batch = (link.batch * 2).min(MAX_BATCH);
        }
        Ok(full && flushed)
    }

    fn come_back_to_link(&mut self, key: LinkKey) {
        if self
            .links
            .get_mut(&key)
            .is_some_and(|link| !std::mem::replace(&mut link.listed_unfinished, true))
        {
            self.unfinished.push(Source::Link(key));
        }
    }

    fn drop_link(&mut self, key: LinkKey, why: &str) {
        let Some(link) = self.links.remove(&key) else { return };
        let peer = self.node.link_report(key).peer;
        self.node.remove_link(key, self.now);
        self.totals.count_ended_link(&link.traffic, link.up_since.is_some());
        match peer.filter(|_| link.up_since.is_some()) {
            Some(peer) => info!(%peer, remote = %link.remote, "link down: {why}"),
            None if link.dialled.is_none() && self.shared.refusals.allows() => {
                warn!(from = %link.remote, "link refused: {why}")
            }
            None => {}
        }
        if let Some(dialled) = link.dialled {
            let _ =
                dialled.ended.send((why.to_owned(), link.up_since.map(|since| self.now - since)));
        }
    }
}
