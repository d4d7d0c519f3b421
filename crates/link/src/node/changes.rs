//! What differs between two policies, so that a hub judges again only what that can concern.

use std::collections::{BTreeMap, BTreeSet};

use selvedge_model::ids::{Address, NodeId};
use selvedge_model::policy::Policy;

use super::Settings;
use super::link::Link;
use crate::Access;

pub(super) enum Changes {
    Anything,
    /// Grants and the date are left out: people's links are always judged.
    Only {
        nodes: BTreeSet<NodeId>,
        services: BTreeSet<Address>,
    },
}

impl Changes {
    pub fn between(before: &Settings, after: &Settings) -> Self {
        let (Access::Policy(old), Access::Policy(new)) = (&before.access, &after.access) else {
            return Self::Anything;
        };
        // A new table must be thought of here.
        let Policy { nodes, services, tenants, clients, people: _, requires: _ } = &**new;
        if before.role != after.role || *tenants != old.tenants {
            return Self::Anything;
        }
        let nodes = &differing(&old.nodes, nodes) | &differing(&old.clients, clients);
        Self::Only { nodes, services: differing(&old.services, services) }
    }

    /// Whether the verdict on its peer, or on anything that the peer may dial, can be another.
    pub fn concern_peer(&self, link: &Link) -> bool {
        let Self::Only { nodes, .. } = self else { return true };
        link.visitor().is_some()
            || link.peer.as_ref().is_some_and(|peer| nodes.contains(&peer.node))
    }

    pub fn concern_service(&self, address: &Address) -> bool {
        let Self::Only { services, .. } = self else { return true };
        services.contains(address)
    }

    /// Whether who may serve it can be others.
    pub fn concern_offers(&self, address: &Address) -> bool {
        self.concern_service(address)
            || matches!(self, Self::Only { nodes, .. } if !nodes.is_empty())
    }
}

/// One walk over both.
fn differing<K: Clone + Ord, V: PartialEq>(
    old: &BTreeMap<K, V>,
    new: &BTreeMap<K, V>,
) -> BTreeSet<K> {
    let (mut old, mut new, mut keys) =
        (old.iter().peekable(), new.iter().peekable(), BTreeSet::new());
    loop {
        let next = match (old.peek(), new.peek()) {
            (None, None) => return keys,
            (Some(one), Some(other)) if one == other => old.next().and(new.next()).and(None),
            (Some((one, _)), Some((other, _))) if one > other => new.next(),
            (Some(_), _) => old.next(),
            (None, _) => new.next(),
        };
        keys.extend(next.map(|(key, _)| key.clone()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_that_came_went_or_changed_is_found_and_no_other() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut table =
                || (0..6).map(|_| (random.u8(..8), random.bool())).collect::<BTreeMap<_, _>>();
            let (old, new) = (table(), table());
            assert_eq!(
                differing(&old, &new),
                (0..8).filter(|key| old.get(key) != new.get(key)).collect()
            );
        }
    }
}
