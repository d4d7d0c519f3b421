//! New settings, and the links and streams that they no longer allow.

use std::time::Instant;

use selvedge_model::policy::Denial;

use super::changes::Changes;
use super::end::{End, Side};
use super::link::{Leg, Partner};
use super::visits::may_dial_over;
use super::{LinkKey, Node, Settings};
use crate::wire::Instance;
use crate::{LinkError, Reason};

impl Node {
    /// Puts `settings` in force. Only streams whose access is withdrawn are disturbed.
    pub fn configure(&mut self, mut settings: Settings, now: Instant) {
        self.keep_amqp_addresses(&mut settings);
        if settings.role != self.settings.role {
            for key in self.live_links() {
                self.close_link(LinkKey(key), LinkError::Retired, now);
            }
        }
        let before = std::mem::replace(&mut self.settings, settings);
        self.shares.configure(&self.settings, now);
        let changes = Changes::between(&before, &self.settings);
        // Lanes first: they close with their link, and their streams must hear why.
        let mut links = self.live_links();
        links.sort_by_key(|key| !self.links[*key].is_lane);
        for key in links {
            if !self.links[key].channels.is_empty() || changes.concern_peer(&self.links[key]) {
                self.judge_link(key, now);
            }
        }
        let verdicts =
            self.ends.iter().filter_map(|(key, end)| Some((key, self.judge_end(end).err()?)));
        for (key, reason) in verdicts.collect::<Vec<_>>() {
            self.conclude(key, reason, now);
        }
        self.routing_settings_changed(&before, &changes);
        self.find_next_end();
    }

    fn judge_link(&mut self, key: usize, now: Instant) {
        let link = &self.links[key];
        let (Some(peer), Some(certified)) = (link.peer.clone(), &link.certified) else { return };
        let verdict =
            self.settings.access.may_link(&peer.node, link.peer_role, certified, self.visits.date);
        for channel in link.channel_numbers() {
            let leg = Leg { link: key, channel };
            // Streams that only cross a dropped peer may find another path; its own may not. An
            // edge cannot tell a dropped upstream from one that it was merely moved away from.
            let denial = match &verdict {
                Err(LinkError::Denied(denial))
                    if self.is_interior() && self.leads_to_end_at(leg, &peer) =>
                {
                    Some(*denial)
                }
                _ => self.judge_visit(leg).and_then(|()| self.judge_transit(leg)).err(),
            };
            if let Some(denial) = denial {
                self.cut(leg, Reason::Denied(denial), now);
            }
        }
        if let Err(error) = verdict {
            self.close_link(LinkKey(key), error, now);
        }
    }

    fn leads_to_end_at(&self, leg: Leg, peer: &Instance) -> bool {
        let channel = |leg: Leg| self.links[leg.link].channels.get(&leg.channel);
        let Some(near) = channel(leg) else { return false };
        match near.partner {
            Partner::End(end) => match &self.ends[end].side {
                Side::Opener(opener) => {
                    opener.committed.as_ref().is_some_and(|(server, _)| server == peer)
                }
                Side::Acceptor(acceptor) => acceptor.id.0 == *peer,
            },
            Partner::Leg(other) => {
                let transit = near.transit.as_ref().or_else(|| channel(other)?.transit.as_ref());
                transit.is_some_and(|transit| transit.opener == *peer || transit.server == *peer)
            }
        }
    }

    fn judge_visit(&self, leg: Leg) -> Result<(), Denial> {
        let link = &self.links[leg.link];
        let visit = link.channels.get(&leg.channel).and_then(|channel| channel.visit.as_ref());
        visit.map_or(Ok(()), |it| {
            may_dial_over(&self.settings.access, link, &it.connection.service, self.visits.date)
                .map(drop)
        })
    }

    fn judge_transit(&self, leg: Leg) -> Result<(), Denial> {
        let channel = self.links[leg.link].channels.get(&leg.channel);
        let Some(transit) = channel.and_then(|channel| channel.transit.as_ref()) else {
            return Ok(());
        };
        if transit.stamped_here {
            self.settings.access.may_dial(&transit.opener.node, &transit.address)?;
        }
        self.settings.access.may_serve(&transit.server.node, &transit.address)
    }

    fn judge_end(&self, end: &End) -> Result<(), Reason> {
        let Settings { access, serves, listens, .. } = &self.settings;
        let still_configured = match &end.side {
            _ if end.outcome.is_some() => return Ok(()),
            Side::Opener(opener) => {
                access.may_dial(&self.me.node, &end.address).map_err(Reason::Denied)?;
                if let Some((server, _)) = opener.committed.as_ref().filter(|_| self.is_interior())
                {
                    access.may_serve(&server.node, &end.address).map_err(Reason::Denied)?;
                }
                !opener.bridged || listens.contains(&end.address)
            }
            Side::Acceptor(acceptor) => {
                self.may_take(&end.address, &acceptor.stamp).map_err(Reason::Denied)?;
                if acceptor.stamped_here {
                    access.may_dial(&acceptor.id.0.node, &end.address).map_err(Reason::Denied)?;
                }
                serves.contains(&end.address) || end.address.is_amqp()
            }
        };
        if still_configured { Ok(()) } else { Err(Reason::Withdrawn) }
    }
}
