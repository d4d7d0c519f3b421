//! `TFRTenant` and `TFRCluster` as the API returns them.

use axum::http::StatusCode;
use jiff::Timestamp;
use selvedge_model::kinds::{Cluster, Tenant};
use selvedge_model::tenancy::GatewayStatus;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Resource, Style, View};

const REPLACED_WHOLE: Style =
    Style { put: true, patch: false, updated: StatusCode::OK, ..Style::USUAL };

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TenantStatus {
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    updated_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    updated_at: Timestamp,
    ports: Vec<u16>,
    /// Those that run its gateway.
    nodes: Vec<String>,
    live: ClusterLive,
}

#[derive(Serialize, ToSchema)]
struct ClusterLive {
    gateways: Vec<GatewayLive>,
}

#[derive(Serialize, ToSchema)]
struct GatewayLive {
    agent: String,
    online: bool,
    #[serde(flatten)]
    status: GatewayStatus,
}

impl Resource for Tenant {
    const STYLE: Style = REPLACED_WHOLE;
    type Status = TenantStatus;

    fn status(&self, _: View<'_>) -> TenantStatus {
        TenantStatus { created_at: self.history.created_at, updated_at: self.history.updated_at }
    }
}

impl Resource for Cluster {
    const STYLE: Style = REPLACED_WHOLE;
    type Status = ClusterStatus;

    fn status(&self, view: View<'_>) -> ClusterStatus {
        let nodes = self.nodes(&view.state.fleet);
        let gateways = nodes.iter().map(|agent| {
            let seen = view.presence.seen(&agent.uuid);
            let status = seen.status.and_then(|status| status.gateway.clone()).unwrap_or_default();
            // They name tenants' Services, and are shown there.
            let status = GatewayStatus { faults: Vec::new(), ..status };
            GatewayLive { agent: agent.name.clone(), online: seen.online, status }
        });
        ClusterStatus {
            created_at: self.history.created_at,
            updated_at: self.history.updated_at,
            ports: self.spec.ingress.ports().collect(),
            nodes: nodes.iter().map(|agent| agent.name.clone()).collect(),
            live: ClusterLive { gateways: gateways.collect() },
        }
    }
}
