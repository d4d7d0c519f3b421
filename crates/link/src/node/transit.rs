//! Opens as they arrive: judged, stamped, and forwarded by an interior or taken by their server.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Instant;

use selvedge_model::ids::Address;
use selvedge_model::policy::{Role, Stamp};

use super::end::Side;
use super::link::{Channel, Leg, Partner};
use super::shares::{Charge, ShareKey};
use super::visits::may_dial_over;
use super::{LOOP_IN, LOOP_OUT, Node};
use crate::limits::{MAX_EDGE_LINK_STREAMS, MAX_HOPS, SUSPECT_COST};
use crate::wire::{Frame, Instance, Intent, Open};
use crate::{Caller, ClientAddresses, LinkError, Reason};

/// An interior's record of a stream that crosses it.
#[derive(Debug)]
pub(super) struct Transit {
    pub opener: Instance,
    pub address: Address,
    pub server: Instance,
    /// This router was the first interior, and so is the one that judges the opener.
    pub stamped_here: bool,
    pub accepted: bool,
}

/// The servers that still wait for a neighbour whose link was lost.
#[derive(Debug)]
pub(super) struct Orphans {
    boot: u64,
    servers: BTreeMap<Instance, Address>,
    /// Has been through one expiry sweep, and goes at the next.
    pub fading: bool,
}

impl Node {
    pub(super) fn receive_open(
        &mut self,
        leg: Leg,
        open: Open,
        now: Instant,
    ) -> Result<(), LinkError> {
        let link = &self.links[leg.link];
        link.check_peer_may_use(leg.channel)?;
        if link.is_lane {
            return Err(LinkError::Violation("an open on a lane"));
        }
        let visit = self.visit_by(leg.link, &open);
        let admitted = self.admit(leg, open, now);
        if let Err(reason) = admitted {
            self.send_control(leg.link, &Frame::Close { channel: leg.channel, reason });
        }
        if let Some(visit) = visit {
            self.begin_visit(leg, visit, admitted);
        }
        Ok(())
    }

    /// Remembers whom to tell if `peer`, whose link is going, comes back as a new run.
    pub(super) fn note_orphan(&mut self, leg: Leg, peer: &Instance) {
        let Some(Partner::Leg(next)) = self.channel(leg).map(|channel| channel.partner) else {
            return;
        };
        let transit = self.links[next.link]
            .channels
            .get(&next.channel)
            .and_then(|channel| channel.transit.as_ref());
        if let Some(transit) = transit.filter(|transit| transit.opener == *peer) {
            let none = || Orphans { boot: peer.boot, servers: BTreeMap::new(), fading: false };
            let orphans = self.orphans.entry(peer.node.clone()).or_insert_with(none);
            orphans.fading = false;
            orphans.servers.insert(transit.server.clone(), transit.address.clone());
        }
    }

    pub(super) fn end_streams_of_earlier_runs(&mut self, peer: &Instance, now: Instant) {
        for key in self.waiting.clone() {
            if let Side::Acceptor(acceptor) = &self.ends[key].side
                && acceptor.id.0.node == peer.node
                && acceptor.id.0.boot != peer.boot
            {
                self.give_up(key, Reason::Restarted, now);
            }
        }
        let Some(orphans) =
            self.orphans.remove(&peer.node).filter(|orphans| orphans.boot != peer.boot)
        else {
            return;
        };
        for (server, address) in orphans.servers {
            let opener = Instance { node: peer.node.clone(), boot: orphans.boot };
            let (intent, stamp) = (Intent::Abandon, Stamp::default());
            // With no path to the server, its grace period ends those streams instead.
            let _ = self.forward(Open {
                intent,
                opener,
                counter: 0,
                address,
                server,
                stamp,
                path: Vec::new(),
                caller: Caller::default(),
                tail: Vec::new(),
            });
        }
    }

    /// On an interior, the share of the tenant that pays for a stream, if it has room for it.
    pub(super) fn share_for(
        &mut self,
        address: &Address,
        stamp: &Stamp,
        intent: Intent,
        is_flow: bool,
        now: Instant,
    ) -> Result<Option<ShareKey>, Reason> {
        let access = &self.settings.access;
        let is_charged = self.is_interior() && intent != Intent::Abandon;
        let tenant = access.payer(address, stamp).filter(|_| is_charged);
        tenant
            .map(|it| self.shares.admit(it, &self.settings, intent == Intent::Dial, is_flow, now))
            .transpose()
    }

