//! The dialler's regular look at a link's streams: it asks for lanes, fills them and gives them up.

use std::time::{Duration, Instant};

use super::Move;
use super::placement::{Load, lanes_wanted, moves};
use crate::LinkError;
use crate::limits::{
    DELAY_REMEMBERED, FAR, LANE_EMPTY_FOR, LANE_IDLE_FOR, LANE_REVIEW, LONGEST_LANE_PAUSE,
    MOVES_PER_REVIEW,
};
use crate::node::link::Leg;
use crate::node::{Event, LinkKey, Node};

/// When lanes were last asked for. A hub or a firewall that refuses them is asked ever more seldom.
#[derive(Debug, Default)]
pub(super) struct Requests(Option<Request>);

#[derive(Clone, Copy, Debug)]
struct Request {
    at: Instant,
    lanes_then: usize,
    pause: Duration,
}

impl Requests {
    /// Starts afresh once a request has brought lanes that last.
    fn note_lanes(&mut self, lanes: usize, now: Instant) {
        self.0.take_if(|last| lanes > last.lanes_then && now >= last.at + LANE_IDLE_FOR / 2);
    }

    fn allow(&mut self, lanes: usize, now: Instant) -> bool {
        let pause = match self.0 {
            Some(last) if now < last.at + last.pause => return false,
            Some(last) if lanes <= last.lanes_then && now < last.at + 2 * LONGEST_LANE_PAUSE => {
                (2 * last.pause).min(LONGEST_LANE_PAUSE)
            }
            _ => LANE_REVIEW,
        };
        self.0 = Some(Request { at: now, lanes_then: lanes, pause });
        true
    }
}

impl Node {
    /// `bytes` have crossed `leg`, in either direction.
    pub(in crate::node) fn note_activity(&mut self, leg: Leg, bytes: usize, now: Instant) {
        let link = &mut self.links[leg.link];
        if (link.lanes.are_ours || link.dialled && link.lane.is_some())
            && link.channels.get_mut(&leg.channel).is_some_and(|it| it.activity.note(bytes))
        {
            link.active.push(leg.channel);
            self.timers.review_lanes_soon(now);
        }
    }

    pub(super) fn review_lanes_soon(&mut self, main: usize, now: Instant) {
        if self.links[main].lanes.are_ours {
            self.timers.review_lanes_soon(now);
        }
    }

    pub(in crate::node) fn review_lanes(&mut self, now: Instant) {
        for main in self.live_links() {
            self.expire_tickets(main, now);
            if self.links[main].lanes.are_ours {
                self.review(main, now);
            }
        }
    }

    fn review(&mut self, main: usize, now: Instant) {
        let places: Vec<_> = [main].iter().chain(&self.links[main].lanes.keys).copied().collect();
        let active: usize = self.connections(main).map(|link| link.active.len()).sum();
        if active > 0 || places.len() > 1 {
            self.timers.review_lanes_soon(now);
        }
        let is_late = |link: &crate::node::Link| link.liveness.was_late(DELAY_REMEMBERED, now);
        // Without delays, or with nothing to hold up, one connection is best: it shares writes.
        let is_contended = active > 1 && self.connections(main).any(is_late);
        let is_far = self.links[main].liveness.base_round_trip() >= FAR;
        let (legs, loads) = self.take_loads(&places);
        self.links[main].lanes.requests.note_lanes(places.len() - 1, now);
        if is_contended {
            let missing = lanes_wanted(&loads, is_far).saturating_sub(places.len() - 1);
            if missing > 0 && self.links[main].lanes.requests.allow(places.len() - 1, now) {
                self.events.push_back(Event::LanesWanted(LinkKey(main), missing));
            }
            for (index, to) in
                moves(&loads, places.len(), is_far).into_iter().take(MOVES_PER_REVIEW)
            {
                self.begin_move(legs[index], places[to]);
            }
        }
        for (place, &key) in places.iter().enumerate().skip(1) {
            let is_served = |load: &Load| load.is_bulk || is_contended && is_far;
            let is_used = loads.iter().any(|load| load.place == place && is_served(load));
            self.retire_if_unused(key, is_used, now);
        }
    }

    /// The lasting streams, each at the place where it is or is going. This begins a new period.
    fn take_loads(&mut self, places: &[usize]) -> (Vec<Leg>, Vec<Load>) {
        let mut found = Vec::new();
        for (place, &link) in places.iter().enumerate() {
            let mut active = std::mem::take(&mut self.links[link].active);
            active.retain(|&channel| {
                let leg = Leg { link, channel };
                let is_movable = self.may_move(leg);
                let Some(channel) = self.channel(leg) else { return false };
                if channel.activity.is_lasting() {
                    let bound_for =
                        places.iter().position(|to| channel.moving == Some(Move::To(*to)));
                    let (place, is_bulk) = (bound_for.unwrap_or(place), channel.activity.is_bulk());
                    found.push((leg, Load { place, is_bulk, is_movable }));
                }
                channel.activity.age();
                channel.activity.is_active()
            });
            active.shrink_to(2 * active.len());
            self.links[link].active = active;
        }
        found.into_iter().unzip()
    }

    fn retire_if_unused(&mut self, key: usize, is_used: bool, now: Instant) {
        let link = &mut self.links[key];
        let Some(lane) = &mut link.lane else { return };
        if is_used {
            lane.used_at = now;
        }
        if !link.channels.is_empty() {
            lane.occupied_at = now;
        }
        if now < lane.used_at + LANE_IDLE_FOR {
            return;
        } else if now >= lane.occupied_at + LANE_EMPTY_FOR {
            return self.close_link(LinkKey(key), LinkError::Retired, now);
        }
        let main = lane.main;
        for channel in link.channel_numbers().into_iter().take(MOVES_PER_REVIEW) {
            self.begin_move(Leg { link: key, channel }, main);
        }
    }
}
