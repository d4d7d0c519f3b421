//! What a node's gateway is told.

use std::collections::BTreeMap;

use selvedge_model::ids::TenantName;
use selvedge_model::kinds::{Agent, Kind, Service};
use selvedge_model::node_plan::Credentials;
use selvedge_model::tenancy::{GatewayPlan, HostCertificate, acme_secret};

use crate::{Part, Planner, backends};

impl Planner<'_> {
    pub(crate) fn gateway(&self, agent: &Agent, part: &Part) -> Option<GatewayPlan> {
        let cluster = self.fleet.cluster_of(agent)?;
        let tenants = part.pick(&part.tenants, &self.fleet.tenants);
        let tenants: Vec<_> = tenants.map(|it| (it.name.as_str().into(), &it.spec)).collect();
        let services = tenants.iter().flat_map(|(name, _)| {
            let own = self.fleet.users::<Service>(Kind::Tenant, TenantName::as_str(name));
            own.filter(|it| it.is_for_gateways()).map(move |service| (name, service.name.as_str()))
        });
        let credentials = cluster.secret().and_then(|name| self.stored_pair(name));
        let named = tenants.iter().map(|(name, spec)| (name, *spec));
        let mut plan = GatewayPlan::new(&cluster.spec, named, services, credentials);

        let hosts = cluster.spec.ingress.acme_hosts();
        plan.certificates = self.host_certificates(hosts.shared());
        for (name, tenant) in &mut plan.tenants {
            backends::describe(self.fleet, name, tenant);
            tenant.certificates = self.host_certificates(hosts.of_tenant(name.as_str()));
        }
        plan.sign_in = self.facts.sign_in().filter(|_| cluster.spec.routing.has_login());
        Some(plan)
    }

    /// Whether the node's gateway has a `login` or an `allowedClients` to enforce.
    pub(crate) fn has_guards(&self, agent: &Agent) -> bool {
        self.fleet.cluster_of(agent).is_some_and(|cluster| {
            cluster.spec.routing.has_login()
                || self.fleet.tenants.values().any(|it| it.spec.allowed_clients.is_some())
        })
    }

    fn host_certificates(
        &self,
        hosts: impl Iterator<Item = String>,
    ) -> BTreeMap<String, HostCertificate> {
        let entries = hosts.map(|host| {
            let issued = self.stored_pair(&acme_secret(&host));
            let certificate = HostCertificate { issued, challenge: self.facts.challenge(&host) };
            (host, certificate)
        });
        entries.filter(|(_, it)| *it != HostCertificate::default()).collect()
    }

    fn stored_pair(&self, secret: &str) -> Option<Credentials> {
        Credentials::from_data(&self.fleet.secrets.get(secret)?.data).ok()
    }
}
