//! How routes spread: edges offer and want, interiors answer them and flood pages among themselves.

use std::collections::BTreeSet;
use std::time::Instant;

use selvedge_model::ids::Address;
use selvedge_model::policy::{Denial, Role};

use super::{Dialled, Followed, targets_of};
use crate::LinkError;
use crate::limits::{MAX_ADDRESSES, MAX_PERSONS_ADDRESSES};
use crate::node::changes::Changes;
use crate::node::end::Side;
use crate::node::visits::may_dial_over;
use crate::node::{Node, Settings};
use crate::topology::News;
use crate::wire::{Frame, Page, Target};

impl Node {
    /// Makes sure that routes to `address` are followed. Returns false at the limit.
    pub(in crate::node) fn follow(&mut self, address: &Address) -> bool {
        if let Some(dialled) = self.routing.dialled.get_mut(address) {
            dialled.used_since_sweep = true;
        } else if self.routing.dialled.len() < MAX_ADDRESSES {
            self.routing
                .dialled
                .insert(address.clone(), Dialled { used_since_sweep: true, ..Dialled::default() });
            self.tell_upstreams(|link| link.wants_due.insert(address.clone()));
        } else {
            return false;
        }
        true
    }

    pub(in crate::node) fn routing_settings_changed(
        &mut self,
        before: &Settings,
        changes: &Changes,
    ) {
        for address in &before.serves ^ &self.settings.serves {
            self.tell_upstreams(|link| link.offers_due.insert(address.clone()));
        }
        for address in self.settings.listens.clone() {
            self.follow(&address);
        }
        let routing = &mut self.routing;
        let addresses = routing.offered.keys().chain(routing.followed.keys());
        let addresses = addresses.filter(|address| changes.concern_offers(address));
        routing
            .outdated_offers
            .extend(addresses.chain(&before.serves).chain(&self.settings.serves).cloned());
        routing.changed = true;
        self.note_all_moved();
        for key in self.live_links() {
            let link = &mut self.links[key];
            let (is_concerned, mut wants) =
                (changes.concern_peer(link), std::mem::take(&mut link.wants));
            for (address, verdict) in
                wants.iter_mut().filter(|(it, _)| is_concerned || changes.concern_service(it))
            {
                let denial =
                    may_dial_over(&self.settings.access, link, address, self.visits.date).err();
                if std::mem::replace(verdict, denial) != denial {
                    link.routes_due.insert(address.clone());
                }
            }
            link.wants = wants;
            if !link.routes_due.is_empty() {
                self.list_writable(key);
            }
        }
    }

    pub(in crate::node) fn start_routing_over(&mut self, key: usize) {
        let (interior, link) = (self.is_interior(), &mut self.links[key]);
        if !interior {
            link.offers_due = self.settings.serves.clone();
            link.wants_due = self.routing.dialled.keys().cloned().collect();
        } else if link.peer_role == Role::Interior {
            link.decoder.allow_pages();
            link.pages_due = self.routing.topology.page_keys().cloned().collect();
        }
        self.link_cost_changed(key);
    }

    pub(in crate::node) fn stop_routing_over(&mut self, key: usize) {
        if self.links[key].is_lane {
            return;
        }
        self.link_cost_changed(key);
        for address in std::mem::take(&mut self.links[key].offers) {
            self.forget_offer(key, &address);
            self.routing.outages.note(&address);
        }
        for address in std::mem::take(&mut self.links[key].wants).into_keys() {
            self.forget_want(key, &address);
        }
        if !self.is_interior() {
            self.routing.outages.note_all();
            self.routing
                .dialled
                .values_mut()
                .for_each(|dialled| drop(dialled.answers.remove(&key)));
        }
    }

    pub(in crate::node) fn link_cost_changed(&mut self, key: usize) {
        if self.links[key].is_lane {
            return;
        } else if self.links[key].peer_role == Role::Interior {
            self.note_all_moved();
        }
        let link = &self.links[key];
        self.routing.outdated_offers.extend(link.offers.iter().cloned());
        self.routing.neighbours_outdated |=
            self.settings.role == Role::Interior && link.peer_role == Role::Interior;
        self.routing.changed = true;
    }

