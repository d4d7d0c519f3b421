//! An agent as the API returns it: what was declared, and what the node has reported.

use jiff::Timestamp;
use selvedge_model::api::AgentLive;
use selvedge_model::fleet::{Agent, AgentView, Arch, ArchView};
use serde::Serialize;
use utoipa::ToSchema;

use super::volume_mounts::VolumeMount;
use crate::live;
use crate::presence::{DaemonReport, Presence, Seen};
use crate::state::State;
use crate::state::records::Enrolment;

/// A status older than this many of the agent's status periods says nothing.
const MISSED_PERIODS: u64 = 3;
const NO_ADDRESS: &str = "0.0.0.0";

/// Times are milliseconds since the Unix epoch, and 0 if unknown.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentObject {
    #[serde(flatten)]
    declared: AgentView,
    /// `NOT_PROVISIONED`, `RUNNING`, `WARNING`, `UNKNOWN`, `DEPROVISIONED`, or what the node says.
    daemon_status: String,
    daemon_operating_duration: i64,
    last_active: i64,
    last_status_time: i64,
    /// Present from a revocation until the next join.
    #[serde(skip_serializing_if = "Option::is_none")]
    revoked_at: Option<i64>,
    ip_address: String,
    ip_address_external: String,
    version: Option<String>,
    warning_message: String,
    memory_usage: f64,
    disk_usage: f64,
    cpu_usage: f64,
    memory_violation: String,
    disk_violation: String,
    cpu_violation: String,
    volume_mounts: Vec<VolumeMount>,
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

impl AgentObject {
    pub fn new(state: &State, presence: &Presence, mut declared: AgentView) -> Self {
        let id = declared.uuid.clone();
        let (seen, enrolment) = (presence.seen(&id), state.enrolment(&id));
        let detected = state.detected_arch(id.as_str());
        if let (Arch::Auto, Some(arch)) = (declared.arch.name, detected) {
            (declared.arch_id, declared.arch) = (arch.id(), ArchView { id: arch.id(), name: arch });
        }
        let silent = DaemonReport::default();
        let report = seen.daemon.as_deref().unwrap_or(&silent);
        let live = live::agent(state, &id, &seen);
        let millis = |time: Option<Timestamp>| time.map_or(0, Timestamp::as_millisecond);
        let address = |address: &Option<String>| address.as_deref().unwrap_or(NO_ADDRESS).into();
        let violation = |flag: Option<bool>| flag.unwrap_or(false).to_string();
        let warning = live.error.as_deref().or(report.warning_message.as_deref());
        Self {
            daemon_status: daemon_status(&declared, &enrolment, &seen).into(),
            daemon_operating_duration: report.daemon_operating_duration.unwrap_or(0.0) as i64,
            last_active: millis(seen.last_active),
            last_status_time: millis(seen.last_report),
            revoked_at: enrolment.revoked_at.map(Timestamp::as_millisecond),
            ip_address: address(&report.ip_address),
            ip_address_external: address(&report.ip_address_external),
            version: report.version.clone(),
            warning_message: warning.filter(|text| !text.is_empty()).unwrap_or("HEALTHY").into(),
            memory_usage: report.memory_usage.unwrap_or(0.0),
            disk_usage: report.disk_usage.unwrap_or(0.0),
            cpu_usage: report.cpu_usage.unwrap_or(0.0),
            memory_violation: violation(report.memory_violation),
            disk_violation: violation(report.disk_violation),
            cpu_violation: violation(report.cpu_violation),
            volume_mounts: VolumeMount::on(state, &id).collect(),
            platform_status: None,
            live,
            declared,
        }
    }

    pub fn with_platform_status(self, agent: &Agent) -> Self {
        let reason = if agent.role().is_some() { "RouterConfigured" } else { "NoRouterWanted" };
        let status = PlatformStatus {
            phase: "Ready",
            generation: agent.history.generation,
            observed_generation: agent.history.generation,
            last_error: None,
            last_transition_at: agent.history.updated_at,
            conditions: vec![Condition { kind: "RouterReady", status: "True", reason }],
        };
        Self { platform_status: Some(status), ..self }
    }
}

fn daemon_status<'a>(declared: &AgentView, enrolment: &Enrolment, seen: &'a Seen) -> &'a str {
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
    let period = declared.settings.status_frequency.map_or(0, |seconds| seconds.0);
    let age =
        seen.last_report.map(|time| Timestamp::now().duration_since(time).as_secs().unsigned_abs());
    let is_fresh = age.is_some_and(|age| age < period.max(1).saturating_mul(MISSED_PERIODS));
    let reported = seen.daemon.as_ref().and_then(|report| report.daemon_status.as_deref());
    reported.filter(|_| is_fresh).unwrap_or("UNKNOWN")
}
