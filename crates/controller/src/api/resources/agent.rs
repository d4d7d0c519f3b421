//! An agent as the API returns it: what was declared, and what the node has reported.

use axum::http::StatusCode;
use jiff::Timestamp;
use selvedge_model::api::{AgentLive, NodeHealth, UserRole};
use selvedge_model::fleet::Fleet;
use selvedge_model::ids::NodeId;
use selvedge_model::kinds::{Agent, Arch};
use selvedge_model::status::LinkState;
use selvedge_model::workload::WorkloadStatus;
use selvedge_plan::{Facts, router_uuid};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{Occasion, Resource, Style, View, supplies};
use crate::api::Answer;
use crate::core::state::records::Enrolment;
use crate::health::live;
use crate::health::presence::{DaemonReport, Seen};
use crate::health::workloads::FOR_ADMINS;

/// A status older than this many of the agent's status periods says nothing.
const MISSED_PERIODS: u64 = 3;
const NO_ADDRESS: &str = "0.0.0.0";

/// Times are milliseconds since the Unix epoch, and 0 if unknown.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentStatus {
    uuid: NodeId,
    /// For an agent declared as `auto`, what the node said when it joined.
    arch_id: u8,
    /// This and the next are the older names, which ioFog's tools before 3.8 read and send back.
    fog_type_id: u8,
    docker_url: Option<String>,
    arch: ArchObject,
    /// Whether its router is the default router.
    is_default: bool,
    /// `hub`, `standby`, or its `routerMode`.
    role: &'static str,
    state: NodeHealth,
    /// While it is online: how many links are up, of how many, as in `1/2`.
    links: Option<String>,
    streams: Option<u64>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    updated_at: Timestamp,
    /// `NOT_PROVISIONED`, `RUNNING`, `WARNING`, `UNKNOWN`, `DEPROVISIONED`, or what the node says.
    daemon_status: String,
    daemon_operating_duration: i64,
    last_active: i64,
    last_status_time: i64,
    /// Present from a revocation until the next join.
    #[serde(skip_serializing_if = "Option::is_none")]
    revoked_at: Option<i64>,
    ip_address: String,
    /// Its `host`, which ioFog's tools send back as such.
    ip_address_external: String,
    version: Option<String>,
    warning_message: String,
    memory_usage: f64,
    disk_usage: f64,
    cpu_usage: f64,
    memory_violation: String,
    disk_violation: String,
    cpu_violation: String,
    #[schema(value_type = Vec<Object>)]
    volume_mounts: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    platform_status: Option<PlatformStatus>,
    live: AgentLive,
}

/// Always `Ready`: a write whose certificates or plans cannot be made is refused. `live` tells
/// how far the node itself has come.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct PlatformStatus {
    phase: &'static str,
    generation: u64,
    observed_generation: u64,
    last_error: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    last_transition_at: Timestamp,
    conditions: Vec<Condition>,
}

#[derive(Serialize, ToSchema)]
struct Condition {
    #[serde(rename = "type")]
    kind: &'static str,
    status: &'static str,
    reason: &'static str,
}

#[derive(Serialize, ToSchema)]
struct ArchObject {
    id: u8,
    name: Arch,
}

impl Resource for Agent {
    const STYLE: Style =
        Style { parameter: "agent", deleted: StatusCode::ACCEPTED, ..Style::USUAL };
    type Status = AgentStatus;

