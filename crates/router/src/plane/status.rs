//! The plane's part of the router's status.

use std::collections::BTreeMap;

use selvedge_model::policy::Role;
use selvedge_model::status::{LinkState, LinkStatus, ListenerStatus, MAX_LISTED_EDGE_LINKS};

use super::Plane;

#[derive(Debug, Default)]
pub(crate) struct Snapshot {
    /// By upstream id.
    pub dialled: BTreeMap<u64, LinkStatus>,
    pub accepted: Vec<LinkStatus>,
    pub unlisted_links: u64,
    pub listeners: Vec<ListenerStatus>,
    pub streams: u64,
}

impl Plane {
    pub(super) fn snapshot(&mut self) -> Snapshot {
        let census = self.node.census();
        let streams = (census.ends + census.transits) as u64;
        let mut snapshot =
            Snapshot { listeners: self.listener_statuses(), streams, ..Snapshot::default() };
        for (key, link) in self.links.iter_mut().filter(|(_, link)| link.up_since.is_some()) {
            let report = self.node.link_report(*key);
            let rate = link.wire.traffic.rate(self.now);
            let status = LinkStatus {
                connector: None,
                peer: report.peer,
                peer_role: report.peer_role,
                state: if report.suspect { LinkState::Suspect } else { LinkState::Up },
                round_trip_micros: report.round_trip.map(|time| time.as_micros() as u64),
                streams: report.streams as u64,
                sent: rate.sent,
                received: rate.received,
                error: None,
            };
            match &link.dialled {
                Some(dialled) => drop(snapshot.dialled.insert(dialled.upstream, status)),
                None => snapshot.accepted.push(status),
            }
        }
        let is_edge = |link: &LinkStatus| link.peer_role == Role::Edge;
        let accepted = &mut snapshot.accepted;
        // Suspect links come before sound ones, since their edges may not be able to tell.
        accepted
            .sort_by_key(|link| (is_edge(link), link.state == LinkState::Up, link.peer.clone()));
        let listed = accepted.partition_point(|link| !is_edge(link)) + MAX_LISTED_EDGE_LINKS;
        snapshot.unlisted_links = accepted.len().saturating_sub(listed) as u64;
        accepted.truncate(listed);
        snapshot
    }
}
