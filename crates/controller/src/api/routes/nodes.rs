//! What is done to a node beside declaring it.

use axum::{Extension, Json};
use selvedge_model::api::ApplyResponse;
use selvedge_model::node_plan::NodePlan;
use selvedge_plan::Part;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes, apply, find_agent};
use crate::api::app::Shared;
use crate::api::auth::users::Caller;
use crate::api::http::extract::Name;
use crate::core::state::Report;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(revoke_agent))
        .routes(routes!(promote_agent))
        .routes(routes!(get_agent_plan))
}

/// Makes the agent's keys, certificates and any open invite useless. It stays declared. On
/// Kubernetes, a hub's pod is then given new ones.
#[utoipa::path(post, path = "/iofog/{agent}/revoke", tag = "agents",
    params(("agent" = String, Path, description = "A uuid or a name")),
    responses((status = 200, body = ApplyResponse)))]
async fn revoke_agent(
    app: Shared,
    caller: Extension<Caller>,
    Name(agent): Name,
) -> Answer<Json<ApplyResponse>> {
    let asker = caller.clone();
    let written = app.write(move |state| {
        state.revoke(&asker.node(state, &agent)?.uuid.clone());
        Ok(Report::default())
    });
    let mut response = apply::respond(app.seen_by(&caller, written.await?).await?).await?;
    response.concerned.withdrawal = true;
    Ok(response)
}

/// Makes this system agent's router the default router.
#[utoipa::path(post, path = "/iofog/{agent}/promote", tag = "agents",
    params(("agent" = String, Path, description = "A uuid or a name")),
    responses((status = 200, body = ApplyResponse)))]
async fn promote_agent(app: Shared, Name(agent): Name) -> Answer<Json<ApplyResponse>> {
    apply::respond(app.write(move |state| Ok(state.change(false, |it| it.promote(&agent))?)).await?)
        .await
}

/// The plan that the node is sent, private keys included.
#[utoipa::path(get, path = "/iofog/{agent}/plan", tag = "agents",
    params(("agent" = String, Path, description = "A uuid or a name")),
    responses((status = 200, body = Object)))]
async fn get_agent_plan(app: Shared, Name(agent): Name) -> Answer<Json<NodePlan>> {
    app.read(move |_, state| {
        let plan = state.plan(&find_agent(state, &agent)?.uuid, &Part::whole());
        plan.map(Json).ok_or_else(|| Refusal::internal("an agent has no plan"))
    })
    .await
}
