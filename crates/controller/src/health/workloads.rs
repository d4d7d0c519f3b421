//! The state of a microservice, from what its node has reported.

use jiff::Timestamp;
use selvedge_model::ids::NodeId;
use selvedge_model::kinds::Microservice;
use selvedge_model::workload::{Health, ReleaseState, WorkloadState, WorkloadStatus};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::core::state::State;
use crate::health::presence::Seen;

/// What a viewer reads in place of an engine's message, which may quote a command or a variable.
pub const FOR_ADMINS: &str = "the cause is shown to admins";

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
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    #[schema(read_only)]
    health_status: Option<Health>,
    #[serde(skip_serializing_if = "Option::is_none")]
    release: Option<ReleaseState>,
}

impl MicroserviceStatus {
    pub fn of(state: &State, microservice: &Microservice, seen: &Seen, is_admin: bool) -> Self {
        let Some(status) = Self::reported(seen, &microservice.uuid) else {
            let status = Self::unreported(state, &microservice.node, seen);
            let is_stopped = status.status == "QUEUED" && !state.fleet.is_active(microservice);
            return if is_stopped { Self::plain("STOPPED", None) } else { status };
        };
        let shown = |message: String| {
            if is_admin || message.is_empty() { message } else { FOR_ADMINS.into() }
        };
        Self { error_message: status.error_message.map(shown), ..status }
    }

    pub fn is_running(&self) -> bool {
        self.status == "RUNNING"
    }

    /// What has come of the declared release, and why that is not `Ready`. A node that cannot say
    /// is taken at its word that the container runs.
    pub fn progress(self) -> (ReleaseState, String) {
        let assumed = if self.is_running() { ReleaseState::Ready } else { ReleaseState::Pending };
        let state = match (self.is_running(), self.health_status) {
            (true, Some(Health::Starting)) => "its health check has not passed yet".into(),
            (true, _) => "it has only just started".into(),
            (false, _) => format!("it is {}", self.status),
        };
        (
            self.release.unwrap_or(assumed),
            self.error_message.filter(|it| !it.is_empty()).unwrap_or(state),
        )
    }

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
            health_status: live.health,
            release: live.release,
        }
    }
}
