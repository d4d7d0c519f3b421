//! The part of the policy that each node is told.

use std::collections::BTreeSet;
use std::sync::Arc;

use selvedge_model::fleet::{Agent, DEFAULT_ROUTER};
use selvedge_model::ids::Address;
use selvedge_model::policy::{NodeEntry, Policy, Role};

use crate::Planner;

impl Planner<'_> {
    /// Interiors judge everybody, so they get it all. An edge may stand at a customer's site, and
    /// learns only of itself, its AMQP clients, its upstreams and the Services that it serves or dials.
    pub fn node_policy(&self, agent: &Agent) -> Arc<Policy> {
        match self.policy.nodes.get(&agent.uuid) {
            Some(node) if node.role == Role::Interior => self.policy.clone(),
            Some(node) => self.edge_policy(agent, node).into(),
            None => Arc::default(),
        }
    }

    fn edge_policy(&self, agent: &Agent, node: &NodeEntry) -> Policy {
        let mut view = Policy::default();
        view.nodes.insert(agent.uuid.clone(), node.clone());
        let clients = self.policy.clients.get(&agent.uuid).cloned().unwrap_or_default();
        view.clients.insert(agent.uuid.clone(), clients);
        for upstream in self.topology.upstreams(agent) {
            let id = self.fleet.router_agent(&upstream).map_or(DEFAULT_ROUTER, |a| a.uuid.as_str());
            if let Some((id, entry)) = self.policy.nodes.get_key_value(id) {
                let entry = NodeEntry { tags: BTreeSet::new(), gateway: false, ..entry.clone() };
                view.nodes.insert(id.clone(), entry);
            }
        }
        for address in self.addresses_used(agent, node) {
            let Some(mut service) = self.policy.services.get(&address).cloned() else { continue };
            service.tags.retain(|tag| node.tags.contains(tag));
            service.exposed_on.retain(|id| *id == agent.uuid);
            if let Some(owner) = &service.tenant
                && let Some(tenant) = self.policy.tenants.get(owner)
            {
                view.tenants.entry(owner.clone()).or_insert_with(|| tenant.clone());
            }
            view.services.insert(address, service);
        }
        view
    }

    fn addresses_used(&self, agent: &Agent, node: &NodeEntry) -> BTreeSet<Address> {
        let bridges = self.bridges(agent);
        let dialled = bridges.tcp_listeners.into_values().map(|listener| listener.address);
        let served = bridges.tcp_connectors.into_values().map(|connector| connector.address);
        let mut addresses: BTreeSet<_> = dialled.chain(served).collect();
        if node.gateway {
            let targets = self.policy.services.iter().filter(|(_, service)| service.gateway_target);
            addresses.extend(targets.map(|(address, _)| address.clone()));
        }
        addresses
    }
}
