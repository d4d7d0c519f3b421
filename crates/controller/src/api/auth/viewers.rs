//! What a viewer may call and see. A route that is not named here is for admins.

use axum::http::Method;
use selvedge_model::kinds::Kind;

/// With GET. The method alone would not do: some answers to it hold keys, and one mints a key.
const VIEWER_ROUTES: &[&str] = &[
    "/application/system",
    "/application/system/{name}",
    "/authorities",
    "/certificates",
    "/certificates/ca",
    "/certificates/ca/{name}",
    "/certificates/expiring",
    "/export",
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
    "/router",
    "/user/profile",
    "/volumeMounts/{name}/link",
];
/// With POST. They concern only the caller's own login.
const OWN_ROUTES: &[&str] = &["/user/change-password", "/user/logout"];

/// `route` is a pattern, as the OpenAPI document has it.
pub fn may_call(method: &Method, route: &str) -> bool {
    match *method {
        Method::GET | Method::HEAD => VIEWER_ROUTES.contains(&route) || shows_objects(route),
        Method::POST => OWN_ROUTES.contains(&route),
        _ => false,
    }
}

pub fn may_export(kind: Kind) -> bool {
    matches!(kind, Kind::Agent | Kind::Service | Kind::Tenant | Kind::Cluster)
}

/// These routes show a viewer only the fields that the kind allows.
fn shows_objects(route: &str) -> bool {
    Kind::ALL.iter().filter(|kind| kind.objects().is_some()).any(|kind| {
        let (one, all, _) = kind.about().routes;
        let is_one =
            route.rsplit_once("/{").is_some_and(|(base, name)| base == one && !name.contains('/'));
        route == all || (is_one && *kind != Kind::Secret)
    })
}
