//! What a role in some tenants covers: the part of the fleet that it sees, and the changes that
//! stay inside. A kind that is not named here belongs to the whole fleet.

use std::collections::BTreeSet;

use serde_json::json;

use super::Fleet;
use crate::error::{Error, ObjectRef};
use crate::ids::{DEFAULT_NAMESPACE, NodeId, TenantName, namespace_of};
use crate::kind::{AnyObject, Object, Tie};
use crate::kinds::{
    Agent, Backend, Kind, LOCAL_REGISTRY, Microservice, ROUTER_CATALOG_ID, RouterRef, Service,
};
use crate::table::Term;

/// A tenant's admin may fill this part of each kind's limit.
const SHARES: usize = 10;
/// Of the nodes, Services and Grants of one tenant, as JSON. Every hub's plan holds much of that.
const MAX_BYTES: usize = 4 << 20;

/// Tenants' names, and `default` for the objects without one.
pub type Namespaces = BTreeSet<TenantName>;

impl Fleet {
    /// The namespace whose roles see it. Absent if only a role in the whole fleet does.
    pub fn namespace_over(&self, object: &dyn AnyObject) -> Option<TenantName> {
        let ObjectRef { kind, name } = object.reference();
        let is_owned = match kind {
            Kind::Tenant => return Some(name.into()),
            Kind::Agent => self.agents.find(&name)?.interior_ports().is_none(),
            Kind::Registry => self.registries.find(&name)?.id > LOCAL_REGISTRY,
            Kind::Grant => !self.grants.get(&name)?.terms.every_tenant,
            Kind::Secret | Kind::VolumeMount | Kind::Application => true,
            Kind::ConfigMap | Kind::ApplicationTemplate => true,
            Kind::Microservice | Kind::Service => true,
            _ => false,
        };
        is_owned.then(|| namespace_of(object.owner()).into())
    }

    /// What is on record from before this was of an earlier tenant with that name.
    pub fn began(&self, namespace: &str) -> jiff::Timestamp {
        self.tenants.get(namespace).map_or(jiff::Timestamp::MIN, |tenant| tenant.history.created_at)
    }

    /// A fleet of those namespaces' objects alone, so that nothing read from it can name another's.
    /// It also holds what they rest on: the hubs, the gateways, and whatever they refer to.
    pub fn part_for(&self, namespaces: &Namespaces) -> Fleet {
        let mut part = Fleet::new(self.environment.clone());
        part.default_routers = self.default_routers.clone();
        (part.bridge_ports, part.next_ids) = (self.bridge_ports.clone(), self.next_ids.clone());
        let mut pending: Vec<&dyn AnyObject> = Vec::new();
        for objects in Kind::ALL.iter().filter_map(|kind| kind.objects()) {
            for namespace in namespaces {
                let candidates = match namespace.as_str() {
                    DEFAULT_NAMESPACE => objects.all(self),
                    tenant => objects.with(self, Term::Uses(Kind::Tenant, tenant.into())),
                };
                let is_own =
                    |it: &&dyn AnyObject| self.namespace_over(*it).as_ref() == Some(namespace);
                pending.extend(candidates.into_iter().filter(is_own));
            }
        }
        let tenants = namespaces.iter().filter_map(|name| self.tenants.get(name.as_str()));
        pending.extend(tenants.map(|it| it as &dyn AnyObject));
        pending.extend(self.system_agents().into_iter().map(|it| it as &dyn AnyObject));
        pending.extend(self.clusters.values().map(|it| it as &dyn AnyObject));
        let mut seen = BTreeSet::new();
        while let Some(object) = pending.pop() {
            let (reference, key) = (object.reference(), object.handles().swap_remove(0));
            let kind = reference.kind.objects();
            if !seen.insert(reference) {
                continue;
            }
            kind.iter().for_each(|objects| objects.copy(self, &mut part, &key));
            let is_needed =
                |kind| matches!(kind, Kind::Agent | Kind::Microservice | Kind::Application);
            let uses = object.references().into_iter();
            let uses = uses.filter(|it| it.tie != Tie::Mentions && is_needed(it.kind));
            pending.extend(uses.filter_map(|it| it.kind.objects()?.find(self, &it.handle)));
        }
        part
    }

