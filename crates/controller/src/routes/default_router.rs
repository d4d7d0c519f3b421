//! The default router.

use axum::Json;
use selvedge_model::fleet::{Change, RouterInput, RouterView};
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes, change};
use crate::app::Shared;
use crate::http::extract::Body;
use crate::state::State;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_default_router, put_default_router))
}

/// Where the default router accepts links.
#[utoipa::path(get, path = "/router", tag = "agents", responses((status = 200, body = RouterView)))]
async fn get_default_router(app: Shared) -> Answer<Json<RouterView>> {
    view(&app.state())
}

/// Registers or moves the default router. Every connector to it follows.
#[utoipa::path(put, path = "/router", tag = "agents", request_body = RouterInput,
    responses((status = 200, body = RouterView)))]
async fn put_default_router(
    app: Shared,
    Body(input): Body<RouterInput>,
) -> Answer<Json<RouterView>> {
    view(&change(&app, Change::PutRouter(input)).await?.after)
}

fn view(state: &State) -> Answer<Json<RouterView>> {
    let missing = || Refusal::not_found("there is no default router; the first agent becomes it");
    state.fleet.router_view().map(Json).ok_or_else(missing)
}
