//! Where an address is served, and which link leads there.

mod clients;
mod exchange;
mod outages;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use selvedge_model::ids::{Address, NodeId};
use selvedge_model::policy::Denial;

use self::outages::Outages;
use super::end::Side;
use super::link::{Leg, Partner};
use super::{LOOP_OUT, LinkKey, Node};
use crate::Reason;
use crate::limits::{MAX_TARGETS, SUSPECT_COST};
use crate::topology::Topology;
use crate::wire::{Instance, Target};

#[derive(Clone, Debug)]
pub(super) struct Path {
    pub link: usize,
    pub server: Instance,
    pub cost: u32,
}

#[derive(Debug)]
pub(super) struct Routing {
    /// The addresses that this node dials.
    dialled: BTreeMap<Address, Dialled>,
    /// On an interior: the link state, what its edges serve, and what they follow.
    topology: Topology,
    offered: BTreeMap<Address, BTreeSet<usize>>,
    followed: BTreeMap<Address, Followed>,
    pub outages: Outages,

    outdated_offers: BTreeSet<Address>,
    /// Watched AMQP addresses that the driver should ask about again.
    moved: BTreeSet<Address>,
    neighbours_outdated: bool,
    /// A route has changed since the last refresh.
    pub changed: bool,
    /// A route has changed since streams were last checked for suspect paths.
    unchecked: bool,
}

#[derive(Debug, Default)]
struct Dialled {
    /// On an edge, what each upstream link last said.
    answers: BTreeMap<usize, Result<Vec<Target>, Denial>>,
    turn: usize,
    used_since_sweep: bool,
}

#[derive(Debug, Default)]
struct Followed {
    targets: Vec<Target>,
    links: BTreeSet<usize>,
}

impl Routing {
    pub fn new(me: Instance) -> Self {
        Self {
            dialled: BTreeMap::new(),
            topology: Topology::new(me),
            offered: BTreeMap::new(),
            followed: BTreeMap::new(),
            outages: Outages::default(),
            outdated_offers: BTreeSet::new(),
            moved: BTreeSet::new(),
            neighbours_outdated: false,
            changed: false,
            unchecked: false,
        }
    }

    pub fn link_state(&self) -> usize {
        self.topology.entries()
    }

    pub fn own_pages(&self) -> Vec<(u8, u64)> {
        self.topology.own_pages()
    }

    pub fn continue_pages(&mut self, pages: &[(u8, u64)]) {
        self.topology.continue_pages(pages);
    }

    pub fn addresses(&self) -> usize {
        self.dialled.len() + self.offered.len() + self.followed.len()
    }

    /// The nearest servers take new streams in turn.
    pub fn nearest_in_turn(&mut self, address: &Address, mut paths: Vec<Path>) -> Option<Path> {
        let least = paths.first()?.cost;
        paths.retain(|path| path.cost == least);
        paths.dedup_by(|a, b| a.server == b.server);
        let turn = self.dialled.get_mut(address).map_or(0, |dialled| {
            dialled.turn = dialled.turn.wrapping_add(1);
            dialled.turn
        });
        Some(paths.swap_remove(turn % paths.len()))
    }
}

impl Node {
    /// Whether a path to some connector for `address` is known.
    pub fn is_routed(&self, address: &Address) -> bool {
        !self.paths(address).is_empty()
    }

    /// Whether the node that opens a stream to `address` would choose its own connector.
    fn serves_itself(&self, address: &Address) -> bool {
        self.settings.serves.contains(address)
            && self.settings.access.may_serve(&self.me.node, address).is_ok()
    }

    /// Why no path to `address` is known.
    pub(super) fn why_unrouted(&self, address: &Address) -> Reason {
        if self.is_interior() {
            return Reason::NoConnector;
        }
        let answers = || {
            self.routing
                .dialled
                .get(address)
                .into_iter()
                .flat_map(|dialled| dialled.answers.values())
        };
        match answers().next() {
            None => Reason::NoLink,
            Some(Err(denial)) if answers().all(Result::is_err) => Reason::Denied(*denial),
            Some(_) => Reason::NoConnector,
        }
    }

