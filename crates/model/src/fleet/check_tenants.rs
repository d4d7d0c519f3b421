//! Checks that tenants exist and stay apart.

use std::collections::BTreeMap;

use super::change::{Draft, differ};
use super::error::listed;
use super::{
    Agent, Cluster, Error, ErrorKind, Kind, RouterMode, Routing, Service, Warning, quoted,
    suggestion,
};
use crate::ids::{TenantName, namespace_of};
use crate::policy::Policy;

impl Draft<'_> {
    pub fn check_tenants(&self) -> Result<(), Error> {
        for agent in self.fleet.agents() {
            self.check_agent_tenant(agent).map_err(|error| error.about(agent.reference()))?;
        }
        for service in self.fleet.services() {
            self.check_service_tenant(service).map_err(|error| error.about(service.reference()))?;
        }
        self.fleet.clusters().try_for_each(|cluster| self.check_gateway_agents(cluster))?;
        self.check_one_gateway_each()
    }

    /// Refuses a new `expose` entry that the tenant does not allow. An old one only loses its
    /// listener, because withdrawing access must always succeed.
    pub fn check_exposed_namespaces(
        &self,
        service: &Service,
        policy: &Policy,
    ) -> Result<Vec<Warning>, Error> {
        let mut warnings = Vec::new();
        let Some(owner) = &service.tenant else { return Ok(warnings) };
        let address = service.address();
        for (index, entry) in service.expose.iter().enumerate() {
            let Some(agent) = self.fleet.agent(&entry.agent) else { continue };
            let allows = |entry| policy.allows_namespace(entry, agent.tenant.as_ref());
            if policy.services.get(&address).is_some_and(allows) {
                continue;
            }
            let field = format!("expose[{index}].agent");
            let cause = format!(
                "{} is in namespace {}, which is not among the extraAllowedNamespaces of {owner}",
                agent.name,
                namespace_of(agent.tenant.as_ref())
            );
            let earlier = self.before.service(address.as_str());
            if !earlier.is_some_and(|earlier| earlier.expose.contains(entry)) {
                return Err(Error::invalid(field, cause).about(service.reference()));
            }
            if self.agent_changed(&agent.uuid)
                || self.service_changed(&address)
                || differ(self.before.tenants.get(owner), self.fleet.tenants.get(owner))
            {
                let message = format!("this listener is closed: {cause}");
                warnings.push(Warning::new(service.reference(), Some(&field), message));
            }
        }
        Ok(warnings)
    }

    fn check_agent_tenant(&self, agent: &Agent) -> Result<(), Error> {
        if let Some(tenant) = &agent.tenant {
            self.require_tenant(tenant)?;
            if agent.mode() == RouterMode::Interior {
                let message = "an interior relays for every tenant, so it cannot belong to one";
                return Err(Error::invalid("tenant", message));
            }
        }
        if let Routing::None { network_router } = &agent.routing
            && let Some(router) = self.fleet.router_agent(network_router)
            && let Some(owner) = &router.tenant
            && router.tenant != agent.tenant
        {
            let message =
                format!("{} belongs to tenant {owner}, and this agent does not", router.name);
            return Err(Error::invalid("networkRouter", message));
        }
        Ok(())
    }

    fn check_service_tenant(&self, service: &Service) -> Result<(), Error> {
        service.tenant.iter().try_for_each(|tenant| self.require_tenant(tenant))?;
        let Some(node) = service.backend_node().and_then(|node| self.fleet.agent(node)) else {
            return Ok(());
        };
        let Some(owner) = node.tenant.as_ref().filter(|_| node.tenant != service.tenant) else {
            return Ok(());
        };
        if self.service_changed(&service.address()) {
            let message = format!(
                "{} belongs to tenant {owner}, so it serves only Services with `tenant: {owner}`",
                node.name
            );
            return Err(Error::invalid("resource", message));
        }
        let is_foreign = |other: &&Service| {
            other.backend_node() == Some(&node.uuid) && other.tenant != node.tenant
        };
        let names = listed(self.fleet.services().filter(is_foreign).map(Service::address));
        let message = format!("it is the backend of Services outside tenant {owner}: {names}");
        Err(Error::invalid("tenant", message).about(node.reference()))
    }

    fn require_tenant(&self, name: &TenantName) -> Result<(), Error> {
        if self.fleet.tenants.contains_key(name) {
            return Ok(());
        }
        if !self.before.tenants.contains_key(name) {
            let hint = suggestion(name.as_str(), self.fleet.tenants.keys().map(TenantName::as_str));
            let message = format!("no TFRTenant is named {}{hint}", quoted(name.as_str()));
            return Err(Error::invalid("tenant", message));
        }
        let agents = self.fleet.agents().filter(|agent| agent.tenant.as_ref() == Some(name));
        let services =
            self.fleet.services().filter(|service| service.tenant.as_ref() == Some(name));
        let members = listed(agents.map(Agent::reference).chain(services.map(Service::reference)));
        let message = format!("it still has {members}; delete them first");
        Err(Error::new(ErrorKind::Conflict, message).about(Kind::Tenant.named(name)))
    }

    fn check_one_gateway_each(&self) -> Result<(), Error> {
        let mut running = BTreeMap::new();
        for (agent, cluster) in self.fleet.gateways() {
            let Some(other) =
                running.insert(&agent.uuid, cluster).filter(|other| other.name != cluster.name)
            else {
                continue;
            };
            let (blamed, holder) = if self.cluster_changed(&cluster.name) {
                (cluster, other)
            } else {
                (other, cluster)
            };
            let message = format!(
                "{} also runs the gateway of TFRCluster {}, and a node runs only one",
                agent.name, holder.name
            );
            return Err(Error::invalid("spec.ingress.agents", message)
                .about(Kind::Cluster.named(&blamed.name)));
        }
        Ok(())
    }

    fn check_gateway_agents(&self, cluster: &Cluster) -> Result<(), Error> {
        let object = Kind::Cluster.named(&cluster.name);
        for (index, name) in cluster.spec.ingress.agents.iter().enumerate() {
            let field = format!("spec.ingress.agents[{index}]");
            let in_cluster = |error: Error| error.about(object.clone());
            if let (None, Some(old)) = (self.fleet.find_agent(name), self.before.find_agent(name)) {
                let message = format!("it runs the gateway; take it out of {object} first");
                return Err(Error::new(ErrorKind::Conflict, message).about(old.reference()));
            }
            let id = self.agent_id(&field, name).map_err(in_cluster)?;
            let Some(agent) = self.fleet.agent(&id) else { continue };
            let (agent_field, need) = match (&agent.tenant, agent.role()) {
                (Some(_), _) => ("tenant", "cannot belong to a tenant"),
                (None, None) => ("routerMode", "needs a router"),
                (None, Some(_)) => continue,
            };
            return Err(if self.cluster_changed(&cluster.name) {
                in_cluster(Error::invalid(field, format!("a node that runs the gateway {need}")))
            } else {
                let message = format!("it runs the gateway of {object}, so it {need}");
                Error::invalid(agent_field, message).about(agent.reference())
            });
        }
        Ok(())
    }
}
