//! Which objects differ between two snapshots.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::Fleet;
use super::change::differ;
use super::workloads::Workloads;
use crate::ids::{Address, NodeId, TenantName};

/// The keys of the objects that were made, changed or deleted.
#[derive(Debug, Default)]
pub struct Difference<'a> {
    /// Something differs that any node may rest on.
    pub is_fleet_wide: bool,
    pub agents: Vec<&'a NodeId>,
    pub services: Vec<&'a Address>,
    pub tenants: Vec<&'a TenantName>,
    pub applications: Vec<&'a String>,
    pub microservices: Vec<&'a String>,
    pub volume_mounts: Vec<&'a String>,
}

impl Fleet {
    pub fn difference<'a>(&'a self, other: &'a Fleet) -> Difference<'a> {
        if std::ptr::eq(self, other) {
            return Difference::default();
        }
        // Every field is named, so that a new one cannot be overlooked.
        let Fleet {
            environment,
            agents,
            agent_ids: _,
            services,
            tenants,
            clusters,
            default_router,
            bridge_ports: _,
            workloads,
        } = self;
        let Workloads {
            applications,
            microservices,
            catalog,
            registries,
            volume_mounts,
            next_ids: _,
        } = workloads;
        Difference {
            is_fleet_wide: *environment != other.environment
                || *default_router != other.default_router
                || !differing_keys(clusters, &other.clusters).is_empty()
                || !differing_keys(catalog, &other.workloads.catalog).is_empty()
                || !differing_keys(registries, &other.workloads.registries).is_empty(),
            agents: differing_keys(agents, &other.agents),
            services: differing_keys(services, &other.services),
            tenants: differing_keys(tenants, &other.tenants),
            applications: differing_keys(applications, &other.workloads.applications),
            microservices: differing_keys(microservices, &other.workloads.microservices),
            volume_mounts: differing_keys(volume_mounts, &other.workloads.volume_mounts),
        }
    }
}

/// In order. One pass over both tables, in which an object that they share costs a comparison of
/// pointers.
pub(super) fn differing_keys<'a, Key: Ord, T: PartialEq>(
    one: &'a BTreeMap<Key, Arc<T>>,
    other: &'a BTreeMap<Key, Arc<T>>,
) -> Vec<&'a Key> {
    let (mut one, mut other) = (one.iter().peekable(), other.iter().peekable());
    let mut keys = Vec::new();
    loop {
        let order = match (one.peek(), other.peek()) {
            (None, None) => return keys,
            (Some((_, a)), Some((_, b))) if Arc::ptr_eq(a, b) => Ordering::Equal,
            (Some((a, _)), Some((b, _))) => a.cmp(b),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
        };
        let (a, b) = (one.next_if(|_| order.is_le()), other.next_if(|_| order.is_ge()));
        if differ(a.map(|(_, object)| object), b.map(|(_, object)| object)) {
            keys.extend(a.or(b).map(|(key, _)| key));
        }
    }
}
