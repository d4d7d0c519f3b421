//! The record of connections: nodes add to it, and users read it.

use axum::http::StatusCode;
use axum::{Extension, Json};
use jiff::{SignedDuration, Timestamp};
use selvedge_model::api::{ConnectionList, ConnectionReport, MAX_SIGHTINGS, UserRole};
use selvedge_model::kinds::Kind;
use selvedge_model::values::{self, present};
use selvedge_store::connections::Search;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes, find_agent};
use crate::api::app::Shared;
use crate::api::auth::agents::Node;
use crate::api::auth::users::Caller;
use crate::api::http::extract::{Body, Query};

const DEFAULT_SECONDS: u32 = 24 * 3600;
const DEFAULT_LIMIT: u32 = 200;
const MAX_LIMIT: u32 = 10_000;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_connections))
}

pub fn agent_routes() -> Routes {
    Routes::new().routes(routes!(report_connections))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ConnectionQuery {
    service: Option<String>,
    user: Option<String>,
    /// The Service's.
    tenant: Option<String>,
    /// How far back to look; a day if absent.
    seconds: Option<u32>,
    /// 200 if absent, and 10,000 at most.
    limit: Option<u32>,
}

/// Who connected to what, when, from where, and how it ended.
#[utoipa::path(get, path = "/connections", tag = "users", params(ConnectionQuery),
    responses((status = 200, body = ConnectionList)))]
async fn list_connections(
    app: Shared,
    caller: Extension<Caller>,
    Query(query): Query<ConnectionQuery>,
) -> Answer<Json<ConnectionList>> {
    let (limit, confines) =
        (query.limit.unwrap_or(DEFAULT_LIMIT), caller.rights.confined_to(UserRole::Viewer));
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(Refusal::invalid(format!("limit: use 1 to {MAX_LIMIT}")));
    }
    let named = query.tenant.or(caller.rights.implied_tenant());
    let (tenant, named) = (values::tenant(&named)?, present(&named));
    if let Some(name) = named.filter(|it| caller.rights.in_namespace(it) < UserRole::Viewer) {
        return Err(Refusal::no_such("tenant", name));
    }
    let (service, user) = (present(&query.service), present(&query.user));
    [("service", service), ("user", user)]
        .iter()
        .try_for_each(|(field, text)| values::group_name(field, text.unwrap_or_default()))?;
    let search = Search {
        since: Timestamp::now()
            - SignedDuration::from_secs(query.seconds.unwrap_or(DEFAULT_SECONDS).into()),
        namespaces: match named {
            Some(name) => vec![name.into()],
            None => confines.iter().flatten().map(ToString::to_string).collect(),
        },
        service: service.map(|it| Kind::Service.name_in(it, tenant.as_ref())).unwrap_or_default(),
        person: user.unwrap_or_default().to_ascii_lowercase(),
        limit,
    };
    let service = search.service.clone();
    let list = app.connections.list(&app.state().fleet, search, confines.is_some()).await?;
    if !list.connections.is_empty() {
        return Ok(Json(list));
    }
    // A slip must not read as "nobody connected".
    let user = user.filter(|_| caller.is_admin()).map(String::from);
    app.read_as(&caller, move |_, state| {
        if let Some(name) = tenant.filter(|it| state.fleet.tenants.get(it.as_str()).is_none()) {
            Err(Refusal::no_such("tenant", name.as_str()))
        } else if !service.is_empty() && state.fleet.services.get(&service).is_none() {
            Err(Refusal::not_found(format!(
                "there is no Service {service:?}; a tenant's is NAME.TENANT"
            )))
        } else if let Some(name) =
            user.filter(|it| !state.users.iter().any(|(name, _)| name.eq_ignore_ascii_case(it)))
        {
            Err(Refusal::no_such("user", &name))
        } else {
            Ok(Json(list))
        }
    })
    .await
}

/// Adds what the caller has seen to the record of connections.
#[utoipa::path(post, path = "/agent/connections", tag = "agent protocol", request_body = ConnectionReport,
    responses((status = 204)))]
async fn report_connections(
    app: Shared,
    node: Node,
    Body(report): Body<ConnectionReport>,
) -> Answer<StatusCode> {
    if report.sightings.len() > MAX_SIGHTINGS {
        return Err(Refusal::invalid(format!("sightings: send {MAX_SIGHTINGS} at most")));
    }
    let state = app.state();
    app.connections.report(&state, find_agent(&state, node.id.as_str())?, report).await?;
    Ok(StatusCode::NO_CONTENT)
}
