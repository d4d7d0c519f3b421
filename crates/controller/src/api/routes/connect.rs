//! What the caller may do, and the certificate with which `selvedge connect` does it.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use axum::{Extension, Json};
use jiff::Timestamp;
use selvedge_model::api::{Admission, ConnectRequest, Whoami};
use selvedge_model::error::quoted;
use selvedge_model::ids::Address;
use selvedge_model::kind::Object;
use selvedge_model::kinds::{Grant, GrantSpec};
use selvedge_model::tenancy::is_dns_label;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes};
use crate::api::app::Shared;
use crate::api::auth::users::Caller;
use crate::api::http::extract::{Body, Source};
use crate::core::accounts::admission::admit;

const MAX_LISTED_SERVICES: usize = 1000;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_rights)).routes(routes!(connect))
}

/// The caller's roles and Grants, and the Services that it may connect to.
#[utoipa::path(get, path = "/user/rights", tag = "users", responses((status = 200, body = Whoami)))]
async fn get_rights(app: Shared, Extension(caller): Extension<Caller>) -> Answer<Json<Whoami>> {
    app.read(move |_, state| {
        let (fleet, rights, user) = (&state.fleet, &caller.rights, state.users.get(&caller.user));
        let grants = state.grants_in_force(&caller.user, Timestamp::now());
        let leading = grants.iter().filter(|_| rights.may_connect && !rights.is_admin());
        let covered = leading.flat_map(|grant| {
            fleet.services_in_reach(grant).into_iter().filter(|it| grant.covers(it))
        });
        let services: BTreeSet<_> = covered.map(|it| it.address()).collect();
        let without_others =
            |it: &&Grant| GrantSpec { users: Vec::new(), groups: Vec::new(), ..it.spec(fleet) };
        Ok(Json(Whoami {
            role: rights.fleet,
            tenants: rights.tenants.iter().map(|(name, role)| (name.to_string(), *role)).collect(),
            groups: user.map(|it| it.groups().clone()).unwrap_or_default(),
            grants: grants.iter().map(without_others).collect(),
            services: services.into_iter().take(MAX_LISTED_SERVICES).collect(),
            until: caller.limit(state, user.and_then(|it| it.until()))?,
            user: caller.user,
        }))
    })
    .await
}

/// A short-lived certificate for links to the hubs, if the caller may connect to the Service. It
/// takes a lasting token, with which it ends.
#[utoipa::path(post, path = "/connect", tag = "users", request_body = ConnectRequest,
    responses((status = 200, body = Admission)))]
async fn connect(
    app: Shared,
    Source(from): Source,
    Extension(caller): Extension<Caller>,
    Body(request): Body<ConnectRequest>,
) -> Answer<Json<Admission>> {
    let address = Address::from(request.service.as_str());
    let (name, tenant) = address.service_parts();
    if ![name].into_iter().chain(tenant).all(is_dns_label) {
        return Err(Refusal::invalid(format!(
            "{} is not a Service's name; write NAME.TENANT, as in ssh.acme, or NAME if it has no tenant",
            quoted(&request.service)
        )));
    }
    let session =
        || Refusal::forbidden("a session cannot connect; get a token with `selvedge login`");
    let login = caller.token().ok_or_else(session)?.to_owned();
    let admitted = app.read(move |app, state| {
        Ok(admit(state, &login, &request, app.person_certificate_lifetime, Timestamp::now())?)
    });
    let admitted = admitted.await;
    if admitted.as_ref().is_err_and(|refusal| refusal.status() == StatusCode::FORBIDDEN)
        && let Err(error) = app
            .connections
            .refusal(&app.state().fleet, &caller.user, from.to_string(), address)
            .await
    {
        tracing::warn!(user = caller.user, "a refusal goes unrecorded: {error}");
    }
    admitted.map(Json)
}
