//! What follows from a change to workloads, and the checks that need the whole fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Microservice, Protocol, image_for};
use crate::fleet::change::{Draft, differ};
use crate::fleet::error::listed;
use crate::fleet::{
    Agent, Backend, ContainerEngine, Error, ErrorKind, ObjectRef, RouterMode, Service, Warning,
    quoted, suggestion,
};

/// With the zone added, these are the names of the node and of its router.
const RESERVED_BRIDGE_NAMES: [&str; 2] = ["router.default", "edgelet.default"];
const RESERVED_ZONES: [&str; 2] = [".svc.bridge.local", ".svc.cluster.local"];

impl Draft<'_> {
    /// Microservices go with their application or their agent, and Services with their
    /// microservice. A Service's connector moves when its microservice does.
    pub fn follow_workloads(&mut self) -> Result<(), Error> {
        let (agents, tables) = (&self.fleet.agents, &mut self.fleet.workloads);
        tables.microservices.retain(|_, microservice| {
            agents.contains_key(&microservice.node)
                && tables.applications.contains_key(&microservice.application)
        });
        for mount in tables.volume_mounts.values_mut() {
            if !mount.linked.iter().all(|id| agents.contains_key(id)) {
                Arc::make_mut(mount).linked.retain(|id| agents.contains_key(id));
            }
        }
        let mut orphans = Vec::new();
        for service in self.fleet.services.values_mut() {
            let Backend::Microservice { key, node } = &service.backend else { continue };
            match tables.microservices.get(key) {
                Some(found) if found.node == *node => {}
                Some(found) => Arc::make_mut(service).backend = Backend::of(found),
                None => orphans.push((service.clone(), key.clone())),
            }
        }
        for (service, key) in orphans {
            let message = format!("deleted with its microservice {key}");
            self.warnings.push(Warning::new(service.reference(), None, message));
            self.delete_service(&service.address())?;
        }
        Ok(())
    }

    pub fn check_workloads(&mut self) -> Result<(), Error> {
        self.check_deleted_are_unused()?;
        self.check_claims()?;
        let mut warnings = Vec::new();
        for microservice in self.fleet.microservices() {
            if self.microservice_changed(microservice) {
                self.check_references(microservice)
                    .map_err(|e| e.about(microservice.reference()))?;
            }
            warnings.extend(self.missing_image(microservice));
        }
        warnings.extend(self.fleet.services().filter_map(|service| self.unpublished_port(service)));
        warnings.extend(self.fleet.agents().filter_map(|agent| self.router_kept_in_agent(agent)));
        self.warnings.extend(warnings);
        Ok(())
    }

    pub fn microservice_changed(&self, microservice: &Microservice) -> bool {
        let key = microservice.key();
        differ(
            self.before.workloads.microservices.get(&key),
            self.fleet.workloads.microservices.get(&key),
        )
    }

    fn check_deleted_are_unused(&self) -> Result<(), Error> {
        let (before, fleet) = (self.before, &self.fleet);
        let users = |uses: &dyn Fn(&Microservice) -> bool| -> Vec<ObjectRef> {
            fleet.microservices().filter(|one| uses(one)).map(Microservice::reference).collect()
        };
        for item in before.catalog().filter(|item| fleet.catalog_item(&item.name).is_none()) {
            unused(item.reference(), users(&|one| one.catalog_item == Some(item.id)))?;
        }
        for registry in before.registries().filter(|one| fleet.registry_by_id(one.id).is_none()) {
            let mut all = users(&|one| one.registry == registry.id);
            let items = fleet.catalog().filter(|item| item.registry == registry.id);
            all.extend(items.map(|item| item.reference()));
            unused(registry.reference(), all)?;
        }
        for mount in before.volume_mounts().filter(|one| fleet.volume_mount(&one.name).is_none()) {
            let mounts = |one: &Microservice| one.container.mounts().any(|(_, n)| n == mount.name);
            unused(mount.reference(), users(&mounts))?;
        }
        Ok(())
    }

    /// Names on a node's bridge, and its UDP ports. TCP ports are checked with all other listeners.
    fn check_claims(&self) -> Result<(), Error> {
        let mut ordered: Vec<_> = self.fleet.microservices().collect();
        ordered.sort_by_cached_key(|microservice| self.microservice_changed(microservice));
        let mut claims = BTreeMap::new();
        for microservice in ordered {
            let ports = microservice.container.ports.iter().enumerate();
            let ports =
                ports.filter(|(_, port)| port.protocol == Protocol::Udp).map(|(i, port)| {
                    (format!("ports[{i}].external"), format!("UDP port {}", port.external))
                });
            let name = ("name".into(), format!("the host name {}", microservice.bridge_name()));
            for (field, claim) in ports.chain([name]) {
                let node = &microservice.node;
                if let Some(holder) = claims.insert((node, claim.clone()), microservice) {
                    let (node, holder) = (self.fleet.name_of(node), holder.reference());
                    let message = format!("{claim} on {node} is also that of {holder}");
                    return Err(Error::invalid(field, message).about(microservice.reference()));
                }
            }
        }
        Ok(())
    }

    fn check_references(&self, microservice: &Microservice) -> Result<(), Error> {
        let name = microservice.bridge_name();
        if RESERVED_BRIDGE_NAMES.contains(&name.as_str())
            || RESERVED_ZONES.iter().any(|zone| name.ends_with(zone))
        {
            return Err(Error::invalid("name", format!("the host name {name} is reserved")));
        }
        let mounts = || self.fleet.volume_mounts().map(|mount| mount.name.as_str());
        for (index, name) in microservice.container.mounts() {
            if self.fleet.volume_mount(name).is_none() {
                let hint = suggestion(name, mounts());
                let message = format!("no VolumeMount is named {}{hint}", quoted(name));
                let field = format!("volumeMappings[{index}].hostDestination");
                return Err(Error::invalid(field, message));
            }
        }
        let old = self.before.microservice(&microservice.key());
        let known: BTreeSet<_> =
            old.iter().flat_map(|old| &old.container.extra_hosts).map(|e| &e.address).collect();
        for (index, entry) in microservice.container.extra_hosts.iter().enumerate() {
            // An agent that has since gone must not keep the microservice from being stopped.
            if self.fleet.host_address(entry).is_none() && !known.contains(&entry.address) {
                let message = format!(
                    "{} is not an IP address, host-gateway, or ${{Agents.NAME}} of an agent whose \
                     host is an IP address",
                    quoted(&entry.address)
                );
                return Err(Error::invalid(format!("extraHosts[{index}].address"), message));
            }
        }
        Ok(())
    }

    fn missing_image(&self, microservice: &Microservice) -> Option<Warning> {
        let agent = self.fleet.agent(&microservice.node)?;
        let is_news = self.microservice_changed(microservice) || self.agent_changed(&agent.uuid);
        if !is_news || image_for(self.fleet.images_of(microservice).0, agent.arch).is_some() {
            return None;
        }
        let message =
            format!("none is for {}, so it cannot run on {}", agent.arch.as_str(), agent.name);
        Some(Warning::new(microservice.reference(), Some("images"), message))
    }

    /// An interior dials its own loopback, where a bridged container has only what it publishes.
    fn unpublished_port(&self, service: &Service) -> Option<Warning> {
        let microservice = self.fleet.microservice_behind(service)?;
        let (agent, port) = (self.fleet.agent(&microservice.node)?, service.target_port);
        let container = &microservice.container;
        let is_reached = agent.mode() != RouterMode::Interior
            || container.host_network_mode
            || container.ports.iter().any(|p| (p.external, p.protocol) == (port, Protocol::Tcp));
        let is_news = self.service_changed(&service.address())
            || self.microservice_changed(microservice)
            || self.agent_changed(&agent.uuid);
        let message = format!(
            "{} is an interior and dials 127.0.0.1:{port}; give {} the external port {port}",
            agent.name,
            microservice.key()
        );
        (is_news && !is_reached)
            .then(|| Warning::new(service.reference(), Some("targetPort"), message))
    }

    fn router_kept_in_agent(&self, agent: &Agent) -> Option<Warning> {
        let is_kept = |fleet: &crate::fleet::Fleet, agent: &Agent| {
            agent.container_engine != ContainerEngine::Edgelet
                && agent.role().is_some()
                && !fleet.runs_router_in_container(agent)
        };
        let was_kept = self.before.agent(&agent.uuid).is_some_and(|old| is_kept(self.before, old));
        let message = "it runs the gateway, so its router stays inside the agent";
        (is_kept(&self.fleet, agent) && !was_kept)
            .then(|| Warning::new(agent.reference(), Some("containerEngine"), message))
    }
}

fn unused(object: ObjectRef, users: Vec<ObjectRef>) -> Result<(), Error> {
    if users.is_empty() {
        return Ok(());
    }
    let message = format!("it is used by {}; change or delete those first", listed(users));
    Err(Error::new(ErrorKind::Conflict, message).about(object))
}
