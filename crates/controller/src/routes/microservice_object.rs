//! A microservice as the API returns it: what was declared, and what its node has reported.

use jiff::Timestamp;
use selvedge_model::fleet::{ContainerSpec, Image, Microservice};
use selvedge_model::ids::NodeId;
use selvedge_model::workload::{WorkloadState, WorkloadStatus};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::app::App;
use crate::presence::Seen;
use crate::state::State;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MicroserviceObject {
    uuid: String,
    name: String,
    application: String,
    application_id: u64,
    iofog_uuid: NodeId,
    agent_name: String,
    catalog_item_id: Option<u64>,
    /// The catalog item's, if it has one, as is `registryId`.
    images: Vec<Image>,
    registry_id: u64,
    /// JSON inside a string, as is `annotations`.
    config: String,
    annotations: String,
    schedule: u8,
    /// False once it, or its application, is stopped.
    is_activated: bool,
    #[serde(flatten)]
    container: ContainerSpec,
    status: MicroserviceStatus,
}

/// Times are in milliseconds, and 0 if unknown.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MicroserviceStatus {
    #[serde(skip_serializing)]
    #[schema(ignore)]
    id: String,
    #[schema(value_type = WorkloadState)]
    status: String,
    start_time: i64,
    operating_duration: i64,
    container_id: Option<String>,
    ip_address: Option<String>,
    error_message: Option<String>,
    percentage: f64,
    restarts: u32,
}

impl MicroserviceObject {
    pub fn new(app: &App, state: &State, microservice: &Microservice) -> Self {
        let (fleet, node) = (&state.fleet, &microservice.node);
        let (images, registry_id) = fleet.images_of(microservice);
        let is_activated = fleet.is_active(microservice);
        let seen = app.presence.seen(node);
        let status = MicroserviceStatus::reported(&seen, &microservice.uuid).unwrap_or_else(|| {
            match MicroserviceStatus::unreported(state, node, &seen) {
                status if status.status == "QUEUED" && !is_activated => {
                    MicroserviceStatus::plain("STOPPED", None)
                }
                status => status,
            }
        });
        Self {
            uuid: microservice.uuid.clone(),
            name: microservice.name.clone(),
            application: microservice.application.clone(),
            application_id: fleet.application(&microservice.application).map_or(0, |one| one.id),
            iofog_uuid: node.clone(),
            agent_name: fleet.name_of(node).into(),
            catalog_item_id: microservice.catalog_item,
            images: images.to_vec(),
            registry_id,
            config: microservice.config.clone(),
            annotations: microservice.annotations.clone(),
            schedule: microservice.schedule,
            is_activated,
            container: microservice.container.clone(),
            status,
        }
    }
}

impl MicroserviceStatus {
    pub fn plain(status: &str, error_message: Option<String>) -> Self {
        Self { status: status.into(), error_message, ..Self::default() }
    }

    /// From the live report of Selvedge's agent, or else from ioFog's status report.
    pub fn reported(seen: &Seen, uuid: &str) -> Option<Self> {
        if let Some(live) = &seen.status {
            let found = live.workloads.iter().find(|status| status.id == uuid);
            return found.filter(|_| seen.online).map(Self::from);
        }
        let json = seen.daemon.as_ref()?.microservice_status.as_deref()?;
        let reported: Vec<Self> = serde_json::from_str(json).ok()?;
        reported.into_iter().find(|status| status.id == uuid)
    }

    pub fn unreported(state: &State, node: &NodeId, seen: &Seen) -> Self {
        let name = state.fleet.name_of(node);
        match (state.enrolment(node).joined_at, seen.online) {
            (None, _) => Self::plain("QUEUED", Some(format!("{name} has not joined"))),
            (Some(_), false) => Self::plain("UNKNOWN", Some(format!("{name} is offline"))),
            (Some(_), true) => Self::plain("QUEUED", None),
        }
    }
}

impl From<&WorkloadStatus> for MicroserviceStatus {
    fn from(live: &WorkloadStatus) -> Self {
        let started = live.start_time.filter(|_| live.state == WorkloadState::Running);
        let now = Timestamp::now().as_millisecond();
        Self {
            id: live.id.clone(),
            status: serde_json::json!(live.state).as_str().unwrap_or_default().into(),
            start_time: live.start_time.unwrap_or(0),
            operating_duration: started.map_or(0, |start| now.saturating_sub(start).max(0)),
            container_id: live.container_id.clone(),
            ip_address: live.ip_address.clone(),
            error_message: live.error.clone(),
            percentage: live.percentage.unwrap_or(0).into(),
            restarts: live.restarts,
        }
    }
}
