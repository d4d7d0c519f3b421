//! Logging in and out, and lasting tokens.

use axum::http::StatusCode;
use axum::{Extension, Json};
use jiff::Timestamp;
use selvedge_model::api::{IssuedToken, LoginRequest, TokenPair, TokenRequest};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes};
use crate::app::Shared;
use crate::auth::hash;
use crate::auth::users::{Caller, mint_token};
use crate::http::extract::{Body, Name};
use crate::state::records::{Logout, UserRole};

const MAX_TOKENS: usize = 10_000;
const MAX_TOKEN_NAME: usize = 256;

pub fn public_routes() -> Routes {
    Routes::new().routes(routes!(log_in)).routes(routes!(refresh_session))
}

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_profile))
        .routes(routes!(log_out))
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(delete_token))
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

#[derive(Serialize, ToSchema)]
struct Tokens {
    tokens: Vec<TokenSummary>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct TokenSummary {
    id: String,
    name: String,
    user: String,
    role: UserRole,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
}

/// Starts a session.
#[utoipa::path(post, path = "/user/login", tag = "users", request_body = LoginRequest,
    responses((status = 200, body = TokenPair)))]
async fn log_in(app: Shared, Body(login): Body<LoginRequest>) -> Answer<Json<TokenPair>> {
    app.sessions.login(&app.state(), login).await.map(Json)
}

/// Gives a session new tokens.
#[utoipa::path(post, path = "/user/refresh", tag = "users", request_body = RefreshRequest,
    responses((status = 200, body = TokenPair)))]
async fn refresh_session(app: Shared, Body(body): Body<RefreshRequest>) -> Answer<Json<TokenPair>> {
    app.sessions.refresh(&app.state(), &body.refresh_token.unwrap_or_default()).map(Json)
}

/// Who the caller is.
#[utoipa::path(get, path = "/user/profile", tag = "users", responses((status = 200, body = Profile)))]
async fn get_profile(Extension(Caller { user, .. }): Extension<Caller>) -> Json<Profile> {
    Json(Profile {
        sub: user.clone(),
        email: user.clone(),
        preferred_username: user,
        groups: vec![UserRole::Admin],
        password_change_required: false,
    })
}

/// Ends the caller's session, with all of its tokens. A lasting token is left as it is.
#[utoipa::path(post, path = "/user/logout", tag = "users", responses((status = 204)))]
async fn log_out(app: Shared, Extension(caller): Extension<Caller>) -> Answer<StatusCode> {
    if let Some(session) = caller.session {
        let now = Timestamp::now();
        let keep_until = now.checked_add(app.sessions.longest_lifetime()).unwrap_or(Timestamp::MAX);
        app.write(move |state| {
            state.logouts.retain(|_, logout| logout.keep_until > now);
            state.logouts.put(&session, Logout { keep_until });
            Ok(())
        })
        .await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

/// The lasting tokens, without their text.
#[utoipa::path(get, path = "/tokens", tag = "users", responses((status = 200, body = Tokens)))]
async fn list_tokens(app: Shared) -> Json<Tokens> {
    let state = app.state();
    let tokens = state.tokens.iter().map(|(hash, token)| TokenSummary {
        id: id_of(hash),
        name: token.name.clone(),
        user: token.user.clone(),
        role: token.role,
        created_at: token.created_at,
    });
    Json(Tokens { tokens: tokens.collect() })
}

/// Makes a token that lasts until it is deleted. Its text is shown this once.
#[utoipa::path(post, path = "/tokens", tag = "users", request_body = TokenRequest,
    responses((status = 201, body = IssuedToken)))]
async fn create_token(
    app: Shared,
    Extension(caller): Extension<Caller>,
    Body(request): Body<TokenRequest>,
) -> Answer<(StatusCode, Json<IssuedToken>)> {
    if request.role.as_ref().is_some_and(|role| role != "admin") {
        return Err(Refusal::invalid("role: the only role is admin"));
    }
    if request.name.len() > MAX_TOKEN_NAME {
        return Err(Refusal::invalid(format!("name: is longer than {MAX_TOKEN_NAME} bytes")));
    }
    let written = app.write(move |state| {
        if state.tokens.count() >= MAX_TOKENS {
            return Err(Refusal::conflict(format!("there are {MAX_TOKENS} tokens; delete some")));
        }
        mint_token(state, &request.name, &caller.user)
    });
    let token = written.await?.value;
    Ok((StatusCode::CREATED, Json(IssuedToken { id: id_of(&hash(&token)), token })))
}

/// Revokes a lasting token.
#[utoipa::path(delete, path = "/tokens/{id}", tag = "users", params(("id" = String, Path)),
    responses((status = 204)))]
async fn delete_token(app: Shared, Name(id): Name) -> Answer<StatusCode> {
    app.write(move |state| {
        let count = state.tokens.count();
        state.tokens.retain(|hash, _| id_of(hash) != id);
        if state.tokens.count() < count { Ok(()) } else { Err(Refusal::no_such("token", &id)) }
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

fn id_of(hash: &str) -> String {
    hash.chars().take(16).collect()
}
