//! The fleet as the attribute tables that the policy rules read.

use std::collections::{BTreeMap, BTreeSet};

use super::{DEFAULT_ROUTER, DefaultRouter, Environment, Fleet, RouterRef, Routing, Service};
use crate::ids::{Address, KeyId, NodeId};
use crate::policy::{ClientEntry, NodeEntry, Place, Policy, Role, ServiceEntry};

/// The site keys that each node may link with.
pub type CurrentKeys = BTreeMap<NodeId, BTreeSet<KeyId>>;

impl Fleet {
    /// The whole policy, as interiors hold it, but for the keys of client certificates.
    pub fn policy(&self, keys: &CurrentKeys) -> Policy {
        let gateways: BTreeSet<_> =
            self.gateways().into_iter().map(|(agent, _)| &agent.uuid).collect();
        let keys_of = |id: &str| keys.get(id).cloned().unwrap_or_default();
        let mut policy = Policy::default();
        for agent in self.agents_by_id() {
            let router = match &agent.routing {
                Routing::None { network_router } => network_router.as_str().into(),
                _ => agent.uuid.clone(),
            };
            let client = ClientEntry { tenant: agent.tenant.clone(), keys: BTreeSet::new() };
            policy.clients.entry(router).or_default().insert(agent.uuid.clone(), client);
            let Some(role) = agent.role() else { continue };
            let tokens =
                agent.tags.iter().filter_map(|tag| self.environment.distribution_token(tag));
            let entry = NodeEntry {
                role,
                tenant: agent.tenant.clone(),
                tags: tokens.map(String::from).collect(),
                keys: keys_of(agent.uuid.as_str()),
                default_hub: agent.standby || self.is_default_router(&agent.uuid),
                gateway: gateways.contains(&agent.uuid),
            };
            policy.nodes.insert(agent.uuid.clone(), entry);
        }
        if let Some(DefaultRouter::Registered(_)) = self.default_router {
            let entry = NodeEntry {
                role: Role::Interior,
                tenant: None,
                tags: BTreeSet::new(),
                keys: keys_of(DEFAULT_ROUTER),
                default_hub: true,
                gateway: false,
            };
            policy.nodes.insert(DEFAULT_ROUTER.into(), entry);
        }
        for (address, service) in &self.services {
            policy.services.insert(address.clone(), self.service_entry(service));
        }
        for (name, tenant) in &self.tenants {
            policy.tenants.insert(name.clone(), tenant.spec.policy_entry());
        }
        policy
    }

    fn service_entry(&self, service: &Service) -> ServiceEntry {
        let is_target =
            self.clusters().any(|cluster| cluster.spec.routing.is_target(&service.name));
        ServiceEntry {
            tenant: service.tenant.clone(),
            tags: service.distribution_tags().map(String::from).collect(),
            backend: service.backend_node().cloned().map_or(Place::DefaultHub, Place::Node),
            bridge: match &service.bridge {
                RouterRef::Default => Place::DefaultHub,
                RouterRef::Agent(id) => Place::Node(id.clone()),
            },
            exposed_on: service.expose.iter().map(|entry| entry.agent.clone()).collect(),
            gateway_target: service.tenant.is_some() && is_target,
        }
    }
}

impl Environment {
    /// The token of an agent's tag of the form `KEY: TOKEN`, with the space.
    pub fn distribution_token<'a>(&self, tag: &'a str) -> Option<&'a str> {
        tag.strip_prefix(&self.tag_key)?.strip_prefix(": ").map(str::trim_start)
    }
}

impl Policy {
    /// Whether the node listens on the Service's bridge port, as its hub or by a tag.
    pub fn has_bridge_listener(&self, id: &NodeId, address: &Address) -> bool {
        let (Some(node), Some(service)) = (self.nodes.get(id), self.services.get(address)) else {
            return false;
        };
        self.allows_namespace(service, node.tenant.as_ref())
            && (service.bridge.includes(id, node) || service.is_selected_by(node))
    }
}
