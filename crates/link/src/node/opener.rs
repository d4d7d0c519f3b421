//! The end that opens a stream: it chooses the destination, and it alone finds new paths.
//!
//! The destination is chosen before the first byte leaves, so after any loss the opener knows whom
//! to ask. It changes only when that node, or an interior that forwarded nothing, refuses.

use std::time::Instant;

use selvedge_model::ids::{Address, NodeId};
use serde::{Deserialize, Serialize};

use super::end::{End, Side};
use super::link::Leg;
use super::routing::Path;
use super::{Node, StreamKey};
use crate::limits::{MAX_STREAMS, TICK, WAIT_FOR_CONNECTOR, WAIT_FOR_LINK};
use crate::wire::{Frame, Instance, Intent, Open};
use crate::{Caller, Reason};

#[derive(Debug)]
pub(super) struct Opener {
    /// The node that may have dialled a backend for this stream, and the counter that it was given.
    pub committed: Option<(Instance, u64)>,
    epoch: u64,
    /// A resume is out and its answer is not in.
    resuming: bool,
    /// Came from a bridge listener, so it ends when the address has none.
    pub bridged: bool,
    /// The one node that it may go to, if its opener has chosen.
    only: Option<NodeId>,
    refused_by: Vec<NodeId>,
    last_refusal: Option<Reason>,
    seeking_since: Instant,
    /// Routes lag behind a link that has just come up, so such a stream waits longer for them.
    waited_for_link: bool,
    not_before: Instant,
}

/// What a snapshot keeps of an [`Opener`].
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct OpenerRecord {
    committed: Option<(Instance, u64)>,
    epoch: u64,
    bridged: bool,
    only: Option<NodeId>,
}

impl Opener {
    pub fn record(&self) -> OpenerRecord {
        let Self { committed, epoch, bridged, only, .. } = self;
        OpenerRecord {
            committed: committed.clone(),
            epoch: *epoch,
            bridged: *bridged,
            only: only.clone(),
        }
    }

    /// Backends that refused it are asked again, which is safe: none of them took it.
    pub fn restored(
        OpenerRecord { committed, epoch, bridged, only }: OpenerRecord,
        now: Instant,
    ) -> Self {
        Self {
            committed,
            epoch,
            resuming: false,
            bridged,
            only,
            refused_by: Vec::new(),
            last_refusal: None,
            seeking_since: now,
            waited_for_link: true,
            not_before: now,
        }
    }

    pub fn is_resuming(&self) -> bool {
        self.resuming
    }
}

impl Node {
    /// Opens a stream to `address` for a listener's client. It may be written to at once.
    pub fn open(
        &mut self,
        address: &Address,
        caller: Caller,
        now: Instant,
    ) -> Result<StreamKey, Reason> {
        self.open_after(address, caller, self.settings.listens.contains(address), None, None, now)
    }

    /// As [`Node::open`], but to `server` or to nobody.
    pub fn open_to(
        &mut self,
        address: &Address,
        server: NodeId,
        now: Instant,
    ) -> Result<StreamKey, Reason> {
        self.open_after(address, Caller::default(), false, Some(server), None, now)
    }

    /// As [`Node::open`], for a caller in this process, whose stream needs no listener. `refusal`
    /// is what this node's own backends have just answered it, if it dialled them.
    pub fn open_unbridged(
        &mut self,
        address: &Address,
        caller: Caller,
        refusal: Option<Reason>,
        now: Instant,
    ) -> Result<StreamKey, Reason> {
        self.open_after(address, caller, false, None, refusal, now)
    }

    /// The neighbour by which a stream opened here leaves now, and the node that it goes to.
    pub fn way_of(&self, key: StreamKey) -> Option<(&NodeId, &NodeId)> {
        let end = &self.ends[key.0];
        let Side::Opener(Opener { committed: Some((server, _)), .. }) = &end.side else {
            return None;
        };
        Some((&self.links[end.leg?.link].peer.as_ref()?.node, &server.node))
    }

    fn open_after(
        &mut self,
        address: &Address,
        mut caller: Caller,
        bridged: bool,
        only: Option<NodeId>,
        own_refusal: Option<Reason>,
        now: Instant,
    ) -> Result<StreamKey, Reason> {
        self.settings.access.may_dial(&self.me.node, address).map_err(Reason::Denied)?;
        if self.ends.len() >= MAX_STREAMS || !self.follow(address) {
            return Err(Reason::Busy);
        }
        caller.addresses = caller.addresses.filter(|_| self.settings.access.shows_clients(address));
        let opener = Opener {
            committed: None,
            epoch: 0,
            resuming: false,
            bridged,
            only,
            refused_by: own_refusal.iter().map(|_| self.me.node.clone()).collect(),
            last_refusal: own_refusal,
            seeking_since: now,
            waited_for_link: false,
            not_before: now,
        };
        let key = self.ends.insert(End::new(address.clone(), Side::Opener(opener), caller));
        self.seek_destination(key, now);
        Ok(StreamKey(key))
    }

    pub(super) fn retry_waiting(&mut self, now: Instant) {
        for key in self.waiting.clone() {
            let end = &self.ends[key];
            if end.grace_until.is_some_and(|until| now >= until) {
                self.give_up(key, Reason::GraceExpired, now);
            } else if let (Side::Opener(opener), None) = (&end.side, end.leg)
                && now >= opener.not_before
            {
                match opener.committed.clone() {
                    Some((server, counter)) => self.resume(key, server, counter, now),
                    None => self.seek_destination(key, now),
                }
            }
        }
    }

