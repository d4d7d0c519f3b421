//! Which parts of whose plans a change can alter.
//!
//! A scope may name an entry that turns out the same, which costs only time. It must never leave
//! one out, so a change that is rare or hard to follow has every plan, whole, as its scope.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};

use selvedge_model::fleet::Fleet;
use selvedge_model::ids::{Address, NodeId, TenantName};
use selvedge_model::kind::{AnyObject, Object};
use selvedge_model::kinds::{Agent, Kind, Microservice, ROUTER_CATALOG_ID, Service, VolumeMount};
use selvedge_model::table::{Row, Table};
use selvedge_model::tenancy::ACME_SECRET_PREFIX;

/// Past this many Services, a node's plan is derived whole.
const MAX_SERVICES: usize = 256;

/// The entries to derive in a plan's tables. What is in no table is always derived.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Part {
    pub is_whole: bool,
    pub nodes: BTreeSet<NodeId>,
    pub services: BTreeSet<Address>,
    pub tenants: BTreeSet<TenantName>,
    pub grants: BTreeSet<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// What every node has that `parts` leaves out.
    rest: Option<Part>,
    parts: BTreeMap<NodeId, Part>,
}

/// What has changed among the [`crate::Facts`].
#[derive(Default)]
pub struct Outside {
    /// The nodes whose keys changed, which other nodes know.
    pub rekeyed: BTreeSet<NodeId>,
    /// The nodes of which something changed that only their own plan shows.
    pub nodes: BTreeSet<NodeId>,
    /// The same, for all.
    pub every_node: bool,
    /// The same, for every interior and gateway.
    pub interiors: bool,
    /// The hosts whose ACME challenge came or went.
    pub hosts: BTreeSet<String>,
}

impl Part {
    pub fn whole() -> Self {
        Self { is_whole: true, ..Self::default() }
    }

    pub fn add(&mut self, other: &Part) {
        self.nodes.extend(other.nodes.iter().cloned());
        self.services.extend(other.services.iter().cloned());
        self.tenants.extend(other.tenants.iter().cloned());
        self.grants.extend(other.grants.iter().cloned());
        if self.is_whole || other.is_whole || self.services.len() > MAX_SERVICES {
            *self = Self::whole();
        }
    }

    /// The rows that `keys`, one of this part's sets, stands for.
    pub(crate) fn pick<'a, K: Borrow<str>, T: Row>(
        &self,
        keys: &'a BTreeSet<K>,
        table: &'a Table<T>,
    ) -> impl Iterator<Item = &'a T> + use<'a, K, T> {
        let all = self.is_whole.then(|| table.values()).into_iter().flatten();
        all.chain(keys.iter().filter_map(|key| table.get(key.borrow())))
    }
}

impl Scope {
    pub fn everything() -> Self {
        Self { rest: Some(Part::whole()), parts: BTreeMap::new() }
    }

    pub fn between(before: &Fleet, after: &Fleet, outside: Outside) -> Self {
        if after.hubs_differ(before) || after.clusters.has_changed_since(&before.clusters) {
            return Self::everything();
        }
        let mut scope = Self { rest: outside.every_node.then(Part::default), ..Self::default() };
        outside.nodes.iter().for_each(|id| scope.add(id, &Part::default()));
        // What the nodes that hold tables of the whole fleet must derive.
        let mut shared = Part::default();
        for (fleet, other) in [(before, after), (after, before)] {
            let changed = |kind: Kind| {
                let changes = kind.objects().into_iter().flat_map(|it| it.changes(other, fleet));
                changes.filter_map(|(_, object)| object)
            };
            let rekeyed = outside.rekeyed.iter().filter_map(|id| fleet.agent(id));
            rekeyed.for_each(|agent| scope.add_node(fleet, agent, &mut shared));
            for change in fleet.agents.changes_since(&other.agents) {
                let Some(agent) = change.new else { continue };
                // Settings, which a node can change by itself, show in no plan but its own.
                let alike = |old: &Agent| {
                    Agent {
                        settings: agent.settings.clone(),
                        history: agent.history,
                        ..old.clone()
                    } == *agent
                };
                let is_alike = change.old.is_some_and(alike);
                scope.add(&agent.uuid, &Part { is_whole: !is_alike, ..Part::default() });
                if !is_alike {
                    scope.add_node(fleet, agent, &mut shared);
                    scope.add_users(fleet, agent);
                    // Their `extraHosts` stand for this node's host.
                    fleet.microservices_on(agent).for_each(|it| scope.add_users(fleet, it));
                }
            }
            for tenant in fleet.tenants.changes_since(&other.tenants).filter_map(|it| it.new) {
                shared.tenants.insert(tenant.name.as_str().into());
                let services = fleet.users::<Service>(Kind::Tenant, &tenant.name);
                services.for_each(|service| scope.add_service(fleet, service, &mut shared));
            }
            for service in fleet.services.changes_since(&other.services).filter_map(|it| it.new) {
                scope.add_service(fleet, service, &mut shared);
            }
            for secret in fleet.secrets.changes_since(&other.secrets).filter_map(|it| it.new) {
                let verified = fleet.users::<Service>(Kind::Secret, &secret.key());
                shared.tenants.extend(verified.filter_map(|service| service.tenant.clone()));
            }
            for one in
                fleet.microservices.changes_since(&other.microservices).filter_map(|it| it.new)
            {
                // A node's first microservice brings the table of Services' names with it.
                let is_first = other
                    .agent(&one.node)
                    .is_some_and(|it| other.microservices_on(it).next().is_none());
                scope.add(&one.node, &Part { is_whole: is_first, ..Part::default() });
                one.former_nodes.iter().for_each(|id| scope.add(id, &Part::default()));
                scope.add_users(fleet, one);
                let services = fleet.users::<Service>(Kind::Microservice, &one.key());
                services.for_each(|service| scope.add_service(fleet, service, &mut shared));
            }
            for grant in fleet.grants.changes_since(&other.grants).filter_map(|it| it.new) {
                shared.grants.insert(grant.key());
                let covered =
                    fleet.services_in_reach(grant).into_iter().filter(|it| grant.covers(it));
                covered
                    .filter_map(Service::backend_node)
                    .for_each(|id| scope.add(id, &Part::default()));
            }
            let supplies = [
                Kind::Secret,
                Kind::ConfigMap,
                Kind::Registry,
                Kind::VolumeMount,
                Kind::CatalogItem,
                Kind::Application,
            ];
            supplies
                .into_iter()
                .flat_map(changed)
                .for_each(|object| scope.add_supply(fleet, object));
        }
        let secrets = after.secrets.changes_since(&before.secrets);
        let renewed = secrets.filter_map(|it| it.key.strip_prefix(ACME_SECRET_PREFIX));
        for host in renewed.chain(outside.hosts.iter().map(String::as_str)) {
            scope.add_host(after, host);
        }
        if shared != Part::default() || outside.interiors {
            let gateways = after.gateways().map(|(agent, _)| agent.uuid.clone());
            let interiors = after.interiors().map(|agent| agent.uuid.clone());
            for id in interiors.chain(gateways).collect::<BTreeSet<_>>() {
                scope.add(&id, &shared);
            }
        }
        scope
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_none() && self.parts.is_empty()
    }

