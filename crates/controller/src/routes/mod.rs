//! The REST API. Each route is declared once, for both the server and the OpenAPI document.

mod agent_filter;
mod agent_iofog;
mod agent_object;
mod agent_plan;
mod agent_workloads;
mod agents;
mod applications;
mod apply;
mod audit;
mod authorities;
mod backup;
mod catalog;
mod certificates;
mod default_router;
mod health;
mod issuing;
mod join;
mod microservice_object;
mod microservices;
mod secrets;
mod services;
mod sessions;
mod status;
mod system;
mod tenants;
mod tokens;
mod topology;
mod users;
mod volume_mounts;
mod workload_json;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderValue, Method, StatusCode, Uri};
use axum::response::Response;
use axum::{Router, middleware};
use jiff::Timestamp;
use selvedge_model::api::{AUTHORITIES_HEADER, ErrorBody, PREFIX};
use selvedge_model::fleet::{Agent, Change, Context, Fleet, Outcome};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use crate::app::{App, Shared, Written};
use crate::auth::users::require_user;
use crate::auth::viewers;
use crate::console;
use crate::http::extract::{BODY_LIMIT, PUBLIC_BODY_LIMIT};
use crate::http::refusal::Refusal;
use crate::state::State;

type Routes = OpenApiRouter<Arc<App>>;
type Answer<T> = Result<T, Refusal>;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Selvedge controller",
        description = "ioFog's networking API, with Selvedge's additions."
    ),
    components(schemas(ErrorBody))
)]
struct Document;

pub fn router(app: Arc<App>) -> Router {
    let public = Routes::new()
        .merge(status::routes())
        .merge(sessions::public_routes())
        .merge(join::public_routes())
        .layer(DefaultBodyLimit::max(PUBLIC_BODY_LIMIT));
    let for_users = Routes::new()
        .merge(agents::routes())
        .merge(applications::routes())
        .merge(apply::routes())
        .merge(audit::routes())
        .merge(authorities::routes())
        .merge(backup::routes())
        .merge(catalog::routes())
        .merge(certificates::routes())
        .merge(default_router::routes())
        .merge(health::routes())
        .merge(issuing::routes())
        .merge(join::user_routes())
        .merge(microservices::routes())
        .merge(secrets::routes())
        .merge(services::routes())
        .merge(sessions::routes())
        .merge(system::routes())
        .merge(tenants::routes())
        .merge(tokens::routes())
        .merge(topology::routes())
        .merge(users::routes())
        .merge(volume_mounts::routes())
        .route_layer(middleware::from_fn_with_state(app.clone(), require_user));
    // Each of these handlers takes a `Node`, which is the check of its credentials.
    let for_agents = Routes::new()
        .merge(agent_plan::routes())
        .merge(agent_iofog::routes())
        .merge(agent_workloads::routes())
        .merge(health::agent_routes())
        .merge(join::agent_routes())
        .layer(middleware::map_response_with_state(app.clone(), name_roots));

    let all = described(public, None)
        .merge(described(for_users, Some("user")))
        .merge(described(for_agents, Some("agent")));
    let (router, document) =
        Routes::with_openapi(Document::openapi()).nest(PREFIX, all).split_for_parts();
    let document = axum::body::Bytes::from(serde_json::json!(document).to_string());
    let serve_document = async move || ([(CONTENT_TYPE, "application/json")], document.clone());
    router
        .route(&format!("{PREFIX}/openapi.json"), axum::routing::get(serve_document))
        .merge(console::files::routes())
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(DefaultBodyLimit::max(BODY_LIMIT))
        .layer(middleware::from_fn(console::browsers::refuse_other_sites))
        .layer(middleware::map_response(forbid_caching))
        .with_state(app)
}

/// Adds to the document what all of `routes` share: their credentials and their error body.
fn described(mut routes: Routes, scheme: Option<&str>) -> Routes {
    let document = routes.get_openapi_mut();
    if let Some(scheme) = scheme {
        let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        document.components.get_or_insert_default().add_security_scheme(scheme, bearer);
    }
    let refusal = ResponseBuilder::new()
        .description("A refusal")
        .content("application/json", Content::new(Some(Ref::from_schema_name("ErrorBody"))))
        .build();
    for (path, item) in &mut document.paths.paths {
        let operations = [
            (Method::GET, &mut item.get),
            (Method::PUT, &mut item.put),
            (Method::POST, &mut item.post),
            (Method::PATCH, &mut item.patch),
            (Method::DELETE, &mut item.delete),
        ];
        for (method, operation) in operations {
            let Some(operation) = operation else { continue };
            let least_role = if viewers::may_call(&method, path) { "viewer" } else { "admin" };
            let role = (scheme == Some("user")).then_some(least_role);
            operation.security = scheme.map(|name| vec![SecurityRequirement::new(name, role)]);
            operation.responses.responses.insert("default".into(), refusal.clone().into());
        }
    }
    routes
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
    if let Some(pins) = app.api_tls.served().and_then(|served| served.pins.clone()) {
        response.headers_mut().insert(AUTHORITIES_HEADER, pins);
    }
    response
}

fn find_agent<'a>(state: &'a State, reference: &str) -> Answer<&'a Agent> {
    state.fleet.find_agent(reference).ok_or_else(|| Refusal::no_such("agent", reference))
}

/// Gives a change to the fleet its clock and its uuids.
fn with_context<T>(make: impl FnOnce(Context<'_>) -> T) -> T {
    let mut new_id = || uuid::Uuid::new_v4().to_string().into();
    make(Context { now: Timestamp::now(), new_id: &mut new_id })
}

pub fn change_fleet(state: &mut State, change: Change) -> Answer<apply::Report> {
    let outcome: Outcome =
        with_context(|context| Fleet::change(&state.fleet, vec![change], context))?;
    Ok(apply::Report::adopt(state, outcome))
}

/// One change. Its warnings are logged, since most routes' answers have no place for them.
async fn change(app: &Arc<App>, change: Change) -> Answer<Written<apply::Report>> {
    let written = app.write(|state| change_fleet(state, change)).await?;
    written.value.log();
    Ok(written)
}

/// A body may repeat the path's name, but renames nothing.
fn check_same_name(path: &str, body: Option<&str>) -> Answer<()> {
    match body {
        Some(body) if body != path => {
            Err(Refusal::invalid(format!("name: {body:?} differs from the path's {path:?}")))
        }
        _ => Ok(()),
    }
}
