//! What iofogctl 3.0 asks for beside applications: the same under their old name, and their routes.

use axum::Json;
use axum::http::StatusCode;
use selvedge_model::ids::TenantName;
use selvedge_model::kind::Object;
use selvedge_model::kinds::Application;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes};
use crate::api::app::Shared;
use crate::api::http::extract::{Body, Name};
use crate::api::resources::handlers::Selection;
use crate::core::accounts::rights::Rights;
use crate::core::ledger::Mode;
use crate::core::state::State;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_flows))
        .routes(routes!(get_flow, patch_flow))
        .routes(routes!(list_message_routes))
        .routes(routes!(has_application_templates))
}

#[derive(Serialize, ToSchema)]
struct Flows {
    flows: Vec<Flow>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Flow {
    id: u64,
    /// With `@TENANT`, unless that is the caller's only one: the client takes the first of a name.
    name: String,
    description: String,
    is_activated: bool,
    is_system: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct FlowChange {
    /// It cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    description: Option<String>,
    is_activated: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct MessageRoutes {
    #[schema(value_type = Vec<Object>)]
    routes: Vec<Value>,
}

impl Flow {
    fn of(application: &Application, rights: &Rights) -> Self {
        let is_implied =
            rights.implied_tenant().as_deref() == application.tenant().map(TenantName::as_str);
        Self {
            id: application.id,
            name: if is_implied { application.name.clone() } else { application.name() },
            description: application.description.clone(),
            is_activated: application.activated,
            is_system: false,
        }
    }
}

/// Every Application, under its old name.
#[utoipa::path(get, path = "/flow", tag = "Application", responses((status = 200, body = Flows)))]
async fn list_flows(app: Shared, Selection { caller, .. }: Selection) -> Answer<Json<Flows>> {
    let rights = caller.rights.clone();
    app.read_as(&caller, move |_, state| {
        Ok(Json(Flows { flows: seen(state, &rights).map(|it| Flow::of(it, &rights)).collect() }))
    })
    .await
}

/// One Application, by its id.
#[utoipa::path(get, path = "/flow/{id}", tag = "Application", params(("id" = String, Path)),
    responses((status = 200, body = Flow)))]
async fn get_flow(
    app: Shared,
    Name(id): Name,
    Selection { caller, .. }: Selection,
) -> Answer<Json<Flow>> {
    let rights = caller.rights.clone();
    app.read_as(&caller, move |_, state| Ok(Json(Flow::of(find(state, &rights, &id)?, &rights))))
        .await
}

/// Starts or stops an Application, by its id.
#[utoipa::path(patch, path = "/flow/{id}", tag = "Application", params(("id" = String, Path)),
    request_body = FlowChange, responses((status = 204)))]
async fn patch_flow(
    app: Shared,
    Name(id): Name,
    Selection { caller, .. }: Selection,
    Body(change): Body<FlowChange>,
) -> Answer<StatusCode> {
    let rights = caller.rights.clone();
    let written = app.write_as(&caller, Mode::Commit, move |state| {
        let key = find(state, &rights, &id)?.key();
        Ok(state
            .change(false, |draft| draft.patch::<Application>(&key, json!(change)).map(drop))?)
    });
    written.await.map(|_| StatusCode::NO_CONTENT)
}

/// Always empty: there are no routes for messages between microservices.
#[utoipa::path(get, path = "/routes", tag = "Application", responses((status = 200, body = MessageRoutes)))]
async fn list_message_routes() -> Json<MessageRoutes> {
    Json(MessageRoutes { routes: Vec::new() })
}

/// Tells ioFog's tools that templates are served.
#[utoipa::path(get, path = "/capabilities/applicationTemplates", tag = "ApplicationTemplate",
    responses((status = 200)))]
async fn has_application_templates() {}

fn seen<'a>(state: &'a State, rights: &Rights) -> impl Iterator<Item = &'a Application> {
    state.fleet.applications.values().filter(|it| rights.sees(&state.fleet, *it))
}

fn find<'a>(state: &'a State, rights: &Rights, id: &str) -> Answer<&'a Application> {
    seen(state, rights)
        .find(|it| id.parse() == Ok(it.id))
        .ok_or_else(|| Refusal::no_such("flow", id))
}