    pub(super) fn path_accepted(&mut self, key: usize, received: u64, now: Instant) {
        let end = &mut self.ends[key];
        match &mut end.side {
            Side::Opener(opener) if opener.resuming || !end.accepted => opener.resuming = false,
            _ => return self.conclude(key, Reason::Reset, now),
        }
        end.accepted = true;
        self.path_found(key);
        self.send_more(key);
        self.acknowledged(key, received, now);
    }

    /// The opener's leg was closed for a reason other than a lost link.
    pub(super) fn attempt_refused(&mut self, key: usize, reason: Reason, now: Instant) {
        let end = &mut self.ends[key];
        let Side::Opener(opener) = &mut end.side else { return };
        if opener.resuming && reason.is_passing() {
            // This says nothing of what became of the first attempt.
            opener.not_before = now + TICK;
            return self.await_path(key, now);
        }
        let never_reached_backend =
            reason.is_passing() || reason.is_backend_refusal() || reason == Reason::NeverOpened;
        if end.accepted || !never_reached_backend {
            return self.conclude(key, reason, now);
        }
        let refuser = opener.committed.take().map(|(server, _)| server.node);
        if std::mem::take(&mut opener.resuming) {
            (opener.seeking_since, opener.waited_for_link) = (now, true);
        }
        end.grace_until = None;
        if reason.is_passing() && now >= opener.seeking_since + WAIT_FOR_LINK {
            self.conclude(key, reason, now);
        } else if reason.is_passing() {
            opener.not_before = now + TICK;
            self.keep_seeking(key, now);
        } else {
            if reason.is_backend_refusal() {
                opener.refused_by.extend(refuser);
                opener.last_refusal = Some(reason);
            }
            self.seek_destination(key, now);
        }
    }

    fn seek_destination(&mut self, key: usize, now: Instant) {
        let address = self.ends[key].address.clone();
        let mut paths = self.paths(&address);
        if let Side::Opener(Opener { only: Some(only), .. }) = &self.ends[key].side {
            paths.retain(|path| path.server.node == *only);
        }
        let mut reason = if paths.is_empty() { self.why_unrouted(&address) } else { Reason::Busy };
        let Side::Opener(opener) = &self.ends[key].side else { return };
        paths.retain(|path| !opener.refused_by.contains(&path.server.node));
        if let (Some(refusal), true) = (opener.last_refusal, paths.is_empty()) {
            return self.conclude(key, refusal, now);
        }
        paths.retain(|path| self.has_room(path.link));
        let Side::Opener(opener) = &mut self.ends[key].side else { return };
        if let Some(path) = self.routing.nearest_in_turn(&address, paths) {
            self.last_counter += 1;
            opener.committed = Some((path.server.clone(), self.last_counter));
            self.path_found(key);
            return self.send_open(key, path, self.last_counter, Intent::Dial, now);
        }
        opener.waited_for_link |= reason == Reason::NoLink && self.links_by_peer.is_empty();
        let patient = opener.waited_for_link || reason == Reason::NoLink;
        let wait = match patient || self.routing.outages.may_return(&address, now) {
            true => WAIT_FOR_LINK,
            false => WAIT_FOR_CONNECTOR,
        };
        if now < opener.seeking_since + wait {
            return self.keep_seeking(key, now);
        }
        if reason == Reason::NoLink && !self.links_by_peer.is_empty() {
            reason = Reason::NoRoute;
        }
        self.conclude(key, reason, now);
    }

    pub(super) fn keep_seeking(&mut self, key: usize, now: Instant) {
        self.waiting.insert(key);
        self.timers.wake_by(now + TICK);
    }

    fn resume(&mut self, key: usize, server: Instance, counter: u64, now: Instant) {
        let address = self.ends[key].address.clone();
        self.follow(&address);
        let is_usable = |path: &Path| path.server.node == server.node && self.has_room(path.link);
        let Some(path) = self.paths(&address).into_iter().find(is_usable) else { return };
        let end = &mut self.ends[key];
        let Side::Opener(opener) = &mut end.side else { return };
        opener.resuming = true;
        opener.epoch += 1;
        let intent = Intent::Resume { epoch: opener.epoch, received: end.inbound.report() };
        self.send_open(key, Path { server, ..path }, counter, intent, now);
    }

    fn send_open(&mut self, key: usize, path: Path, counter: u64, intent: Intent, now: Instant) {
        let address = self.ends[key].address.clone();
        let stamp = match self.settings.access.may_dial(&self.me.node, &address) {
            Ok(stamp) => stamp,
            Err(denial) => return self.conclude(key, Reason::Denied(denial), now),
        };
        let share = match self.share_for(&address, &stamp, intent, self.ends[key].is_flow(), now) {
            Ok(share) => share,
            Err(reason) => return self.attempt_refused(key, reason, now),
        };
        let crossed = if self.is_interior() { vec![self.me.node.clone()] } else { Vec::new() };
        let open = Open {
            intent,
            opener: self.me.clone(),
            counter,
            address,
            server: path.server,
            stamp,
            path: crossed,
            caller: Caller {
                addresses: self.ends[key].caller.addresses.filter(|_| intent == Intent::Dial),
                ..self.ends[key].caller
            },
            tail: Vec::new(),
        };
        let leg = Leg { link: path.link, channel: self.links[path.link].next_channel() };
        self.send_control(leg.link, &Frame::Open { channel: leg.channel, open });
        self.attach(key, leg, share, intent != Intent::Dial, now);
    }
}
