//! Why the last connection to each listener's address failed, until one works; and what has
//! lately been turned away.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use selvedge_link::Reason;
use selvedge_link::limits::LIMIT_REPORTED_FOR;
use selvedge_model::ids::Address;
use selvedge_model::status::{Dropping, MAX_LISTED_FAULTS};
use tokio::sync::Notify;
use tracing::warn;

use crate::log_limit::LogLimit;

pub(super) struct Failures {
    last: BTreeMap<Address, Reason>,
    out_of_files_at: Option<Instant>,
    /// When each Service last lost a datagram, and why.
    drops: BTreeMap<Address, (Instant, &'static str)>,
    changed: Arc<Notify>,
    /// For every line about a failed connection.
    pub log: LogLimit,
}

impl Failures {
    pub fn new(changed: Arc<Notify>) -> Self {
        Self {
            last: BTreeMap::new(),
            drops: BTreeMap::new(),
            out_of_files_at: None,
            changed,
            log: LogLimit::default(),
        }
    }

    pub fn get(&self, address: &Address) -> Option<Reason> {
        self.last.get(address).copied()
    }

    pub fn note(&mut self, address: Address, reason: Reason) {
        if self.log.allows() {
            warn!(%address, "connection reset: {reason}");
        }
        if self.last.insert(address, reason) != Some(reason) {
            self.changed.notify_one();
        }
    }

    pub fn note_out_of_files(&mut self, now: Instant) {
        if !self.is_out_of_files(now) {
            self.changed.notify_one();
        }
        self.out_of_files_at = Some(now);
    }

    pub fn is_out_of_files(&self, now: Instant) -> bool {
        self.out_of_files_at.is_some_and(|at| now < at + LIMIT_REPORTED_FOR)
    }

    pub fn note_drop(&mut self, address: &Address, cause: &'static str, now: Instant) {
        let is_recent = |(at, _): &(Instant, _)| now < *at + LIMIT_REPORTED_FOR;
        if let Some(last) = self.drops.get_mut(address).filter(|last| is_recent(last)) {
            return *last = (now, cause);
        }
        self.drops.retain(|_, last| is_recent(last));
        if self.drops.len() < MAX_LISTED_FAULTS {
            self.drops.insert(address.clone(), (now, cause));
            self.changed.notify_one();
        }
    }

    pub fn dropping(&self, now: Instant) -> Vec<Dropping> {
        let recent = self.drops.iter().filter(|(_, (at, _))| now < *at + LIMIT_REPORTED_FOR);
        recent
            .map(|(address, (_, cause))| Dropping {
                address: address.clone(),
                cause: (*cause).into(),
            })
            .collect()
    }

    pub fn clear(&mut self, address: &Address) {
        if self.last.remove(address).is_some() {
            self.changed.notify_one();
        }
    }

    pub fn keep_only(&mut self, addresses: &BTreeSet<Address>) {
        self.last.retain(|address, _| addresses.contains(address));
    }
}
