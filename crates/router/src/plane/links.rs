//! Links: their sockets' turns, and their beginnings and ends.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::Interest;
use mio::event::Event;
use mio::net::TcpStream;
use selvedge_link::{Certified, LinkError, LinkKey, LinkSetup};
use socket2::SockRef;
use tokio::sync::oneshot;
use tracing::{debug, info, warn};

use super::wire::Wire;
use super::{Plane, Source};
use crate::tls;

/// Bytes that wait in the kernel cannot be overtaken, so the order of frames means something only
/// if they are few.
const KERNEL_UNSENT: u32 = 32 * 1024;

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
    pub wire: Wire,
    remote: SocketAddr,
    pub dialled: Option<Dialled>,
    pub up_since: Option<Instant>,
    pub listed_unfinished: bool,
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
        let mut wire = Wire::new(socket, tls, self.now);
        // The peer's hello may have come in with the end of the handshake.
        let deliver = |bytes: &[u8]| self.node.receive(key, bytes, self.now);
        let begun = registered.and_then(|()| wire.decrypt(&[], deliver));
        let link = LinkSocket { wire, remote, dialled, up_since: None, listed_unfinished: false };
        self.links.insert(key, Box::new(link));
        self.follow_read(key, begun);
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
        let unblocked = link.wire.note(event);
        if self.spread.is_on {
            self.come_back_to_link(key);
        } else if !link.listed_unfinished {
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

    /// The node has gained something to send.
    pub(super) fn link_wanted(&mut self, key: LinkKey) {
        if self.spread.is_on { self.come_back_to_link(key) } else { self.write_link(key) }
    }

    pub(super) fn follow_read(&mut self, key: LinkKey, outcome: io::Result<()>) {
        match outcome {
            Err(error) => self.drop_link(key, &tls::explain(&error)),
            Ok(()) if self.links.get(&key).is_some_and(|link| link.wire.is_readable()) => {
                self.come_back_to_link(key)
            }
            Ok(()) => {}
        }
    }

    pub(super) fn follow_write(&mut self, key: LinkKey, has_more: io::Result<bool>) {
        match has_more {
            Ok(true) => self.come_back_to_link(key),
            Ok(false) => {}
            Err(error) => {
                debug!("a link cannot be written to: {error}");
                if let Some(link) = self.links.get_mut(&key) {
                    link.wire.read_to_the_end();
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
        let Some(link) = self.links.get_mut(&key) else { return };
        let deliver = |bytes: &[u8]| self.node.receive(key, bytes, self.now);
        let outcome = link.wire.receive(&mut self.read_buffer, deliver);
        self.follow_read(key, outcome);
    }

    fn write_link(&mut self, key: LinkKey) {
        let has_more = self.write_batch(key);
        self.follow_write(key, has_more);
    }

    /// Returns whether the node may have more for this link, and the socket room for it.
    fn write_batch(&mut self, key: LinkKey) -> io::Result<bool> {
        let Some(link) = self.links.get_mut(&key) else { return Ok(false) };
        let Some(room) = link.wire.room()? else { return Ok(false) };
        self.write_buffer.clear();
        self.node.transmit(key, self.now, room, &mut self.write_buffer);
        link.wire.send(&self.write_buffer)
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
        self.totals.count_ended_link(&link.wire.traffic, link.up_since.is_some());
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
