//! The kinds of object, under the names that people type.

use anyhow::Context;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    #[value(aliases = ["agents", "agentconfig", "agentconfigs", "agent-config", "node", "nodes"])]
    Agent,
    #[value(aliases = ["services", "svc"])]
    Service,
    #[value(aliases = ["tenants", "tfrtenant", "tfrtenants"])]
    Tenant,
    #[value(aliases = ["clusters", "tfrcluster", "tfrclusters"])]
    Cluster,
    #[value(aliases = ["secrets"])]
    Secret,
}

impl Kind {
    /// As in a document's `kind`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "Agent",
            Self::Service => "Service",
            Self::Tenant => "TFRTenant",
            Self::Cluster => "TFRCluster",
            Self::Secret => "Secret",
        }
    }

    /// The route of one object, or of all.
    pub fn path(self, name: Option<&str>) -> Vec<&str> {
        let collection = match self {
            Self::Agent if name.is_none() => "iofog-list",
            Self::Agent => "iofog",
            Self::Service => "services",
            Self::Tenant => "tenants",
            Self::Cluster => "clusters",
            Self::Secret => "secrets",
        };
        [collection].into_iter().chain(name).collect()
    }

    /// The objects in an answer from the route of all.
    pub fn items<T: serde::de::DeserializeOwned>(self, mut list: Value) -> anyhow::Result<Vec<T>> {
        let key = if self == Self::Agent { "fogs" } else { self.path(None)[0] };
        let items = list.get_mut(key).map(Value::take).unwrap_or(list);
        serde_json::from_value(items).context("cannot read the controller's list")
    }
}
