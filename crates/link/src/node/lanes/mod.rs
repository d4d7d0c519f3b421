//! Lanes: further connections of one link, so that a lost packet or a download holds up few streams.
//!
//! A lane is a [`Link`] that knows no routes and on which no stream is opened. Streams begin on the
//! main connection, and the link's dialler moves those that would fare better elsewhere.

mod activity;
mod moves;
mod placement;
mod review;

use std::time::Instant;

pub(super) use self::activity::Activity;
pub(super) use self::moves::Move;

use self::moves::Tickets;
use self::review::Requests;
use super::link::Link;
use super::{Event, LinkKey, Node};
use crate::LinkError;
use crate::limits::{CONTROL_BACKLOG, LANE_OUTLIVES_LINK, MAX_LANES};
use crate::wire::{Hello, Instance};

/// In a hello: its sender takes lanes.
pub(super) const TAKES_LANES: &str = "lanes";
/// In a hello: this connection is a lane of the link with the same connector number.
pub(super) const IS_LANE: &str = "lane";

/// What a link's main connection keeps of its lanes.
#[derive(Debug, Default)]
pub(super) struct Lanes {
    pub keys: Vec<usize>,
    /// This router dialled the link, and the peer takes lanes.
    pub are_ours: bool,
    requests: Requests,
    tickets: Tickets,
}

#[derive(Debug)]
pub(super) struct Lane {
    pub main: usize,
    /// When it was last of use, and when it last had any stream.
    used_at: Instant,
    occupied_at: Instant,
}

impl Node {
    /// The main connection of the link that `key` is, or is a lane of.
    pub fn main_of(&self, key: LinkKey) -> LinkKey {
        self.links[key.0].lane.as_ref().map_or(key, |lane| LinkKey(lane.main))
    }

    /// All connections of the link that `key` belongs to, the main one first.
    pub(super) fn connections(&self, key: usize) -> impl Iterator<Item = &Link> {
        let main = &self.links[self.main_of(LinkKey(key)).0];
        [main].into_iter().chain(main.lanes.keys.iter().map(|lane| &self.links[*lane]))
    }

    /// Those on this connection and, if it is a main one, on its lanes.
    pub(super) fn streams_of(&self, key: usize) -> usize {
        let keys = [&key].into_iter().chain(&self.links[key].lanes.keys);
        keys.map(|key| self.links[*key].channels.len()).sum()
    }

    /// The growth of all windows on a link. Its lanes share one budget.
    pub(super) fn spent_on(&self, key: usize) -> usize {
        self.connections(key).map(|link| link.spent).sum()
    }

    /// Lanes fill the queue that the main connection's pings wait in.
    pub(super) fn count_traffic(&mut self, key: usize, bytes: usize) {
        self.links[key].liveness.count_traffic(bytes);
        if let Some(Lane { main, .. }) = self.links[key].lane {
            self.links[main].liveness.count_traffic(bytes);
        }
    }

    pub(super) fn has_room(&self, key: usize) -> bool {
        let link = &self.links[key];
        self.streams_of(key) < link.stream_limit && link.control.len() < CONTROL_BACKLOG
    }

    pub(super) fn bring_up_lane(
        &mut self,
        key: usize,
        hello: Hello,
        now: Instant,
    ) -> Result<(), LinkError> {
        self.check_room_for_visitor(key)?;
        let main = self.main_for(key, &hello.sender, hello.connector).ok_or(LinkError::NoMain)?;
        let links = self.links_by_peer.get(&hello.sender.node).into_iter().flatten();
        if links.map(|link| self.links[*link].lanes.keys.len()).sum::<usize>() >= MAX_LANES {
            return Err(LinkError::Limit("lanes between two routers"));
        }
        self.links[main].lanes.keys.push(key);
        self.links[key].lane = Some(Lane { main, used_at: now, occupied_at: now });
        self.meet(key, &hello, now);
        self.review_lanes_soon(main, now);
        self.events.push_back(Event::LinkUp(LinkKey(key)));
        Ok(())
    }

    /// A lane must prove the same key as its link, or it could take over another's streams.
    fn main_for(&self, key: usize, peer: &Instance, connector: u16) -> Option<usize> {
        let lane = &self.links[key];
        let is_main = |link: &Link| {
            (link.dialled, link.connector, link.peer_role)
                == (lane.dialled, connector, lane.peer_role)
                && link.peer.as_ref() == Some(peer)
                && link
                    .certified
                    .as_ref()
                    .zip(lane.certified.as_ref())
                    .is_some_and(|(a, b)| a.is_same_as(b))
        };
        self.links_by_peer.get(&peer.node)?.iter().copied().find(|it| is_main(&self.links[*it]))
    }

    /// Parts a connection that is going from its link, or ends its lanes with it.
    pub(super) fn part_from_lanes(&mut self, key: usize, now: Instant) {
        if let Some(lane) = self.links[key].lane.take() {
            self.links[lane.main].lanes.keys.retain(|other| *other != key);
        }
        for lane in self.links[key].lanes.keys.clone() {
            self.close_link(LinkKey(lane), LinkError::Retired, now);
        }
    }

    /// A goodbye may overtake the closes that say why the streams on lanes have ended.
    pub(super) fn let_lanes_finish(&mut self, main: usize, now: Instant) {
        for key in std::mem::take(&mut self.links[main].lanes.keys) {
            let link = &mut self.links[key];
            (link.lane, link.finishes_by) = (None, Some(now + LANE_OUTLIVES_LINK));
            self.timers.wake_by(now + LANE_OUTLIVES_LINK);
        }
    }

    /// A lane that is silent while its link is not has lost its own way, as when a NAT forgets it.
    pub(super) fn is_lost_lane(&self, key: usize, now: Instant) -> bool {
        let Link { lane, liveness, finishes_by, .. } = &self.links[key];
        finishes_by.is_some_and(|at| now >= at)
            || lane
                .as_ref()
                .is_some_and(|it| liveness.is_outlived_by(&self.links[it.main].liveness))
    }
}
