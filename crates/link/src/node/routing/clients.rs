//! AMQP addresses, which come and go with a router's clients and not with its settings.

use std::collections::BTreeSet;

use selvedge_model::ids::{Address, NodeId};

use crate::node::{Node, Settings};

impl Node {
    /// Starts or stops serving an AMQP address. Streams that have arrived are not disturbed.
    pub fn offer(&mut self, address: &Address, on: bool) {
        debug_assert!(address.is_amqp());
        set(&mut self.settings.serves, address, on);
        self.tell_upstreams(|link| link.offers_due.insert(address.clone()));
        self.routing.outdated_offers.insert(address.clone());
        self.routing.changed = true;
    }

    /// Starts or stops following an AMQP address, for [`Node::servers`] and [`Node::take_moved`].
    pub fn watch(&mut self, address: &Address, on: bool) {
        debug_assert!(address.is_amqp());
        set(&mut self.settings.listens, address, on);
        if on {
            self.follow(address);
        } else if self.routing.dialled.remove(address).is_some() {
            self.tell_upstreams(|link| link.wants_due.insert(address.clone()));
        }
    }

    /// The other nodes that serve `address` and to which a path is known.
    pub fn servers(&self, address: &Address) -> BTreeSet<NodeId> {
        let nodes = self.paths(address).into_iter().map(|path| path.server.node);
        nodes.filter(|node| *node != self.me.node).collect()
    }

    /// The watched addresses whose servers may have changed since this was last asked.
    pub fn take_moved(&mut self) -> BTreeSet<Address> {
        std::mem::take(&mut self.routing.moved)
    }

    pub(in crate::node) fn note_moved(&mut self, address: &Address) {
        if address.is_amqp() && self.settings.listens.contains(address) {
            self.routing.moved.insert(address.clone());
        }
    }

    pub(in crate::node) fn note_all_moved(&mut self) {
        self.routing.moved.extend(amqp(&self.settings.listens));
    }

    pub(in crate::node) fn keep_amqp_addresses(&self, settings: &mut Settings) {
        settings.serves.extend(amqp(&self.settings.serves));
        settings.listens.extend(amqp(&self.settings.listens));
    }
}

fn amqp(addresses: &BTreeSet<Address>) -> impl Iterator<Item = Address> {
    addresses.iter().filter(|address| address.is_amqp()).cloned()
}

fn set(addresses: &mut BTreeSet<Address>, address: &Address, on: bool) {
    if on {
        addresses.insert(address.clone());
    } else {
        addresses.remove(address);
    }
}
