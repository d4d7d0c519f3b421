//! Hands out bridge ports: fresh ones first and freed ones last, so that the client of a deleted
//! Service does not reach somebody's new one.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Draft, Fleet, NextIds};
use crate::error::{Error, ErrorKind};
use crate::kind::AnyObject;
use crate::kinds::{Kind, Service};
use crate::table::{ONLY, Row, Term};

/// AMQPS, AMQP, console, metrics, edge links, API, the agent's local API, inter-router links.
const PRODUCT_PORTS: [u16; 9] = [5671, 5672, 8008, 9090, 45671, 51121, 54321, 54322, 55671];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BridgePorts {
    /// Oldest first.
    freed: Vec<u16>,
}

impl Row for BridgePorts {
    const TABLE: &str = "bridge-ports";
}

impl Draft<'_> {
    /// Takes back the ports of deleted Services, and gives each new one its own.
    pub(super) fn settle_bridge_ports(&mut self) -> Result<(), Error> {
        let changes = self.fleet.services.changes_since(&self.before.services);
        let deleted = changes.filter_map(|change| change.old.filter(|_| change.new.is_none()));
        let freed: Vec<_> = deleted.map(|service| service.bridge_port).collect();
        self.fleet.free_ports(freed);
        for (_, key) in self.created.iter().filter(|(kind, _)| *kind == Kind::Service) {
            let Some(service) = self.fleet.services.get(key).cloned() else { continue };
            let bridge_port = self.fleet.take_port().map_err(|it| it.about(service.reference()))?;
            self.fleet.services.put(key, Service { bridge_port, ..service });
        }
        Ok(())
    }
}

impl Fleet {
    /// Keeps clear of every id and port that `later`, a later state of this fleet, has given out.
    pub fn keep_clear_of(&mut self, later: &Fleet) {
        let (own, theirs) = (self.next_ids(), later.next_ids());
        let next = NextIds {
            agent: own.agent.max(theirs.agent),
            application: own.application.max(theirs.application),
            catalog_item: own.catalog_item.max(theirs.catalog_item),
            registry: own.registry.max(theirs.registry),
            secret: own.secret.max(theirs.secret),
            bridge_port: own.bridge_port.max(theirs.bridge_port),
        };
        self.next_ids.put(ONLY, next);
        let mut known: BTreeSet<_> = self.used_ports().collect();
        self.free_ports(later.used_ports().filter(|port| known.insert(*port)).collect());
    }

    /// Leaves the next `count` fresh ports until no others are left.
    pub fn skip_ports(&mut self, count: u16) {
        let next = self.next_ids();
        let start = (*self.environment.bridge_ports.start()).into();
        let first = if next.bridge_port == 0 { start } else { next.bridge_port };
        self.next_ids.put(ONLY, NextIds { bridge_port: first + u64::from(count), ..next });
    }

    /// Those that Services have, or have had.
    pub(super) fn used_ports(&self) -> impl Iterator<Item = u16> {
        self.freed().iter().copied().chain(self.services.values().map(|it| it.bridge_port))
    }

    fn freed(&self) -> &[u16] {
        self.bridge_ports.get(ONLY).map_or(&[], |ports| &ports.freed)
    }

    fn free_ports(&mut self, ports: Vec<u16>) {
        if !ports.is_empty() {
            let freed = [self.freed(), &ports].concat();
            self.bridge_ports.put(ONLY, BridgePorts { freed });
        }
    }

    fn take_port(&mut self) -> Result<u16, Error> {
        let (range, next) = (self.environment.bridge_ports.clone(), self.next_ids());
        let is_free = |port: &u16| range.contains(port) && !self.is_port_declared(*port);
        let fresh = next.bridge_port.max((*range.start()).into())..=(*range.end()).into();
        if let Some(port) = fresh.filter_map(|port| port.try_into().ok()).find(is_free) {
            self.next_ids.put(ONLY, NextIds { bridge_port: u64::from(port) + 1, ..next });
            return Ok(port);
        }
        let freed: BTreeSet<_> = self.freed().iter().collect();
        // From the top: the lowest are the likeliest to have been given out since a backup.
        let skipped = range.clone().rev().filter(|port| !freed.contains(port));
        let port = skipped.chain(self.freed().iter().copied()).find(is_free).ok_or_else(|| {
            let message = format!(
                "every bridge port from {} to {} is in use; delete a Service or widen the range",
                range.start(),
                range.end()
            );
            Error::new(ErrorKind::Validation, message)
        })?;
        let freed = self.freed().iter().copied().filter(|other| *other != port).collect();
        self.bridge_ports.put(ONLY, BridgePorts { freed });
        Ok(port)
    }

    /// Whether something listens on it, on any node. A backend may be on one under any of its names.
    fn is_port_declared(&self, port: u16) -> bool {
        PRODUCT_PORTS.contains(&port)
            || self.nodes_listening_on(port).next().is_some()
            || self.services.with(Term::Dials(port)).next().is_some()
            || self.clusters.values().any(|it| it.spec.ingress.ports().any(|own| own == port))
    }
}
