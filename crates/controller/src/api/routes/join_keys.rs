//! Making, listing and revoking join keys.

use axum::http::StatusCode;
use axum::{Extension, Json};
use jiff::{SignedDuration, Timestamp};
use selvedge_model::api::{
    DEFAULT_JOIN_KEY_DAYS, DEFAULT_JOIN_KEY_USES, IssuedJoinKey, JOIN_KEY_PREFIX, JoinKeyList,
    JoinKeyRequest, UserRole,
};
use selvedge_model::error::{Error as Refused, quoted, suggestion};
use selvedge_model::ids::namespace_of;
use selvedge_model::kinds::{TAG_KEY, distribution_token, owned_name};
use selvedge_model::values;
use selvedge_model::way::Entrances;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes, join};
use crate::api::app::Shared;
use crate::api::auth::users::Caller;
use crate::api::http::extract::{Body, Name, Query};
use crate::core::join_keys::JoinKey;
use crate::core::state::State;
use crate::core::{hash, random};

const MAX_OF_A_TENANT: usize = 100;
const MAX_USES: u32 = 100_000;
/// The files are read and stored again at every join.
const MAX_FILE_BYTES: usize = 64 << 10;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_join_keys, create_join_key)).routes(routes!(revoke_join_key))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TenantQuery {
    tenant: Option<String>,
}

/// The join keys of the tenants that the caller is an admin of, without their tokens.
#[utoipa::path(get, path = "/join-keys", tag = "agents", params(TenantQuery),
    responses((status = 200, body = JoinKeyList)))]
async fn list_join_keys(
    app: Shared,
    caller: Extension<Caller>,
    Query(query): Query<TenantQuery>,
) -> Answer<Json<JoinKeyList>> {
    let tenant = values::tenant(&query.tenant)?;
    app.read(move |_, state| {
        let keys =
            managed(state, &caller).filter(|it| query.tenant.is_none() || it.tenant == tenant);
        let join_keys = keys.map(|key| key.summary(state, Timestamp::now())).collect();
        Ok(Json(JoinKeyList { join_keys }))
    })
    .await
}

/// Makes a key with which many machines may join, each as a new edge. Its files are tried at once.
#[utoipa::path(post, path = "/join-keys", tag = "agents", request_body = JoinKeyRequest,
    responses((status = 201, body = IssuedJoinKey)))]
async fn create_join_key(
    app: Shared,
    Extension(caller): Extension<Caller>,
    Body(request): Body<JoinKeyRequest>,
) -> Answer<(StatusCode, Json<IssuedJoinKey>)> {
    let text = format!("{JOIN_KEY_PREFIX}{}", hex::encode(random::<32>()?));
    let mut key = requested(request, &caller, hash(&text))?;
    let written = app.write(move |state| {
        let wanted = key.expires_at;
        let end = caller.limit(state, Some(wanted))?.unwrap_or(wanted);
        // A login stands for its user, and an image must outlast it.
        let is_login =
            caller.token().and_then(|it| state.tokens.get(it)).is_none_or(|it| it.from_login);
        key.expires_at = if is_login { wanted } else { end };
        check_room(state, &key)?;
        let mut warnings = try_out(state.clone(), &key)?;
        if key.expires_at < wanted {
            warnings.push(format!("the key ends with the token that made it, at {end:.0}"));
        }
        state.join_keys.put(&key.full_name(), key.clone());
        Ok((key.summary(state, key.created_at), warnings))
    });
    let (summary, mut warnings) = written.await?.value;
    let entrances = Entrances { shared_ports: app.state().fleet.entrances(None), local: None };
    let invite = join::invite_with(&app, text, entrances);
    warnings.extend(join::out_of_reach(&invite.url, ""));
    Ok((StatusCode::CREATED, Json(IssuedJoinKey { token: invite.token(), summary, warnings })))
}

/// Stops further joins by this key. The nodes that have joined stay.
#[utoipa::path(delete, path = "/join-keys/{name}", tag = "agents",
    params(("name" = String, Path, description = "NAME, or NAME@TENANT"), TenantQuery),
    responses((status = 204)))]
