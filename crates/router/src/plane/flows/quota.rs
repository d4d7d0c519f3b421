//! How many flows a router keeps, and when idle ones must make room.

use selvedge_model::ids::Address;

/// Half of what an edge's link takes, so that TCP has the rest.
pub(super) const MAX_FLOWS: usize = 16_384;
/// What a Service may have, whatever the others take.
const ASSURED: usize = 64;

pub(super) struct Quota {
    limit: usize,
    total: usize,
    by_service: foldhash::HashMap<Address, usize>,
}

impl Quota {
    pub fn new(limit: usize) -> Self {
        Self { limit, total: 0, by_service: Default::default() }
    }

    pub fn has_room(&self, address: &Address) -> bool {
        self.is_below(self.limit, address)
    }

    /// Past half of a limit. The other half is for the clients that come before the next sweep.
    pub fn is_crowded(&self, address: &Address) -> bool {
        !self.is_below(self.limit / 2, address)
    }

    pub fn add(&mut self, address: &Address) {
        self.total += 1;
        *self.by_service.entry(address.clone()).or_default() += 1;
    }

    pub fn remove(&mut self, address: &Address) {
        self.total -= 1;
        match self.by_service.get_mut(address) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.by_service.remove(address)),
        }
    }

    /// One Service may take half.
    fn is_below(&self, limit: usize, address: &Address) -> bool {
        let own = self.by_service.get(address).copied().unwrap_or(0);
        own < ASSURED || (own < limit / 2 && self.total < limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_service_takes_all_the_room() {
        let (mut quota, [a, b, c]) = (Quota::new(1000), ["a", "b", "c"].map(Address::from));
        let mut fill = |address| {
            (0..2000)
                .take_while(|_| quota.has_room(address).then(|| quota.add(address)).is_some())
                .count()
        };
        assert_eq!([fill(&a), fill(&b), fill(&c)], [500, 500, ASSURED]);
        (0..500).for_each(|_| quota.remove(&a));
        assert!(quota.has_room(&c) && !quota.has_room(&b));
        assert!(quota.is_crowded(&b) && !quota.is_crowded(&a));
        assert_eq!(quota.by_service.len(), 2);
    }
}
