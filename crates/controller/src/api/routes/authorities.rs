//! Rolling an authority over to a new root, and retiring the old one.

use std::collections::BTreeSet;

use axum::Json;
use jiff::Timestamp;
use selvedge_model::api::{
    AuthorityList, AuthorityStatus, PreviousRoot, RetireRequest, RollRequest,
};
use selvedge_model::node_plan::PlanVersion;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes};
use crate::api::app::Shared;
use crate::api::http::extract::{Body, Name};
use crate::core::pki::api_tls::Root;
use crate::core::pki::issuing::imported;
use crate::core::pki::rollover::end_of;
use crate::core::state::State;
use crate::core::state::records::{Flag, Leaf};
use crate::health::presence::Presence;
use selvedge_model::kinds::{CERTIFICATE_FILE, KEY_FILE};

const MAX_LISTED: usize = 100;
const MAX_NAMED_IN_REFUSAL: usize = 10;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_authority_states))
        .routes(routes!(roll_authority))
        .routes(routes!(retire_previous_root))
}

/// Every authority, the API's own included, with the state of its rollover.
#[utoipa::path(get, path = "/authorities", tag = "secrets", responses((status = 200, body = AuthorityList)))]
async fn list_authority_states(app: Shared) -> Answer<Json<AuthorityList>> {
    app.read(|app, state| {
        let all = state.authorities.iter().map(|(name, _)| status(state, &app.presence, name));
        Ok(Json(AuthorityList { authorities: all.collect::<Answer<_>>()? }))
    })
    .await
}

/// Starts a rollover: a new root signs from now on, and both are trusted. 409 during another.
#[utoipa::path(post, path = "/authorities/{name}/roll", tag = "secrets", params(("name" = String, Path)),
    request_body = RollRequest, responses((status = 200, body = AuthorityStatus)))]
async fn roll_authority(
    app: Shared,
    Name(name): Name,
    Body(request): Body<RollRequest>,
) -> Answer<Json<AuthorityStatus>> {
    let data = match (request.certificate, request.key) {
        (Some(root), Some(key)) => {
            Some([(CERTIFICATE_FILE.into(), root), (KEY_FILE.into(), key.0)].into())
        }
        (None, None) => None,
        _ => return Err(Refusal::invalid("give both certificate and key, or neither")),
    };
    let presence = app.presence.clone();
    let written = app.write(move |state| {
        let now = Timestamp::now();
        let supplied = data.map(|data| imported(&data, now)).transpose()?;
        state.roll_authority(&name, supplied, now)?;
        status(state, &presence, &name)
    });
    let status = written.await?.value;
    app.renewal_wanted.notify_one();
    Ok(Json(status))
}

/// Ends a rollover: the previous root is trusted no more. 409, unless forced, while a node may
/// still rest on it.
#[utoipa::path(post, path = "/authorities/{name}/retire", tag = "secrets", params(("name" = String, Path)),
    request_body = RetireRequest, responses((status = 200, body = AuthorityStatus)))]
async fn retire_previous_root(
    app: Shared,
    Name(name): Name,
    Body(RetireRequest { force }): Body<RetireRequest>,
) -> Answer<Json<AuthorityStatus>> {
    let presence = app.presence.clone();
    let written = app.write(move |state| {
        let previous = status(state, &presence, &name)?.previous;
        if let Some(previous) = previous.filter(|old| old.waiting_count > 0 && !force) {
            return Err(too_early(&name, previous));
        }
        state.retire_previous_root(&name)?;
        status(state, &presence, &name)
    });
    let status = written.await?.value;
    app.renewal_wanted.notify_one();
    Ok(Json(status))
}

fn too_early(
    name: &str,
    PreviousRoot { mut waiting_for, waiting_count, .. }: PreviousRoot,
) -> Refusal {
    waiting_for.truncate(MAX_NAMED_IN_REFUSAL);
    if waiting_count > waiting_for.len() {
        waiting_for.push(format!("and {} more", waiting_count - waiting_for.len()));
    }
    Refusal::conflict(format!(
        "these may still rest on the previous root of {name}: {}\nWait for them, or force it: a \
         node that has not moved is then refused until it reaches the controller again",
        waiting_for.join(", ")
    ))
}

fn status(state: &State, presence: &Presence, name: &str) -> Answer<AuthorityStatus> {
    let authority =
        state.authorities.get(name).ok_or_else(|| Refusal::no_such("authority", name))?;
    let fingerprint =
        |pem: &str| Root::new(pem).map(|root| root.fingerprint).map_err(Refusal::internal);
    let previous = authority.previous().map(|old| {
        let waiting = waiting_for(state, presence, name);
        Ok::<_, Refusal>(PreviousRoot {
            fingerprint: fingerprint(&old.certificate)?,
            valid_to: end_of(&old.certificate),
            replaced_at: authority.created_at,
            retires_at: old.retires_at.unwrap_or_default(),
            waiting_count: waiting.len(),
            waiting_for: waiting.into_iter().take(MAX_LISTED).map(String::from).collect(),
        })
    });
    Ok(AuthorityStatus {
        name: name.into(),
        fingerprint: fingerprint(&authority.certificate)?,
        valid_to: authority.expires_at(),
        imported: authority.imported,
        rolls_at: authority.rolls_at(name),
        previous: previous.transpose()?,
    })
}

/// The nodes, and users' certificates, that are not known to have moved to the current root.
fn waiting_for<'a>(state: &'a State, presence: &Presence, authority: &str) -> BTreeSet<&'a str> {
    let leaves =
        state.leaves.iter().map(|(_, leaf)| leaf).filter(|leaf| leaf.authority == authority);
    let nodes =
        leaves.filter(|leaf| !(state.has_moved(leaf) && is_delivered(state, presence, leaf)));
    let orders = state.orders.iter().filter(|(name, order)| {
        order.authority.as_deref() == Some(authority) && state.has_stale_roots(name)
    });
    nodes.map(|leaf| state.fleet.name_of(&leaf.node)).chain(orders.map(|(name, _)| name)).collect()
}

fn is_delivered(state: &State, presence: &Presence, leaf: &Leaf) -> bool {
    let Some(moved) = &leaf.moved else { return true };
    let enrolment = state.enrolment(&leaf.node);
    // No machine holds its keys, and the next one to join is given the newest.
    if enrolment.public_key.is_none() {
        return true;
    }
    match presence.seen(&leaf.node).status {
        Some(status) => {
            let needed = PlanVersion { epoch: state.version.epoch, revision: moved.revision };
            // An error may be that the plan is not on disk.
            status.applied >= Some(needed) && status.error.is_none() && !status.unsaved
        }
        // ioFog's agent reports no plan, and acknowledges changes.
        None => (state.stamps.get(leaf.node.as_str()))
            .is_some_and(|stamp| !stamp.changed_after(Flag::Certificates, enrolment.acknowledged)),
    }
}
