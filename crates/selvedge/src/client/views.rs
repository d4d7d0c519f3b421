//! As much of some REST objects as commands work with.

use selvedge_model::api::{AgentLive, NodeHealth, ServiceLive};
use selvedge_model::kinds::Kind;
use serde::Deserialize;

use super::api::Api;
use super::kind::Tenant;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Agent {
    pub uuid: String,
    pub name: String,
    pub host: Option<String>,
    pub router_mode: String,
    pub is_system: bool,
    pub role: String,
    pub state: NodeHealth,
    pub revoked_at: Option<i64>,
    pub live: AgentLive,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Service {
    pub name: String,
    pub address: String,
    pub tenant: Option<String>,
    pub tags: Vec<String>,
    pub live: ServiceLive,
}

#[cfg(feature = "controller")]
#[derive(Deserialize)]
pub struct Cluster {
    pub spec: selvedge_model::tenancy::ClusterSpec,
}

impl Api {
    pub async fn agents(&self) -> anyhow::Result<Vec<Agent>> {
        self.list(Kind::Agent, &Tenant::default()).await
    }

    #[cfg(feature = "controller")]
    pub async fn services(&self) -> anyhow::Result<Vec<Service>> {
        self.list(Kind::Service, &Tenant::default()).await
    }

    #[cfg(feature = "controller")]
    pub async fn clusters(&self) -> anyhow::Result<Vec<Cluster>> {
        self.list(Kind::Cluster, &Tenant::default()).await
    }
}
