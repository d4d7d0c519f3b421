//! A plan, told as what differs from an earlier one that the node holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ids::{Address, NodeId, TenantName};
use crate::node_plan::{NodePlan, PlanVersion};
use crate::workload::NamedService;

/// The keys that have left each table of a plan. A delta is a plan whose tables hold only the
/// entries that changed, with this beside them; all else in it is whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Delta {
    /// The plan that it applies to.
    pub from: PlanVersion,
    nodes: Vec<NodeId>,
    clients: Vec<NodeId>,
    services: Vec<Address>,
    tenants: Vec<TenantName>,
    grants: Vec<String>,
    withdrawn: Vec<String>,
    listeners: Vec<String>,
    connectors: Vec<String>,
    gateway_tenants: Vec<TenantName>,
    named_services: Vec<Address>,
}

impl NodePlan {
    /// The delta from `old` to this plan. Both may be cut down to the same keys.
    pub fn since(mut self, old: &NodePlan) -> NodePlan {
        let (policy, was) = (Arc::make_mut(&mut self.policy), &old.policy);
        let mut delta = Delta {
            from: old.version,
            nodes: reduce(&mut policy.nodes, &was.nodes),
            clients: reduce(&mut policy.clients, &was.clients),
            services: reduce(&mut policy.services, &was.services),
            tenants: reduce(&mut policy.tenants, &was.tenants),
            grants: reduce(&mut policy.people.grants, &was.people.grants),
            withdrawn: reduce(&mut policy.people.withdrawn, &was.people.withdrawn),
            ..Delta::default()
        };
        if let Some((new, old)) = self.router.as_mut().zip(old.router.as_ref()) {
            delta.listeners = reduce(&mut new.bridges.listeners, &old.bridges.listeners);
            delta.connectors = reduce(&mut new.bridges.connectors, &old.bridges.connectors);
        }
        if let Some((new, old)) = self.gateway.as_mut().zip(old.gateway.as_ref()) {
            delta.gateway_tenants = reduce(&mut new.tenants, &old.tenants);
        }
        let mut named = by_address(&self.workloads.services);
        delta.named_services = reduce(&mut named, &by_address(&old.workloads.services));
        self.workloads.services = named.into_values().collect();
        NodePlan { delta: Some(delta), ..self }
    }

    /// The whole plan that this one stands for. Absent if it is a delta from another than `held`.
    pub fn completed(mut self, held: Option<&NodePlan>) -> Option<NodePlan> {
        let Some(delta) = self.delta.take() else { return Some(self) };
        let old = held.filter(|held| held.version == delta.from)?;
        let (policy, was) = (Arc::make_mut(&mut self.policy), &old.policy);
        restore(&mut policy.nodes, &was.nodes, &delta.nodes);
        restore(&mut policy.clients, &was.clients, &delta.clients);
        restore(&mut policy.services, &was.services, &delta.services);
        restore(&mut policy.tenants, &was.tenants, &delta.tenants);
        restore(&mut policy.people.grants, &was.people.grants, &delta.grants);
        restore(&mut policy.people.withdrawn, &was.people.withdrawn, &delta.withdrawn);
        if let Some((new, old)) = self.router.as_mut().zip(old.router.as_ref()) {
            restore(&mut new.bridges.listeners, &old.bridges.listeners, &delta.listeners);
            restore(&mut new.bridges.connectors, &old.bridges.connectors, &delta.connectors);
        }
        if let Some((new, old)) = self.gateway.as_mut().zip(old.gateway.as_ref()) {
            restore(&mut new.tenants, &old.tenants, &delta.gateway_tenants);
        }
        let mut named = by_address(&self.workloads.services);
        restore(&mut named, &by_address(&old.workloads.services), &delta.named_services);
        self.workloads.services = named.into_values().collect();
        Some(self)
    }
}

/// Leaves in `new` only what differs from `old`, and returns the keys that are gone.
fn reduce<K: Clone + Ord, V: PartialEq>(new: &mut BTreeMap<K, V>, old: &BTreeMap<K, V>) -> Vec<K> {
    let gone = old.keys().filter(|key| !new.contains_key(key)).cloned().collect();
    new.retain(|key, value| old.get(key) != Some(value));
    gone
}

fn restore<K: Clone + Ord, V: Clone>(
    changed: &mut BTreeMap<K, V>,
    old: &BTreeMap<K, V>,
    gone: &[K],
) {
    let mut whole = old.clone();
    gone.iter().for_each(|key| drop(whole.remove(key)));
    whole.extend(std::mem::take(changed));
    *changed = whole;
}

fn by_address(services: &[NamedService]) -> BTreeMap<Address, NamedService> {
    services.iter().map(|service| (service.address(), service.clone())).collect()
}
