//! The plane's part of the router's status.

use std::collections::BTreeMap;

use selvedge_model::status::{LinkState, LinkStatus, ListenerStatus};

use super::Plane;

#[derive(Debug, Default)]
pub(crate) struct Snapshot {
    /// By upstream id.
    pub dialled: BTreeMap<u64, LinkStatus>,
    pub accepted: Vec<LinkStatus>,
    pub listeners: Vec<ListenerStatus>,
    pub streams: u64,
}

impl Plane {
    pub(super) fn snapshot(&self) -> Snapshot {
        let census = self.node.census();
        let streams = (census.ends + census.transits) as u64;
        let mut snapshot =
            Snapshot { listeners: self.listener_statuses(), streams, ..Snapshot::default() };
        for (key, link) in self.links.iter().filter(|(_, link)| link.up_since.is_some()) {
            let report = self.node.link_report(*key);
            let status = LinkStatus {
                connector: None,
                peer: report.peer,
                peer_role: report.peer_role,
                state: if report.suspect { LinkState::Suspect } else { LinkState::Up },
                round_trip_micros: report.round_trip.map(|time| time.as_micros() as u64),
                streams: report.streams as u64,
                error: None,
            };
            match &link.dialled {
                Some(dialled) => drop(snapshot.dialled.insert(dialled.upstream, status)),
                None => snapshot.accepted.push(status),
            }
        }
        snapshot.accepted.sort_by(|a, b| a.peer.cmp(&b.peer));
        snapshot
    }
}
