//! The REST API. Each route is declared once, for both the server and the OpenAPI document.

pub mod app;
pub mod auth;
pub mod console;
pub mod http;
pub mod metrics;
mod openapi;
pub mod resources;
pub mod routes;

use std::sync::Arc;

use app::{App, Shared};
use axum::extract::DefaultBodyLimit;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderValue, Method, StatusCode, Uri};
use axum::response::Response;
use axum::{Router, middleware};
use http::extract::{BODY_LIMIT, PUBLIC_BODY_LIMIT};
pub use http::refusal::Refusal;
pub use openapi::{Api, Groups};
use selvedge_model::api::{AUTHORITIES_HEADER, PREFIX};
use selvedge_model::kinds::Agent;

use crate::core::state::State;

pub type Routes = utoipa_axum::router::OpenApiRouter<Arc<App>>;
pub type Answer<T> = Result<T, Refusal>;

/// Selvedge's own routes, and `more`.
pub fn router(app: &Arc<App>, more: Groups) -> Router {
    let groups = routes::all().merge(more);
    let document = Arc::new(groups.document());
    let text = axum::body::Bytes::from(document.to_string());
    let for_users = (groups.users.router)
        .route_layer(middleware::from_fn_with_state(document, http::keys::check))
        .route_layer(middleware::from_fn_with_state(app.clone(), auth::users::require_user));
    let all = (groups.public.router)
        .layer(DefaultBodyLimit::max(PUBLIC_BODY_LIMIT))
        .merge(for_users)
        .merge(
            groups
                .agents
                .router
                .layer(middleware::map_response_with_state(app.clone(), name_roots)),
        )
        .route(
            "/openapi.json",
            axum::routing::get(async move || ([(CONTENT_TYPE, "application/json")], text.clone())),
        );
    Router::new()
        .nest(PREFIX, all)
        .merge(console::files::routes())
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(DefaultBodyLimit::max(BODY_LIMIT))
        .layer(middleware::from_fn(console::browsers::refuse_other_sites))
        .layer(middleware::map_response(forbid_caching))
        .with_state(app.clone())
}

pub fn document(more: Groups) -> serde_json::Value {
    routes::all().merge(more).document()
}

pub fn find_agent<'a>(state: &'a State, reference: &str) -> Answer<&'a Agent> {
    state.fleet.agents.find(reference).ok_or_else(|| Refusal::no_such("agent", reference))
}

async fn no_route(uri: Uri) -> Refusal {
    Refusal::not_found(format!(
        "there is no route {:?}; {PREFIX}/openapi.json lists them",
        uri.path()
    ))
}

async fn wrong_method(method: Method, uri: Uri) -> Refusal {
    Refusal::invalid(format!("{:?} does not take {method}", uri.path()))
        .with_status(StatusCode::METHOD_NOT_ALLOWED)
}

/// Some answers to GET hold keys, and one of them mints a key.
async fn forbid_caching(mut response: Response) -> Response {
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

async fn name_roots(app: Shared, mut response: Response) -> Response {
    if let Some(pins) =
        app.api_tls.served().and_then(|served| HeaderValue::try_from(served.pins.as_ref()?).ok())
    {
        response.headers_mut().insert(AUTHORITIES_HEADER, pins);
    }
    response
}
