//! Links: their sockets' turns, and their beginnings and ends.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::Interest;
use mio::event::Event;
use mio::net::TcpStream;
use selvedge_link::{Certified, LinkError, LinkKey, LinkReport, LinkSetup};
use selvedge_model::ids::NodeId;
use tokio::sync::{oneshot, watch};
use tracing::{debug, info, warn};

use super::core::{Core, Source};
use super::duplicates::Duplicates;
use super::spread::Spread;
use super::wire::Wire;
use crate::open_files::is_too_many_for_a_lane;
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
    pub ended: oneshot::Sender<Ending>,
    /// How many more lanes the link wants.
    pub lanes: watch::Sender<usize>,
}

/// How a link, or an attempt at one, ended.
#[derive(Debug)]
pub(crate) struct Ending {
    pub why: String,
    /// How long it was up, if it ever was.
    pub lasted: Option<Duration>,
    /// The peer's successor is listening already.
    pub is_handover: bool,
}

impl NewLink {
    /// For the socket that faces the network.
    pub fn prepare(socket: &tokio::net::TcpStream) -> io::Result<()> {
        let socket = socket2::SockRef::from(socket);
        // Unlike CUBIC, it does not take a radio's losses for congestion. The kernel may refuse.
        let _ = socket.set_tcp_congestion(b"bbr");
        socket.set_tcp_notsent_lowat(KERNEL_UNSENT)
    }

    /// `socket` may be the inner end of a carrier, which has no address of its own.
    pub fn new(
        socket: tokio::net::TcpStream,
        remote: SocketAddr,
        mut tls: rustls::Connection,
        setup: LinkSetup,
        dialled: Option<Dialled>,
    ) -> Result<Box<Self>, String> {
        tls.set_buffer_limit(None);
        let socket = TcpStream::from_std(socket.into_std().map_err(|error| error.to_string())?);
        let certified = tls::certified_at(&tls, remote.ip())?;
        Ok(Box::new(Self { socket, remote, tls, setup, certified, dialled }))
    }
}

pub(super) struct LinkSocket {
    pub wire: Wire,
    remote: SocketAddr,
    pub dialled: Option<Dialled>,
    /// Never set on a lane, which is no link of its own to logs, status and metrics.
    pub up_since: Option<Instant>,
    pub is_queued: bool,
}

pub(super) struct Links {
    pub all: foldhash::HashMap<LinkKey, Box<LinkSocket>>,
    pub spread: Spread,
    pub duplicates: Duplicates,
    write_buffer: Vec<u8>,
}

impl Links {
    pub fn new(always_spread: bool, now: Instant) -> Self {
        Self {
            all: Default::default(),
            spread: Spread::new(always_spread, now),
            duplicates: Duplicates::default(),
            write_buffer: Vec::new(),
        }
    }

    /// Returns whether links are shared among cores in this pass.
    pub fn reconsider_spread(&mut self, now: Instant) -> bool {
        self.spread.reconsider(self.all.len(), now);
        self.spread.is_on
    }

    pub fn close_all(&mut self, core: &mut Core, error: &LinkError) {
        for key in self.all.keys().copied().collect::<Vec<_>>() {
            core.node.close_link(key, error.clone(), core.now);
            self.link_closing(core, key, error);
        }
    }

    pub fn add(
        &mut self,
        core: &mut Core,
        NewLink { mut socket, remote, tls, setup, certified, dialled }: NewLink,
    ) {
        let key = core.node.add_link(setup, certified, core.now);
        let registered =
            core.register(&mut socket, Source::Link(key), Interest::READABLE | Interest::WRITABLE);
        let mut wire = Wire::new(socket, tls, core.now);
        // The peer's hello may have come in with the end of the handshake.
        let deliver = |bytes: &[u8]| core.node.receive(key, bytes, core.now);
        let begun = registered.and_then(|()| wire.decrypt(&[], deliver));
        let link = LinkSocket { wire, remote, dialled, up_since: None, is_queued: false };
        self.all.insert(key, Box::new(link));
        self.follow_read(core, key, begun);
    }

    pub fn retire(&mut self, core: &mut Core, upstream: u64) {
        let is_its = |link: &LinkSocket| {
            link.dialled.as_ref().is_some_and(|dialled| dialled.upstream == upstream)
        };
        if let Some((key, _)) = self.all.iter().find(|(_, link)| is_its(link)) {
            core.node.close_link(*key, LinkError::Retired, core.now);
        }
    }

    pub fn handle_event(&mut self, core: &mut Core, key: LinkKey, event: &Event) {
        let Some(link) = self.all.get_mut(&key) else { return };
        let unblocked = link.wire.note(event);
        if self.spread.is_on {
            self.queue(core, key);
        } else if !link.is_queued {
            self.read_link(core, key);
            if unblocked {
                self.write_link(core, key);
            }
        }
    }

    pub fn resume(&mut self, core: &mut Core, key: LinkKey) {
        if self.all.get_mut(&key).is_some_and(|link| std::mem::take(&mut link.is_queued)) {
            self.read_link(core, key);
            self.write_link(core, key);
        }
    }

