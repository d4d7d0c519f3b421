//! The nodes for which a second machine has lately tried to link.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use selvedge_model::ids::NodeId;
use selvedge_model::status::{DuplicateNode, MAX_LISTED_FAULTS};

/// Longer than the longest pause between a refused machine's dials.
const REMEMBERED_FOR: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(super) struct Duplicates(BTreeMap<NodeId, (DuplicateNode, Instant)>);

impl Duplicates {
    /// Returns whether this is news.
    pub fn note(&mut self, node: &NodeId, linked: IpAddr, refused: IpAddr, now: Instant) -> bool {
        self.forget_old(now);
        if self.0.len() >= MAX_LISTED_FAULTS && !self.0.contains_key(node) {
            return false;
        }
        let [linked_from, refused_from] = [linked, refused].map(|ip| ip.to_canonical().to_string());
        let duplicate = DuplicateNode { node: node.clone(), linked_from, refused_from };
        self.0.insert(node.clone(), (duplicate, now)).is_none()
    }

    pub fn current(&mut self, now: Instant) -> Vec<DuplicateNode> {
        self.forget_old(now);
        self.0.values().map(|(duplicate, _)| duplicate.clone()).collect()
    }

    fn forget_old(&mut self, now: Instant) {
        self.0.retain(|_, (_, seen)| now < *seen + REMEMBERED_FOR);
    }
}
