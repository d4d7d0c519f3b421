//! Each node's system application and its router microservice, where users read the router config.

use axum::Json;
use selvedge_model::ids::NodeId;
use selvedge_model::kinds::{Agent, ContainerSpec, ROUTER_CATALOG_ID, SYSTEM_PREFIX};
use selvedge_plan::{Part, ROUTER_NAME, router_container, router_uuid, system_application};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes};
use crate::api::app::{App, Shared};
use crate::api::http::extract::{Name, Query};
use crate::api::resources::Resource;
use crate::core::state::State;
use crate::health::workloads::MicroserviceStatus;

/// Far above the ids of users' applications.
const FIRST_ID: u64 = 1_000_000_000;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_system_applications))
        .routes(routes!(get_system_application))
        .routes(routes!(list_system_microservices))
        .routes(routes!(get_system_microservice))
        .routes(routes!(get_system_microservice_config))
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
    state: &'static str,
    running: String,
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
    name: &'static str,
    key: String,
    application: String,
    iofog_uuid: NodeId,
    catalog_item_id: u64,
    /// The router config in its object form, as JSON inside a string.
    config: String,
    schedule: u8,
    is_router: bool,
    #[serde(flatten)]
    container: ContainerSpec,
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
    Ok(Json(Config { config: get_system_microservice(app, uuid).await?.0.config }))
}

/// Absent for `routerMode: none`.
pub fn router_config(state: &State, agent: &Agent) -> Option<String> {
    let config =
        state.planner().router_config(agent, state.planner().bridges(agent, &Part::whole()))?;
    serde_json::to_string(&config.for_export()).ok()
}

pub fn router_service_account() -> ServiceAccount {
    ServiceAccount {
        name: "router",
        role_ref: RoleRef { kind: "Role", name: "microservice" },
        rules: Vec::new(),
    }
}

fn application(app: &App, state: &State, agent: &Agent) -> Application {
    let microservices: Vec<_> = microservice(app, state, agent).into_iter().collect();
    let running = microservices.iter().filter(|it| it.status.is_running()).count();
    Application {
        state: "active",
        running: format!("{running}/{}", microservices.len()),
        id: FIRST_ID + agent.ordinal,
        name: system_application(agent),
        description: format!("The system application of {}", agent.name),
        is_activated: true,
        is_system: true,
        microservices,
    }
}

fn microservice(app: &App, state: &State, agent: &Agent) -> Option<Microservice> {
    Some(Microservice {
        uuid: router_uuid(agent),
        application_id: FIRST_ID + agent.ordinal,
        agent_name: agent.name.clone(),
        name: ROUTER_NAME,
        key: format!("{}/{ROUTER_NAME}", system_application(agent)),
        application: system_application(agent),
        iofog_uuid: agent.uuid.clone(),
        catalog_item_id: ROUTER_CATALOG_ID,
        config: router_config(state, agent)?,
        schedule: 0,
        is_router: true,
        container: router_container(agent),
        service_account: router_service_account(),
        status: status(app, state, agent),
    })
}

/// The container's, if the router has one that the node reports on.
fn status(app: &App, state: &State, agent: &Agent) -> MicroserviceStatus {
    let seen = app.presence.seen(&agent.uuid);
    let in_agent = || {
        let live = seen.status.as_ref().filter(|_| seen.online)?;
        let status = match (&live.router, &live.error) {
            (Some(_), _) => "RUNNING",
            (None, Some(_)) => "FAILED",
            (None, None) => "STARTING",
        };
        Some(MicroserviceStatus::plain(status, live.error.clone()))
    };
    let reported = MicroserviceStatus::reported(&seen, &router_uuid(agent)).or_else(in_agent);
    reported.unwrap_or_else(|| MicroserviceStatus::unreported(state, &agent.uuid, &seen))
}

fn owner_of_application<'a>(state: &'a State, name: &str) -> Answer<&'a Agent> {
    let agent = name.strip_prefix(SYSTEM_PREFIX).and_then(|agent| state.fleet.agents.find(agent));
    agent.ok_or_else(|| selvedge_model::kinds::Application::missing(name))
}