    /// Every known way to `address`, cheapest first.
    pub(super) fn paths(&self, address: &Address) -> Vec<Path> {
        let mut paths = Vec::new();
        if self.is_interior() {
            paths.extend(self.attached_paths(address));
            for (neighbour, server, cost) in self.routing.topology.targets(address) {
                let allowed = server.node != self.me.node
                    && self.settings.access.may_serve(&server.node, address).is_ok();
                let link = self.cheapest_link_to(neighbour).filter(|_| allowed);
                paths.extend(link.map(|link| Path { link, server: server.clone(), cost }));
            }
        } else {
            paths.extend(self.own_path(address));
            for (&link, answer) in
                self.routing.dialled.get(address).into_iter().flat_map(|dialled| &dialled.answers)
            {
                let others =
                    answer.iter().flatten().filter(|target| target.server.node != self.me.node);
                let first_hop = self.links[link].current_cost();
                paths.extend(others.map(|target| Path {
                    link,
                    server: target.server.clone(),
                    cost: target.cost.saturating_add(first_hop),
                }));
            }
        }
        let order =
            |path: &Path| (path.cost, path.server.clone(), self.links[path.link].peer.clone());
        paths.sort_by_key(order);
        paths
    }

    /// Breaks each path that leaves by a suspect way while a sound one exists; its opener resumes.
    pub(super) fn leave_suspect_paths(&mut self, now: Instant) {
        if !std::mem::take(&mut self.routing.unchecked) {
            return;
        }
        let answers = self.routing.dialled.values().flat_map(|dialled| &dialled.answers);
        let mut doubted: BTreeSet<usize> = answers
            .filter(|(_, answer)| answer.iter().flatten().any(|target| target.cost >= SUSPECT_COST))
            .map(|(link, _)| *link)
            .collect();
        doubted.extend(
            self.links.iter().filter(|(_, link)| link.liveness.is_suspect()).map(|(key, _)| key),
        );
        let lanes = doubted.iter().flat_map(|link| &self.links[*link].lanes.keys);
        doubted.extend(Vec::from_iter(lanes.copied()));
        for link in doubted {
            for channel in self.links[link].channel_numbers() {
                let leg = Leg { link, channel };
                if self.has_sounder_way(leg) {
                    self.cut(leg, Reason::Broken, now);
                }
            }
        }
    }

    fn has_sounder_way(&self, leg: Leg) -> bool {
        let Some(channel) = self.links[leg.link].channels.get(&leg.channel) else { return false };
        let (address, server) = match (&channel.transit, channel.partner) {
            (Some(transit), _) => (&transit.address, &transit.server),
            (None, Partner::End(end)) => match &self.ends[end].side {
                Side::Opener(opener) if let Some((server, _)) = &opener.committed => {
                    (&self.ends[end].address, server)
                }
                _ => return false,
            },
            (None, Partner::Leg(_)) => return false,
        };
        let mut sound = self.paths(address);
        sound.retain(|path| path.server.node == server.node && path.cost < SUSPECT_COST);
        let LinkKey(main) = self.main_of(LinkKey(leg.link));
        !sound.is_empty() && sound.iter().all(|path| path.link != main)
    }

    fn own_path(&self, address: &Address) -> Option<Path> {
        self.serves_itself(address).then(|| Path {
            link: LOOP_OUT,
            server: self.me.clone(),
            cost: 0,
        })
    }

    /// This interior's own connector and those of its edges, as far as the policy allows them.
    fn attached_paths(&self, address: &Address) -> impl Iterator<Item = Path> {
        let edges = self.routing.offered.get(address).into_iter().flatten().filter_map(|&link| {
            let server = self.links[link].peer.clone()?;
            self.settings.access.may_serve(&server.node, address).ok()?;
            Some(Path { link, server, cost: self.links[link].current_cost() })
        });
        self.own_path(address).into_iter().chain(edges)
    }

    fn cheapest_link_to(&self, peer: &NodeId) -> Option<usize> {
        self.links_by_peer
            .get(peer)?
            .iter()
            .copied()
            .min_by_key(|link| self.links[*link].current_cost())
    }
}

/// The nearest servers, each once, at its least cost.
fn targets_of(mut paths: Vec<Path>) -> Vec<Target> {
    paths.sort_by(|a, b| (a.cost, &a.server).cmp(&(b.cost, &b.server)));
    let mut seen = BTreeSet::new();
    let first_sightings = paths.into_iter().filter(|path| seen.insert(path.server.node.clone()));
    first_sightings
        .take(MAX_TARGETS)
        .map(|path| Target { server: path.server, cost: path.cost })
        .collect()
}
