//! The fleet as the policy's rules read it, and who they join to a Service.
//!
//! The index only narrows a search. The policy's own functions decide, so a plan never holds a
//! listener that the routers would refuse.

use std::collections::{BTreeMap, BTreeSet};

use super::Fleet;
use crate::ids::{DEFAULT_NAMESPACE, NodeId, TenantName, namespace_of};
use crate::kind::Object;
use crate::kinds::{Agent, DEFAULT_ROUTER, Kind, RouterRef, Service, Tenant};
use crate::policy::{NodeEntry, Place, ServiceEntry, TAG_ALL};
use crate::table::Term;

impl Fleet {
    /// Without keys. Absent if the node runs no router.
    pub fn node_entry(&self, agent: &Agent) -> Option<NodeEntry> {
        Some(NodeEntry {
            role: agent.role()?,
            tenant: agent.tenant.clone(),
            tags: agent.tokens().map(|(_, token)| token.into()).collect(),
            keys: BTreeSet::new(),
            default_hub: self.is_hub(agent),
            gateway: self.cluster_of(agent).is_some(),
        })
    }

    pub fn service_entry(&self, service: &Service) -> ServiceEntry {
        ServiceEntry {
            tenant: service.tenant.clone(),
            tags: service.distribution_tags().map(String::from).collect(),
            backend: service.backend_node().cloned().map_or(Place::DefaultHub, Place::Node),
            bridge: match &service.bridge {
                RouterRef::Default => Place::DefaultHub,
                RouterRef::Agent(id) => Place::Node(id.clone()),
            },
            exposed_on: service.expose.iter().flat_map(|it| self.nodes_at(&it.router())).collect(),
            gateway_target: self.clusters.values().any(|it| self.is_routed_by(service, it)),
            proxy_protocol: service.proxy_protocol,
        }
    }

    /// Whether nodes of `tenant` may have listeners for `service`.
    pub fn admits(&self, service: &Service, tenant: Option<&TenantName>) -> bool {
        let owner = service.tenant().and_then(|name| self.tenants.get(name.as_str()));
        crate::policy::admits(service.tenant(), tenant, |namespace| {
            owner.is_some_and(|it| {
                it.spec.extra_allowed_namespaces.iter().any(|it| it.as_str() == namespace)
            })
        })
    }

    /// Whether the node listens on the Service's bridge port, as its hub or by a tag. An `expose`
    /// entry on that port takes the listener's place.
    pub fn has_bridge_listener(&self, agent: &Agent, service: &Service) -> bool {
        let is_its_hub = match &service.bridge {
            RouterRef::Default => self.is_hub(agent),
            RouterRef::Agent(id) => *id == agent.uuid,
        };
        let is_selected = || {
            let has_tag = |tag: &str| agent.tokens().any(|(_, token)| token == tag);
            let tags = service.distribution_tags();
            crate::policy::selects(agent.tenant(), has_tag, service.tenant(), &service.name, tags)
        };
        agent.role().is_some()
            && (is_its_hub || is_selected())
            && self.admits(service, agent.tenant())
            && !self
                .exposures_on(service, agent)
                .any(|(_, it)| service.port_of(it) == service.bridge_port)
    }

    /// Every node that may serve the Service or listen for it.
    pub fn nodes_near(&self, service: &Service) -> BTreeSet<NodeId> {
        let backend = service.backend_node().cloned().map_or(RouterRef::Default, RouterRef::Agent);
        let named =
            service.expose.iter().map(|it| it.router()).chain([backend, service.bridge.clone()]);
        let mut nodes: BTreeSet<_> = named.flat_map(|router| self.nodes_at(&router)).collect();
        let owner = service.tenant().and_then(|name| self.tenants.get(name.as_str()));
        let allowed =
            owner.iter().flat_map(|it| &it.spec.extra_allowed_namespaces).map(TenantName::as_str);
        for namespace in allowed.chain([namespace_of(service.tenant())]) {
            for tag in service.distribution_tags().chain([TAG_ALL]) {
                nodes.extend(
                    self.agents
                        .keys_with(Term::Named(tag.into(), namespace.into()))
                        .map(NodeId::from),
                );
            }
        }
        if service.tenant.is_none() && service.distribution_tags().any(|tag| tag == service.name) {
            nodes.extend(self.agents.keys_named(&service.name).map(NodeId::from));
        }
        nodes
    }

    /// Every Service that the node may serve or listen for, by address.
    pub fn services_near<'a>(&'a self, agent: &Agent) -> BTreeMap<&'a str, &'a Service> {
        let (all, own) = (&self.services, namespace_of(agent.tenant()));
        let uses = |kind, handle: &str| all.keys_with(Term::Uses(kind, handle.into()));
        let mut keys: Vec<_> = uses(Kind::Agent, agent.uuid.as_str()).collect();
        if self.is_hub(agent) {
            keys.extend(uses(Kind::Agent, DEFAULT_ROUTER));
        }
        for (_, token) in agent.tokens() {
            let others = self.users::<Tenant>(Kind::Tenant, own).map(|it| it.name.as_str());
            for namespace in others.chain([own]) {
                match (token, namespace) {
                    (TAG_ALL, DEFAULT_NAMESPACE) => {
                        keys.extend(
                            all.iter().filter(|(_, it)| it.tenant.is_none()).map(|(key, _)| key),
                        );
                    }
                    (TAG_ALL, _) => keys.extend(uses(Kind::Tenant, namespace)),
                    _ => keys.extend(all.keys_with(Term::Named(token.into(), namespace.into()))),
                }
            }
            keys.extend(all.get(token).map(|service| service.name.as_str()));
        }
        keys.into_iter().filter_map(|key| Some((key, all.get(key)?))).collect()
    }
}
