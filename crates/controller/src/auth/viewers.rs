//! What a viewer may call and see. A route that is not named here is for admins.

use axum::Json;
use axum::http::Method;
use axum::response::{IntoResponse, Response};
use selvedge_model::fleet::Kind;
use serde_json::{Value, json};

use crate::http::refusal::Refusal;

/// With GET. The method alone would not do: some answers to it hold keys, and one mints a key.
const VIEWER_ROUTES: &[&str] = &[
    "/application/system",
    "/application/system/{name}",
    "/authorities",
    "/catalog/microservices",
    "/catalog/microservices/{id}",
    "/certificates",
    "/certificates/ca",
    "/certificates/ca/{name}",
    "/certificates/expiring",
    "/clusters",
    "/clusters/{name}",
    "/export",
    "/iofog-list",
    "/iofog/{agent}",
    "/map",
    "/metrics",
    "/microservices/system",
    "/microservices/system/{uuid}",
    "/microservices/system/{uuid}/config",
    "/network-topology/summary",
    "/network-topology/{layer}/connections",
    "/network-topology/{layer}/nodes",
    "/network-topology/{layer}/nodes/{id}",
    "/network-topology/{layer}/nodes/{id}/connections",
    "/network-topology/{layer}/overview",
    "/network-topology/{layer}/subgraph",
    "/problems",
    "/registries",
    "/registries/{id}",
    "/router",
    "/secrets",
    "/services",
    "/services/{service}",
    "/tenants",
    "/tenants/{name}",
    "/user/profile",
    "/volumeMounts",
    "/volumeMounts/{name}",
    "/volumeMounts/{name}/link",
];
/// With GET, and without the parts of a microservice in which people put passwords.
const MASKED_ROUTES: &[&str] =
    &["/application", "/application/{name}", "/microservices", "/microservices/{uuid}"];
/// With POST. They concern only the caller's own login.
const OWN_ROUTES: &[&str] = &["/user/change-password", "/user/logout"];

/// `route` is a pattern, as the OpenAPI document has it.
pub fn may_call(method: &Method, route: &str) -> bool {
    match *method {
        Method::GET | Method::HEAD => VIEWER_ROUTES.contains(&route) || is_masked(route),
        Method::POST => OWN_ROUTES.contains(&route),
        _ => false,
    }
}

pub fn may_export(kind: Kind) -> bool {
    matches!(kind, Kind::Agent | Kind::Service | Kind::Tenant | Kind::Cluster)
}

pub fn is_masked(route: &str) -> bool {
    MASKED_ROUTES.contains(&route)
}

pub async fn masked(response: Response) -> Result<Response, Refusal> {
    let (parts, body) = response.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.map_err(Refusal::internal)?;
    let mut answer = serde_json::from_slice(&body).unwrap_or_default();
    mask(&mut answer);
    Ok((parts.status, Json(answer)).into_response())
}

fn mask(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask),
        Value::Object(fields) => {
            for (name, field) in fields {
                match name.as_str() {
                    "config" | "annotations" => *field = json!("{}"),
                    "cmd" | "entrypoint" => *field = json!([]),
                    // That of an entry of `env`.
                    "value" => *field = json!(""),
                    _ => mask(field),
                }
            }
        }
        _ => {}
    }
}
