//! The addresses in use on this router: who receives on them here, and which other routers do.

use std::collections::{BTreeSet, VecDeque};

use selvedge_model::ids::{Address, NodeId};
use selvedge_model::router_config::AddressRule;

use super::feeds::{FeedId, Source};
use super::peers::ClientLink;
use super::{Action, Exchange};
use crate::Fault;
use crate::fault::{INVALID_FIELD, NOT_IMPLEMENTED};
use crate::limits::{MAX_ADDRESS, MAX_ADDRESSES, TRUNK_CREDIT};

#[derive(Debug, Default)]
pub(super) struct Place {
    pub multicast: bool,
    pub receivers: Vec<ClientLink>,
    /// The other routers that have receivers, in order; known only while a client here sends.
    pub servers: Vec<NodeId>,
    /// The feeds of this router's clients, and those of trunks from other routers.
    pub own_feeds: BTreeSet<FeedId>,
    pub trunk_feeds: BTreeSet<FeedId>,
    /// Feeds that wait for an outlet, longest first.
    pub parked: VecDeque<FeedId>,
    /// Among outlets with equal loads, this many are passed over first.
    pub turn: usize,
    pub touched: bool,
    woken: bool,
}

impl Place {
    pub fn has_receivers(&self) -> bool {
        !self.receivers.is_empty() || !self.servers.is_empty()
    }
}

/// The fabric's address for what a client of `namespace` calls `name`.
pub(super) fn resolve(namespace: &str, name: &str) -> Result<Address, Fault> {
    if name.rsplit('/').next() == Some("$management") {
        let advice =
            "this router has no $management node; use the selvedge command or the REST API";
        Err(Fault::new(NOT_IMPLEMENTED, advice))
    } else if !(1..=MAX_ADDRESS).contains(&name.len()) {
        Err(Fault::new(INVALID_FIELD, format!("use an address of 1 to {MAX_ADDRESS} bytes")))
    } else {
        Ok(Address::amqp(namespace, name))
    }
}

/// The longest prefix decides. A prefix is whole words, which `.` and `/` both separate.
fn is_multicast(rules: &[AddressRule], address: &Address) -> bool {
    fn words(text: &str) -> impl Iterator<Item = &str> {
        text.split(['.', '/']).filter(|word| !word.is_empty())
    }
    let name = address.amqp_parts().map_or("", |(_, name)| name);
    let matching = rules.iter().filter_map(|rule| {
        let length = words(&rule.prefix).count();
        (length > 0 && words(name).take(length).eq(words(&rule.prefix))).then_some((length, rule))
    });
    matching.max_by_key(|(length, _)| *length).is_some_and(|(_, it)| it.distribution == "multicast")
}

impl Exchange {
    /// The router config's `addresses`.
    pub fn set_rules(&mut self, rules: Vec<AddressRule>) {
        if rules != self.rules {
            self.rules = rules;
            for address in self.places.keys().cloned().collect::<Vec<_>>() {
                let multicast = is_multicast(&self.rules, &address);
                self.places.entry(address.clone()).or_default().multicast = multicast;
                self.wake(&address);
            }
        }
    }

    /// The other routers that can be reached and have receivers for a watched address.
    pub fn set_servers(&mut self, address: &Address, mut servers: Vec<NodeId>) {
        servers.sort();
        servers.dedup();
        if let Some(place) = self.places.get_mut(address)
            && !place.own_feeds.is_empty()
            && place.servers != servers
        {
            place.servers = servers;
            self.receivers_changed(address);
        }
    }

    pub(super) fn place(&mut self, address: &Address) -> Result<&mut Place, Fault> {
        if self.places.len() >= MAX_ADDRESSES && !self.places.contains_key(address) {
            return Err(Fault::limit(MAX_ADDRESSES, "addresses on one router"));
        }
        let new = || Place { multicast: is_multicast(&self.rules, address), ..Place::default() };
        Ok(self.places.entry(address.clone()).or_insert_with(new))
    }

    pub(super) fn add_receiver(
        &mut self,
        address: &Address,
        link: ClientLink,
    ) -> Result<(), Fault> {
        let place = self.place(address)?;
        place.receivers.push(link);
        if place.receivers.len() == 1 {
            self.peers.actions.push_back(Action::Offer(address.clone(), true));
            self.receivers_changed(address);
        }
        Ok(())
    }

