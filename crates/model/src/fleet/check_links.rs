//! Checks that every router that is named can do what it is named for.
//!
//! Where two objects disagree, the error is about the one that the batch changed.

use std::collections::BTreeMap;

use super::change::Draft;
use super::error::listed;
use super::{Agent, Error, ErrorKind, Fleet, RouterMode, RouterRef, Routing, Service, Warning};
use crate::ids::NodeId;

const NO_DEFAULT_ROUTER: &str =
    "there is no default router yet; first declare a hub, which is an agent without a tenant";

impl Draft<'_> {
    pub fn check_links(&mut self) -> Result<(), Error> {
        for agent in self.fleet.agents() {
            self.check_agent_links(agent).map_err(|error| error.about(agent.reference()))?;
        }
        let islands = Islands::of(&self.fleet);
        for service in self.fleet.services() {
            self.check_service_routers(service, &islands)
                .map_err(|error| error.about(service.reference()))?;
        }
        let islands_before = Islands::of(self.before);
        let is_cut_off = |agent: &&Agent| {
            let router = RouterRef::Agent(agent.uuid.clone());
            agent.mode() == RouterMode::Interior
                && !islands.joins(&router, &RouterRef::Default)
                && (self.agent_changed(&agent.uuid)
                    || islands_before.joins(&router, &RouterRef::Default))
        };
        let message = "no chain of interior links joins it to the default router";
        let warning =
            |agent: &Agent| Warning::new(agent.reference(), Some("upstreamRouters"), message);
        let warnings: Vec<_> = self.fleet.agents().filter(is_cut_off).map(warning).collect();
        self.warnings.extend(warnings);
        Ok(())
    }

    fn check_agent_links(&self, agent: &Agent) -> Result<(), Error> {
        if self.fleet.default_router.is_none() {
            let field = if agent.tenant.is_some() { "tenant" } else { "upstreamRouters" };
            return Err(Error::invalid(field, NO_DEFAULT_ROUTER));
        }
        if let Routing::None { network_router } = &agent.routing
            && let Some(router) = self.fleet.router_agent(network_router)
            && router.role().is_none()
        {
            return Err(routerless("networkRouter", router));
        }
        for upstream in agent.upstreams.iter().filter_map(|router| self.fleet.router_agent(router))
        {
            match upstream.mode() {
                RouterMode::Interior => {}
                RouterMode::None => return Err(routerless("upstreamRouters", upstream)),
                RouterMode::Edge if self.was(RouterMode::Interior, &upstream.uuid) => {
                    let topology = self.fleet.topology();
                    let names =
                        listed(topology.downstreams(&upstream.uuid).map(|other| &other.name));
                    let message = format!(
                        "it cannot become an edge while these routers link to it: {names}; \
                         change their upstreamRouters first"
                    );
                    return Err(Error::invalid("routerMode", message).about(upstream.reference()));
                }
                RouterMode::Edge => {
                    let message = format!(
                        "{} is an edge, and only an interior can be an upstream",
                        upstream.name
                    );
                    return Err(Error::invalid("upstreamRouters", message));
                }
            }
        }
        Ok(())
    }

    fn check_service_routers(&self, service: &Service, islands: &Islands<'_>) -> Result<(), Error> {
        if self.fleet.default_router.is_none() {
            return Err(Error::invalid("defaultBridge", NO_DEFAULT_ROUTER));
        }
        let backend = service.backend_node().map(|node| ("resource", node));
        let exposed = service.expose.iter().map(|entry| ("expose", &entry.agent));
        for (field, id) in backend.into_iter().chain(exposed) {
            if let Some(agent) = self.fleet.agent(id).filter(|agent| agent.role().is_none()) {
                let message =
                    format!("{} has routerMode none, and this needs a router", agent.name);
                return Err(self.blame(agent, service, Error::invalid(field, message)));
            }
        }
        let RouterRef::Agent(id) = &service.bridge else { return Ok(()) };
        let Some(bridge) = self.fleet.agent(id) else { return Ok(()) };
        if bridge.mode() != RouterMode::Interior {
            let message = format!("{} is not an interior", bridge.name);
            return Err(self.blame(bridge, service, Error::invalid("defaultBridge", message)));
        }
        match service.backend_node().and_then(|node| self.fleet.agent(node)) {
            Some(backend) if !islands.reaches(backend, &service.bridge) => {
                let message = format!(
                    "no chain of interior links joins the backend {} to the bridge {}",
                    backend.name, bridge.name
                );
                Err(Error::invalid("defaultBridge", message))
            }
            _ => Ok(()),
        }
    }

    /// The Service's own error, unless it is the agent's new role that broke it.
    fn blame(&self, agent: &Agent, service: &Service, error: Error) -> Error {
        if self.service_changed(&service.address()) {
            return error;
        }
        let needs = |service: &&Service| {
            let is_on_node = service.backend_node() == Some(&agent.uuid)
                || service.expose.iter().any(|entry| entry.agent == agent.uuid);
            service.bridge.as_str() == agent.uuid.as_str() || (is_on_node && agent.role().is_none())
        };
        let message = format!(
            "it cannot become {} while these Services use its router: {}; move or delete them first",
            agent.mode().as_str(),
            listed(self.fleet.services().filter(needs).map(Service::address))
        );
        Error::invalid("routerMode", message).about(agent.reference())
    }

    fn was(&self, mode: RouterMode, id: &NodeId) -> bool {
        self.before.agent(id).is_some_and(|agent| agent.mode() == mode)
    }
}

fn routerless(field: &str, agent: &Agent) -> Error {
    let message = format!("{} runs no router: its routerMode is none", agent.name);
    Error::new(ErrorKind::NotFound, message).in_field(field)
}

/// The groups of interiors that links join, in either direction. Edges carry no transit.
struct Islands<'a> {
    fleet: &'a Fleet,
    topology: super::Topology<'a>,
    island: BTreeMap<RouterRef, usize>,
}

impl<'a> Islands<'a> {
    fn of(fleet: &'a Fleet) -> Self {
        let topology = fleet.topology();
        let mut neighbours = BTreeMap::from([(RouterRef::Default, Vec::new())]);
        for agent in fleet.agents_by_id().filter(|agent| agent.mode() == RouterMode::Interior) {
            let router = fleet.canonical(&RouterRef::Agent(agent.uuid.clone()));
            let upstreams = topology.upstreams(agent);
            for upstream in &upstreams {
                neighbours.entry(upstream.clone()).or_default().push(router.clone());
            }
            neighbours.entry(router).or_default().extend(upstreams);
        }
        let mut island = BTreeMap::new();
        for (number, start) in neighbours.keys().enumerate() {
            let mut pending = vec![start];
            while let Some(router) = pending.pop() {
                if !island.contains_key(router) {
                    island.insert(router.clone(), number);
                    pending.extend(neighbours.get(router).into_iter().flatten());
                }
            }
        }
        Self { fleet, topology, island }
    }

    fn joins(&self, one: &RouterRef, other: &RouterRef) -> bool {
        let island = |router| self.island.get(&self.fleet.canonical(router));
        island(one).is_some() && island(one) == island(other)
    }

    fn reaches(&self, agent: &Agent, interior: &RouterRef) -> bool {
        self.joins(&RouterRef::Agent(agent.uuid.clone()), interior)
            || self.topology.upstreams(agent).iter().any(|upstream| self.joins(upstream, interior))
    }
}
