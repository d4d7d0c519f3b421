//! Hands out bridge ports: fresh ones first and freed ones last, so that the client of a deleted
//! Service does not reach somebody's new one.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// AMQPS, AMQP, console, metrics, edge links, API, the agent's local API, inter-router links.
const PRODUCT_PORTS: [u16; 9] = [5671, 5672, 8008, 9090, 45671, 51121, 54321, 54322, 55671];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BridgePorts {
    /// Oldest first. Every other port that no Service holds has never been handed out.
    freed: Vec<u16>,
}

impl BridgePorts {
    pub fn release(&mut self, port: u16) {
        self.freed.push(port);
    }

    /// Up to `count` ports of `range` that are not `taken`.
    pub fn allocate(
        &mut self,
        count: usize,
        range: RangeInclusive<u16>,
        taken: &BTreeSet<u16>,
    ) -> Vec<u16> {
        let freed: BTreeSet<u16> = self.freed.iter().copied().collect();
        let fresh = range.clone().filter(|port| !freed.contains(port));
        let reused = self.freed.iter().copied().filter(|port| range.contains(port));
        let usable =
            |port: &u16| *port != 0 && !taken.contains(port) && !PRODUCT_PORTS.contains(port);
        let ports: Vec<u16> = fresh.chain(reused).filter(usable).take(count).collect();
        let given: BTreeSet<u16> = ports.iter().copied().collect();
        self.freed.retain(|port| !given.contains(port));
        ports
    }
}
