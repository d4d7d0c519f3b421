//! An interior's copy of the link state, and the least-cost paths through it.
//!
//! Page 0 of each interior lists its neighbours. Its offers are spread over the other pages, so
//! that one change floods a small part of them.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::hash::BuildHasher;

use selvedge_model::ids::{Address, NodeId};

use crate::LinkError;
use crate::limits::{MAX_PAGE_ENTRIES, MAX_TOPOLOGY_ENTRIES};
use crate::wire::{Instance, Page, Target};

pub(crate) type PageKey = (NodeId, u8);

const NEIGHBOUR_PAGE: u8 = 0;

#[derive(Debug)]
pub(crate) struct Topology {
    me: Instance,
    pages: BTreeMap<PageKey, Page>,
    entries: usize,
    /// Other interiors' offers, by address and then by the page that they came on.
    offers: BTreeMap<Address, BTreeMap<PageKey, Vec<Target>>>,
    reachable: BTreeMap<NodeId, Hop>,
    /// Unreachable at the last sweep, and not heard of since.
    fading: BTreeSet<NodeId>,
    paths_outdated: bool,
    changes: Changes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Hop {
    cost: u32,
    neighbour: NodeId,
}

#[derive(Debug, Default)]
pub(crate) struct Changes {
    /// Pages to send to every neighbour.
    pub flood: BTreeSet<PageKey>,
    pub addresses: BTreeSet<Address>,
    /// Some cost or next hop changed, which may touch any address.
    pub paths: bool,
}

/// How a received page compares with the one held.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum News {
    Newer,
    Known,
    /// The sender should be given ours.
    Older,
}

impl Topology {
    pub fn new(me: Instance) -> Self {
        Self {
            me,
            pages: BTreeMap::new(),
            entries: 0,
            offers: BTreeMap::new(),
            reachable: BTreeMap::new(),
            fading: BTreeSet::new(),
            paths_outdated: false,
            changes: Changes::default(),
        }
    }

    pub fn entries(&self) -> usize {
        self.entries
    }

    pub fn page(&self, key: &PageKey) -> Option<&Page> {
        self.pages.get(key)
    }

    pub fn page_keys(&self) -> impl Iterator<Item = &PageKey> {
        self.pages.keys()
    }

    /// Each server of `address` behind another interior, with its whole cost and our next hop.
    pub fn targets(&self, address: &Address) -> impl Iterator<Item = (&NodeId, &Instance, u32)> {
        let by_page = self.offers.get(address).into_iter().flatten();
        by_page
            .filter_map(|((author, _), targets)| Some((self.reachable.get(author)?, targets)))
            .flat_map(|(hop, targets)| {
                targets.iter().map(|target| {
                    (&hop.neighbour, &target.server, hop.cost.saturating_add(target.cost))
                })
            })
    }

    /// The number and sequence of each of our own pages.
    pub fn own_pages(&self) -> Vec<(u8, u64)> {
        let own = self.pages.values().filter(|page| page.author == self.me);
        own.map(|page| (page.number, page.sequence)).collect()
    }

    /// Numbers our pages on from those of an earlier process of this run. With the same boot id,
    /// a sequence that was used twice would pass for a page that neighbours have already.
    pub fn continue_pages(&mut self, pages: &[(u8, u64)]) {
        for &(number, sequence) in pages {
            self.store(Page { sequence: sequence.saturating_add(1), ..self.own_page(number) });
        }
    }

    pub fn set_neighbours(&mut self, mut neighbours: Vec<(NodeId, u32)>) {
        neighbours.truncate(MAX_PAGE_ENTRIES);
        self.rewrite(NEIGHBOUR_PAGE, |page| page.neighbours = neighbours);
    }

    /// Replaces our own offers for each given address.
    pub fn set_offers(&mut self, offers: impl Iterator<Item = (Address, Vec<Target>)>) {
        let mut by_page = BTreeMap::<u8, BTreeMap<Address, Vec<Target>>>::new();
        for (address, targets) in offers {
            let hash = foldhash::fast::FixedState::default().hash_one(&address);
            // Clients choose AMQP addresses, and must not be able to crowd Services off a page.
            let first = if address.is_amqp() { 128 } else { 1 };
            by_page.entry(first + (hash % 127) as u8).or_default().insert(address, targets);
        }
        for (number, changed) in by_page {
            self.rewrite(number, |page| {
                page.offers.retain(|(address, _)| !changed.contains_key(address));
                for (address, targets) in changed {
                    page.offers.extend(targets.into_iter().map(|target| (address.clone(), target)));
                }
                page.offers.truncate(MAX_PAGE_ENTRIES);
                page.offers.sort_by(|a, b| a.0.cmp(&b.0));
            });
        }
    }

