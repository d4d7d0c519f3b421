//! What follows when an agent is deleted or stops running a router.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::change::Draft;
use super::difference::differing_keys;
use super::error::listed;
use super::{Agent, DefaultRouter, Error, ErrorKind, Kind, RouterRef, Routing, Service, Warning};
use crate::ids::NodeId;

impl Draft<'_> {
    pub fn delete_agent(&mut self, reference: &str) -> Result<(), Error> {
        let missing = || Error::not_found(Kind::Agent.named(reference));
        let agent = self.before.find_agent(reference).ok_or_else(missing)?;
        self.fleet.agents.remove(&agent.uuid);
        self.fleet.agent_ids.remove(agent.name.as_str());
        Ok(())
    }

    /// Rewrites, in one pass, everything that named a router that the batch took away.
    pub fn release_dependants(&mut self) -> Result<(), Error> {
        let is_gone = |old: &&Agent| match self.fleet.agent(&old.uuid) {
            Some(new) => old.role().is_some() && new.role().is_none(),
            None => true,
        };
        let changed = differing_keys(&self.before.agents, &self.fleet.agents);
        let changed = changed.into_iter().filter_map(|id| self.before.agent(id));
        let gone: BTreeSet<NodeId> =
            changed.filter(is_gone).map(|agent| agent.uuid.clone()).collect();
        if gone.is_empty() {
            return Ok(());
        }
        self.release_agents(&gone);
        let deleted = gone.into_iter().filter(|id| self.fleet.agent(id).is_none()).collect();
        self.release_services(&deleted)?;
        self.release_default_router(&deleted)
    }

    fn release_agents(&mut self, gone: &BTreeSet<NodeId>) {
        let is_gone = |router: &RouterRef| gone.contains(router.as_str());
        for agent in self.fleet.agents.values_mut() {
            let field = match &agent.routing {
                Routing::None { network_router } if is_gone(network_router) => {
                    let network_router = RouterRef::Default;
                    Arc::make_mut(agent).routing = Routing::None { network_router };
                    "networkRouter"
                }
                _ if agent.upstreams.iter().any(is_gone) => {
                    let upstreams = &mut Arc::make_mut(agent).upstreams;
                    upstreams.retain(|router| !is_gone(router));
                    if !upstreams.contains(&RouterRef::Default) {
                        upstreams.push(RouterRef::Default);
                    }
                    "upstreamRouters"
                }
                _ => continue,
            };
            let message = "the router that it named is gone, so it uses the default router";
            self.warnings.push(Warning::new(agent.reference(), Some(field), message));
        }
    }

    fn release_services(&mut self, deleted: &BTreeSet<NodeId>) -> Result<(), Error> {
        let is_affected = |service: &&Service| {
            service.backend_node().is_some_and(|node| deleted.contains(node))
                || deleted.contains(service.bridge.as_str())
                || service.expose.iter().any(|entry| deleted.contains(&entry.agent))
        };
        let affected: Vec<Service> = self.fleet.services().filter(is_affected).cloned().collect();
        for mut service in affected {
            if let Some(node) = service.backend_node().filter(|node| deleted.contains(*node)) {
                let message = format!("deleted with its agent {}", self.before.name_of(node));
                self.warnings.push(Warning::new(service.reference(), None, message));
                self.delete_service(&service.address())?;
                continue;
            }
            service.expose.retain(|entry| !deleted.contains(&entry.agent));
            if deleted.contains(service.bridge.as_str()) {
                // Losing one hub must not open a port on another that its owner did not choose.
                service.bridge = RouterRef::Default;
                service.private = true;
                let message = "its bridge is gone, so it moves to the default router as `private`";
                self.warn(service.reference(), "defaultBridge", message);
            }
            self.fleet.services.insert(service.address(), Arc::new(service));
        }
        Ok(())
    }

    fn release_default_router(&mut self, deleted: &BTreeSet<NodeId>) -> Result<(), Error> {
        let Some(DefaultRouter::Agent(id)) = &self.fleet.default_router else { return Ok(()) };
        if !deleted.contains(id) {
            return Ok(());
        }
        let agents = self.fleet.agents().map(Agent::reference);
        let dependants = listed(agents.chain(self.fleet.services().map(Service::reference)));
        if dependants.is_empty() {
            self.fleet.default_router = None;
            return Ok(());
        }
        let message = format!(
            "it runs the default router, which {dependants} still need; \
             promote another system agent first"
        );
        let hub = Kind::Agent.named(self.before.name_of(id));
        Err(Error::new(ErrorKind::Conflict, message).about(hub))
    }
}
