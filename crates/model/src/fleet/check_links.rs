//! Checks that every router that is named can do what it is named for.
//!
//! Where two objects disagree, the error is about the one that the batch changed.

use std::collections::BTreeMap;

use super::{Draft, Fleet};
use crate::error::{Error, ErrorKind, listed};
use crate::ids::NodeId;
use crate::kind::AnyObject;
use crate::kinds::{Agent, Kind, RouterMode, RouterRef, Service};

const NO_DEFAULT_ROUTER: &str =
    "there is no default router yet; first declare a hub, which is an agent without a tenant";

impl Draft<'_> {
    pub(super) fn warn_of_islands(&self) {
        if !self.fleet.hubs_differ(self.before) {
            return;
        }
        let before = Islands::of(self.before);
        for agent in self.fleet.interiors() {
            let router = RouterRef::Agent(agent.uuid.clone());
            if !self.islands().joins(&self.fleet, &router, &RouterRef::Default)
                && (self.changes(agent) || before.joins(self.before, &router, &RouterRef::Default))
            {
                let message = "no chain of interior links joins it to the default router";
                self.warn(agent, "upstreamRouters", message);
            }
        }
    }

    fn islands(&self) -> &Islands {
        self.islands.get_or_init(|| Islands::of(&self.fleet))
    }

    pub(crate) fn check_upstreams(&self, agent: &Agent) -> Result<(), Error> {
        if self.fleet.default_router().is_none() {
            let field = if agent.tenant.is_some() { "tenant" } else { "upstreamRouters" };
            return Err(Error::invalid(field, NO_DEFAULT_ROUTER));
        }
        if let Some(network_router) = agent.network_router()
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
                    let names =
                        listed(self.fleet.downstreams(&upstream.uuid).map(|other| &other.name));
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

    pub(crate) fn check_routers_of(&self, service: &Service) -> Result<(), Error> {
        if self.fleet.default_router().is_none() {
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
            Some(backend) if !self.islands().reaches(&self.fleet, backend, &service.bridge) => {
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
        if self.changes(service) {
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
            listed(
                self.fleet
                    .users(Kind::Agent, agent.uuid.as_str())
                    .filter(needs)
                    .map(Service::address)
            )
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
pub(super) struct Islands(BTreeMap<RouterRef, usize>);

impl Islands {
    fn of(fleet: &Fleet) -> Self {
        let mut neighbours = BTreeMap::from([(RouterRef::Default, Vec::new())]);
        for agent in fleet.interiors() {
            let router = fleet.canonical(&RouterRef::Agent(agent.uuid.clone()));
            let upstreams = fleet.upstreams(agent);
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
        Self(island)
    }

    fn joins(&self, fleet: &Fleet, one: &RouterRef, other: &RouterRef) -> bool {
        let island = |router| self.0.get(&fleet.canonical(router));
        island(one).is_some() && island(one) == island(other)
    }

    fn reaches(&self, fleet: &Fleet, agent: &Agent, interior: &RouterRef) -> bool {
        self.joins(fleet, &RouterRef::Agent(agent.uuid.clone()), interior)
            || fleet.upstreams(agent).iter().any(|upstream| self.joins(fleet, upstream, interior))
    }
}
