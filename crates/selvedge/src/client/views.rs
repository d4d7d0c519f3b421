//! As much of each REST object as the command line shows.

use selvedge_model::api::{AgentLive, EndState, ServiceLive};
use selvedge_model::status::LinkState;
use selvedge_model::tenancy::{ClusterSpec, TenantSpec};
use serde::Deserialize;

use super::api::Api;
use super::kind::Kind;
use crate::output::word;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Agent {
    pub uuid: String,
    pub name: String,
    pub host: Option<String>,
    pub router_mode: String,
    pub is_system: bool,
    pub is_default: bool,
    pub standby: bool,
    pub tenant: Option<String>,
    pub tags: Vec<String>,
    pub upstream_routers: Option<Vec<String>>,
    pub daemon_status: String,
    pub revoked_at: Option<i64>,
    pub live: AgentLive,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Service {
    pub name: String,
    pub address: String,
    pub r#type: String,
    pub resource: String,
    pub tenant: Option<String>,
    pub tags: Vec<String>,
    pub bridge_port: u16,
    pub provisioning_status: String,
    pub provisioning_error: Option<String>,
    pub live: ServiceLive,
}

#[derive(Deserialize)]
pub struct Tenant {
    pub name: String,
    pub spec: TenantSpec,
}

#[derive(Deserialize)]
pub struct Cluster {
    pub name: String,
    pub spec: ClusterSpec,
}

#[derive(Deserialize)]
pub struct Secret {
    pub name: String,
    pub r#type: String,
}

impl Api {
    pub async fn agents(&self) -> anyhow::Result<Vec<Agent>> {
        self.list(Kind::Agent).await
    }

    pub async fn services(&self) -> anyhow::Result<Vec<Service>> {
        self.list(Kind::Service).await
    }

    pub async fn clusters(&self) -> anyhow::Result<Vec<Cluster>> {
        self.list(Kind::Cluster).await
    }

    async fn list<T: serde::de::DeserializeOwned>(&self, kind: Kind) -> anyhow::Result<Vec<T>> {
        kind.items(self.get(&kind.path(None)).await?)
    }
}

impl Agent {
    pub fn role(&self) -> String {
        match (self.is_default, self.standby) {
            (true, _) => "hub".into(),
            (false, true) => "standby".into(),
            (false, false) => self.router_mode.clone(),
        }
    }

    pub fn state(&self) -> &'static str {
        let live = &self.live;
        let has_fault = live.error.is_some()
            || live.listeners.iter().any(|listener| !listener.bound)
            || live.links.iter().any(|link| link.state != LinkState::Up);
        if self.revoked_at.is_some() || self.daemon_status == "DEPROVISIONED" {
            "revoked"
        } else if !live.online {
            if self.daemon_status == "NOT_PROVISIONED" { "not-joined" } else { "offline" }
        } else if has_fault {
            "degraded"
        } else if live.applied_revision < Some(live.desired_revision) {
            "updating"
        } else {
            "ready"
        }
    }
}

impl Service {
    /// `ready` if every end is, `degraded` if some client can still reach some backend, and
    /// otherwise the state of the end that is in the way.
    pub fn state(&self) -> String {
        if matches!(self.provisioning_status.as_str(), "pending" | "failed") {
            return self.provisioning_status.clone();
        }
        // `provisioningStatus` is all that is known of an end on a Kubernetes hub.
        let known = |state| if state == EndState::Unreported { EndState::Ready } else { state };
        let backends: Vec<_> = self.live.backends.iter().map(|end| known(end.state)).collect();
        let fronts = self.live.listeners.iter().chain(&self.live.gateways);
        let listeners: Vec<_> = fronts.map(|end| known(end.state)).collect();
        let sides = [backends, listeners];
        let mut blocked = sides.iter().filter(|side| !side.contains(&EndState::Ready));
        match blocked.find_map(|side| side.first()) {
            Some(state) => word(state),
            None if sides.iter().flatten().all(|&end| end == EndState::Ready) => "ready".into(),
            None => "degraded".into(),
        }
    }
}