    pub fn part(&self, id: &NodeId) -> Option<&Part> {
        self.parts.get(id).or(self.rest.as_ref())
    }

    /// Those of `fleet`.
    pub fn nodes<'a>(&'a self, fleet: &'a Fleet) -> Vec<(&'a Agent, &'a Part)> {
        let agents: Vec<_> = match self.rest {
            Some(_) => fleet.agents().collect(),
            None => self.parts.keys().filter_map(|id| fleet.agent(id)).collect(),
        };
        agents
            .into_iter()
            .filter_map(|agent| self.part(&agent.uuid).map(|part| (agent, part)))
            .collect()
    }

    fn add(&mut self, id: &NodeId, part: &Part) {
        let own = self.parts.entry(id.clone()).or_default();
        if !own.is_whole {
            own.add(part);
        }
    }

    /// A router's policy also lists the nodes that have none and use it.
    fn add_node(&mut self, fleet: &Fleet, agent: &Agent, shared: &mut Part) {
        self.add(&agent.uuid, &Part::default());
        shared.nodes.insert(agent.uuid.clone());
        if let Some(router) = agent.network_router() {
            shared.nodes.insert(router.as_str().into());
            fleet
                .router_agent(router)
                .into_iter()
                .for_each(|it| self.add(&it.uuid, &Part::default()));
        }
        // Any edge may dial an interior, and so hold its key.
        if agent.interior_ports().is_some() {
            self.rest = Some(Part::default());
        }
    }

    fn add_service(&mut self, fleet: &Fleet, service: &Service, shared: &mut Part) {
        let part = Part { services: [service.address()].into(), ..Part::default() };
        fleet.nodes_near(service).iter().for_each(|id| self.add(id, &part));
        shared.services.insert(service.address());
        shared.tenants.extend(service.tenant.clone());
    }

    fn add_host(&mut self, fleet: &Fleet, host: &str) {
        for (agent, cluster) in fleet.gateways() {
            let hosts = cluster.spec.ingress.acme_hosts();
            let tenants = hosts.tenants_of(host).map(TenantName::from).collect();
            self.add(&agent.uuid, &Part { tenants, ..Part::default() });
        }
    }

    /// The nodes of the microservices that refer to `object`.
    fn add_users(&mut self, fleet: &Fleet, object: &dyn AnyObject) {
        for handle in object.handles() {
            let users = fleet.users::<Microservice>(object.reference().kind, &handle);
            users.for_each(|user| self.add(&user.node, &Part::default()));
        }
    }

    /// Something that microservices or gateways use, directly or through another.
    fn add_supply(&mut self, fleet: &Fleet, object: &dyn AnyObject) {
        self.add_users(fleet, object);
        for kind in [Kind::VolumeMount, Kind::CatalogItem] {
            fleet.users_of(object, kind).into_iter().for_each(|user| self.add_supply(fleet, user));
        }
        let name = object.reference();
        if !fleet.users_of(object, Kind::Cluster).is_empty() {
            fleet.gateways().for_each(|(agent, _)| self.add(&agent.uuid, &Part::default()));
        }
        if let Some(mount) =
            fleet.find::<VolumeMount>(&name.name).filter(|_| name.kind == Kind::VolumeMount)
        {
            mount.linked.iter().for_each(|id| self.add(id, &Part::default()));
        }
        if fleet.catalog_item(ROUTER_CATALOG_ID).is_some_and(|it| it.reference() == name) {
            self.rest = Some(Part::default());
        }
    }
}