    fn admit(&mut self, leg: Leg, mut open: Open, now: Instant) -> Result<(), Reason> {
        let link = &self.links[leg.link];
        let edge = link.peer.as_ref().filter(|_| link.peer_role == Role::Edge);
        // A person is judged again with its link, which holds its certificate.
        let stamped_here = edge.is_some() && link.visitor().is_none();
        if let Some(edge) = edge {
            let stamp = may_dial_over(&self.settings.access, link, &open.address, self.visits.date);
            open.stamp = stamp.map_err(Reason::Denied)?;
            open.opener = edge.clone();
            // What this interior cannot read, it cannot vouch for.
            (open.path, open.tail) = (Vec::new(), Vec::new());
            // A node's word for its client is taken. A person is where its link comes from.
            let of_person = link.visitor().map(|it| ClientAddresses {
                source: (it.from, 0).into(),
                destination: (Ipv4Addr::UNSPECIFIED, 0).into(),
            });
            let is_shown =
                open.intent == Intent::Dial && self.settings.access.shows_clients(&open.address);
            open.caller.addresses = of_person.or(open.caller.addresses).filter(|_| is_shown);
            let links = self.links_by_peer.get(&edge.node).into_iter().flatten();
            let streams: usize = links.map(|link| self.streams_of(*link)).sum();
            if open.intent == Intent::Abandon {
                return Err(Reason::Reset);
            } else if streams >= MAX_EDGE_LINK_STREAMS {
                return Err(Reason::Busy);
            }
        }
        if !self.has_room(leg.link) {
            return Err(Reason::Busy);
        }
        let is_flow = !open.caller.protocol.is_tcp();
        // A stream from this node to itself was admitted as it left.
        let share = match leg.link {
            LOOP_IN => {
                self.channel(Leg { link: LOOP_OUT, ..leg }).and_then(|it| Some(it.charge?.share))
            }
            _ => self.share_for(&open.address, &open.stamp, open.intent, is_flow, now)?,
        };
        if open.server.node == self.me.node {
            return self.arrive(leg, open, stamped_here, share, now);
        } else if !self.is_interior() {
            return Err(Reason::NoRoute);
        }

        let (opener, address, server) =
            (open.opener.clone(), open.address.clone(), open.server.clone());
        let intent = open.intent;
        let next = self.forward(open)?;
        if intent != Intent::Abandon {
            let held = (intent != Intent::Dial).then_some(0);
            let transit =
                Some(Box::new(Transit { opener, address, server, stamped_here, accepted: false }));
            let channel = |partner, is_counted| Channel {
                charge: share.map(|share| Charge::new(share, is_counted, false, is_flow)),
                is_flow,
                ..Channel::new(Partner::Leg(partner), held, now)
            };
            self.add_leg(leg, channel(next, true), now);
            self.add_leg(next, Channel { transit, ..channel(leg, false) }, now);
        }
        Ok(())
    }

    /// Sends `open` one hop on, never to an interior that it has already crossed.
    fn forward(&mut self, mut open: Open) -> Result<Leg, Reason> {
        if open.path.len() >= MAX_HOPS || open.path.contains(&self.me.node) {
            return Err(Reason::NoRoute);
        }
        let unvisited = |link: &super::Link| {
            link.peer.as_ref().is_some_and(|peer| !open.path.contains(&peer.node))
        };
        let mut paths = self.paths(&open.address);
        paths.retain(|path| path.server.node == open.server.node);
        // If the only sound way leads back, the last hop has yet to hear of it. A stream sent down
        // a suspect link now would stay there until the link died.
        if paths.first().is_some_and(|best| best.cost < SUSPECT_COST) {
            paths.retain(|path| path.cost < SUSPECT_COST);
        }
        let mut links = paths.iter().map(|path| path.link);
        let link = links.find(|link| unvisited(&self.links[*link])).ok_or(Reason::NoRoute)?;
        if !self.has_room(link) {
            return Err(Reason::Busy);
        }
        open.path.push(self.me.node.clone());
        let channel = self.links[link].next_channel();
        self.send_control(link, &Frame::Open { channel, open });
        Ok(Leg { link, channel })
    }
}