    pub(in crate::node) fn receive_offer(
        &mut self,
        key: usize,
        address: Address,
        on: bool,
    ) -> Result<(), LinkError> {
        self.expect_peer(key, Role::Edge, Role::Interior)?;
        if self.links[key].visitor().is_some() {
            return Err(Denial::NotNode.into());
        }
        let offers = &mut self.links[key].offers;
        if !on {
            offers.remove(&address);
            self.forget_offer(key, &address);
        } else if offers.insert(address.clone()) {
            self.routing.offered.entry(address.clone()).or_default().insert(key);
        }
        self.routing.outdated_offers.insert(address);
        self.routing.changed = true;
        within_limit(self.links[key].offers.len())
    }

    pub(in crate::node) fn receive_want(
        &mut self,
        key: usize,
        address: Address,
        on: bool,
    ) -> Result<(), LinkError> {
        self.expect_peer(key, Role::Edge, Role::Interior)?;
        let link = &mut self.links[key];
        if !on {
            link.wants.remove(&address);
            link.routes_due.remove(&address);
            self.forget_want(key, &address);
            return Ok(());
        } else if link.visitor().is_some() && link.wants.len() >= MAX_PERSONS_ADDRESSES {
            return Err(LinkError::Limit("addresses on a person's link"));
        }
        let denial = may_dial_over(&self.settings.access, link, &address, self.visits.date).err();
        link.wants.insert(address.clone(), denial);
        link.routes_due.insert(address.clone());
        denial.into_iter().for_each(|denial| self.note_refused_want(key, &address, denial));
        if !self.routing.followed.contains_key(&address) {
            let followed =
                Followed { targets: targets_of(self.paths(&address)), links: BTreeSet::new() };
            self.routing.followed.insert(address.clone(), followed);
        }
        self.routing.followed.entry(address).or_default().links.insert(key);
        self.list_writable(key);
        within_limit(self.links[key].wants.len())
    }

    pub(in crate::node) fn receive_route(
        &mut self,
        key: usize,
        address: &Address,
        answer: Result<Vec<Target>, Denial>,
    ) -> Result<(), LinkError> {
        self.expect_peer(key, Role::Interior, Role::Edge)?;
        if let Some(dialled) = self.routing.dialled.get_mut(address) {
            let is_empty = answer.as_ref().is_ok_and(Vec::is_empty);
            if dialled.answers.insert(key, answer).is_some() && is_empty {
                self.routing.outages.note(address);
            }
            self.note_moved(address);
            self.routing.changed = true;
        }
        Ok(())
    }

    pub(in crate::node) fn receive_page(
        &mut self,
        key: usize,
        page: Page,
    ) -> Result<(), LinkError> {
        self.expect_peer(key, Role::Interior, Role::Interior)?;
        let page_key = (page.author.node.clone(), page.number);
        if self.routing.topology.receive(page)? == News::Older {
            self.links[key].pages_due.insert(page_key);
            self.list_writable(key);
        }
        self.routing.changed = true;
        Ok(())
    }

    /// Sends one frame of routing news, as it stands now. Returns false if none is due.
    pub(in crate::node) fn send_routing_frame(&mut self, key: usize, out: &mut Vec<u8>) -> bool {
        let link = &mut self.links[key];
        let frame = if let Some(address) = link.offers_due.pop_first() {
            let on = self.settings.serves.contains(&address);
            Some(Frame::Offer(address, on))
        } else if let Some(address) = link.wants_due.pop_first() {
            let on = self.routing.dialled.contains_key(&address);
            Some(Frame::Want(address, on))
        } else if let Some(address) = link.routes_due.pop_first() {
            let targets = || {
                self.routing
                    .followed
                    .get(&address)
                    .map(|followed| followed.targets.clone())
                    .unwrap_or_default()
            };
            let answer =
                link.wants.get(&address).map(|denial| denial.map_or_else(|| Ok(targets()), Err));
            answer.map(|answer| Frame::Route(address, answer))
        } else if let Some(page) = link.pages_due.pop_first() {
            self.routing.topology.page(&page).cloned().map(Frame::Page)
        } else {
            return false;
        };
        frame.iter().for_each(|frame| frame.encode(out));
        true
    }