    fn listed<'a>(fleet: &'a Fleet, _: Option<&str>) -> Answer<Vec<&'a Self>> {
        Ok(fleet.agents().collect())
    }

    fn status(&self, view: View<'_>) -> AgentStatus {
        let (state, id) = (view.state, &self.uuid);
        let (seen, enrolment) = (view.presence.seen(id), state.enrolment(id));
        let arch = state.detected_arch(id).filter(|_| self.arch == Arch::Auto).unwrap_or(self.arch);
        let is_default = state.fleet.is_default_router(id);
        let silent = DaemonReport::default();
        let report = seen.daemon.as_deref().unwrap_or(&silent);
        let mut live = live::agent(state, id, &seen);
        // The operator's microservices may run on a tenant's node.
        let role_over =
            |workload: &WorkloadStatus| match state.fleet.microservices.find(&workload.id) {
                Some(one) => view.rights.over(&state.fleet, one),
                None if workload.id == router_uuid(self) => view.rights.over(&state.fleet, self),
                None => view.rights.fleet,
            };
        live.workloads.retain(|it| role_over(it) >= UserRole::Viewer);
        for workload in live.workloads.iter_mut().filter(|it| role_over(it) < UserRole::Admin) {
            workload.error = workload.error.as_ref().map(|_| FOR_ADMINS.into());
        }
        let unlisted = usize::try_from(live.unlisted_links).unwrap_or_default();
        let [up, all] =
            [live.links.iter().filter(|it| it.state == LinkState::Up).count(), live.links.len()]
                .map(|count| count.saturating_add(unlisted));
        let millis = |time: Option<Timestamp>| time.map_or(0, Timestamp::as_millisecond);
        let violation = |flag: Option<bool>| flag.unwrap_or(false).to_string();
        let warning = live.error.as_deref().or(report.warning_message.as_deref());
        AgentStatus {
            uuid: id.clone(),
            arch_id: arch.id(),
            fog_type_id: arch.id(),
            docker_url: self.settings.container_engine_url.clone(),
            arch: ArchObject { id: arch.id(), name: arch },
            is_default,
            role: match (is_default, self.standby) {
                (true, _) => "hub",
                (false, true) => "standby",
                (false, false) => self.mode().as_str(),
            },
            state: live::node_health(state, id, &seen),
            links: seen.online.then(|| format!("{up}/{all}")),
            streams: seen.online.then_some(live.streams),
            created_at: self.history.created_at,
            updated_at: self.history.updated_at,
            daemon_status: daemon_status(self, &enrolment, &seen).into(),
            daemon_operating_duration: report.daemon_operating_duration.unwrap_or(0.0) as i64,
            last_active: millis(seen.last_active),
            last_status_time: millis(seen.last_report),
            revoked_at: enrolment.revoked_at.map(Timestamp::as_millisecond),
            ip_address: report.ip_address.as_deref().unwrap_or(NO_ADDRESS).into(),
            ip_address_external: self.host.clone().unwrap_or_default(),
            version: report.version.clone(),
            warning_message: warning.filter(|text| !text.is_empty()).unwrap_or("HEALTHY").into(),
            memory_usage: report.memory_usage.unwrap_or(0.0),
            disk_usage: report.disk_usage.unwrap_or(0.0),
            cpu_usage: report.cpu_usage.unwrap_or(0.0),
            memory_violation: violation(report.memory_violation),
            disk_violation: violation(report.disk_violation),
            cpu_violation: violation(report.cpu_violation),
            volume_mounts: supplies::mounts_on(view, self),
            platform_status: (view.occasion == Occasion::Read).then(|| PlatformStatus::of(self)),
            live,
        }
    }
}

impl PlatformStatus {
    fn of(agent: &Agent) -> Self {
        let reason = if agent.role().is_some() { "RouterConfigured" } else { "NoRouterWanted" };
        Self {
            phase: "Ready",
            generation: agent.history.generation,
            observed_generation: agent.history.generation,
            last_error: None,
            last_transition_at: agent.history.updated_at,
            conditions: vec![Condition { kind: "RouterReady", status: "True", reason }],
        }
    }
}

fn daemon_status<'a>(agent: &Agent, enrolment: &Enrolment, seen: &'a Seen) -> &'a str {
    if enrolment.public_key.is_none() {
        return if enrolment.joined_at.is_some() { "DEPROVISIONED" } else { "NOT_PROVISIONED" };
    }
    // Selvedge's agent shows that it is there by its poll, and reports only changes.
    if let Some(status) = &seen.status {
        return match (seen.online, &status.error) {
            (false, _) => "UNKNOWN",
            (true, Some(_)) => "WARNING",
            (true, None) => "RUNNING",
        };
    }
    let period = agent.settings.with_defaults().status_frequency.map_or(0, |seconds| seconds.0);
    let age =
        seen.last_report.map(|time| Timestamp::now().duration_since(time).as_secs().unsigned_abs());
    let is_fresh = age.is_some_and(|age| age < period.max(1).saturating_mul(MISSED_PERIODS));
    let reported = seen.daemon.as_ref().and_then(|report| report.daemon_status.as_deref());
    reported.filter(|_| is_fresh).unwrap_or("UNKNOWN")
}
