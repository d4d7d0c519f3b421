//! Links coming up, receiving and going down.

use std::time::{Duration, Instant};

use selvedge_model::ids::NodeId;
use selvedge_model::policy::Role;

use super::lanes::{IS_LANE, TAKES_LANES};
use super::link::{Leg, Link};
use super::{Event, LinkKey, Node};
use crate::limits::{MAX_CONTROL_BACKLOG, MAX_LANE_BACKLOG, MAX_LINKS_PER_PEER};
use crate::wire::{Frame, Hello, Piece, VERSION};
use crate::{Certified, LinkError, Reason};

/// How a connection whose TLS handshake is done came about.
#[derive(Clone, Copy, Debug)]
pub enum LinkSetup {
    /// Each of a node's connectors has a number of its own.
    Dialled { connector: u16, cost: u16 },
    /// Dialled for an [`Event::LanesWanted`] of this connector's link.
    Lane { connector: u16 },
    /// On the port for peers of this role.
    Accepted(Role),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkReport {
    /// Known once the link is up.
    pub peer: Option<NodeId>,
    pub peer_role: Role,
    pub suspect: bool,
    /// An [`Event::LinkClosing`] is on its way.
    pub closing: bool,
    pub round_trip: Option<Duration>,
    /// Those on its lanes included.
    pub streams: usize,
    pub is_lane: bool,
}

impl Node {
    pub fn add_link(&mut self, setup: LinkSetup, certified: Certified, now: Instant) -> LinkKey {
        let (dialled, peer_role, connector, cost) = match setup {
            LinkSetup::Dialled { connector, cost } => {
                (true, Role::Interior, connector, cost.max(1))
            }
            LinkSetup::Lane { connector } => (true, Role::Interior, connector, 1),
            LinkSetup::Accepted(role) => (false, role, 0, 0),
        };
        let mut link =
            Link::new(dialled, peer_role, self.settings.role, self.settings.max_age, now);
        certified.visitor.iter().for_each(|it| self.visits.look_out_for(it.person.until));
        (link.certified, link.connector, link.cost) = (Some(certified), connector, cost);
        link.is_lane = matches!(setup, LinkSetup::Lane { .. });
        self.timers.wake_by(link.liveness.deadline());
        let key = self.links.insert(link);
        if dialled {
            self.say_hello(key);
        }
        LinkKey(key)
    }

    /// Gives the node bytes from a link. Call it with none when only part of a TLS record has
    /// come: on a slow link that is the proof of life.
    pub fn receive(&mut self, LinkKey(key): LinkKey, mut bytes: &[u8], now: Instant) {
        self.count_traffic(key, bytes.len());
        let link = &mut self.links[key];
        let most_backlog = if link.is_lane { MAX_LANE_BACKLOG } else { MAX_CONTROL_BACKLOG };
        // Dribbling bytes must not keep a link that never says hello.
        if link.peer.is_some() && link.liveness.hear(now) {
            self.timers.wake_by(link.liveness.deadline());
            self.link_cost_changed(key);
        }
        while !self.links[key].closing {
            let outcome = match self.links[key].decoder.next(&mut bytes) {
                Ok(None) => return,
                Ok(Some(piece)) => self.handle(key, piece, now),
                Err(malformed) => Err(malformed.into()),
            };
            if let Err(error) = outcome {
                self.close_link(LinkKey(key), error, now);
            } else if self.links[key].is_live() && self.links[key].control.len() > most_backlog {
                self.close_link(LinkKey(key), LinkError::Limit("unread control frames"), now);
            }
        }
    }

    /// Ends a link from this side, telling the peer why. Its streams look for another path.
    pub fn close_link(&mut self, LinkKey(key): LinkKey, error: LinkError, now: Instant) {
        if !self.links[key].is_live() {
            return;
        }
        let is_peers_goodbye = matches!(error, LinkError::Goodbye(_));
        if is_peers_goodbye {
            self.let_lanes_finish(key, now);
        }
        self.tear_down(key, now);
        if !is_peers_goodbye {
            self.links[key].push(&Frame::Goodbye(error.to_string()));
        }
        self.events.push_back(Event::LinkClosing(LinkKey(key), error));
    }