async fn revoke_join_key(
    app: Shared,
    Extension(caller): Extension<Caller>,
    Name(name): Name,
    Query(query): Query<TenantQuery>,
) -> Answer<StatusCode> {
    let tenant = values::tenant(&query.tenant.clone().or(caller.rights.implied_tenant()))?;
    let name = if name.contains('@') { name } else { owned_name(&name, tenant.as_ref()) };
    app.write(move |state| {
        let keys =
            managed(state, &caller).filter(|it| query.tenant.is_none() || it.tenant == tenant);
        let names: Vec<_> = keys.map(JoinKey::full_name).collect();
        if !names.contains(&name) {
            let hint = suggestion(&name, names.iter().map(String::as_str));
            return Err(Refusal::not_found(format!(
                "there is no join key {}{hint}",
                quoted(&name)
            )));
        }
        state.join_keys.remove(&name);
        Ok(())
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

fn managed<'a>(state: &'a State, caller: &'a Caller) -> impl Iterator<Item = &'a JoinKey> {
    let keys = state.join_keys.values();
    keys.filter(|key| caller.rights.in_namespace(key.namespace()) == UserRole::Admin)
}

fn requested(request: JoinKeyRequest, caller: &Caller, key_hash: String) -> Answer<JoinKey> {
    let JoinKeyRequest { name, tenant, tags, uses, expires_in_seconds, files } = request;
    values::label("name", &name)?;
    let tenant = values::tenant(&tenant)?;
    if caller.rights.in_namespace(namespace_of(tenant.as_ref())) < UserRole::Admin {
        return Err(Refusal::forbidden(
            "a join key needs the role admin in its tenant; name one of yours with `--tenant`",
        ));
    }
    let uses = uses.unwrap_or(DEFAULT_JOIN_KEY_USES);
    let seconds = expires_in_seconds.unwrap_or(DEFAULT_JOIN_KEY_DAYS * 24 * 3600);
    if !(1..=MAX_USES).contains(&uses) {
        return Err(Refusal::invalid(format!("uses: give a number from 1 to {MAX_USES}")));
    } else if seconds == 0 {
        return Err(Refusal::invalid("expiresInSeconds: use 1 or more, or leave it out"));
    } else if files.iter().map(|it| it.name.len() + it.text.len()).sum::<usize>() > MAX_FILE_BYTES {
        let most = MAX_FILE_BYTES >> 10;
        return Err(Refusal::invalid(format!("files: a join key's may have {most} KiB in all")));
    }
    values::list("files", &files)?;
    let tags: Vec<_> =
        tags.iter().map(|it| distribution_token(it).unwrap_or(it).to_owned()).collect();
    if let Some(tag) = tags.iter().find(|it| it.trim().is_empty() || it.contains([':', '='])) {
        let message =
            format!("{} selects no Service; give what follows `{TAG_KEY}: `", quoted(tag));
        return Err(Refused::invalid("tags", message).into());
    }
    let created_at = Timestamp::now();
    Ok(JoinKey {
        name,
        tenant,
        key_hash,
        tags: values::tags(&tags)?,
        files,
        uses,
        used: 0,
        created_at,
        expires_at: created_at + SignedDuration::from_secs(seconds.into()),
        user: caller.user.clone(),
        token: caller.token().map(String::from),
        confined: !caller.is_admin(),
    })
}

fn check_room(state: &State, key: &JoinKey) -> Answer<()> {
    let name = key.full_name();
    let others = state.join_keys.values().filter(|it| it.tenant == key.tenant).count();
    if state.join_keys.get(&name).is_some() {
        Err(Refusal::conflict(format!(
            "the join key {name} exists; choose another name, or revoke that one first"
        )))
    } else if others >= MAX_OF_A_TENANT {
        let namespace = key.namespace();
        Err(Refusal::conflict(format!("{namespace} has {MAX_OF_A_TENANT} join keys; revoke some")))
    } else {
        Ok(())
    }
}

/// Two joins on a copy, so that files which cannot work, or work once, fail before an image is built.
fn try_out(mut copy: State, key: &JoinKey) -> Answer<Vec<String>> {
    let mut join = |name: &str| Ok::<_, Refusal>(key.declare(&mut copy, name, key.created_at)?.1);
    let names = [random::<4>()?, random::<4>()?].map(|id| format!("node-{}", hex::encode(id)));
    let report = join(&names[0])?;
    if key.uses > 1 {
        join(&names[1])?;
    }
    Ok(report.warnings.iter().map(|it| it.to_string().replace(&names[0], "{node}")).collect())
}