    /// Refuses unless an admin of `namespaces` may turn `before` into this fleet.
    pub fn check_confined(&self, before: &Fleet, namespaces: &Namespaces) -> Result<(), Error> {
        if self.default_router() != before.default_router() {
            return Err(outside("routerMode", "choose the default router"));
        }
        let mut changed = BTreeSet::new();
        for objects in Kind::ALL.iter().filter_map(|kind| kind.objects()) {
            for (old, new) in objects.changes(before, self) {
                for (fleet, object) in [(before, old), (self, new)] {
                    let Some(object) = object else { continue };
                    let checked = fleet.check_owned(object, namespaces);
                    checked.map_err(|error| error.about(object.reference()))?;
                }
                let Some(new) = new else { continue };
                self.check_fields(before, new).map_err(|error| error.about(new.reference()))?;
                changed.extend(new.owner());
            }
        }
        changed.into_iter().try_for_each(|tenant| self.check_share(before, tenant))
    }

    /// What the operator has given a tenant beyond its share may stay, but not grow.
    fn check_share(&self, before: &Fleet, tenant: &TenantName) -> Result<(), Error> {
        let mut shares = self.shares(tenant).into_iter().enumerate();
        let over = shares
            .find(|(at, (_, used, most))| used > most && *used > before.shares(tenant)[*at].1);
        over.map_or(Ok(()), |(_, (what, _, most))| {
            Err(outside("tenant", &format!("give {tenant} more than {most} {what}")))
        })
    }

    /// Each thing that all tenants draw on, how much this one has of it, and how much it may.
    fn shares(&self, tenant: &TenantName) -> Vec<(String, usize, usize)> {
        let owned = || Term::Uses(Kind::Tenant, tenant.as_str().into());
        let count = |kind: &Kind| {
            let used = kind.objects()?.with(self, owned()).len();
            Some((format!("of kind {kind}"), used, kind.about().limit / SHARES))
        };
        let (agents, services) = (|| self.agents.with(owned()), || self.services.with(owned()));
        let in_plans = agents().map(|it| json!(it)).chain(services().map(|it| json!(it)));
        let in_plans = in_plans.chain(self.grants.with(owned()).map(|it| json!(it)));
        let bytes = in_plans.map(|it| it.to_string().len()).sum();
        // No Service is given a bridge port that anything, anywhere, listens on or dials.
        let terms = agents().flat_map(Object::index).chain(services().flat_map(Object::index));
        let terms = terms.chain(self.microservices.with(owned()).flat_map(Object::index));
        let range = &self.environment.bridge_ports;
        let port = |term| {
            if let Term::Listens(port, _) | Term::Dials(port) = term { Some(port) } else { None }
        };
        let ports: BTreeSet<_> = terms.filter_map(port).filter(|it| range.contains(it)).collect();
        let others = [
            ("bytes of nodes, Services and Grants".into(), bytes, MAX_BYTES),
            ("ports in the range of bridge ports".into(), ports.len(), range.len() / SHARES),
        ];
        Kind::ALL.iter().filter_map(count).chain(others).collect()
    }

    fn check_owned(&self, object: &dyn AnyObject, namespaces: &Namespaces) -> Result<(), Error> {
        let (kind, namespace) = (object.reference().kind, self.namespace_over(object));
        if kind == Kind::Tenant || namespace.is_none() {
            return Err(outside("name", "change what concerns the whole fleet"));
        } else if namespace.is_some_and(|it| !namespaces.contains(&it)) {
            let action = object
                .owner()
                .map_or("change objects without a tenant, so name yours".into(), |it| {
                    format!("change objects of tenant {it}")
                });
            return Err(outside("tenant", &action));
        } else if object.owner().is_none() && self.is_used_outside(object) {
            return Err(outside("name", "change what a hub, a gateway or a tenant's node uses"));
        }
        Ok(())
    }

    /// Only what has no tenant can be: a gateway's key, say, or a workload on a customer's node.
    fn is_used_outside(&self, object: &dyn AnyObject) -> bool {
        let ObjectRef { kind, name } = object.reference();
        let is_foreign = |node: &NodeId| !self.is_own_node(node, None);
        let users = || Kind::ALL.iter().flat_map(|among| self.users_of(object, *among));
        let reaches_out = match kind {
            Kind::Microservice => {
                self.microservices.get(&name).is_some_and(|it| is_foreign(&it.node))
            }
            Kind::VolumeMount => {
                self.volume_mounts.get(&name).is_some_and(|it| it.linked.iter().any(is_foreign))
            }
            _ => false,
        };
        reaches_out
            || (kind != Kind::Agent
                && users().any(|user| {
                    user.owner().is_some()
                        || self.namespace_over(user).is_none()
                        || self.is_used_outside(user)
                }))
    }

    fn check_fields(&self, before: &Fleet, object: &dyn AnyObject) -> Result<(), Error> {
        let key = object.handles().swap_remove(0);
        let checked = match object.reference().kind {
            Kind::Agent => self.agents.get(&key).map(|it| self.check_node(before, it)),
            Kind::Service => self.services.get(&key).map(|it| self.check_service(before, it)),
            Kind::Microservice => self.microservices.get(&key).map(|it| self.check_workload(it)),
            _ => None,
        };
        checked.unwrap_or(Ok(()))
    }

