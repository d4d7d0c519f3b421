//! Each node's system application and its router microservice, where users read the router config.

use axum::Json;
use selvedge_model::fleet::Agent;
use selvedge_plan::{RouterMicroservice, router_uuid, system_application};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes};
use crate::app::{App, Shared};
use crate::http::extract::{Name, Query};
use crate::state::State;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_system_applications))
        .routes(routes!(get_system_application))
        .routes(routes!(list_system_microservices))
        .routes(routes!(get_system_microservice))
        .routes(routes!(get_system_microservice_config))
        .routes(routes!(list_user_microservices))
}

#[derive(Serialize, ToSchema)]
struct Applications {
    applications: Vec<Application>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Application {
    id: u64,
    name: String,
    description: String,
    is_activated: bool,
    is_system: bool,
    microservices: Vec<Microservice>,
}

#[derive(Serialize, ToSchema)]
struct Microservices {
    microservices: Vec<Microservice>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Microservice {
    uuid: String,
    application_id: u64,
    agent_name: String,
    #[serde(flatten)]
    router: RouterMicroservice,
    service_account: ServiceAccount,
    status: MicroserviceStatus,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceAccount {
    name: &'static str,
    role_ref: RoleRef,
    #[schema(value_type = Vec<Object>)]
    rules: Vec<serde_json::Value>,
}

#[derive(Serialize, ToSchema)]
struct RoleRef {
    kind: &'static str,
    name: &'static str,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
struct MicroserviceStatus {
    #[serde(skip_serializing)]
    #[schema(ignore)]
    id: String,
    status: String,
    start_time: i64,
    operating_duration: i64,
    container_id: Option<String>,
    ip_address: Option<String>,
    error_message: Option<String>,
    percentage: f64,
}

#[derive(Serialize, ToSchema)]
struct Config {
    /// JSON inside a string.
    config: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ApplicationQuery {
    application: Option<String>,
}

/// One for each agent.
#[utoipa::path(get, path = "/application/system", tag = "system", responses((status = 200, body = Applications)))]
async fn list_system_applications(app: Shared) -> Answer<Json<Applications>> {
    app.read(|app, state| {
        let applications =
            state.fleet.agents().map(|agent| application(app, state, agent)).collect();
        Ok(Json(Applications { applications }))
    })
    .await
}

/// The application `system-AGENT`.
#[utoipa::path(get, path = "/application/system/{name}", tag = "system", params(("name" = String, Path)),
    responses((status = 200, body = Application)))]
async fn get_system_application(app: Shared, Name(name): Name) -> Answer<Json<Application>> {
    let state = app.state();
    Ok(Json(application(&app, &state, owner_of_application(&state, &name)?)))
}

/// The routers, of every agent or of one system application.
#[utoipa::path(get, path = "/microservices/system", tag = "system", params(ApplicationQuery),
    responses((status = 200, body = Microservices)))]
async fn list_system_microservices(
    app: Shared,
    Query(query): Query<ApplicationQuery>,
) -> Answer<Json<Microservices>> {
    app.read(move |app, state| {
        let agents = match query.application.filter(|name| !name.is_empty()) {
            Some(name) => vec![owner_of_application(state, &name)?],
            None => state.fleet.agents().collect(),
        };
        let routers = agents.into_iter().filter_map(|agent| microservice(app, state, agent));
        Ok(Json(Microservices { microservices: routers.collect() }))
    })
    .await
}

/// One router.
#[utoipa::path(get, path = "/microservices/system/{uuid}", tag = "system", params(("uuid" = String, Path)),
    responses((status = 200, body = Microservice)))]
async fn get_system_microservice(app: Shared, Name(uuid): Name) -> Answer<Json<Microservice>> {
    app.read(move |app, state| {
        let agent = state.fleet.agents().find(|agent| router_uuid(agent) == uuid);
        let found = agent.and_then(|agent| microservice(app, state, agent));
        found.map(Json).ok_or_else(|| Refusal::no_such("microservice", &uuid))
    })
    .await
}

