//! Whose plans a change can alter.
//!
//! A scope may name a node whose plan turns out the same, which costs only time. It must never
//! leave one out, so a change that is rare or hard to follow has the whole fleet as its scope.

use std::collections::{BTreeSet, HashSet};

use selvedge_model::fleet::{Agent, Difference, Fleet, Routing, Service};
use selvedge_model::ids::{NodeId, namespace_of};
use selvedge_model::policy::{Role, TAG_ALL};

use crate::bridges::reaches;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Everything,
    /// Deleted agents too.
    Nodes(BTreeSet<NodeId>),
}

/// What has changed among the things that plans rest on and a fleet does not hold.
#[derive(Default)]
pub struct Outside<'a> {
    /// The nodes whose certificates changed. Other nodes know their keys.
    pub certified: BTreeSet<&'a NodeId>,
    /// The nodes of which something changed that only their own plan shows.
    pub nodes: BTreeSet<NodeId>,
    /// By name.
    pub secrets: BTreeSet<&'a str>,
}

impl Scope {
    pub fn between(before: &Fleet, after: &Fleet, outside: Outside<'_>) -> Self {
        let Outside { certified, mut nodes, secrets } = outside;
        let mut difference = before.difference(after);
        difference.agents.extend(&certified);
        // Any edge may dial an interior, and so hold its address and keys.
        let concerns_diallers = |id: &&NodeId| match [before.agent(id), after.agent(id)] {
            [None, None] => true,
            [Some(old), Some(new)] if !certified.contains(id) && alike_to_others(old, new) => false,
            versions => versions.into_iter().flatten().any(is_interior),
        };
        if difference.is_fleet_wide || difference.agents.iter().any(concerns_diallers) {
            return Self::Everything;
        }
        for fleet in [before, after] {
            add_agents(&mut nodes, fleet, &difference);
            add_services(&mut nodes, fleet, &difference);
            add_workloads(&mut nodes, fleet, &difference, &secrets);
        }
        let is_gateway_secret = |name: &&str| {
            let mut listeners = after.clusters().flat_map(|cluster| &cluster.spec.ingress.tls);
            listeners.any(|tls| tls.secret_name == *name)
        };
        if !nodes.is_empty()
            || !difference.services.is_empty()
            || !difference.tenants.is_empty()
            || secrets.iter().any(is_gateway_secret)
        {
            // These hold tables of the whole fleet.
            let interiors = after.agents_by_id().filter(|agent| is_interior(agent));
            let gateways = after.gateways().into_iter().map(|(agent, _)| agent);
            nodes.extend(interiors.chain(gateways).map(|agent| agent.uuid.clone()));
            nodes.extend(after.platform_router().map(|router| router.uuid));
        }
        Self::Nodes(nodes)
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Nodes(nodes) if nodes.is_empty())
    }

    pub fn contains(&self, id: &NodeId) -> bool {
        match self {
            Self::Everything => true,
            Self::Nodes(nodes) => nodes.contains(id),
        }
    }

    /// Those of `fleet`, in order of name.
    pub fn agents<'a>(&self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Agent> + use<'a> {
        let mut agents: Vec<_> = match self {
            Self::Everything => fleet.agents().collect(),
            Self::Nodes(nodes) => nodes.iter().filter_map(|id| fleet.agent(id)).collect(),
        };
        agents.sort_by_key(|agent| &agent.name);
        agents.into_iter()
    }
}

fn is_interior(agent: &Agent) -> bool {
    agent.role() == Some(Role::Interior)
}

/// Settings, which a node can change by itself, show in no plan but its own.
fn alike_to_others(old: &Agent, new: &Agent) -> bool {
    Agent { settings: new.settings.clone(), history: new.history, ..old.clone() } == *new
}

/// A router's policy lists the nodes that have none and use it.
fn add_agents(nodes: &mut BTreeSet<NodeId>, fleet: &Fleet, difference: &Difference<'_>) {
    for agent in difference.agents.iter().filter_map(|id| fleet.agent(id)) {
        nodes.insert(agent.uuid.clone());
        if let Routing::None { network_router } = &agent.routing {
            nodes.extend(fleet.router_agent(network_router).map(|router| router.uuid.clone()));
        }
    }
}

/// The edges that serve or listen for a changed Service, or for one whose tenant has changed.
fn add_services(nodes: &mut BTreeSet<NodeId>, fleet: &Fleet, difference: &Difference<'_>) {
    let mut services: Vec<&Service> =
        difference.services.iter().filter_map(|address| fleet.service(address.as_str())).collect();
    if !difference.tenants.is_empty() {
        let has_changed = |tenant| difference.tenants.binary_search(&tenant).is_ok();
        services
            .extend(fleet.services().filter(|one| one.tenant.as_ref().is_some_and(has_changed)));
    }
    let mut selectors = HashSet::new();
    for service in services {
        let exposed = service.expose.iter().map(|entry| &entry.agent);
        nodes.extend(exposed.chain(service.backend_node()).cloned());
        for reach in reaches(fleet, service) {
            selectors.extend(service.distribution_tags().chain([TAG_ALL]).map(|tag| (reach, tag)));
        }
    }
    if selectors.is_empty() {
        return;
    }
    let selects = |agent: &&Agent| {
        let tokens =
            agent.tags.iter().filter_map(|tag| fleet.environment().distribution_token(tag));
        tokens.into_iter().any(|token| {
            let takes_untenanted = token != TAG_ALL || agent.tenant.is_none();
            selectors.contains(&(Some(namespace_of(agent.tenant.as_ref())), token))
                || (takes_untenanted && selectors.contains(&(None, token)))
        })
    };
    nodes.extend(fleet.agents_by_id().filter(selects).map(|agent| agent.uuid.clone()));
}

fn add_workloads(
    nodes: &mut BTreeSet<NodeId>,
    fleet: &Fleet,
    difference: &Difference<'_>,
    secrets: &BTreeSet<&str>,
) {
    let changed = difference.microservices.iter().filter_map(|key| fleet.microservice(key));
    nodes.extend(changed.map(|microservice| microservice.node.clone()));

    // An extra host may stand for the address of any agent, or of any microservice's node.
    let hosts_may_move = !difference.agents.is_empty() || !difference.microservices.is_empty();
    if !hosts_may_move
        && secrets.is_empty()
        && difference.applications.is_empty()
        && difference.volume_mounts.is_empty()
    {
        return;
    }
    let mounts = fleet.volume_mounts().filter(|mount| {
        difference.volume_mounts.binary_search(&&mount.name).is_ok()
            || secrets.contains(mount.secret.as_str())
    });
    let mut mount_names = BTreeSet::new();
    for mount in mounts {
        mount_names.insert(mount.name.as_str());
        nodes.extend(mount.linked.iter().cloned());
    }
    for microservice in fleet.microservices() {
        let container = &microservice.container;
        let mut variables = container.env.iter().filter_map(|variable| variable.secret());
        if difference.applications.binary_search(&&microservice.application).is_ok()
            || (hosts_may_move
                && container.extra_hosts.iter().any(|host| host.address.contains('$')))
            || container.mounts().any(|(_, name)| mount_names.contains(name))
            || variables.any(|(secret, _)| secrets.contains(secret))
        {
            nodes.insert(microservice.node.clone());
        }
    }
}