    /// Works out what the changes so far mean, and who must be told.
    pub(in crate::node) fn refresh_routes(&mut self, now: Instant) {
        if !std::mem::take(&mut self.routing.changed) {
            return;
        }
        let mut outdated = std::mem::take(&mut self.routing.outdated_offers);
        // An edge keeps its own pages true as well, for it may be made an interior.
        self.publish(&outdated);
        if self.is_interior() {
            let mut changes = self.routing.topology.take_changes();
            if !changes.flood.is_empty() {
                for key in self.links_to_interiors() {
                    self.links[key].pages_due.extend(changes.flood.iter().cloned());
                    self.list_writable(key);
                }
            }
            changes.addresses.iter().for_each(|address| self.routing.outages.note(address));
            outdated.append(&mut changes.addresses);
            if changes.paths {
                self.routing.outages.note_all();
                outdated.extend(self.routing.followed.keys().cloned());
                self.note_all_moved();
            }
            outdated.iter().for_each(|address| self.note_moved(address));
            outdated.iter().for_each(|address| self.update_followers(address));
        }
        self.routing.outages.begin(now);
        self.routing.unchecked = true;
        self.timers.wake_by(now);
        self.waiting_may_move |= !self.waiting.is_empty();
        self.status_changed = true;
    }

    /// Stops following addresses that have no listener and have had no stream for a whole sweep.
    pub(in crate::node) fn expire_routes(&mut self) {
        self.routing.topology.sweep();
        let openers = self.ends.iter().filter(|(_, end)| matches!(end.side, Side::Opener(_)));
        let needed: BTreeSet<&Address> =
            openers.map(|(_, end)| &end.address).chain(&self.settings.listens).collect();
        let unused = self.routing.dialled.extract_if(.., |address, dialled| {
            !std::mem::take(&mut dialled.used_since_sweep) && !needed.contains(address)
        });
        for address in unused.map(|(address, _)| address).collect::<Vec<_>>() {
            self.tell_upstreams(|link| link.wants_due.insert(address.clone()));
        }
    }

    fn publish(&mut self, addresses: &BTreeSet<Address>) {
        if std::mem::take(&mut self.routing.neighbours_outdated) {
            let links = self.links_to_interiors().into_iter().map(|key| &self.links[key]);
            let mut neighbours: Vec<_> = links
                .filter_map(|link| Some((link.peer.clone()?.node, link.current_cost())))
                .collect();
            neighbours.sort();
            neighbours.dedup_by(|later, cheapest| later.0 == cheapest.0);
            self.routing.topology.set_neighbours(neighbours);
        }
        let offers = addresses
            .iter()
            .map(|address| (address.clone(), targets_of(self.attached_paths(address).collect())));
        self.routing.topology.set_offers(offers.collect::<Vec<_>>().into_iter());
    }

    fn update_followers(&mut self, address: &Address) {
        if !self.routing.followed.contains_key(address) {
            return;
        }
        let targets = targets_of(self.paths(address));
        let Some(followed) =
            self.routing.followed.get_mut(address).filter(|followed| followed.targets != targets)
        else {
            return;
        };
        followed.targets = targets;
        for key in followed.links.clone() {
            // A node that may not dial an address learns nothing of it, not even when it changes.
            if self.links[key].wants.get(address) == Some(&None) {
                self.links[key].routes_due.insert(address.clone());
                self.list_writable(key);
            }
        }
    }

    fn forget_offer(&mut self, key: usize, address: &Address) {
        if self
            .routing
            .offered
            .get_mut(address)
            .is_some_and(|links| links.remove(&key) && links.is_empty())
        {
            self.routing.offered.remove(address);
        }
    }

    fn forget_want(&mut self, key: usize, address: &Address) {
        if self
            .routing
            .followed
            .get_mut(address)
            .is_some_and(|followed| followed.links.remove(&key) && followed.links.is_empty())
        {
            self.routing.followed.remove(address);
        }
    }

    pub(super) fn tell_upstreams(&mut self, note: impl Fn(&mut crate::node::Link) -> bool) {
        if !self.is_interior() {
            for key in self.links_to_interiors() {
                note(&mut self.links[key]);
                self.list_writable(key);
            }
        }
    }

    fn links_to_interiors(&self) -> Vec<usize> {
        self.links
            .iter()
            .filter(|(_, link)| link.is_up() && !link.is_lane && link.peer_role == Role::Interior)
            .map(|(key, _)| key)
            .collect()
    }

    fn expect_peer(&self, key: usize, peer: Role, own: Role) -> Result<(), LinkError> {
        let fits = (self.links[key].peer_role, self.settings.role) == (peer, own);
        if fits && !self.links[key].is_lane {
            Ok(())
        } else {
            Err(LinkError::Violation("a routing frame that its role may not send"))
        }
    }
}

fn within_limit(addresses: usize) -> Result<(), LinkError> {
    if addresses > MAX_ADDRESSES { Err(LinkError::Limit("addresses on one link")) } else { Ok(()) }
}