    pub(super) fn remove_receivers(
        &mut self,
        address: &Address,
        goes: impl Fn(ClientLink) -> bool,
    ) {
        let Some(place) = self.places.get_mut(address) else { return };
        let had_any = !place.receivers.is_empty();
        place.receivers.retain(|link| !goes(*link));
        if had_any && place.receivers.is_empty() {
            self.peers.actions.push_back(Action::Offer(address.clone(), false));
            for feed in &place.trunk_feeds {
                if let Some(Source::Trunk(id)) = self.feeds.get(feed).map(|feed| feed.source)
                    && let Some(trunk) = self.peers.trunk(id)
                {
                    trunk.vacate();
                }
            }
            self.receivers_changed(address);
        }
        self.wake(address);
        self.forget_if_unused(address);
    }

    pub(super) fn forget_if_unused(&mut self, address: &Address) {
        let is_unused = |place: &Place| {
            place.receivers.is_empty() && place.own_feeds.is_empty() && place.trunk_feeds.is_empty()
        };
        if self.places.get(address).is_some_and(is_unused) {
            self.places.remove(address);
        }
    }

    /// Something that its feeds wait for may have come about.
    pub(super) fn wake(&mut self, address: &Address) {
        if self.places.get_mut(address).is_some_and(|it| !std::mem::replace(&mut it.woken, true)) {
            self.woken.push(address.clone());
        }
    }

    pub(super) fn resume_feeds(&mut self, address: &Address) {
        // Trunks are offered the credit first, or a busy sender on this router would use it all.
        self.offer_credit(address);
        let Some(place) = self.places.get_mut(address) else { return };
        place.woken = false;
        if !std::mem::replace(&mut place.touched, true) {
            self.touched.push(address.clone());
        }
        for id in std::mem::take(&mut place.parked) {
            if let Some(feed) = self.feeds.get_mut(&id) {
                feed.parked = false;
                self.rouse(id);
            }
        }
    }

    /// Ends a batch's work on an address: what credit is left is drained, or offered to trunks.
    pub(super) fn review(&mut self, address: &Address) {
        let Some(place) = self.places.get_mut(address) else { return };
        place.touched = false;
        for (id, link) in &place.receivers {
            let client = self.peers.clients.get_mut(id);
            if client.is_some_and(|client| client.connection.finish_drain(*link)) {
                self.peers.client(*id);
            }
        }
        self.offer_credit(address);
    }

    /// Each trunk is offered all of the receivers' credit, so that none can sit on a share of it.
    /// What they then bring too much waits here for the next credit.
    fn offer_credit(&mut self, address: &Address) {
        let Some(place) = self.places.get(address).filter(|it| !it.trunk_feeds.is_empty()) else {
            return;
        };
        let appetites = place.receivers.iter().filter_map(|(id, link)| {
            Some(self.peers.clients.get(id)?.connection.receiver(*link)?.appetite.min(TRUNK_CREDIT))
        });
        let appetite = if place.multicast { appetites.min().unwrap_or(0) } else { appetites.sum() };
        for feed in &place.trunk_feeds {
            if let Some(Source::Trunk(id)) = self.feeds.get(feed).map(|feed| feed.source)
                && let Some(trunk) = self.peers.trunks.get_mut(&id)
                && trunk.raise_credit(appetite.min(TRUNK_CREDIT))
            {
                self.peers.trunk(id);
            }
        }
    }

    fn receivers_changed(&mut self, address: &Address) {
        let Some(place) = self.places.get(address) else { return };
        let has_receivers = place.has_receivers();
        for id in place.own_feeds.clone() {
            let Some(feed) = self.feeds.get_mut(&id) else { continue };
            feed.refused_by.clear();
            feed.patient_until = None;
            match feed.source {
                Source::Link(link) => self.top_up(link),
                // A reply address that has gone will not come back.
                Source::Relay(_) if !has_receivers => self.leave_relay_if_idle(id),
                _ => {}
            }
            self.match_trunks_to_servers(id);
        }
        self.wake(address);
    }
}
