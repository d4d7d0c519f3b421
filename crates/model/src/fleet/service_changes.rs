//! Creating, updating and deleting Services.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use super::change::Draft;
use super::values::{self, present, required};
use super::{
    Backend, Error, ErrorKind, ExposeInput, Exposure, History, K8sType, Kind, RouterRef, Service,
    ServiceInput, ServiceType, quoted, suggestion,
};
use crate::ids::Address;

const RESERVED_NAMES: [&str; 9] = [
    "controller",
    "router",
    "router-internal",
    "docker",
    "podman",
    "kubernetes",
    "nats",
    "nats-headless",
    "nats-server",
];

const CREATE_AGAIN: &str = "cannot be changed; delete the Service and create it again";

impl Draft<'_> {
    pub fn create_service(&mut self, input: &ServiceInput) -> Result<(), Error> {
        let tenant = values::tenant(&input.tenant)?;
        let given = required("name", present(&input.name))?;
        let name = match (given.split_once('.'), &tenant) {
            (Some((name, suffix)), Some(tenant)) if suffix == tenant.as_str() => name,
            _ => given,
        };
        values::label("name", name)?;
        if RESERVED_NAMES.contains(&name) {
            return Err(Error::invalid("name", "is reserved; choose another"));
        }
        let address = Address::of_service(name, tenant.as_ref());
        if self.fleet.services.contains_key(&address) {
            return Err(Error::invalid("name", "a Service with this name already exists"));
        }
        let service_type = required("type", ServiceType::parse("type", &input.service_type)?)?;
        let resource = required("resource", present(&input.resource))?;
        let mut service = Service {
            name: name.into(),
            tenant,
            backend: self.backend(service_type, resource, None)?,
            target_port: values::port("targetPort", required("targetPort", input.target_port)?)?,
            bridge: self.bridge(input)?.unwrap_or(RouterRef::Default),
            bridge_port: 0,
            tags: Vec::new(),
            private: false,
            expose: Vec::new(),
            k8s_type: None,
            service_port: None,
            history: History::starting(self.now),
        };
        if service.backend_node().is_none() && service.bridge != RouterRef::Default {
            let message = format!("must be default-router for type {}", service_type.as_str());
            return Err(Error::invalid("defaultBridge", message));
        }
        self.update_service(&mut service, input)?;
        self.new_services.push(address.clone());
        self.fleet.services.insert(address, Arc::new(service));
        Ok(())
    }

    pub fn patch_service(&mut self, address: &Address, input: &ServiceInput) -> Result<(), Error> {
        let missing = || Error::not_found(Kind::Service.named(address));
        let mut service = self.fleet.service(address.as_str()).ok_or_else(missing)?.clone();
        let name = required("name", present(&input.name))?;
        if name != service.name && name != address.as_str() {
            return Err(Error::invalid("name", "a Service cannot be renamed"));
        }
        if input.tenant.is_some() && values::tenant(&input.tenant)? != service.tenant {
            return Err(Error::invalid("tenant", CREATE_AGAIN));
        }
        let service_type = service.service_type();
        if ServiceType::parse("type", &input.service_type)?.is_some_and(|t| t != service_type) {
            return Err(Error::invalid("type", CREATE_AGAIN));
        }
        let current = self.fleet.canonical(&service.bridge);
        if self.bridge(input)?.is_some_and(|bridge| self.fleet.canonical(&bridge) != current) {
            return Err(Error::invalid("defaultBridge", CREATE_AGAIN));
        }
        if let Some(resource) = present(&input.resource) {
            service.backend = self.backend(service_type, resource, service.target_host())?;
        }
        self.update_service(&mut service, input)?;
        self.fleet.services.insert(address.clone(), Arc::new(service));
        Ok(())
    }

    /// A document is the whole Service: the options that it leaves out are cleared.
    pub fn apply_service(&mut self, input: &ServiceInput) -> Result<(), Error> {
        let address = input.address();
        if !self.fleet.services.contains_key(&address) {
            return self.create_service(input);
        }
        self.patch_service(&address, &input.clone().with_absent_options_cleared())
    }

    pub fn delete_service(&mut self, address: &Address) -> Result<(), Error> {
        let missing = || Error::not_found(Kind::Service.named(address));
        self.fleet.services.remove(address).ok_or_else(missing)?;
        if let Some(service) = self.before.service(address.as_str()) {
            self.fleet.bridge_ports.release(service.bridge_port);
        }
        Ok(())
    }

    pub fn allocate_bridge_ports(&mut self) -> Result<(), Error> {
        self.new_services.retain(|address| self.fleet.services.contains_key(address));
        if self.new_services.is_empty() {
            return Ok(());
        }
        let (taken, range) = (self.declared_ports(), &self.before.environment.bridge_ports);
        let ports =
            self.fleet.bridge_ports.allocate(self.new_services.len(), range.clone(), &taken);
        if let Some(unserved) = self.new_services.get(ports.len()) {
            let message = format!(
                "every bridge port from {} to {} is in use; delete a Service or widen the range",
                range.start(),
                range.end()
            );
            let error = Error::new(ErrorKind::Validation, message);
            return Err(error.about(Kind::Service.named(unserved)));
        }
        for (address, port) in self.new_services.iter().zip(ports) {
            if let Some(service) = self.fleet.services.get_mut(address) {
                Arc::make_mut(service).bridge_port = port;
            }
        }
        Ok(())
    }

    /// Every port that something declared listens on, on any node.
    fn declared_ports(&self) -> BTreeSet<u16> {
        let routers = self.fleet.agents_by_id().flat_map(|agent| agent.router_ports());
        let gateways = self.fleet.clusters().flat_map(|cluster| cluster.spec.ingress.ports());
        let mut ports: BTreeSet<u16> = routers.map(|(_, port)| port).chain(gateways).collect();
        for service in self.fleet.services() {
            ports.insert(service.bridge_port);
            ports.extend(service.expose.iter().map(|entry| entry.port));
            // Its backend may be on a node, under any of that node's names.
            ports.insert(service.target_port);
        }
        let published = self.fleet.microservices().flat_map(|one| &one.container.ports);
        ports.extend(published.map(|port| port.external));
        ports
    }

    fn backend(
        &self,
        service_type: ServiceType,
        resource: &str,
        target_host: Option<&str>,
    ) -> Result<Backend, Error> {
        match service_type {
            ServiceType::Agent => Ok(Backend::Agent {
                node: self.agent_id("resource", resource)?,
                target_host: target_host.map(String::from),
            }),
            ServiceType::External => {
                Ok(Backend::External { host: values::host("resource", resource)? })
            }
            ServiceType::Microservice => {
                self.fleet.microservice(resource).map(Backend::of).ok_or_else(|| {
                    let known = self.fleet.workloads.microservices.keys().map(String::as_str);
                    let message = format!(
                        "there is no microservice {}, as APPLICATION/NAME or as a uuid{}",
                        quoted(resource),
                        suggestion(resource, known)
                    );
                    Error::invalid("resource", message)
                })
            }
            ServiceType::K8s if self.fleet.environment.kubernetes => {
                Ok(Backend::K8s { host: values::host("resource", resource)? })
            }
            ServiceType::K8s => Err(Error::invalid("type", "k8s needs a Kubernetes control plane")),
        }
    }

    fn bridge(&self, input: &ServiceInput) -> Result<Option<RouterRef>, Error> {
        let given = present(&input.default_bridge).or(present(&input.default_bridge_port));
        given.map(|reference| self.router_ref("defaultBridge", reference)).transpose()
    }

    fn update_service(&mut self, service: &mut Service, input: &ServiceInput) -> Result<(), Error> {
        service.target_port =
            values::optional_port("targetPort", input.target_port)?.unwrap_or(service.target_port);
        // ioFog's Go client sends 0 for a port that it leaves unset.
        let port = values::optional_port("servicePort", input.service_port.filter(|p| *p != 0))?;
        if self.fleet.environment.kubernetes && input.service_port.is_some() {
            service.service_port = port;
        }
        if input.k8s_type.is_some() {
            service.k8s_type = K8sType::parse("k8sType", &input.k8s_type)?;
        }
        service.private = input.private.unwrap_or(service.private);
        if input.target_host.is_some() {
            let given = present(&input.target_host).map(|host| values::host("targetHost", host));
            match (&mut service.backend, given.transpose()?) {
                (Backend::Agent { target_host, .. }, given) => *target_host = given,
                (_, None) => {}
                (_, Some(_)) => {
                    let message =
                        "is for type agent; with other types, `resource` decides the host";
                    return Err(Error::invalid("targetHost", message));
                }
            }
        }
        if let Some(tags) = &input.tags {
            service.tags = values::tags(tags)?;
            self.warn_of_agent_tags(service);
        }
        if let Some(entries) = &input.expose {
            values::list("expose", entries)?;
            let exposure = |(index, entry)| self.exposure(&format!("expose[{index}]"), entry);
            service.expose = entries.iter().enumerate().map(exposure).collect::<Result<_, _>>()?;
        }
        Ok(())
    }

    fn exposure(&self, field: &str, entry: &ExposeInput) -> Result<Exposure, Error> {
        let (agent_field, port_field) = (format!("{field}.agent"), format!("{field}.port"));
        let address = match present(&entry.address) {
            None | Some("localhost") => IpAddr::V4(Ipv4Addr::LOCALHOST),
            Some(text) => values::ip_address(text).ok_or_else(|| {
                let message = format!(
                    "{} is not an IP address; give one of the node's own, or 0.0.0.0 for all",
                    quoted(text)
                );
                Error::invalid(format!("{field}.address"), message)
            })?,
        };
        Ok(Exposure {
            agent: self.agent_id(&agent_field, required(&agent_field, present(&entry.agent))?)?,
            address,
            port: values::port(&port_field, required(&port_field, entry.port)?)?,
        })
    }

    fn warn_of_agent_tags(&mut self, service: &Service) {
        for (index, tag) in service.tags.iter().enumerate() {
            if let Some(token) = self.before.environment.distribution_token(tag) {
                let message = format!(
                    "this is an agent's form of the tag; a Service has only {}",
                    quoted(token)
                );
                self.warn(service.reference(), &format!("tags[{index}]"), message);
            }
        }
    }
}

impl ServiceInput {
    /// The update that makes a Service equal to a document with these fields.
    pub fn with_absent_options_cleared(mut self) -> Self {
        self.tags.get_or_insert_default();
        self.private.get_or_insert_default();
        self.expose.get_or_insert_default();
        self.target_host.get_or_insert_default();
        self.k8s_type.get_or_insert_default();
        self.service_port.get_or_insert_default();
        self
    }
}
