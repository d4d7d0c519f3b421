//! Declaring and reading agents.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use selvedge_model::api::ApplyResponse;
use selvedge_model::fleet::{AgentInput, Change};
use selvedge_model::ids::NodeId;
use selvedge_model::node_plan::NodePlan;
use serde::{Serialize, Serializer};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::agent_filter::Filters;
use super::agent_object::AgentObject;
use super::{Answer, Refusal, Routes, apply, change, change_fleet, find_agent};
use crate::app::Shared;
use crate::http::extract::{Body, Name, Query};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_agent))
        .routes(routes!(list_agents))
        .routes(routes!(get_agent, patch_agent, delete_agent))
        .routes(routes!(reconcile_agent))
        .routes(routes!(promote_agent))
        .routes(routes!(get_agent_plan))
}

#[derive(Serialize, ToSchema)]
struct AgentId {
    uuid: NodeId,
}

#[derive(Serialize, ToSchema)]
struct Agents {
    fogs: Vec<AgentObject>,
}

/// Declares an agent. The first one becomes the system agent and the default router.
#[utoipa::path(post, path = "/iofog", tag = "agents", request_body = AgentInput,
    responses((status = 201, body = AgentId)))]
async fn create_agent(
    app: Shared,
    Body(input): Body<AgentInput>,
) -> Answer<(StatusCode, Json<AgentId>)> {
    let name = input.name.clone().unwrap_or_default();
    let written = change(&app, Change::CreateAgent(input)).await?;
    let uuid = find_agent(&written.after, name.trim())?.uuid.clone();
    Ok((StatusCode::CREATED, Json(AgentId { uuid })))
}

/// Every agent, in order of name, or those that pass `filters[n][key|value|condition]`.
#[utoipa::path(get, path = "/iofog-list", tag = "agents", responses((status = 200, body = Agents)))]
async fn list_agents(app: Shared, Query(query): Query<Vec<(String, String)>>) -> Answer<Response> {
    let filters = Filters::parse(query)?;
    app.read(move |app, state| {
        let fogs =
            state.fleet.agent_views().map(|view| AgentObject::new(state, &app.presence, view));
        // One at a time, because a large fleet's objects weigh twice what their text does.
        let mut json = b"{\"fogs\":".to_vec();
        serde_json::Serializer::new(&mut json)
            .collect_seq(fogs.filter(|agent| filters.pass(agent)))
            .map_err(Refusal::internal)?;
        json.push(b'}');
        Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
    })
    .await
}

/// One agent, with its `platformStatus`.
#[utoipa::path(get, path = "/iofog/{agent}", tag = "agents",
    params(("agent" = String, Path, description = "A uuid or a name")),
    responses((status = 200, body = AgentObject)))]
async fn get_agent(app: Shared, Name(agent): Name) -> Answer<Json<AgentObject>> {
    let state = app.state();
    let agent = find_agent(&state, &agent)?;
    let object = AgentObject::new(&state, &app.presence, state.fleet.agent_view(agent));
    Ok(Json(object.with_platform_status(agent)))
}

/// Changes the fields that are given.
#[utoipa::path(patch, path = "/iofog/{agent}", tag = "agents",
    params(("agent" = String, Path, description = "A uuid or a name")),
    request_body = AgentInput, responses((status = 204)))]
async fn patch_agent(
    app: Shared,
    Name(agent): Name,
    Body(input): Body<AgentInput>,
) -> Answer<StatusCode> {
    let written = app.write(move |state| {
        let id = find_agent(state, &agent)?.uuid.clone();
        change_fleet(state, Change::PatchAgent(id, input))
    });
    written.await?.value.log();
    Ok(StatusCode::NO_CONTENT)
}

/// Deletes an agent, its keys and its certificates. They are gone by the time of the answer.
#[utoipa::path(delete, path = "/iofog/{agent}", tag = "agents",
    params(("agent" = String, Path, description = "A uuid or a name")),
    responses((status = 202, body = ApplyResponse)))]
async fn delete_agent(app: Shared, Name(agent): Name) -> Answer<(StatusCode, Json<ApplyResponse>)> {
    let written = change(&app, Change::DeleteAgent(agent)).await?;
    Ok((StatusCode::ACCEPTED, apply::respond(written).await?))
}

/// Confirms that the agent exists. Each write reconciles before it is stored, so none is ever owed.
#[utoipa::path(post, path = "/iofog/{agent}/reconcile", tag = "agents",
    params(("agent" = String, Path, description = "A uuid or a name")),
    responses((status = 200, body = AgentId)))]
async fn reconcile_agent(app: Shared, Name(agent): Name) -> Answer<Json<AgentId>> {
    Ok(Json(AgentId { uuid: find_agent(&app.state(), &agent)?.uuid.clone() }))
}

/// Makes this system agent's router the default router.
#[utoipa::path(post, path = "/iofog/{agent}/promote", tag = "agents",
    params(("agent" = String, Path, description = "A uuid or a name")),
    responses((status = 200, body = ApplyResponse)))]
async fn promote_agent(app: Shared, Name(agent): Name) -> Answer<Json<ApplyResponse>> {
    apply::respond(change(&app, Change::Promote(agent)).await?).await
}

/// The plan that the node is sent, private keys included.
#[utoipa::path(get, path = "/iofog/{agent}/plan", tag = "agents",
    params(("agent" = String, Path, description = "A uuid or a name")),
    responses((status = 200, body = Object)))]
async fn get_agent_plan(app: Shared, Name(agent): Name) -> Answer<Json<NodePlan>> {
    let state = app.state();
    let plan = state.node_plan(&find_agent(&state, &agent)?.uuid);
    plan.map(Json).ok_or_else(|| Refusal::internal("an agent has no plan"))
}
