//! The rules of a Kubernetes control plane, where the default router is a pod and no agent.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::change::Draft;
use super::{
    Agent, AgentSettings, Arch, Backend, ContainerEngine, DEFAULT_ROUTER, DefaultRouter,
    DeploymentType, Environment, Error, Fleet, History, NatsMode, RouterRef, Routing, Service,
    quoted,
};
use crate::ids::DEFAULT_NAMESPACE;
use crate::tenancy::MAX_LABEL_LENGTH;

impl Environment {
    /// The default router's name inside the cluster.
    pub fn router_in_cluster(&self) -> String {
        format!("router.{}.svc.cluster.local", self.namespace)
    }
}

impl Agent {
    pub fn is_platform_router(&self) -> bool {
        self.uuid.as_str() == DEFAULT_ROUTER
    }
}

impl Fleet {
    /// The cluster's own router, in the form that plans and certificates are derived from. It is
    /// not among the fleet's agents.
    pub fn platform_router(&self) -> Option<Agent> {
        let Some(DefaultRouter::Registered(endpoint)) = &self.default_router else { return None };
        self.environment.kubernetes.then(|| Agent {
            uuid: DEFAULT_ROUTER.into(),
            name: DEFAULT_ROUTER.into(),
            ordinal: 0,
            arch: Arch::Auto,
            host: Some(endpoint.host.clone()),
            tags: Vec::new(),
            tenant: None,
            system: true,
            standby: false,
            routing: Routing::Interior(endpoint.ports),
            overridden_mode: None,
            messaging_port: endpoint.messaging_port,
            upstreams: Vec::new(),
            container_engine: ContainerEngine::Edgelet,
            deployment_type: DeploymentType::Container,
            nats_mode: NatsMode::None,
            settings: AgentSettings::default(),
            history: History::starting(Timestamp::UNIX_EPOCH),
        })
    }

    /// The name of the Kubernetes Service in front of this Service's hub listener. There is none
    /// unless the platform router has that listener open to the cluster.
    pub fn kubernetes_name(&self, service: &Service) -> Option<String> {
        if !self.environment.kubernetes
            || service.private
            || service.bridge != RouterRef::Default
            || matches!(service.backend, Backend::K8s { .. })
        {
            return None;
        }
        let Some(tenant) = &service.tenant else { return Some(service.name.clone()) };
        let allowed = &self.tenant(tenant.as_str())?.spec.extra_allowed_namespaces;
        let has_listener = allowed.iter().any(|namespace| namespace.as_str() == DEFAULT_NAMESPACE);
        has_listener.then(|| format!("{}--{tenant}", service.name))
    }
}

impl Draft<'_> {
    /// For a system agent.
    pub fn refuse_on_kubernetes(&self, agent: &Agent) -> Result<(), Error> {
        if !self.fleet.environment.kubernetes {
            return Ok(());
        }
        let message = "a Kubernetes control plane has no system agents, as its hub is the \
                       cluster's own router; declare an ordinary edge or interior";
        Err(Error::invalid(if agent.system { "isSystem" } else { "standby" }, message))
    }

    pub fn check_kubernetes_services(&self) -> Result<(), Error> {
        let mut holders = BTreeMap::new();
        for service in self.fleet.services() {
            let Some(name) = self.fleet.kubernetes_name(service) else { continue };
            self.check_kubernetes_service(service, &name)
                .map_err(|error| error.about(service.reference()))?;
            if let Some(other) = holders.insert(name.clone(), service) {
                let (blamed, holder) = match self.service_changed(&service.address()) {
                    true => (service, other),
                    false => (other, service),
                };
                let message = format!(
                    "its Kubernetes Service would be {}, like that of {}; choose another name",
                    quoted(&name),
                    holder.address()
                );
                return Err(Error::invalid("name", message).about(blamed.reference()));
            }
        }
        Ok(())
    }

    fn check_kubernetes_service(&self, service: &Service, name: &str) -> Result<(), Error> {
        if name.len() > MAX_LABEL_LENGTH || !name.starts_with(|c: char| c.is_ascii_lowercase()) {
            let message = format!(
                "its Kubernetes Service would be {}, and such a name starts with a letter and has \
                 at most {MAX_LABEL_LENGTH} characters",
                quoted(name)
            );
            return Err(Error::invalid("name", message));
        }
        // A tenant's Service gains its hub listener by a change to the tenant, so it has defaults.
        if service.tenant.is_none() {
            const NEEDED: &str = "is required on a Kubernetes control plane";
            service.service_port.ok_or_else(|| Error::invalid("servicePort", NEEDED))?;
            service.k8s_type.ok_or_else(|| Error::invalid("k8sType", NEEDED))?;
        }
        let own = format!("{name}.{}.svc.cluster.local.", self.fleet.environment.namespace);
        if let Backend::External { host } = &service.backend
            && service.service_port == Some(service.target_port)
            && own.starts_with(&format!("{}.", host.trim_end_matches('.')))
        {
            let message = "the Service would dial its own Kubernetes Service; to publish one that \
                           exists, use type k8s";
            return Err(Error::invalid("resource", message));
        }
        Ok(())
    }
}