    pub fn receive(&mut self, page: Page) -> Result<News, LinkError> {
        let key = (page.author.node.clone(), page.number);
        self.fading.remove(&key.0);
        let version = |page: &Page| (page.sequence, page.author.boot);
        match self
            .pages
            .get(&key)
            .map_or(Ordering::Greater, |held| version(&page).cmp(&version(held)))
        {
            Ordering::Less => return Ok(News::Older),
            Ordering::Equal => return Ok(News::Known),
            Ordering::Greater => {}
        }
        if key.0 == self.me.node {
            // A page from before our restart: outbid it, which needs no clock and no disk.
            // One that cannot be outbid is let be, or the two would go back and forth for ever.
            let Some(sequence) = page.sequence.checked_add(1) else { return Ok(News::Known) };
            self.store(Page { sequence, ..self.own_page(page.number) });
            return Ok(News::Older);
        }
        if self.entries + weight(&page) > MAX_TOPOLOGY_ENTRIES {
            return Err(LinkError::Limit("link-state entries"));
        }
        self.store(page);
        Ok(News::Newer)
    }

    pub fn take_changes(&mut self) -> Changes {
        if std::mem::take(&mut self.paths_outdated) {
            let reachable = self.shortest_paths();
            // A neighbour may have dropped the pages of an interior that was out of reach.
            for node in reachable.keys().filter(|node| !self.reachable.contains_key(*node)) {
                self.changes.flood.extend(keys_of(&self.pages, node));
            }
            self.changes.paths = reachable != self.reachable;
            self.reachable = reachable;
        }
        std::mem::take(&mut self.changes)
    }

    /// Drops the pages of interiors that have been out of reach for two sweeps.
    pub fn sweep(&mut self) {
        let authors = self.pages.keys().map(|(author, _)| author);
        let unreachable: BTreeSet<NodeId> = authors
            .filter(|node| **node != self.me.node && !self.reachable.contains_key(*node))
            .cloned()
            .collect();
        for node in &unreachable & &self.fading {
            keys_of(&self.pages, &node).iter().for_each(|key| self.remove(key));
        }
        self.fading = unreachable;
    }

    fn own_page(&self, number: u8) -> Page {
        let empty = || Page {
            author: self.me.clone(),
            number,
            sequence: 0,
            neighbours: Vec::new(),
            offers: Vec::new(),
            tail: Vec::new(),
        };
        self.pages.get(&(self.me.node.clone(), number)).cloned().unwrap_or_else(empty)
    }

    fn rewrite(&mut self, number: u8, change: impl FnOnce(&mut Page)) {
        let before = self.own_page(number);
        let mut page = before.clone();
        change(&mut page);
        if page != before {
            page.sequence = page.sequence.saturating_add(1);
            self.store(page);
        }
    }

    fn store(&mut self, page: Page) {
        let key = (page.author.node.clone(), page.number);
        self.remove(&key);
        if key.0 != self.me.node {
            for (address, target) in &page.offers {
                self.offers
                    .entry(address.clone())
                    .or_default()
                    .entry(key.clone())
                    .or_default()
                    .push(target.clone());
                self.changes.addresses.insert(address.clone());
            }
        }
        self.paths_outdated |= page.number == NEIGHBOUR_PAGE;
        self.entries += weight(&page);
        self.changes.flood.insert(key.clone());
        self.pages.insert(key, page);
    }

    fn remove(&mut self, key: &PageKey) {
        let Some(page) = self.pages.remove(key) else { return };
        self.entries -= weight(&page);
        for (address, _) in page.offers {
            let Some(by_page) = self.offers.get_mut(&address) else { continue };
            by_page.remove(key);
            if by_page.is_empty() {
                self.offers.remove(&address);
            }
            self.changes.addresses.insert(address);
        }
    }

    fn neighbours_of(&self, node: &NodeId) -> &[(NodeId, u32)] {
        self.pages.get(&(node.clone(), NEIGHBOUR_PAGE)).map_or(&[], |page| &page.neighbours)
    }

    /// Dijkstra. A link counts only if both ends list it, at the higher of their two costs, so a
    /// dead interior's last page attracts nothing. Ties go to the lowest next hop.
    fn shortest_paths(&self) -> BTreeMap<NodeId, Hop> {
        let me = &self.me.node;
        let mut settled = BTreeMap::new();
        let mut frontier = BinaryHeap::from([Reverse((0u32, me, me))]);
        while let Some(Reverse((cost, first, node))) = frontier.pop() {
            if settled.contains_key(node) {
                continue;
            }
            settled.insert(node.clone(), Hop { cost, neighbour: first.clone() });
            for (next, forward) in self.neighbours_of(node) {
                let Some((_, back)) =
                    self.neighbours_of(next).iter().find(|(other, _)| other == node)
                else {
                    continue;
                };
                let first = if node == me { next } else { first };
                frontier.push(Reverse((cost.saturating_add(*forward.max(back)), first, next)));
            }
        }
        settled.remove(me);
        settled
    }
}

fn keys_of(pages: &BTreeMap<PageKey, Page>, author: &NodeId) -> Vec<PageKey> {
    pages
        .range((author.clone(), 0)..=(author.clone(), u8::MAX))
        .map(|(key, _)| key.clone())
        .collect()
}

fn weight(page: &Page) -> usize {
    1 + page.neighbours.len() + page.offers.len() + page.tail.len().div_ceil(64)
}
