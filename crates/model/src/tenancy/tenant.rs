use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Invalid, Problems};
use crate::ids::{DEFAULT_NAMESPACE, TenantName};
use crate::policy::TenantEntry;

const MAX_EXTRA_NAMESPACES: usize = 1024;
const MAX_ALLOWED_CLIENTS: usize = 256;

/// The `spec` of a `TFRTenant`. The object's name is the tenant's namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TenantSpec {
    /// Other namespaces whose nodes may reach this tenant's Services. Nodes without a tenant are
    /// `default`.
    pub extra_allowed_namespaces: Vec<TenantName>,
    /// Networks such as `192.0.2.0/24`. The gateway refuses this tenant's clients from any other.
    /// Not on Kubernetes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_clients: Option<Vec<String>>,
    /// Overrides the `TFRCluster`'s `ingress.tenantLimits`.
    #[serde(skip_serializing_if = "Limits::is_unset")]
    pub limits: Limits,
}

/// What one tenant may use of each gateway node, and of each hub. Without `connections`, it gets a
/// fair share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests_per_second: Option<u32>,
    /// How many requests may arrive at once; one second's worth if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub burst: Option<u32>,
    /// Requests in progress plus open WebSockets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<u32>,
    /// The tenant's traffic through each hub, in both directions together. No limit if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub megabits_per_second: Option<u32>,
    /// The tenant's streams through each hub. If absent, 65,536 or half of the hub's open files.
    /// It may open as many each second, and at least 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streams: Option<u32>,
}

impl TenantSpec {
    /// Everything that is wrong with a `TFRTenant` of this name and spec.
    pub fn validate(&self, name: &str) -> Vec<Invalid> {
        let mut problems = Problems::default();
        problems.check_label("metadata.name", name);
        if name == DEFAULT_NAMESPACE {
            problems.add(
                "metadata.name",
                "\"default\" is reserved for nodes without a tenant; choose another name",
            );
        }
        let (field, extras) = ("spec.extraAllowedNamespaces", &self.extra_allowed_namespaces);
        problems.check_length(field, extras.len(), MAX_EXTRA_NAMESPACES);
        for (index, namespace) in extras.iter().enumerate() {
            problems.check_label(format!("{field}[{index}]"), namespace.as_str());
        }
        self.limits.check("spec.limits", &mut problems);
        if let Some(clients) = &self.allowed_clients {
            let field = "spec.allowedClients";
            if clients.is_empty() {
                problems
                    .add(field, "is empty; list networks, or leave it out to allow every client");
            }
            problems.check_length(field, clients.len(), MAX_ALLOWED_CLIENTS);
            for (index, text) in clients.iter().enumerate() {
                if let Err(message) = network(text) {
                    problems.add(format!("{field}[{index}]"), message);
                }
            }
        }
        problems.0
    }

    /// Absent if every client is allowed.
    pub fn allowed_networks(&self) -> Option<Vec<IpNet>> {
        Some(self.allowed_clients.as_ref()?.iter().flat_map(|text| network(text)).collect())
    }

    pub fn policy_entry(&self) -> TenantEntry {
        let extras: BTreeSet<_> = self.extra_allowed_namespaces.iter().cloned().collect();
        let Limits { megabits_per_second, streams, .. } = self.limits;
        TenantEntry { extra_allowed_namespaces: extras, megabits_per_second, streams }
    }
}

/// Bits past the prefix are refused, since a slip in the prefix would then let in more than was meant.
fn network(text: &str) -> Result<IpNet, String> {
    match text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
        Ok(net) if net.addr() != net.addr().to_canonical() => {
            Err(format!("{text:?} is an IPv4 network; write it as one"))
        }
        Ok(net) if net == net.trunc() => Ok(net),
        Ok(net) => Err(format!("{text:?} is ambiguous; write {} or {}", net.addr(), net.trunc())),
        Err(_) => {
            Err(format!("{text:?} is not a network; write it as 192.0.2.0/24 or 2001:db8::/32"))
        }
    }
}

impl Limits {
    pub fn is_unset(&self) -> bool {
        *self == Self::default()
    }

    /// Whether any of them is for hubs to enforce, and not for gateways.
    pub fn limits_hubs(&self) -> bool {
        self.megabits_per_second.or(self.streams).is_some()
    }

    /// These limits on a gateway, with `defaults` where they are silent. A burst goes with its own rate.
    pub(super) fn or(self, defaults: Self) -> Self {
        let rate = if self.requests_per_second.is_some() { self } else { defaults };
        Self { connections: self.connections.or(defaults.connections), ..rate }
    }

    pub(super) fn check(&self, field: &str, problems: &mut Problems) {
        for (name, value) in [
            ("requestsPerSecond", self.requests_per_second),
            ("burst", self.burst),
            ("connections", self.connections),
            ("megabitsPerSecond", self.megabits_per_second),
            ("streams", self.streams),
        ] {
            if value == Some(0) {
                problems.add(format!("{field}.{name}"), "must be at least 1, or left out");
            }
        }
        if self.burst.is_some() && self.requests_per_second.is_none() {
            problems.add(format!("{field}.burst"), "needs requestsPerSecond beside it");
        }
    }
}