    /// Its certificate would pass for that hub's with any router that checks only names.
    pub fn has_host_of_hub(&self, agent: &Agent) -> bool {
        let hubs = self.interiors().map(|it| it.dialled_host().to_owned());
        let mut hubs = hubs.chain(self.endpoint(&RouterRef::Default).map(|it| it.host));
        hubs.any(|it| Some(it) == agent.host)
    }

    fn check_node(&self, before: &Fleet, agent: &Agent) -> Result<(), Error> {
        let old = before.agent(&agent.uuid);
        if old.is_none_or(|old| old.host != agent.host) && self.has_host_of_hub(agent) {
            return Err(outside("host", "give a node the host of a hub"));
        }
        let router = agent.network_router().and_then(|it| self.router_agent(it));
        if router.is_some_and(|it| it.interior_ports().is_none() && it.tenant != agent.tenant) {
            return Err(outside("networkRouter", "use another's router"));
        }
        let router_image = self.catalog_item(ROUTER_CATALOG_ID).map(|item| item.registry);
        if agent.wants_router_container()
            && old.is_none_or(|old| !old.wants_router_container())
            && router_image.is_some_and(|id| self.has_anothers_login(id, agent.tenant()))
        {
            return Err(outside("containerEngine", "have a node pull the operator's router image"));
        }
        // Another tenant's Service is in reach only if that tenant allows it.
        let is_gained = |it: &&Service| {
            it.tenant.is_none()
                && agent.tenant.is_some()
                && self.has_bridge_listener(agent, it)
                && old.is_none_or(|old| !before.has_bridge_listener(old, it))
        };
        match self.services_near(agent).values().any(is_gained) {
            true => Err(outside("tags", "tag a node for one of the operator's Services")),
            false => Ok(()),
        }
    }

    fn check_service(&self, before: &Fleet, service: &Service) -> Result<(), Error> {
        let old = before.services.get(&service.key());
        let is_own = |node: &NodeId| self.is_own_node(node, service.tenant());
        let backend = self.microservice_behind(service);
        if matches!(service.backend, Backend::External { .. } | Backend::K8s { .. }) {
            return Err(outside("type", "declare a Service that a hub dials"));
        } else if !service.backend_node().is_some_and(is_own)
            || backend.is_some_and(|it| it.tenant != service.tenant)
        {
            return Err(outside("resource", "serve from another's node or microservice"));
        } else if service.bridge != old.map_or(RouterRef::Default, |old| old.bridge.clone()) {
            return Err(outside("defaultBridge", "choose a hub"));
        } else if service.k8s_type.is_some()
            && old.is_none_or(|old| {
                (old.k8s_type, old.service_port) != (service.k8s_type, service.service_port)
            })
        {
            return Err(outside("k8sType", "open a Service on the cluster"));
        }
        // What the operator has opened may stay, but only for the backend that it was opened for.
        let kept = old.filter(|old| {
            (&old.backend, old.target_port) == (&service.backend, service.target_port)
        });
        let mut added = service.expose.iter().enumerate();
        match added
            .find(|(_, it)| !is_own(&it.agent) && kept.is_none_or(|old| !old.expose.contains(it)))
        {
            Some((at, _)) => {
                Err(outside(&format!("expose[{at}].agent"), "open a port on another's node"))
            }
            None => Ok(()),
        }
    }

    fn check_workload(&self, one: &Microservice) -> Result<(), Error> {
        if !self.is_own_node(&one.node, one.tenant()) {
            Err(outside("agentName", "run a container on another's node"))
        } else if self.has_anothers_login(self.images_of(one).1, one.tenant()) {
            Err(outside("registryId", "use the operator's login to a registry"))
        } else {
            Ok(())
        }
    }

    fn is_own_node(&self, id: &NodeId, tenant: Option<&TenantName>) -> bool {
        self.agent(id).is_some_and(|it| it.tenant() == tenant && it.interior_ports().is_none())
    }

    /// A node is sent the password of each registry that it pulls from.
    fn has_anothers_login(&self, registry: u64, tenant: Option<&TenantName>) -> bool {
        let found = self.registry(registry).filter(|it| !it.username.is_empty());
        found.is_some_and(|it| it.tenant() != tenant || it.id <= LOCAL_REGISTRY)
    }
}

fn outside(field: &str, action: &str) -> Error {
    Error::forbidden(field, format!("a tenant's admin cannot {action}; ask an admin of the fleet"))
}
