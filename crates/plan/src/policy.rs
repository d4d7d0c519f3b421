//! The part of the policy that each node is told.

use std::collections::{BTreeMap, BTreeSet};

use selvedge_model::ids::NodeId;
use selvedge_model::kinds::{Agent, DEFAULT_ROUTER, DefaultRouter, Kind, Service};
use selvedge_model::policy::{ClientEntry, NodeEntry, People, Policy, Role};
use selvedge_model::router_config::Bridges;

use crate::{Part, Planner, Profile};

impl Planner<'_> {
    /// Interiors judge everybody, so they get it all. An edge may stand at a customer's site, and
    /// learns only of itself, its AMQP clients, its upstreams and the Services that it serves or dials.
    pub(crate) fn policy(&self, agent: &Agent, bridges: &Bridges, part: &Part) -> Policy {
        match agent.role() {
            Some(Role::Interior) => self.fleet_policy(part),
            Some(Role::Edge) => self.edge_policy(agent, bridges, part),
            None => Policy::default(),
        }
    }

    /// The tables as interiors hold them.
    pub fn fleet_policy(&self, part: &Part) -> Policy {
        let (fleet, mut policy) = (self.fleet, Policy::default());
        let every_node =
            || fleet.agents.values().map(|it| it.uuid.clone()).chain([DEFAULT_ROUTER.into()]);
        for id in if part.is_whole { every_node().collect() } else { part.nodes.clone() } {
            policy.nodes.extend(self.node_entry(&id).map(|entry| (id.clone(), entry)));
            policy
                .clients
                .extend(Some(self.clients(&id)).filter(|it| !it.is_empty()).map(|it| (id, it)));
        }
        let services = part.pick(&part.services, &fleet.services);
        policy.services = services.map(|it| (it.address(), fleet.service_entry(it))).collect();
        let tenants = part.pick(&part.tenants, &fleet.tenants);
        policy.tenants =
            tenants.map(|it| (it.name.as_str().into(), it.spec.policy_entry())).collect();
        policy.people = self.people_at_interiors(part);
        policy
    }

    fn edge_policy(&self, agent: &Agent, bridges: &Bridges, part: &Part) -> Policy {
        let (fleet, id, mut policy) = (self.fleet, &agent.uuid, Policy::default());
        let Some(own) = self.node_entry(id) else { return policy };
        for upstream in fleet.upstreams(agent) {
            let id =
                fleet.router_agent(&upstream).map_or(DEFAULT_ROUTER.into(), |it| it.uuid.clone());
            let entry = self.node_entry(&id);
            let entry = entry.map(|it| NodeEntry { tags: BTreeSet::new(), gateway: false, ..it });
            policy.nodes.extend(entry.map(|entry| (id, entry)));
        }
        let dialled = bridges.listeners.values().map(|listener| &listener.address);
        let used = dialled.chain(bridges.connectors.values().map(|it| &it.address));
        let mut used: Vec<&Service> =
            used.filter_map(|it| fleet.services.get(it.as_str())).collect();
        if own.gateway {
            let all = part.pick(&part.services, &fleet.services);
            used.extend(all.filter(|service| fleet.service_entry(service).gateway_target));
        }
        let checks_logins = fleet.checks_logins(agent);
        for service in used {
            let mut entry = fleet.service_entry(service);
            // A node that checks Grants for it keeps them all, since Grants choose by them.
            let checks_grants = checks_logins || service.backend_node() == Some(id);
            entry.tags.retain(|tag| own.tags.contains(tag) || checks_grants);
            entry.exposed_on.retain(|node| node == id);
            policy.services.insert(service.address(), entry);
            if let Some(name) = &service.tenant
                && let Some(tenant) = fleet.tenants.get(name.as_str())
            {
                policy.tenants.entry(name.clone()).or_insert_with(|| tenant.spec.policy_entry());
            }
        }
        policy.nodes.insert(id.clone(), own);
        policy.clients.insert(id.clone(), self.clients(id));
        policy.people = match checks_logins {
            true => People { roots: String::new(), ..self.people_at_interiors(part) },
            false => self.people_at_edge(agent),
        };
        policy
    }

    fn node_entry(&self, id: &NodeId) -> Option<NodeEntry> {
        if let Some(agent) = self.fleet.agent(id) {
            let keys = self.facts.key(&Profile::SiteServer.name_for(agent)).into_iter().collect();
            return Some(NodeEntry { keys, ..self.fleet.node_entry(agent)? });
        }
        let is_registered =
            matches!(self.fleet.default_router(), Some(DefaultRouter::Registered(_)));
        (is_registered && id.as_str() == DEFAULT_ROUTER).then(|| NodeEntry {
            role: Role::Interior,
            tenant: None,
            tags: BTreeSet::new(),
            keys: BTreeSet::new(),
            default_hub: true,
            gateway: false,
        })
    }

    /// The router's own node, and those that have none and use this one.
    fn clients(&self, router: &NodeId) -> BTreeMap<NodeId, ClientEntry> {
        let users = self.fleet.users::<Agent>(Kind::Agent, router.as_str());
        let guests = users.filter(|it| it.network_router().is_some());
        let own = self.fleet.agent(router).filter(|agent| agent.role().is_some());
        let entry = |agent: &Agent| {
            let keys = self.facts.key(&Profile::LocalAgent.name_for(agent)).into_iter().collect();
            (agent.uuid.clone(), ClientEntry { tenant: agent.tenant.clone(), keys })
        };
        own.into_iter().chain(guests).map(entry).collect()
    }
}
