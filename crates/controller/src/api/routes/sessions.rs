//! Logging in and out, and the caller's own password.

use axum::http::StatusCode;
use axum::{Extension, Json};
use jiff::Timestamp;
use selvedge_model::api::{EarlierLogin, IssuedToken, LoginRequest, PasswordChange, TokenPair};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::users::set_password;
use super::{Answer, Routes};
use crate::api::app::Shared;
use crate::api::auth::users::{Caller, Credential};
use crate::api::http::extract::{Body, Source};
use crate::core::Error;
use crate::core::accounts::tokens;
use crate::core::audit::Author;
use crate::core::state::State;
use crate::core::state::records::{Logout, Token, User, UserRole};
use crate::health::message::Message;

pub fn public_routes() -> Routes {
    Routes::new()
        .routes(routes!(log_in))
        .routes(routes!(log_in_for_token))
        .routes(routes!(refresh_session))
}

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_profile))
        .routes(routes!(log_out))
        .routes(routes!(replace_login))
        .routes(routes!(change_password))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct RefreshRequest {
    refresh_token: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Profile {
    sub: String,
    email: String,
    preferred_username: String,
    groups: Vec<UserRole>,
    password_change_required: bool,
}

/// Starts a session. 429 after too many failures.
#[utoipa::path(post, path = "/user/login", tag = "users", request_body = LoginRequest,
    responses((status = 200, body = TokenPair)))]
async fn log_in(
    app: Shared,
    source: Source,
    Body(login): Body<LoginRequest>,
) -> Answer<Json<TokenPair>> {
    let state = app.state();
    check_password(&app, state.users.get(&login.email).cloned(), &login, source).await?;
    Ok(Json(app.sessions.start(&state, &login.email)?))
}

/// Logs in for a token that lasts until a logout, a new password or its revocation.
#[utoipa::path(post, path = "/user/token", tag = "users", request_body = LoginRequest,
    responses((status = 201, body = IssuedToken)))]
async fn log_in_for_token(
    app: Shared,
    source: Source,
    author: Author,
    Body(login): Body<LoginRequest>,
) -> Answer<(StatusCode, Json<IssuedToken>)> {
    let stored = app.state().users.get(&login.email).cloned();
    let user = check_password(&app, stored, &login, source).await?;
    let author = author.login(&login.email, user.role == UserRole::Admin);
    let written = app.write(move |state| {
        confirm(state, &login.email, &user)?;
        let name = format!("login from {}", source.0);
        let token = Token::new(&name, &login.email, user.role, Timestamp::now());
        Ok(tokens::store(state, Token { from_login: true, ..token })?)
    });
    Ok((StatusCode::CREATED, Json(author.behind(written).await?.value)))
}

/// Gives a session new tokens.
#[utoipa::path(post, path = "/user/refresh", tag = "users", request_body = RefreshRequest,
    responses((status = 200, body = TokenPair)))]
async fn refresh_session(app: Shared, Body(body): Body<RefreshRequest>) -> Answer<Json<TokenPair>> {
    Ok(Json(app.sessions.refresh(&app.state(), &body.refresh_token.unwrap_or_default())?))
}

/// Who the caller is.
#[utoipa::path(get, path = "/user/profile", tag = "users", responses((status = 200, body = Profile)))]
async fn get_profile(Extension(Caller { user, rights, .. }): Extension<Caller>) -> Json<Profile> {
    Json(Profile {
        sub: user.clone(),
        email: user.clone(),
        preferred_username: user,
        groups: vec![rights.fleet],
        password_change_required: false,
    })
}

/// Ends the caller's login. A token that an admin made is left as it is.
#[utoipa::path(post, path = "/user/logout", tag = "users", responses((status = 204)))]
async fn log_out(app: Shared, Extension(caller): Extension<Caller>) -> Answer<StatusCode> {
    let now = Timestamp::now();
    let keep_until = now.checked_add(app.sessions.longest_lifetime()).unwrap_or(Timestamp::MAX);
    app.write(move |state| {
        match caller.credential {
            Credential::Session(session) => {
                state.logouts.retain(|_, logout| logout.keep_until > now);
                state.logouts.put(&session, Logout { keep_until, user: caller.user });
            }
            Credential::Token(hash) => tokens::log_out(state, &hash),
        }
        Ok(())
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Says that the caller's login takes the place of an earlier one on the same machine. That one ends
/// with it, or once its certificates for `connect` have.
#[utoipa::path(post, path = "/user/replace-login", tag = "users", request_body = EarlierLogin,
    responses((status = 204)))]
async fn replace_login(
    app: Shared,
    Extension(caller): Extension<Caller>,
    Body(earlier): Body<EarlierLogin>,
) -> Answer<StatusCode> {
    let end =
        Timestamp::now().checked_add(app.person_certificate_lifetime).unwrap_or(Timestamp::MAX);
    app.write(move |state| {
        tokens::replace_login(
            state,
            &crate::core::hash(&earlier.token),
            caller.token().unwrap_or_default(),
            end,
        );
        Ok(())
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Replaces the caller's own password, which ends all of that user's logins.
#[utoipa::path(post, path = "/user/change-password", tag = "users", request_body = PasswordChange,
    responses((status = 204)))]
async fn change_password(
    app: Shared,
    source: Source,
    Extension(caller): Extension<Caller>,
    Body(change): Body<PasswordChange>,
) -> Answer<StatusCode> {
    let login = LoginRequest { email: caller.user, password: change.current_password };
    let stored = app.state().users.get(&login.email).cloned();
    let user = check_password(&app, stored, &login, source).await?;
    let hash = app.passwords.accept("newPassword", change.new_password).await?;
    app.write(move |state| {
        confirm(state, &login.email, &user)?;
        set_password(state, &login.email, hash)
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Fails if the password was replaced while it was being checked.
fn confirm(state: &State, name: &str, checked: &User) -> Answer<()> {
    let user = state.users.get(name).filter(|user| user.password_hash == checked.password_hash);
    user.map(drop).ok_or(Error::WrongLogin.into())
}

/// Every replica counts a failure.
async fn check_password(
    app: &Shared,
    stored: Option<User>,
    login: &LoginRequest,
    source: Source,
) -> Answer<User> {
    let (peers, stored) = (app.peers.clone(), stored.filter(|user| user.provider.is_none()));
    Ok(app
        .passwords
        .check(stored, login, source.0, move |it| peers.tell(Message::FailedLogin(it)))
        .await?)
}