/// One router's config, in its object form.
#[utoipa::path(get, path = "/microservices/system/{uuid}/config", tag = "system", params(("uuid" = String, Path)),
    responses((status = 200, body = Config)))]
async fn get_system_microservice_config(app: Shared, uuid: Name) -> Answer<Json<Config>> {
    Ok(Json(Config { config: get_system_microservice(app, uuid).await?.0.router.config }))
}

/// Empty, since Selvedge runs no user workloads. ioFog's command line asks before it deletes an agent.
#[utoipa::path(get, path = "/microservices", tag = "system", params(ApplicationQuery),
    responses((status = 200, body = Microservices)))]
async fn list_user_microservices(
    Query(query): Query<ApplicationQuery>,
) -> Answer<Json<Microservices>> {
    match query.application.filter(|name| !name.is_empty()) {
        Some(name) => Err(unknown_application(&name)),
        None => Ok(Json(Microservices { microservices: Vec::new() })),
    }
}

/// Absent for `routerMode: none`.
pub fn router_of(state: &State, agent: &Agent) -> Option<RouterMicroservice> {
    Some(RouterMicroservice::new(agent, &state.plans.without_credentials(&agent.uuid)?.router?))
}

pub fn router_service_account() -> ServiceAccount {
    ServiceAccount {
        name: "router",
        role_ref: RoleRef { kind: "Role", name: "microservice" },
        rules: Vec::new(),
    }
}

fn application(app: &App, state: &State, agent: &Agent) -> Application {
    Application {
        id: agent.ordinal + 1,
        name: system_application(agent),
        description: format!("The system application of {}", agent.name),
        is_activated: true,
        is_system: true,
        microservices: microservice(app, state, agent).into_iter().collect(),
    }
}

fn microservice(app: &App, state: &State, agent: &Agent) -> Option<Microservice> {
    Some(Microservice {
        uuid: router_uuid(agent),
        application_id: agent.ordinal + 1,
        agent_name: agent.name.clone(),
        router: router_of(state, agent)?,
        service_account: router_service_account(),
        status: status(app, state, agent),
    })
}

/// From the live report if the router runs inside Selvedge's agent, else from ioFog's report.
fn status(app: &App, state: &State, agent: &Agent) -> MicroserviceStatus {
    let seen = app.presence.seen(&agent.uuid);
    let plain = |status: &str| MicroserviceStatus { status: status.into(), ..Default::default() };
    if let Some(live) = &seen.status {
        let status = match (seen.online, &live.router, &live.error) {
            (false, ..) => "UNKNOWN",
            (true, Some(_), _) => "RUNNING",
            (true, None, Some(_)) => "FAILED",
            (true, None, None) => "STARTING",
        };
        return MicroserviceStatus { error_message: live.error.clone(), ..plain(status) };
    }
    let reported = seen.daemon.as_ref().and_then(|report| report.microservice_status.as_deref());
    let reported: Option<Vec<MicroserviceStatus>> =
        reported.and_then(|json| serde_json::from_str(json).ok());
    let uuid = router_uuid(agent);
    reported.into_iter().flatten().find(|status| status.id == uuid).unwrap_or_else(|| {
        plain(if state.enrolment(&agent.uuid).joined_at.is_some() { "UNKNOWN" } else { "QUEUED" })
    })
}

fn owner_of_application<'a>(state: &'a State, name: &str) -> Answer<&'a Agent> {
    let agent = name.strip_prefix("system-").and_then(|agent| state.fleet.find_agent(agent));
    agent.ok_or_else(|| unknown_application(name))
}

/// ioFog's command line looks for these words.
fn unknown_application(name: &str) -> Refusal {
    Refusal::not_found(format!("Invalid application id '{}'", name.escape_debug()))
}