    /// The node has gained something to send.
    pub fn link_wanted(&mut self, core: &mut Core, key: LinkKey) {
        if self.spread.is_on { self.queue(core, key) } else { self.write_link(core, key) }
    }

    pub fn follow_read(&mut self, core: &mut Core, key: LinkKey, outcome: io::Result<()>) {
        match outcome {
            // A goodbye that came just before the end explains it better, and is an event by now.
            Err(_) if core.node.link_report(key).closing => {}
            Err(error) => self.drop_link(core, key, &tls::explain(&error), false),
            Ok(()) if self.all.get(&key).is_some_and(|link| link.wire.is_readable()) => {
                self.queue(core, key)
            }
            Ok(()) => {}
        }
    }

    pub fn follow_write(&mut self, core: &mut Core, key: LinkKey, has_more: io::Result<bool>) {
        match has_more {
            Ok(true) => self.queue(core, key),
            Ok(false) => {}
            Err(error) => {
                debug!("a link cannot be written to: {error}");
                if let Some(link) = self.all.get_mut(&key) {
                    link.wire.read_to_the_end();
                }
                self.queue(core, key);
            }
        }
    }

    pub fn link_up(&mut self, core: &mut Core, key: LinkKey) {
        let LinkReport { peer, is_lane, .. } = core.node.link_report(key);
        let (Some(link), Some(peer)) = (self.all.get_mut(&key), peer) else { return };
        if !is_lane {
            link.up_since = Some(core.now);
            info!(%peer, remote = %link.remote, "link up");
        } else if is_too_many_for_a_lane(&link.wire.socket) {
            core.node.close_link(key, LinkError::Limit("open files for lanes"), core.now);
        }
    }

    pub fn ask_for_lanes(&self, key: LinkKey, count: usize) {
        if let Some(dialled) = self.all.get(&key).and_then(|link| link.dialled.as_ref()) {
            dialled.lanes.send_replace(count);
        }
    }

    /// The node has closed the link. Its last frames get one chance to leave.
    pub fn link_closing(&mut self, core: &mut Core, key: LinkKey, error: &LinkError) {
        while self.write_batch(core, key).unwrap_or(false) {}
        if let (LinkError::Duplicate(node), false) = (error, core.node.is_persons(key)) {
            self.note_duplicate(core, key, node);
        }
        self.drop_link(core, key, &error.to_string(), error.is_handover());
    }

    fn note_duplicate(&mut self, core: &Core, refused: LinkKey, node: &NodeId) {
        let linked = core.node.link_to(node).and_then(|key| self.all.get(&key));
        if let (Some(linked), Some(refused)) = (linked, self.all.get(&refused))
            && self.duplicates.note(node, linked.remote.ip(), refused.remote.ip(), core.now)
        {
            core.shared.changed.notify_one();
        }
    }

    fn read_link(&mut self, core: &mut Core, key: LinkKey) {
        let Some(link) = self.all.get_mut(&key) else { return };
        let deliver = |bytes: &[u8]| core.node.receive(key, bytes, core.now);
        let outcome = link.wire.receive(&mut core.read_buffer, deliver);
        self.follow_read(core, key, outcome);
    }

    fn write_link(&mut self, core: &mut Core, key: LinkKey) {
        let has_more = self.write_batch(core, key);
        self.follow_write(core, key, has_more);
    }

    /// Returns whether the node may have more for this link, and the socket room for it.
    fn write_batch(&mut self, core: &mut Core, key: LinkKey) -> io::Result<bool> {
        let Some(link) = self.all.get_mut(&key) else { return Ok(false) };
        let Some(room) = link.wire.room()? else { return Ok(false) };
        self.write_buffer.clear();
        core.node.transmit(key, core.now, room, &mut self.write_buffer);
        link.wire.send(&self.write_buffer)
    }

    fn queue(&mut self, core: &mut Core, key: LinkKey) {
        if self.all.get_mut(&key).is_some_and(|link| !std::mem::replace(&mut link.is_queued, true))
        {
            core.unfinished.push(Source::Link(key));
        }
    }

    fn drop_link(&mut self, core: &mut Core, key: LinkKey, why: &str, is_handover: bool) {
        let Some(link) = self.all.remove(&key) else { return };
        let LinkReport { peer, is_lane, .. } = core.node.link_report(key);
        // People come and go, and that is no loss.
        let was_nodes = link.up_since.is_some() && !core.node.is_persons(key);
        core.node.remove_link(key, core.now);
        core.totals.count_ended_link(&link.wire.traffic, was_nodes);
        match peer.filter(|_| link.up_since.is_some()) {
            Some(peer) => info!(%peer, remote = %link.remote, "link down: {why}"),
            None if is_lane => debug!(remote = %link.remote, "lane closed: {why}"),
            None if link.dialled.is_none() && core.shared.refusals.allows() => {
                warn!(from = %link.remote, "link refused: {why}")
            }
            None => {}
        }
        if let Some(dialled) = link.dialled {
            let lasted = link.up_since.map(|since| core.now - since);
            let _ = dialled.ended.send(Ending { why: why.to_owned(), lasted, is_handover });
        }
    }
}
