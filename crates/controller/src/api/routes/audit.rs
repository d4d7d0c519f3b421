//! Reading the record of changes.

use axum::{Extension, Json};
use selvedge_model::api::{AuditEntry, AuditTrail};
use selvedge_model::kinds::Kind;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{Answer, Routes};
use crate::api::app::Shared;
use crate::api::auth::users::Caller;
use crate::api::http::extract::Query;
use crate::core::audit::newest_first;

const DEFAULT_LIMIT: usize = 100;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_changes))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct AuditQuery {
    /// 100 if absent.
    limit: Option<usize>,
    /// Only this user's changes.
    user: Option<String>,
    /// Only changes that name this object, as `KIND/NAME` or `NAME`, or too many to name.
    object: Option<String>,
}

/// The latest changes, with who made each. Only an admin of the fleet sees those of users, tokens and certificates.
#[utoipa::path(get, path = "/audit", tag = "users", params(AuditQuery),
    responses((status = 200, body = AuditTrail)))]
async fn list_changes(
    app: Shared,
    caller: Extension<Caller>,
    Query(query): Query<AuditQuery>,
) -> Answer<Json<AuditTrail>> {
    app.read(move |_, state| {
        let seen =
            newest_first(state).into_iter().filter_map(|it| it.seen_with(&caller.rights, state));
        let found = seen.filter(|entry| query.selects(entry));
        let entries = found.take(query.limit.unwrap_or(DEFAULT_LIMIT)).collect();
        Ok(Json(AuditTrail { entries }))
    })
    .await
}

impl AuditQuery {
    fn selects(&self, entry: &AuditEntry) -> bool {
        let names = |wanted: &str, line: &str| {
            let object = line.rsplit_once(' ').map_or(line, |(object, _verb)| object);
            let Some((kind, name)) = object.split_once('/') else {
                return object.eq_ignore_ascii_case(wanted);
            };
            let bare = name.split(if kind == Kind::Service.as_str() { '.' } else { '@' }).next();
            let has_name = |typed: &str| {
                [Some(name), bare].iter().flatten().any(|it| it.eq_ignore_ascii_case(typed))
            };
            let nicknames = Kind::of_word(kind).map_or(&[][..], |it| it.about().nicknames);
            let has_kind = |typed: &str| {
                nicknames.iter().chain([&kind]).any(|it| it.eq_ignore_ascii_case(typed))
            };
            has_name(wanted)
                || wanted
                    .split_once('/')
                    .is_some_and(|(kind, name)| has_kind(kind) && has_name(name))
        };
        // An entry that leaves objects unnamed may be the one that changed it.
        let wanted = self.object.as_deref().filter(|_| entry.more == 0);
        (self.user.is_none() || self.user == entry.actor.user)
            && wanted.is_none_or(|wanted| entry.objects.iter().any(|line| names(wanted, line)))
    }
}
