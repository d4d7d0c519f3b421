//! The rules for the Kubernetes Services of a Kubernetes control plane.

use super::{Draft, Fleet};
use crate::error::{Error, quoted};
use crate::kind::{AnyObject, Object};
use crate::kinds::*;
use crate::tenancy::MAX_LABEL_LENGTH;
use crate::way::HostPort;

impl Fleet {
    /// Where pods reach the Service.
    pub fn cluster_address(&self, service: &Service) -> Option<HostPort> {
        let host = self.environment.in_cluster(&self.kubernetes_name(service)?);
        Some(HostPort::new(&host, service.service_port.unwrap_or(service.bridge_port)))
    }

    /// The name of the Kubernetes Service in front of this Service's hub listener. There is none
    /// unless the hubs' pods have that listener open to the cluster.
    pub fn kubernetes_name(&self, service: &Service) -> Option<String> {
        if !self.environment.kubernetes
            || service.private
            || service.bridge != RouterRef::Default
            || matches!(service.backend, Backend::K8s { .. })
        {
            return None;
        }
        let Some(tenant) = &service.tenant else { return Some(service.name.clone()) };
        self.admits(service, None).then(|| format!("{}--{tenant}", service.name))
    }
}

impl Draft<'_> {
    pub(crate) fn check_kubernetes_service(&self, service: &Service) -> Result<(), Error> {
        let Some(name) = &self.fleet.kubernetes_name(service) else { return Ok(()) };
        // The Services that could have that name: one without a tenant, and one for each `--` in it.
        let splits = (0..name.len()).filter(|at| name[*at..].starts_with("--"));
        let rivals =
            splits.map(|at| format!("{}.{}", &name[..at], &name[at + 2..])).chain([name.clone()]);
        let mut rivals = rivals
            .filter(|key| *key != service.key())
            .filter_map(|key| self.fleet.services.get(&key));
        if let Some(other) = rivals.find(|it| self.fleet.kubernetes_name(it).as_ref() == Some(name))
        {
            let (blamed, holder) =
                if self.changes(service) { (service, other) } else { (other, service) };
            let message = format!(
                "its Kubernetes Service would be {}, like that of {}; choose another name",
                quoted(name),
                holder.address()
            );
            return Err(Error::invalid("name", message).about(blamed.reference()));
        }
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
