//! The least role that may call each route. One that is not named here is for the fleet's admins.

use axum::http::Method;
use selvedge_model::api::UserRole;
use selvedge_model::kinds::Kind;

/// They concern only the caller.
const OWN: &[&str] = &[
    "GET /user/profile",
    "GET /user/rights",
    "POST /connect",
    "POST /user/change-password",
    "POST /user/logout",
    "POST /user/replace-login",
    "POST /visit",
];
/// The method alone would not do: some answers to GET hold keys, and one mints a key.
const FLEET_VIEWERS: &[&str] = &[
    "GET /application/system",
    "GET /application/system/{name}",
    "GET /authorities",
    "GET /certificates",
    "GET /certificates/ca",
    "GET /certificates/ca/{name}",
    "GET /certificates/expiring",
    "GET /metrics",
    "GET /microservices/system",
    "GET /microservices/system/{uuid}",
    "GET /microservices/system/{uuid}/config",
    "GET /network-topology/summary",
    "GET /network-topology/{layer}/connections",
    "GET /network-topology/{layer}/nodes",
    "GET /network-topology/{layer}/nodes/{id}",
    "GET /network-topology/{layer}/nodes/{id}/connections",
    "GET /network-topology/{layer}/overview",
    "GET /network-topology/{layer}/subgraph",
    "GET /router",
];
/// The handlers of these and the next confine themselves to the caller's tenants. A viewer's
/// `/apply` and `/delete` must be dry runs.
const ANY_VIEWERS: &[&str] = &[
    "GET /audit",
    "GET /capabilities/applicationTemplates",
    "GET /connections",
    "GET /export",
    "GET /flow",
    "GET /flow/{id}",
    "GET /map",
    "GET /problems",
    "GET /routes",
    "GET /volumeMounts/{name}/link",
    "POST /apply",
    "POST /delete",
    "POST /trace",
];
const ANY_ADMINS: &[&str] = &[
    "DELETE /join-keys/{name}",
    "DELETE /volumeMounts/{name}/link",
    "GET /iofog/{agent}/provisioning-key",
    "GET /join-keys",
    "PATCH /flow/{id}",
    "PATCH /microservices/{uuid}/rebuild",
    "PATCH /microservices/{uuid}/start",
    "PATCH /microservices/{uuid}/stop",
    "POST /iofog/{agent}/revoke",
    "POST /join-keys",
    "POST /operations",
    "POST /rollout",
    "POST /volumeMounts/{name}/link",
];

#[derive(Clone, Copy)]
pub struct Need {
    pub role: UserRole,
    /// Whether that role in one tenant will do.
    pub in_tenant: bool,
}

/// `route` is a pattern, as the OpenAPI document has it.
pub fn need(method: &Method, route: &str) -> Need {
    let method = if method == Method::HEAD { &Method::GET } else { method };
    let call = format!("{method} {route}");
    let lists = [
        (OWN, UserRole::Member, false),
        (FLEET_VIEWERS, UserRole::Viewer, false),
        (ANY_VIEWERS, UserRole::Viewer, true),
        (ANY_ADMINS, UserRole::Admin, true),
    ];
    let listed = lists.into_iter().find(|(calls, ..)| calls.contains(&call.as_str()));
    let listed = listed.map(|(_, role, in_tenant)| Need { role, in_tenant });
    listed
        .or_else(|| of_objects(method, route))
        .unwrap_or(Need { role: UserRole::Admin, in_tenant: false })
}

/// Whether a viewer sees all that its documents say.
pub fn is_plain(kind: Kind) -> bool {
    matches!(kind, Kind::Agent | Kind::Service | Kind::Tenant | Kind::Cluster | Kind::Grant)
}

/// The routes that every kind has. They show a viewer only the fields that the kind allows.
fn of_objects(method: &Method, route: &str) -> Option<Need> {
    let (base, is_one) = match route.rsplit_once("/{") {
        Some((base, name)) if !name.contains('/') => (base, true),
        _ => (route, false),
    };
    let base = base.strip_suffix("/yaml").unwrap_or(base);
    let has_route = |kind: &&Kind| {
        kind.objects().is_some() && [kind.about().routes.0, kind.about().routes.1].contains(&base)
    };
    let kind = *Kind::ALL.iter().find(has_route)?;
    let only_looks = method == Method::GET && !(is_one && kind == Kind::Secret);
    Some(Need {
        role: if only_looks { UserRole::Viewer } else { UserRole::Admin },
        in_tenant: match kind {
            Kind::Cluster | Kind::CatalogItem => false,
            Kind::Tenant => only_looks,
            _ => true,
        },
    })
}
