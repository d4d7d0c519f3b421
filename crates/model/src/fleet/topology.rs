//! Which router dials which.

use super::{Agent, DefaultRouter, Fleet, RouterEndpoint, RouterRef};
use crate::ids::NodeId;

/// The declared links of one snapshot. Build it once, and ask it about any number of agents.
pub struct Topology<'a> {
    fleet: &'a Fleet,
    /// In order of creation.
    system_agents: Vec<&'a Agent>,
}

impl Fleet {
    pub fn topology(&self) -> Topology<'_> {
        let mut system_agents: Vec<_> =
            self.agents_by_id().filter(|agent| agent.is_system()).collect();
        system_agents.sort_by_key(|agent| agent.ordinal);
        Topology { fleet: self, system_agents }
    }

    pub fn default_router_agent(&self) -> Option<&Agent> {
        self.router_agent(&RouterRef::Default)
    }

    pub fn is_default_router(&self, id: &NodeId) -> bool {
        matches!(&self.default_router, Some(DefaultRouter::Agent(default)) if default == id)
    }

    /// The agent that runs `router`, if any does.
    pub fn router_agent(&self, router: &RouterRef) -> Option<&Agent> {
        match (router, &self.default_router) {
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
            (router, &self.default_router)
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
}

impl<'a> Topology<'a> {
    /// The routers that `agent` dials, canonical, each once, and never its own.
    ///
    /// An agent that names none follows the default router and the system agents as they come and
    /// go. Among system agents the younger dials the older, so each pair has one link, and a
    /// promotion moves none.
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
        let own = self.fleet.canonical(&RouterRef::Agent(agent.uuid.clone()));
        let mut upstreams = Vec::new();
        for router in declared.iter().map(|router| self.fleet.canonical(router)) {
            if router != own && !upstreams.contains(&router) {
                upstreams.push(router);
            }
        }
        upstreams
    }

    /// The agents that dial `id`, in order of name. This reads every agent.
    pub fn downstreams(&self, id: &NodeId) -> impl Iterator<Item = &'a Agent> {
        let router = self.fleet.canonical(&RouterRef::Agent(id.clone()));
        self.fleet.agents().filter(move |agent| self.upstreams(agent).contains(&router))
    }

    fn automatic_upstreams(&self, agent: &Agent) -> Vec<RouterRef> {
        let dials = |other: &Agent| !agent.is_system() || other.ordinal < agent.ordinal;
        let default = self.fleet.default_router_agent().is_none_or(dials);
        let system = self.system_agents.iter().filter(|other| dials(other));
        let system = system.map(|other| RouterRef::Agent(other.uuid.clone()));
        default.then_some(RouterRef::Default).into_iter().chain(system).collect()
    }
}
