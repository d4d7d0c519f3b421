//! The default router.

use axum::Json;
use selvedge_model::fleet::RouterInput;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes};
use crate::api::app::Shared;
use crate::api::http::extract::Body;
use crate::core::state::State;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_default_router, put_default_router))
}

/// Where the default router accepts links.
#[utoipa::path(get, path = "/router", tag = "agents", responses((status = 200, body = RouterInput)))]
async fn get_default_router(app: Shared) -> Answer<Json<RouterInput>> {
    view(&app.state())
}

/// Registers or moves the default router. Every connector to it follows.
#[utoipa::path(put, path = "/router", tag = "agents", request_body = RouterInput,
    responses((status = 200, body = RouterInput)))]
async fn put_default_router(
    app: Shared,
    Body(input): Body<RouterInput>,
) -> Answer<Json<RouterInput>> {
    let written =
        app.write(move |state| Ok(state.change(false, |it| it.put_router(&input))?)).await?;
    written.value.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    view(&written.after)
}

fn view(state: &State) -> Answer<Json<RouterInput>> {
    let missing = || Refusal::not_found("there is no default router; the first agent becomes it");
    state.fleet.router_view().map(Json).ok_or_else(missing)
}