    /// The link's socket is gone.
    pub fn remove_link(&mut self, key: LinkKey, now: Instant) {
        if self.links[key.0].is_live() {
            self.tear_down(key.0, now);
        }
        self.links.remove(key.0);
        self.events.retain(|event| match event {
            Event::LinkUp(link) | Event::LinkClosing(link, _) | Event::LanesWanted(link, _) => {
                *link != key
            }
            Event::Incoming(..) | Event::Stream(_) => true,
        });
    }

    pub fn link_report(&self, key: LinkKey) -> LinkReport {
        let link = &self.links[key.0];
        LinkReport {
            peer: link.peer.as_ref().map(|peer| peer.node.clone()),
            peer_role: link.peer_role,
            closing: link.closing,
            suspect: link.liveness.is_suspect(),
            round_trip: link.liveness.round_trip(),
            streams: self.streams_of(key.0),
            is_lane: link.is_lane,
        }
    }

    /// One of the links that are up to `peer`.
    pub fn link_to(&self, peer: &NodeId) -> Option<LinkKey> {
        self.links_by_peer.get(peer)?.first().copied().map(LinkKey)
    }

    pub(super) fn live_links(&self) -> Vec<usize> {
        self.links.iter().filter(|(_, link)| link.is_live()).map(|(key, _)| key).collect()
    }

    fn handle(&mut self, key: usize, piece: Piece<'_>, now: Instant) -> Result<(), LinkError> {
        let leg = |channel| Leg { link: key, channel };
        let greeted = self.links[key].peer.is_some();
        let frame = match piece {
            Piece::Frame(Frame::Goodbye(text)) => return Err(LinkError::Goodbye(text)),
            Piece::Frame(Frame::Hello(hello))
                if !greeted && !self.challenges.contains_key(&key) =>
            {
                return self.greet(key, hello, now);
            }
            _ if !greeted => return Err(LinkError::Violation("a frame came before the hello")),
            Piece::Data { channel, bytes } => return self.receive_data(leg(channel), bytes, now),
            Piece::Frame(frame) => frame,
        };
        match frame {
            Frame::Hello(_) | Frame::Goodbye(_) => {
                return Err(LinkError::Violation("a second hello"));
            }
            Frame::Ping(token) => {
                self.links[key].pong_due = Some(token);
                self.links[key].liveness.answered_ping(now);
                self.list_writable(key);
            }
            Frame::Pong(token) => self.links[key].liveness.pong(token, now),
            Frame::Offer(address, on) => self.receive_offer(key, address, on)?,
            Frame::Want(address, on) => self.receive_want(key, address, on)?,
            Frame::Route(address, answer) => self.receive_route(key, &address, answer)?,
            Frame::Page(page) => self.receive_page(key, page)?,
            Frame::Open { channel, open } => self.receive_open(leg(channel), open, now)?,
            Frame::Accept { channel, received } => self.receive_accept(leg(channel), received, now),
            Frame::Finish { channel } => self.receive_finish(leg(channel), now)?,
            Frame::Credit { channel, bytes } => {
                self.receive_credit(leg(channel), bytes as usize, now)
            }
            Frame::Release { channel, bytes } => {
                self.receive_release(leg(channel), bytes as usize)?
            }
            Frame::Ack { channel, received } => self.receive_ack(leg(channel), received, now),
            Frame::Close { channel, reason } => self.drop_leg(leg(channel), reason, now),
            Frame::Leave { channel } => self.receive_leave(leg(channel), now)?,
            Frame::Left { channel, ticket } => self.receive_left(leg(channel), ticket, now)?,
            Frame::Enter { channel, ticket } => self.receive_enter(leg(channel), ticket, now)?,
        }
        Ok(())
    }

    fn say_hello(&mut self, key: usize) {
        let hello = Hello {
            version: VERSION,
            features: vec![if self.links[key].is_lane { IS_LANE } else { TAKES_LANES }.into()],
            sender: self.me.clone(),
            role: self.settings.role,
            connector: self.links[key].connector,
            cost: self.links[key].cost,
            max_age_millis: u32::try_from(self.settings.max_age.as_millis()).unwrap_or(u32::MAX),
        };
        self.send_control(key, &Frame::Hello(hello));
    }

