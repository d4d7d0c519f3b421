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
    #[value(aliases = ["applications", "app", "apps"])]
    Application,
    #[value(aliases = ["microservices", "ms", "msvc"])]
    Microservice,
    #[value(name = "catalog", aliases = ["catalogitem", "catalogitems", "catalog-item", "catalog-items"])]
    CatalogItem,
    #[value(aliases = ["registries"])]
    Registry,
    #[value(aliases = ["volume-mounts", "volumemount", "volumemounts"])]
    VolumeMount,
    #[value(aliases = ["certificates", "certificateauthority", "ca"])]
    Certificate,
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
            Self::Application => "Application",
            Self::Microservice => "Microservice",
            Self::CatalogItem => "CatalogItem",
            Self::Registry => "Registry",
            Self::VolumeMount => "VolumeMount",
            Self::Certificate => "Certificate",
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
            Self::Application => "application",
            Self::Microservice => "microservices",
            Self::CatalogItem => "catalog/microservices",
            Self::Registry => "registries",
            Self::VolumeMount => "volumeMounts",
            Self::Certificate => "certificates",
        };
        collection.split('/').chain(name).collect()
    }

    /// The objects in an answer from the route of all.
    pub fn items<T: serde::de::DeserializeOwned>(self, mut list: Value) -> anyhow::Result<Vec<T>> {
        let key = match self {
            Self::Agent => "fogs",
            Self::Application => "applications",
            Self::CatalogItem => "catalogItems",
            _ => self.path(None)[0],
        };
        let items = list.get_mut(key).map(Value::take).unwrap_or(list);
        serde_json::from_value(items).context("cannot read the controller's list")
    }
}
