//! The plane's part of the router's status.

use std::collections::BTreeMap;

use selvedge_link::LinkReport;
use selvedge_model::ids::TenantName;
use selvedge_model::policy::Role;
use selvedge_model::status::{
    Dropping, DuplicateNode, LinkState, LinkStatus, ListenerStatus, MAX_LISTED_EDGE_LINKS,
    MAX_LISTED_FAULTS,
};

use super::core::Core;
use super::links::Links;
use super::listeners::Listeners;
use super::meters::Bytes;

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
    pub dropping: Vec<Dropping>,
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
            dropping: core.failures.dropping(core.now),
            ..Self::default()
        };
        let mut lanes = foldhash::HashMap::<_, (u8, Bytes)>::default();
        for (key, lane) in links.all.iter_mut().filter(|(_, link)| link.up_since.is_none()) {
            let (main, rate) = (core.node.main_of(*key), lane.wire.traffic.rate(core.now));
            let (count, sum) = lanes.entry(main).or_default();
            (*count, *sum) = (*count + 1, *sum + rate);
        }
        let of_nodes = links
            .all
            .iter_mut()
            .filter(|(key, link)| link.up_since.is_some() && !core.node.is_persons(**key));
        let reports = of_nodes.map(|(key, link)| (core.node.link_report(*key), (key, link)));
        let (mut edges, mut listed): (Vec<_>, Vec<_>) =
            reports.partition(|(it, _)| it.peer_role == Role::Edge);
        // Suspect links come before sound ones, since their edges may not be able to tell.
        let order = |(a, _): &(LinkReport, _), (b, _): &(LinkReport, _)| {
            (!a.suspect, &a.peer).cmp(&(!b.suspect, &b.peer))
        };
        // Sorting them all would hold up a large hub's traffic.
        if edges.len() > MAX_LISTED_EDGE_LINKS {
            edges.select_nth_unstable_by(MAX_LISTED_EDGE_LINKS, order);
            all.unlisted_links = edges.drain(MAX_LISTED_EDGE_LINKS..).len() as u64;
        }
        [&mut listed, &mut edges].into_iter().for_each(|links| links.sort_by(order));
        for (report, (key, link)) in listed.into_iter().chain(edges) {
            let (lanes, on_lanes) = lanes.remove(key).unwrap_or_default();
            let rate = link.wire.traffic.rate(core.now) + on_lanes;
            let status = LinkStatus {
                connector: None,
                way: None,
                peer: report.peer,
                peer_role: report.peer_role,
                state: if report.suspect { LinkState::Suspect } else { LinkState::Up },
                round_trip_micros: report.round_trip.map(|time| time.as_micros() as u64),
                streams: report.streams as u64,
                lanes,
                sent: rate.sent,
                received: rate.received,
                error: None,
            };
            match &link.dialled {
                Some(dialled) => drop(all.dialled.insert(dialled.upstream, status)),
                None => all.accepted.push(status),
            }
        }
        all
    }
}
