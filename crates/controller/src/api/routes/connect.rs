//! What the caller may do, and the certificate or the gateway's session with which it does so.

use std::collections::BTreeSet;
use std::net::IpAddr;

use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use jiff::Timestamp;
use selvedge_model::api::{Admission, ConnectRequest, Visit, VisitRequest, Whoami};
use selvedge_model::error::quoted;
use selvedge_model::ids::Address;
use selvedge_model::kind::Object;
use selvedge_model::kinds::{Grant, GrantSpec};
use selvedge_model::tenancy::is_dns_label;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes};
use crate::api::app::Shared;
use crate::api::auth::bearer;
use crate::api::auth::users::{Caller, Credential, identify};
use crate::api::http::extract::{Body, Source};
use crate::core::accounts::admission::admit;
use crate::core::accounts::subject::Subject;
use crate::core::accounts::visits::Destination;

const MAX_LISTED_SERVICES: usize = 1000;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_rights)).routes(routes!(connect)).routes(routes!(visit))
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
            shared_ports: fleet.entrances(None),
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
    let is_subject =
        Subject::referred_to(&app.state().fleet, &caller.rights, &request.service).is_some();
    if !is_subject && ![name].into_iter().chain(tenant).all(is_dns_label) {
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
    record_refusal(&app, &caller.user, from, address, admitted.as_ref().err()).await;
    admitted.map(Json)
}

/// A session for one host and tenant at a gateway whose rules have `login`. It ends with the caller's
/// login, and after 12 hours at the latest.
#[utoipa::path(post, path = "/visit", tag = "users", request_body = VisitRequest,
    responses((status = 200, body = Visit)))]
async fn visit(
    app: Shared,
    Source(from): Source,
    headers: HeaderMap,
    Body(request): Body<VisitRequest>,
) -> Answer<Json<Visit>> {
    let state = app.state();
    // Again, in the state that dates the session: a login that ends later then voids it.
    let caller = identify(&app.sessions, &state, bearer(&headers).unwrap_or_default())?;
    let destination = Destination::of(&state, request)?;
    let (Credential::Session(login) | Credential::Token(login)) = &caller.credential;
    let admitted =
        destination.admit(&state, &caller.user, login, Timestamp::now()).map_err(Refusal::from);
    if let Some(address) = destination.service {
        record_refusal(&app, &caller.user, from, address, admitted.as_ref().err()).await;
    }
    admitted.map(Json)
}

async fn record_refusal(
    app: &Shared,
    user: &str,
    from: IpAddr,
    service: Address,
    refusal: Option<&Refusal>,
) {
    if refusal.is_some_and(|refusal| refusal.status() == StatusCode::FORBIDDEN)
        && let Err(error) =
            app.connections.refusal(&app.state().fleet, user, from.to_string(), service).await
    {
        tracing::warn!(user, "a refusal goes unrecorded: {error}");
    }
}
