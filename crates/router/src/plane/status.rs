//! The plane's part of the router's status.

use std::collections::BTreeMap;

use selvedge_model::ids::TenantName;
use selvedge_model::policy::Role;
use selvedge_model::status::{
    DuplicateNode, LinkState, LinkStatus, ListenerStatus, MAX_LISTED_EDGE_LINKS, MAX_LISTED_FAULTS,
};

use super::core::Core;
use super::links::Links;
use super::listeners::Listeners;

#[derive(Debug, Default)]
pub(crate) struct Status {
    /// By upstream id.
    pub dialled: BTreeMap<u64, LinkStatus>,
    pub accepted: Vec<LinkStatus>,
    pub unlisted_links: u64,
    pub listeners: Vec<ListenerStatus>,
    pub streams: u64,
    pub duplicates: Vec<DuplicateNode>,
    pub limited_tenants: Vec<TenantName>,
    pub out_of_files: bool,
}

impl Status {
    pub(super) fn new(core: &Core, links: &mut Links, listeners: &Listeners) -> Self {
        let census = core.node.census();
        let streams = (census.ends + census.transits) as u64;
        let mut all = Self {
            listeners: listeners.statuses(core),
            streams,
            duplicates: links.duplicates.current(core.now),
            limited_tenants: core
                .node
                .limited_tenants(core.now)
                .take(MAX_LISTED_FAULTS)
                .cloned()
                .collect(),
            out_of_files: core.failures.is_out_of_files(core.now),
            ..Self::default()
        };
        let of_nodes = links.all.iter_mut().filter(|(key, _)| !core.node.is_persons(**key));
        for (key, link) in of_nodes.filter(|(_, link)| link.up_since.is_some()) {
            let report = core.node.link_report(*key);
            let rate = link.wire.traffic.rate(core.now);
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
                Some(dialled) => drop(all.dialled.insert(dialled.upstream, status)),
                None => all.accepted.push(status),
            }
        }
        let is_edge = |link: &LinkStatus| link.peer_role == Role::Edge;
        let accepted = &mut all.accepted;
        // Suspect links come before sound ones, since their edges may not be able to tell.
        accepted
            .sort_by_key(|link| (is_edge(link), link.state == LinkState::Up, link.peer.clone()));
        let listed = accepted.partition_point(|link| !is_edge(link)) + MAX_LISTED_EDGE_LINKS;
        all.unlisted_links = accepted.len().saturating_sub(listed) as u64;
        accepted.truncate(listed);
        all
    }
}
