//! Which Services a node listens for and which it serves.
//!
//! The index only narrows the search. The policy's own functions decide, so a plan never holds a
//! bridge that the routers would refuse.

use std::collections::{BTreeMap, HashMap};

use selvedge_model::fleet::{Agent, Backend, Fleet, Service};
use selvedge_model::ids::{Address, NodeId, TenantName, namespace_of};
use selvedge_model::policy::{Place, Policy, Role, TAG_ALL};
use selvedge_model::router_config::{Bridges, TcpConnector, TcpListener};

use crate::Planner;
use crate::router::{LOOPBACK, NODE_HOST, by_name};

/// The namespace that a Service admits; absent if it admits them all.
pub(crate) type Reach<'a> = Option<&'a str>;

#[derive(Default)]
pub(crate) struct ServiceIndex<'a> {
    /// By backend, bridge and `expose`.
    by_node: HashMap<NodeId, Vec<&'a Service>>,
    on_default_hub: Vec<&'a Service>,
    by_tag: HashMap<Reach<'a>, HashMap<&'a str, Vec<&'a Service>>>,
}

impl<'a> ServiceIndex<'a> {
    pub fn new(fleet: &'a Fleet, policy: &Policy) -> Self {
        let mut index = Self::default();
        for (service, entry) in fleet.services().zip(policy.services.values()) {
            let exposed = entry.exposed_on.iter().cloned().map(Place::Node);
            for place in [entry.backend.clone(), entry.bridge.clone()].into_iter().chain(exposed) {
                match place {
                    Place::DefaultHub => index.on_default_hub.push(service),
                    Place::Node(id) => index.by_node.entry(id).or_default().push(service),
                }
            }
            for reach in reaches(fleet, service) {
                let by_tag = index.by_tag.entry(reach).or_default();
                for tag in service.distribution_tags().chain([TAG_ALL]) {
                    by_tag.entry(tag).or_default().push(service);
                }
            }
        }
        index
    }
}

pub(crate) fn reaches<'a>(
    fleet: &'a Fleet,
    service: &'a Service,
) -> impl Iterator<Item = Reach<'a>> {
    let own = service.tenant.as_ref().map(TenantName::as_str);
    let tenant = own.and_then(|name| fleet.tenant(name));
    let extra = tenant.into_iter().flat_map(|tenant| &tenant.spec.extra_allowed_namespaces);
    extra.map(|namespace| Some(namespace.as_str())).chain([own])
}

impl Planner<'_> {
    /// Empty for `routerMode: none`.
    pub fn bridges(&self, agent: &Agent) -> Bridges {
        let (mut listeners, mut connectors) = (Vec::new(), Vec::new());
        for (address, service) in self.candidates(agent) {
            listeners.extend(self.bridge_listener(agent, service, &address));
            listeners.extend(self.exposed_listeners(agent, service, &address));
            if self.policy.may_serve(&agent.uuid, &address).is_ok() {
                connectors.push(connector(self.fleet, agent, service, address));
            }
        }
        Bridges {
            tcp_listeners: by_name(listeners, |listener| &listener.name),
            tcp_connectors: by_name(connectors, |connector| &connector.name),
        }
    }

    fn candidates(&self, agent: &Agent) -> BTreeMap<Address, &Service> {
        let Some(node) = self.policy.nodes.get(&agent.uuid) else { return BTreeMap::new() };
        let index = &self.services;
        let mut lists: Vec<_> = index.by_node.get(&agent.uuid).into_iter().collect();
        lists.extend(node.default_hub.then_some(&index.on_default_hub));
        let reaches = [None, Some(namespace_of(node.tenant.as_ref()))];
        for by_tag in reaches.iter().filter_map(|reach| index.by_tag.get(reach)) {
            lists.extend(node.tags.iter().filter_map(|tag| by_tag.get(tag.as_str())));
        }
        lists.into_iter().flatten().map(|service| (service.address(), *service)).collect()
    }

    /// It names no host unless it is private, and the agent chooses the addresses to bind.
    fn bridge_listener(
        &self,
        agent: &Agent,
        service: &Service,
        address: &Address,
    ) -> Option<TcpListener> {
        let id = &agent.uuid;
        if !self.policy.has_bridge_listener(id, address) || service.replaces_bridge_listener(id) {
            return None;
        }
        let is_hub =
            self.policy.services.get(address)?.bridge.includes(id, self.policy.nodes.get(id)?);
        Some(TcpListener {
            name: format!("{address}-listener"),
            host: (service.private && is_hub).then(|| LOOPBACK.into()),
            port: service.bridge_port,
            address: address.clone(),
        })
    }

    fn exposed_listeners(
        &self,
        agent: &Agent,
        service: &Service,
        address: &Address,
    ) -> impl Iterator<Item = TcpListener> {
        let allows = |entry| self.policy.allows_namespace(entry, agent.tenant.as_ref());
        let is_allowed = self.policy.services.get(address).is_some_and(allows);
        let entries =
            service.expose.iter().filter(move |entry| is_allowed && entry.agent == agent.uuid);
        entries.map(move |entry| TcpListener {
            name: format!("{address}-expose-{}", entry.socket()),
            host: Some(entry.address.to_string()),
            port: entry.port,
            address: address.clone(),
        })
    }
}

fn connector(fleet: &Fleet, agent: &Agent, service: &Service, address: Address) -> TcpConnector {
    let port = service.target_port;
    let own_node = if agent.role() == Some(Role::Interior) { LOOPBACK } else { NODE_HOST };
    let (host, process_id) = match &service.backend {
        Backend::Agent { node, target_host } => (
            target_host.as_deref().unwrap_or(own_node).into(),
            Some(format!("{node}-local-{port}")),
        ),
        Backend::External { host } => (host.clone(), Some(format!("{host}-external-{port}"))),
        Backend::K8s { host } => (host.clone(), Some(format!("{host}-k8s-{port}"))),
        Backend::Microservice { key, .. } => {
            let microservice = fleet.microservice(key);
            let bridged = microservice.filter(|_| !fleet.dials_own_node(service));
            let host = bridged.map_or_else(|| own_node.into(), |found| found.bridge_name());
            (host, microservice.map(|found| found.uuid.clone()))
        }
    };
    TcpConnector { name: format!("{address}-connector"), host, port, address, process_id }
}
