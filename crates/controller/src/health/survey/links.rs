//! Each declared link, as the node that dials it reports it.

use std::collections::{BTreeMap, HashSet};

use selvedge_model::api::{MapLink, MapLinkState, NodeState, Problem, ProblemKind};
use selvedge_model::fleet::Fleet;
use selvedge_model::ids::{NodeId, endpoint};
use selvedge_model::kinds::{Agent, RouterRef};
use selvedge_model::policy::Role;
use selvedge_model::status::{DUPLICATE_NODE, LinkState, LinkStatus};

use super::routers::duplicate_hint;
use super::{Node, Snapshot, error, error_if};

/// A link that an agent is declared to dial.
pub struct Dial<'a> {
    pub from: &'a Agent,
    pub to: NodeId,
    /// Absent if the node has not applied it.
    pub report: Option<&'a LinkStatus>,
    upstream: RouterRef,
}

pub fn dials<'a>(fleet: &Fleet, from: &'a Agent, reports: &'a [LinkStatus]) -> Vec<Dial<'a>> {
    let dial = |upstream: RouterRef| Dial {
        from,
        to: fleet.router_agent(&upstream).map_or(upstream.as_str().into(), |it| it.uuid.clone()),
        report: reports.iter().find(|link| link.connector.as_deref() == Some(upstream.as_str())),
        upstream,
    };
    let upstreams = fleet.upstreams(from).into_iter();
    upstreams.filter(|upstream| fleet.endpoint(upstream).is_some()).map(dial).collect()
}

impl Dial<'_> {
    /// What is wrong with it, if anything is known to be.
    pub fn fault(&self) -> Option<&str> {
        let report = self.report?;
        match report.state {
            LinkState::Up => None,
            LinkState::Suspect => Some("nothing has arrived on it for seconds"),
            LinkState::Down => Some(report.error.as_deref().unwrap_or("it is still being dialled")),
        }
    }

    /// Every node that starts passes through this, and nothing has failed yet.
    fn is_first_attempt(&self) -> bool {
        self.report.is_some_and(|link| link.state == LinkState::Down && link.error.is_none())
    }

    pub fn problem(&self, fleet: &Fleet) -> Option<Problem> {
        let (fault, far_end) = (self.fault()?, fleet.endpoint(&self.upstream)?);
        let is_edge = self.from.role() == Some(Role::Edge);
        let port = if is_edge { far_end.ports.edge } else { far_end.ports.inter_router };
        let (address, from, to) =
            (endpoint(&far_end.host, port), &self.from.name, fleet.name_of(&self.to));
        let (kind, state) = match self.report?.state {
            LinkState::Suspect => (ProblemKind::LinkSuspect, "has stalled"),
            _ => (ProblemKind::LinkDown, "is down"),
        };
        let message = format!("the link from {from} to {to} at {address} {state}: {fault}");
        let hint = format!(
            "check that firewalls and proxies let {from} reach {address}; `selvedge doctor` on \
             {from} tries each step"
        );
        let (kind, hint) = match fault.contains(DUPLICATE_NODE) {
            true => (ProblemKind::DuplicateNode, duplicate_hint(from)),
            false => (kind, hint),
        };
        Some(Problem { peer: Some(to.into()), ..error(kind, from, message, hint) })
    }
}

/// A link to a hub that is out of touch and that nobody reaches is no problem of its own, or one
/// hub's fault would be buried under those of its thousand edges.
pub(super) fn survey(snapshot: &Snapshot, problems: &mut Vec<Problem>) -> Vec<MapLink> {
    let fleet = &snapshot.state.fleet;
    let (mut links, mut faults) = (Vec::new(), Vec::new());
    for (from, node) in snapshot.nodes.iter().enumerate() {
        let reports = node.router().map_or(&[][..], |router| &router.links);
        for dial in dials(fleet, node.agent, reports) {
            let to = snapshot.places.get(&dial.to).copied().unwrap_or(snapshot.nodes.len());
            links.push(match dial.report {
                Some(report) => map_link(from, to, report),
                None => as_the_hub_sees_it(from, to, node, snapshot.node(&dial.to)),
            });
            if let Some(problem) = dial.problem(fleet) {
                let matters = node.is_cut_off() || node.agent.role() != Some(Role::Edge);
                let severity = error_if(matters && !dial.is_first_attempt());
                faults.push((to, node.is_cut_off(), Problem { severity, ..problem }));
            }
        }
    }
    let working = links.iter().filter(|link| link.state == MapLinkState::Up);
    let reached: HashSet<_> = working.map(|link| link.to).collect();
    let mut stranded = BTreeMap::<usize, usize>::new();
    for (to, is_cut_off, problem) in faults {
        match snapshot.nodes.get(to).map(|hub| hub.standing) {
            None | Some(NodeState::Online) => problems.push(problem),
            Some(NodeState::Offline) if reached.contains(&to) => problems.push(problem),
            Some(NodeState::Offline) => {}
            // An operator may have meant this, so the hub's own problem raises no alert.
            Some(NodeState::Revoked | NodeState::NotJoined) if is_cut_off => {
                *stranded.entry(to).or_default() += 1
            }
            Some(NodeState::Revoked | NodeState::NotJoined) => {}
        }
    }
    problems.extend(stranded.into_iter().map(|(hub, count)| {
        let name = &snapshot.nodes[hub].agent.name;
        let message = format!("no machine runs {name}, which leaves {count} of the nodes unlinked");
        let hint = format!("join it with `selvedge invite {name}`, or give them another upstream");
        error(ProblemKind::LinkDown, name, message, hint)
    }));
    links
}

fn as_the_hub_sees_it(from: usize, to: usize, node: &Node, hub: Option<&Node>) -> MapLink {
    let hub = hub.and_then(Node::router);
    let is_its = |link: &&LinkStatus| link.peer.as_ref() == Some(&node.agent.uuid);
    match hub.and_then(|hub| hub.links.iter().find(is_its)) {
        Some(link) => {
            MapLink { sent: link.received, received: link.sent, ..map_link(from, to, link) }
        }
        None => {
            let is_all_listed = hub.is_some_and(|hub| hub.unlisted_links == 0);
            let state = if is_all_listed { MapLinkState::Down } else { MapLinkState::Unknown };
            MapLink { state, ..map_link(from, to, &LinkStatus::default()) }
        }
    }
}

fn map_link(from: usize, to: usize, report: &LinkStatus) -> MapLink {
    MapLink {
        from,
        to,
        state: match report.state {
            LinkState::Up => MapLinkState::Up,
            LinkState::Suspect => MapLinkState::Suspect,
            LinkState::Down => MapLinkState::Down,
        },
        round_trip_micros: report.round_trip_micros,
        streams: report.streams,
        sent: report.sent,
        received: report.received,
        error: report.error.clone(),
    }
}
