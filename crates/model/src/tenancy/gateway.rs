use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ClusterSpec, GatewayBackend, Ingress, Limits, Routing, SignInPlan, TenantSpec};
use crate::ids::{Address, TenantName};
use crate::node_plan::Credentials;
use crate::status::ListenerStatus;

/// Everything that one node's gateway runs on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GatewayPlan {
    pub ingress: Ingress,
    pub routing: Routing,
    /// The node's shared port, which the gateway does not bind.
    #[serde(rename = "sharedPort", skip_serializing_if = "Option::is_none")]
    pub shared_port: Option<u16>,
    pub tenants: BTreeMap<TenantName, GatewayTenant>,
    /// The secret that `ingress.tls` names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Credentials>,
    /// From ACME, by host. Each tenant's own are with that tenant.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub certificates: BTreeMap<String, HostCertificate>,
    /// Present if a rule has `login`.
    #[serde(rename = "signIn", skip_serializing_if = "Option::is_none")]
    pub sign_in: Option<SignInPlan>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostCertificate {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issued: Option<Credentials>,
    /// What answers the CA's TLS-ALPN-01 challenge, while there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub challenge: Option<Credentials>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayTenant {
    /// The tenant's Services that a rule can choose, by name without the tenant.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub targets: BTreeSet<String>,
    /// The same, with `allowedClients` or any rule with `login`. A release that would pass over the
    /// guard, or hand sessions to a backend, passes over these too, and so cannot serve them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub guarded_targets: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_clients: Option<Vec<IpNet>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub certificates: BTreeMap<String, HostCertificate>,
    #[serde(skip_serializing_if = "Limits::is_unset")]
    pub limits: Limits,
    /// Targets of which there is more to say. One that does not speak plain HTTP is only here, so
    /// that an older gateway sends it nothing in clear.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub backends: BTreeMap<String, GatewayBackend>,
    /// The PEM certificates that `backends` trust, by their Secret's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub authorities: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayStatus {
    /// Named `gateway-http` and `gateway-https`.
    pub listeners: Vec<ListenerStatus>,
    /// Open client connections, WebSockets included.
    pub connections: u64,
    /// Up to [`crate::status::MAX_LISTED_FAULTS`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<GatewayFault>,
}

/// A backend that accepts connections, but does not speak as its Service says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct GatewayFault {
    pub address: Address,
    pub error: String,
}

impl GatewayTenant {
    /// All that a rule can choose.
    pub fn services(&self) -> impl Iterator<Item = &String> {
        let others = self.backends.keys().filter(|name| !self.lists(name));
        self.targets.iter().chain(&self.guarded_targets).chain(others)
    }

    fn lists(&self, name: &str) -> bool {
        self.targets.contains(name) || self.guarded_targets.contains(name)
    }

    /// Says more of a Service, unless no rule can choose it.
    pub fn describe(&mut self, name: &str, backend: GatewayBackend) {
        if self.lists(name) && backend != GatewayBackend::default() {
            if backend.protocol.is_some() {
                self.targets.remove(name);
            }
            self.backends.insert(name.into(), backend);
        }
    }
}

impl GatewayPlan {
    /// `services` are the Services that have a tenant, as tenant and name.
    pub fn new<'a>(
        cluster: &ClusterSpec,
        tenants: impl IntoIterator<Item = (&'a TenantName, &'a TenantSpec)>,
        services: impl IntoIterator<Item = (&'a TenantName, &'a str)>,
        credentials: Option<Credentials>,
    ) -> Self {
        let mut tenants: BTreeMap<_, _> = tenants
            .into_iter()
            .map(|(name, spec)| {
                let limits = spec.limits.or(cluster.ingress.tenant_limits);
                let allowed_clients = spec.allowed_networks();
                (name.clone(), GatewayTenant { limits, allowed_clients, ..Default::default() })
            })
            .collect();
        for (tenant, name) in services {
            if let Some(tenant) = tenants.get_mut(tenant)
                && cluster.routing.is_target(name)
            {
                match tenant.allowed_clients.is_some() || cluster.routing.has_login() {
                    true => tenant.guarded_targets.insert(name.to_owned()),
                    false => tenant.targets.insert(name.to_owned()),
                };
            }
        }
        let ClusterSpec { ingress, routing, .. } = cluster.clone();
        Self { ingress, routing, tenants, credentials, ..Self::default() }
    }
}
