//! Adding, changing and deleting users.

use axum::Json;
use axum::http::StatusCode;
use selvedge_model::api::{NewUser, UserChange, UserList, UserSummary};
use selvedge_model::kind::Object;
use selvedge_model::kinds::Grant;
use selvedge_model::values;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes};
use crate::api::app::Shared;
use crate::api::http::extract::{Body, Name};
use crate::core::accounts::{bootstrap, tokens};
use crate::core::state::State;
use crate::core::state::records::{User, UserRole};

const MAX_USERS: usize = 100_000;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_users, create_user)).routes(routes!(patch_user, delete_user))
}

/// Every user.
#[utoipa::path(get, path = "/users", tag = "users", responses((status = 200, body = UserList)))]
async fn list_users(app: Shared) -> Json<UserList> {
    let summary = |(name, user): (&str, &User)| UserSummary {
        name: name.into(),
        role: user.role,
        sso: user.provider.as_ref().map(|it| it.sign_in.clone()),
    };
    Json(UserList { users: app.state().users.iter().map(summary).collect() })
}

/// Adds a user.
#[utoipa::path(post, path = "/users", tag = "users", request_body = NewUser,
    responses((status = 201, body = UserSummary)))]
async fn create_user(
    app: Shared,
    Body(NewUser { name, role, password }): Body<NewUser>,
) -> Answer<(StatusCode, Json<UserSummary>)> {
    values::user_name("name", &name)?;
    let password_hash = app.passwords.accept("password", password).await?;
    let written = app.write(move |state| {
        add_user(state, &name, User { role, password_hash, provider: None })?;
        Ok(UserSummary { name, role, sso: None })
    });
    Ok((StatusCode::CREATED, Json(written.await?.value)))
}

/// Changes a user's role or password. A new password ends the user's logins.
#[utoipa::path(patch, path = "/users/{name}", tag = "users", params(("name" = String, Path)),
    request_body = UserChange, responses((status = 204)))]
async fn patch_user(
    app: Shared,
    Name(name): Name,
    Body(change): Body<UserChange>,
) -> Answer<StatusCode> {
    let hash = match change.password {
        Some(password) => Some(app.passwords.accept("password", password).await?),
        None => None,
    };
    app.write(move |state| {
        let user = find(state, &name)?;
        if user.provider.is_some() {
            return Err(Refusal::conflict(format!(
                "{name:?} signs in at the identity provider, and so has no password here, and no role but those of Grants"
            )));
        }
        if let Some(role) = change.role.filter(|role| *role != user.role) {
            if role != UserRole::Admin {
                protect_first_admin(state, &name)?;
            }
            state.users.put(&name, User { role, ..user });
        }
        hash.map_or(Ok(()), |hash| set_password(state, &name, hash))
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Deletes a user, with all of that user's logins and tokens, and takes the name out of every Grant.
#[utoipa::path(delete, path = "/users/{name}", tag = "users", params(("name" = String, Path)),
    responses((status = 204)))]
async fn delete_user(app: Shared, Name(name): Name) -> Answer<StatusCode> {
    app.write(move |state| {
        find(state, &name)?;
        protect_first_admin(state, &name)?;
        state.users.remove(&name);
        state.tokens.retain(|_, token| token.user != name);
        // Otherwise they would go to whoever is given this name next.
        let named = state.fleet.grants_of(&name, &Default::default()).into_iter().map(Object::key);
        let (named, own): (Vec<_>, _) = (named.collect(), name.to_ascii_lowercase());
        let strike = |grant: &mut Grant| grant.terms.users.retain(|user| *user != own);
        Ok(state.change(false, |draft| named.iter().try_for_each(|key| draft.edit(key, strike)))?)
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

pub fn add_user(state: &mut State, name: &str, user: User) -> Answer<()> {
    if let Some((taken, _)) = state.users.iter().find(|(old, _)| old.eq_ignore_ascii_case(name)) {
        return Err(Refusal::conflict(format!("the user {taken:?} exists")));
    } else if state.users.count() >= MAX_USERS {
        return Err(Refusal::conflict(format!("there are {MAX_USERS} users; delete some")));
    }
    state.users.put(name, user);
    Ok(())
}

pub fn set_password(state: &mut State, name: &str, password_hash: String) -> Answer<()> {
    let user = User { password_hash, ..find(state, name)? };
    state.users.put(name, user);
    tokens::end_logins(state, name);
    if bootstrap::first_admin(state).as_deref() == Some(name) {
        bootstrap::forget_password(state);
    }
    Ok(())
}

fn find(state: &State, name: &str) -> Answer<User> {
    state.users.get(name).cloned().ok_or_else(|| Refusal::no_such("user", name))
}

fn protect_first_admin(state: &State, name: &str) -> Answer<()> {
    if bootstrap::first_admin(state).as_deref() == Some(name) {
        return Err(Refusal::conflict(format!(
            "{name:?} is the first admin, who owns admin.yaml, and cannot be deleted or demoted"
        )));
    }
    Ok(())
}