    fn greet(&mut self, key: usize, hello: Hello, now: Instant) -> Result<(), LinkError> {
        self.check_hello(key, &hello)?;
        let (link, is_lane) = (&mut self.links[key], hello.features.iter().any(|it| it == IS_LANE));
        if link.dialled && link.is_lane != is_lane {
            return Err(LinkError::NoMain);
        } else if is_lane {
            link.is_lane = true;
            return self.bring_up_lane(key, hello, now);
        }
        let unopposed = match link.dialled {
            true => Some(hello),
            false => self.challenge_other_runs(key, hello, now),
        };
        unopposed.map_or(Ok(()), |hello| self.bring_up(key, hello, now))
    }

    fn check_hello(&self, key: usize, hello: &Hello) -> Result<(), LinkError> {
        let link = &self.links[key];
        if hello.version == 0 {
            return Err(LinkError::Violation("there is no version 0"));
        }
        if let Some(certified) = &link.certified {
            self.settings.access.may_link(
                &hello.sender.node,
                link.peer_role,
                certified,
                self.visits.date,
            )?;
        }
        if hello.role != link.peer_role || !(link.dialled || self.is_interior()) {
            return Err(LinkError::WrongPort);
        }
        if hello.sender.node == self.me.node {
            return Err(LinkError::OwnId);
        }
        Ok(())
    }

    pub(super) fn bring_up(
        &mut self,
        key: usize,
        hello: Hello,
        now: Instant,
    ) -> Result<(), LinkError> {
        // The policy may have changed while the hello waited.
        self.check_hello(key, &hello)?;
        self.check_room_for_visitor(key)?;
        let link = &self.links[key];
        let (peer, dialled) = (hello.sender.clone(), link.dialled);
        let connector = if dialled { link.connector } else { hello.connector };
        let mut rivals = self.links_by_peer.get(&peer.node).cloned().unwrap_or_default();
        rivals.retain(|other| {
            let other = &self.links[*other];
            other.peer.as_ref() != Some(&peer)
                || (other.dialled, other.connector) == (dialled, connector)
        });
        // A hello that the network held up may come from a run that has since been replaced.
        if rivals.iter().any(|other| self.links[*other].liveness.born() > link.liveness.born()) {
            return Err(LinkError::Replaced);
        }
        for other in rivals {
            self.close_link(LinkKey(other), LinkError::Replaced, now);
        }
        let siblings = self.links_by_peer.entry(peer.node.clone()).or_default();
        if siblings.len() >= MAX_LINKS_PER_PEER {
            return Err(LinkError::Limit("links between two routers"));
        }
        siblings.push(key);
        self.links[key].lanes.are_ours =
            dialled && hello.features.iter().any(|it| it == TAKES_LANES);
        self.meet(key, &hello, now);
        self.start_routing_over(key);
        self.end_streams_of_earlier_runs(&peer, now);
        self.events.push_back(Event::LinkUp(LinkKey(key)));
        Ok(())
    }

    /// Takes the peer's hello, and answers it if this side has not spoken.
    pub(super) fn meet(&mut self, key: usize, hello: &Hello, now: Instant) {
        let link = &mut self.links[key];
        link.peer = Some(hello.sender.clone());
        link.ping_due = true;
        link.liveness.hear(now);
        link.liveness.learn_peer_max_age(Duration::from_millis(hello.max_age_millis.into()));
        self.timers.wake_by(link.liveness.deadline());
        if !link.dialled {
            (link.connector, link.cost) = (hello.connector, hello.cost.max(1));
            self.say_hello(key);
        }
        self.list_writable(key);
    }

    fn tear_down(&mut self, key: usize, now: Instant) {
        self.links[key].closing = true;
        self.challenges.remove(&key);
        let Some(peer) = self.links[key].peer.clone() else { return };
        if let Some(siblings) = self.links_by_peer.get_mut(&peer.node) {
            siblings.retain(|other| *other != key);
            if siblings.is_empty() {
                self.links_by_peer.remove(&peer.node);
            }
        }
        self.stop_routing_over(key);
        for channel in self.links[key].channel_numbers() {
            let leg = Leg { link: key, channel };
            self.note_orphan(leg, &peer);
            self.drop_leg(leg, Reason::Broken, now);
        }
        self.part_from_lanes(key, now);
    }
}
