//! The routes that ioFog's own agent polls: config, change flags and status.

use axum::Json;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use jiff::Timestamp;
use selvedge_model::kinds::{Agent, AgentSettings};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes, find_agent};
use crate::api::app::Shared;
use crate::api::auth::agents::Node;
use crate::api::http::extract::Body;
use crate::core::state::State;
use crate::core::state::records::{Flag, Stamp};
use crate::health::presence::DaemonReport;

/// A status report is kept in memory for each node.
const REPORT_LIMIT: usize = 256 * 1024;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_own_config, patch_own_config))
        .routes(routes!(get_changes, acknowledge_changes))
        .routes(routes!(report_status))
        .layer(DefaultBodyLimit::max(REPORT_LIMIT))
}

/// A flag is up from a change until an acknowledgement covers it.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Changes {
    #[schema(value_type = String, format = DateTime)]
    last_updated: Timestamp,
    config: bool,
    microservice_list: bool,
    microservice_config: bool,
    registries: bool,
    router_changed: bool,
    volume_mounts: bool,
    version: bool,
    reboot: bool,
    delete_node: bool,
    tunnel: bool,
    prune: bool,
    exec_sessions: bool,
    microservice_logs: bool,
    fog_logs: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Acknowledgement {
    #[schema(value_type = String, format = DateTime)]
    last_updated: Timestamp,
}

#[derive(Serialize, ToSchema)]
struct Acknowledged {}

/// The caller's limits, log settings and periods.
#[utoipa::path(get, path = "/agent/config", tag = "agent protocol", responses((status = 200, body = AgentSettings)))]
async fn get_own_config(app: Shared, node: Node) -> Answer<Json<AgentSettings>> {
    Ok(Json(find_agent(&app.state(), node.id.as_str())?.settings.with_defaults()))
}

/// Changes the caller's settings. A node cannot change its role, host, tags, tenant or engine URL.
#[utoipa::path(patch, path = "/agent/config", tag = "agent protocol", request_body = AgentSettings,
    responses((status = 204)))]
async fn patch_own_config(
    app: Shared,
    node: Node,
    Body(settings): Body<AgentSettings>,
) -> Answer<StatusCode> {
    // It would outlast a revocation, and send the next machine's secrets wherever a thief chose.
    let settings = AgentSettings { container_engine_url: None, ..settings };
    // Settings are the subset of an agent's input that does not shape the fabric.
    node.write(&app, move |state, node| {
        let patch = serde_json::json!(settings);
        Ok(state
            .change(false, |draft| draft.patch::<Agent>(node.id.as_str(), patch).map(drop))
            .map(drop)?)
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// What has changed since the caller's last acknowledgement.
#[utoipa::path(get, path = "/agent/config/changes", tag = "agent protocol", responses((status = 200, body = Changes)))]
async fn get_changes(app: Shared, node: Node) -> Answer<Json<Changes>> {
    let state = app.state();
    let (stamp, acknowledged) = progress(&state, &node)?;
    let changed = |part| stamp.changed_after(part, acknowledged);
    Ok(Json(Changes {
        last_updated: stamp.last_change(),
        config: changed(Flag::AgentConfig),
        microservice_list: changed(Flag::RouterContainer) || changed(Flag::Workloads),
        microservice_config: changed(Flag::RouterConfig) || changed(Flag::Workloads),
        registries: changed(Flag::Workloads),
        router_changed: changed(Flag::Router),
        volume_mounts: changed(Flag::Certificates) || changed(Flag::Workloads),
        ..Changes::default()
    }))
}

/// Lowers the flags of changes up to `lastUpdated`, and no later ones.
#[utoipa::path(patch, path = "/agent/config/changes", tag = "agent protocol", request_body = Acknowledgement,
    responses((status = 200, body = Acknowledged)))]
async fn acknowledge_changes(
    app: Shared,
    node: Node,
    Body(body): Body<Acknowledgement>,
) -> Answer<Json<Acknowledged>> {
    node.write(&app, move |state, node| {
        let (stamp, acknowledged) = progress(state, node)?;
        let covered = body.last_updated.min(stamp.last_change());
        if covered > acknowledged {
            let mut enrolment = state.enrolment(&node.id);
            enrolment.acknowledged = covered;
            state.enrolments.put(node.id.as_str(), enrolment);
        }
        Ok(())
    })
    .await?;
    Ok(Json(Acknowledged {}))
}

/// Reports the caller's daemon status, addresses and usage.
#[utoipa::path(put, path = "/agent/status", tag = "agent protocol", request_body = DaemonReport,
    responses((status = 204)))]
async fn report_status(node: Node, Body(report): Body<DaemonReport>) -> StatusCode {
    node.contact.report_daemon(report);
    StatusCode::NO_CONTENT
}

pub fn progress<'a>(state: &'a State, node: &Node) -> Answer<(&'a Stamp, Timestamp)> {
    let stamp = state
        .stamps
        .get(node.id.as_str())
        .ok_or_else(|| Refusal::no_such("agent", node.id.as_str()))?;
    Ok((stamp, state.enrolment(&node.id).acknowledged))
}
