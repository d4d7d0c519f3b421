//! The routes that ioFog's own agent polls: config, change flags, microservices, mounts, status.

use axum::Json;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use jiff::Timestamp;
use selvedge_model::fleet::{
    AgentInput, AgentSettings, Change, EnvironmentVariable, VolumeMapping,
};
use selvedge_plan::router_uuid;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::system::{ServiceAccount, router_of, router_service_account};
use super::volume_mounts::VolumeMount;
use super::{Answer, Refusal, Routes, change_fleet, find_agent};
use crate::app::Shared;
use crate::auth::agents::Node;
use crate::http::extract::Body;
use crate::presence::DaemonReport;
use crate::state::State;
use crate::state::records::{Part, Stamp};
use crate::state::secrets::{Data, encode_credentials};

/// A status report is kept in memory for each node.
const REPORT_LIMIT: usize = 256 * 1024;
const ROUTER_IMAGE: &str = concat!("selvedge:", env!("CARGO_PKG_VERSION"));
const LOCAL_REGISTRY: u8 = 2;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_own_config, patch_own_config))
        .routes(routes!(get_changes, acknowledge_changes))
        .routes(routes!(list_own_microservices))
        .routes(routes!(list_own_volume_mounts))
        .routes(routes!(list_registries))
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

#[derive(Serialize, ToSchema)]
struct Workloads {
    microservices: Vec<Workload>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Workload {
    uuid: String,
    name: String,
    application: String,
    image_id: &'static str,
    registry_id: u8,
    config: String,
    /// True until the change that calls for it has been acknowledged.
    rebuild: bool,
    host_network_mode: bool,
    is_privileged: bool,
    port_mappings: Vec<WorkloadPort>,
    volume_mappings: Vec<VolumeMapping>,
    env: Vec<EnvironmentVariable>,
    cmd: Vec<String>,
    cap_add: Vec<String>,
    cap_drop: Vec<String>,
    extra_hosts: Vec<String>,
    delete: bool,
    delete_with_cleanup: bool,
    schedule: u8,
    is_router: bool,
    is_nats: bool,
    is_controller: bool,
    service_account: ServiceAccount,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct WorkloadPort {
    port_internal: u16,
    port_external: u16,
    is_udp: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Mounts {
    volume_mounts: Vec<Mount>,
}

#[derive(Serialize, ToSchema)]
struct Mount {
    uuid: String,
    name: String,
    version: u64,
    #[serde(rename = "type")]
    kind: &'static str,
    /// Each file in base64.
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    data: Data,
}

#[derive(Serialize, ToSchema)]
struct Registries {
    #[schema(value_type = Vec<Object>)]
    registries: Vec<serde_json::Value>,
}

/// The caller's limits, log settings and periods.
#[utoipa::path(get, path = "/agent/config", tag = "agent protocol", responses((status = 200, body = AgentSettings)))]
async fn get_own_config(app: Shared, node: Node) -> Answer<Json<AgentSettings>> {
    Ok(Json(find_agent(&app.state(), node.id.as_str())?.settings.with_defaults()))
}

/// Changes the caller's settings. A node cannot change its role, host, tags or tenant.
#[utoipa::path(patch, path = "/agent/config", tag = "agent protocol", request_body = AgentSettings,
    responses((status = 204)))]
async fn patch_own_config(
    app: Shared,
    node: Node,
    Body(settings): Body<AgentSettings>,
) -> Answer<StatusCode> {
    // Settings are the subset of an agent's input that does not shape the fabric.
    let input: AgentInput =
        serde_json::from_value(serde_json::json!(settings)).map_err(Refusal::internal)?;
    node.write(&app, move |state, node| {
        change_fleet(state, Change::PatchAgent(node.id.clone(), input)).map(drop)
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
        config: changed(Part::AgentConfig),
        microservice_list: changed(Part::RouterContainer),
        microservice_config: changed(Part::RouterConfig),
        registries: acknowledged == Timestamp::UNIX_EPOCH,
        router_changed: changed(Part::Router),
        volume_mounts: changed(Part::Certificates),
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

/// What the caller is to run: its router, unless its role is `none`.
#[utoipa::path(get, path = "/agent/microservices", tag = "agent protocol", responses((status = 200, body = Workloads)))]
async fn list_own_microservices(app: Shared, node: Node) -> Answer<Json<Workloads>> {
    let state = app.state();
    let agent = find_agent(&state, node.id.as_str())?;
    let (stamp, acknowledged) = progress(&state, &node)?;
    let has_started = acknowledged != Timestamp::UNIX_EPOCH;
    let router = router_of(&state, agent).map(|router| Workload {
        uuid: router_uuid(agent),
        name: router.name,
        application: router.application,
        image_id: ROUTER_IMAGE,
        registry_id: LOCAL_REGISTRY,
        config: router.config,
        rebuild: has_started && stamp.changed_after(Part::RouterContainer, acknowledged),
        host_network_mode: router.container.host_network_mode,
        is_privileged: router.container.is_privileged,
        port_mappings: (router.container.ports.iter())
            .map(|port| WorkloadPort {
                port_internal: port.internal,
                port_external: port.external,
                is_udp: false,
            })
            .collect(),
        volume_mappings: router.container.volume_mappings,
        env: router.container.env,
        cmd: Vec::new(),
        cap_add: router.container.cap_add,
        cap_drop: Vec::new(),
        extra_hosts: Vec::new(),
        delete: false,
        delete_with_cleanup: false,
        schedule: router.schedule,
        is_router: router.is_router,
        is_nats: false,
        is_controller: false,
        service_account: router_service_account(),
    });
    Ok(Json(Workloads { microservices: router.into_iter().collect() }))
}

/// The caller's certificates and keys.
#[utoipa::path(get, path = "/agent/volumeMounts", tag = "agent protocol", responses((status = 200, body = Mounts)))]
async fn list_own_volume_mounts(app: Shared, node: Node) -> Answer<Json<Mounts>> {
    let state = app.state();
    node.confirm(&state)?;
    let mounts = state.leaves_of(&node.id).filter_map(|(name, leaf)| {
        let VolumeMount { uuid, name, version, .. } = VolumeMount::of((name, leaf));
        Some(Mount {
            uuid,
            name,
            version,
            kind: "secret",
            data: encode_credentials(&state.credentials(leaf)?),
        })
    });
    Ok(Json(Mounts { volume_mounts: mounts.collect() }))
}

/// Empty: the controller holds no credentials for image registries.
#[utoipa::path(get, path = "/agent/registries", tag = "agent protocol", responses((status = 200, body = Registries)))]
async fn list_registries(_: Node) -> Json<Registries> {
    Json(Registries { registries: Vec::new() })
}

/// Reports the caller's daemon status, addresses and usage.
#[utoipa::path(put, path = "/agent/status", tag = "agent protocol", request_body = DaemonReport,
    responses((status = 204)))]
async fn report_status(node: Node, Body(report): Body<DaemonReport>) -> StatusCode {
    node.contact.report_daemon(report);
    StatusCode::NO_CONTENT
}

fn progress<'a>(state: &'a State, node: &Node) -> Answer<(&'a Stamp, Timestamp)> {
    let stamp = state
        .stamps
        .get(node.id.as_str())
        .ok_or_else(|| Refusal::no_such("agent", node.id.as_str()))?;
    Ok((stamp, state.enrolment(&node.id).acknowledged))
}
