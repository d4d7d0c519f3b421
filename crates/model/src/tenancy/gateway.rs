use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ClusterSpec, GatewayBackend, Ingress, Limits, Routing, TenantSpec};
use crate::ids::{Address, TenantName};
use crate::node_plan::Credentials;
use crate::status::ListenerStatus;

/// Everything that one node's gateway runs on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GatewayPlan {
    pub ingress: Ingress,
    pub routing: Routing,
    pub tenants: BTreeMap<TenantName, GatewayTenant>,
    /// The secret that `ingress.tls` names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Credentials>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GatewayTenant {
    /// The tenant's Services that a rule can choose, by name without the tenant.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub targets: BTreeSet<String>,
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
        let others = self.backends.keys().filter(|name| !self.targets.contains(*name));
        self.targets.iter().chain(others)
    }

    /// Says more of a Service, unless no rule can choose it.
    pub fn describe(&mut self, name: &str, backend: GatewayBackend) {
        if self.targets.contains(name) && backend != GatewayBackend::default() {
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
                (name.clone(), GatewayTenant { limits, ..GatewayTenant::default() })
            })
            .collect();
        for (tenant, name) in services {
            if let Some(tenant) = tenants.get_mut(tenant)
                && cluster.routing.is_target(name)
            {
                tenant.targets.insert(name.to_owned());
            }
        }
        let ClusterSpec { ingress, routing, .. } = cluster.clone();
        Self { ingress, routing, tenants, credentials }
    }
}
