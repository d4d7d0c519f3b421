//! Which router dials which.

use super::Fleet;
use crate::ids::NodeId;
use crate::kinds::{Agent, DEFAULT_ROUTER, DefaultRouter, INTERIORS, RouterEndpoint, RouterRef};
use crate::way::{HostPort, MAX_SHARED_PORTS};

impl Fleet {
    pub fn interiors(&self) -> impl Iterator<Item = &Agent> {
        self.agents.with(INTERIORS)
    }

    /// In order of creation.
    pub fn system_agents(&self) -> Vec<&Agent> {
        let mut agents: Vec<_> = self.interiors().filter(|agent| agent.is_system()).collect();
        agents.sort_by_key(|agent| agent.ordinal);
        agents
    }

    /// Whether it runs the default router, or stands by for it.
    pub fn is_hub(&self, agent: &Agent) -> bool {
        agent.standby || self.is_default_router(&agent.uuid)
    }

    pub fn hubs(&self) -> Vec<NodeId> {
        self.interiors().filter(|it| self.is_hub(it)).map(|it| it.uuid.clone()).collect()
    }

    /// The nodes that a Service means by `router`.
    pub fn nodes_at(&self, router: &RouterRef) -> Vec<NodeId> {
        match router {
            RouterRef::Default => self.hubs(),
            RouterRef::Agent(id) => vec![id.clone()],
        }
    }

    /// Whether the interiors differ in more than their settings, which concern no other node.
    pub fn hubs_differ(&self, before: &Fleet) -> bool {
        let mut changes = self.agents.changes_since(&before.agents);
        self.default_router() != before.default_router()
            || changes.any(|change| {
                let is_alike = change.old.zip(change.new).is_some_and(|(old, new)| {
                    Agent { settings: new.settings.clone(), history: new.history, ..old.clone() }
                        == *new
                });
                !is_alike && change.both().any(|agent| agent.interior_ports().is_some())
            })
    }

    pub fn router_name<'a>(&'a self, router: &'a RouterRef) -> &'a str {
        match router {
            RouterRef::Default => DEFAULT_ROUTER,
            RouterRef::Agent(id) => self.name_of(id),
        }
    }

    pub fn default_router_agent(&self) -> Option<&Agent> {
        self.router_agent(&RouterRef::Default)
    }

    pub fn is_default_router(&self, id: &NodeId) -> bool {
        matches!(self.default_router(), Some(DefaultRouter::Agent(default)) if default == id)
    }

    /// The agent that runs `router`, if any does.
    pub fn router_agent(&self, router: &RouterRef) -> Option<&Agent> {
        match (router, self.default_router()) {
            (RouterRef::Agent(id), _) | (_, Some(DefaultRouter::Agent(id))) => self.agent(id),
            _ => None,
        }
    }

    /// The one way to refer to `router`: the default router's agent is `default-router`.
    pub fn canonical(&self, router: &RouterRef) -> RouterRef {
        match router {
            RouterRef::Agent(id) if self.is_default_router(id) => RouterRef::Default,
            other => other.clone(),
        }
    }

    /// Absent unless `router` is an interior.
    pub fn endpoint(&self, router: &RouterRef) -> Option<RouterEndpoint> {
        if let (RouterRef::Default, Some(DefaultRouter::Registered(endpoint))) =
            (router, self.default_router())
        {
            return Some(endpoint.clone());
        }
        let agent = self.router_agent(router)?;
        Some(RouterEndpoint {
            host: agent.dialled_host().into(),
            messaging_port: agent.messaging_port,
            ports: agent.interior_ports()?,
        })
    }

    /// The routers that `agent` dials, canonical, each once, and never its own.
    ///
    /// An agent that names none follows the default router and the system agents as they come and
    /// go. Among system agents the younger dials the older, so each pair has one link, and a
    /// promotion moves none. On Kubernetes, to name the default router is to name both pods.
    pub fn upstreams(&self, agent: &Agent) -> Vec<RouterRef> {
        if agent.role().is_none() {
            return Vec::new();
        }
        let automatic;
        let declared = if agent.upstreams.is_empty() {
            automatic = self.automatic_upstreams(agent);
            &automatic
        } else {
            &agent.upstreams
        };
        let own = self.canonical(&RouterRef::Agent(agent.uuid.clone()));
        let mut upstreams = Vec::new();
        let names_pods = agent.upstreams.contains(&RouterRef::Default);
        let pods = self.hub_pods().filter(|_| names_pods);
        let pods = pods.map(|(_, hub)| RouterRef::Agent(hub.uuid.clone()));
        for router in declared.iter().cloned().chain(pods).map(|router| self.canonical(&router)) {
            if router != own && !upstreams.contains(&router) {
                upstreams.push(router);
            }
        }
        upstreams
    }

    /// The shared ports by which `agent`, or else a person, may reach the controller.
    pub fn entrances(&self, agent: Option<&Agent>) -> Vec<HostPort> {
        let hubs = match agent.filter(|agent| agent.role().is_some()) {
            Some(agent) => self.upstream_agents(&agent.uuid),
            None => self.system_agents(),
        };
        let entrance = |hub: &Agent| Some(HostPort::new(hub.dialled_host(), hub.shared_port()?));
        hubs.into_iter().filter_map(entrance).take(MAX_SHARED_PORTS).collect()
    }

    /// The agents that the node dials.
    pub fn upstream_agents(&self, id: &NodeId) -> Vec<&Agent> {
        let routers = self.agent(id).into_iter().flat_map(|agent| self.upstreams(agent));
        routers.filter_map(|router| self.router_agent(&router)).collect()
    }

    /// The agents that dial `id`, in order of name. This reads every agent.
    pub fn downstreams(&self, id: &NodeId) -> impl Iterator<Item = &Agent> {
        let router = self.canonical(&RouterRef::Agent(id.clone()));
        self.agents().filter(move |agent| self.upstreams(agent).contains(&router))
    }

    fn automatic_upstreams(&self, agent: &Agent) -> Vec<RouterRef> {
        let dials = |other: &Agent| !agent.is_system() || other.ordinal < agent.ordinal;
        let default = self.default_router_agent().is_none_or(dials);
        let system = self.system_agents().into_iter().filter(|other| dials(other));
        let system = system.map(|other| RouterRef::Agent(other.uuid.clone()));
        default.then_some(RouterRef::Default).into_iter().chain(system).collect()
    }
}
