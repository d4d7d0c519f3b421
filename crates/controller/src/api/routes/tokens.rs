//! Making, listing and revoking lasting tokens.

use axum::http::StatusCode;
use axum::{Extension, Json};
use jiff::{SignedDuration, Timestamp};
use selvedge_model::api::{IssuedToken, TokenList, TokenRequest, TokenSummary};
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes};
use crate::api::app::Shared;
use crate::api::auth::users::Caller;
use crate::api::http::extract::{Body, Name};
use crate::core::accounts::tokens::{self, id_of};
use crate::core::state::records::{Token, UserRole};

const MAX_TOKENS: usize = 10_000;
const MAX_TOKEN_NAME: usize = 256;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_tokens, create_token)).routes(routes!(delete_token))
}

/// The lasting tokens, oldest first, without their text.
#[utoipa::path(get, path = "/tokens", tag = "users", responses((status = 200, body = TokenList)))]
async fn list_tokens(app: Shared) -> Json<TokenList> {
    let (state, now) = (app.state(), Timestamp::now());
    let current = state.tokens.iter().filter(|(_, token)| token.is_current(now));
    let summaries = current.map(|(hash, token)| {
        let Token { name, user, created_at, expires_at, .. } = token.clone();
        let role = state.rights(&user, Some(token), now).map_or(UserRole::Member, |it| it.fleet);
        TokenSummary { id: id_of(hash), name, user, role, created_at, expires_at }
    });
    let mut tokens: Vec<_> = summaries.collect();
    tokens.sort_by_key(|token| token.created_at);
    Json(TokenList { tokens })
}

/// Makes a token that belongs to the caller. It never outlasts the token that asks, and is revoked with it.
#[utoipa::path(post, path = "/tokens", tag = "users", request_body = TokenRequest,
    responses((status = 201, body = IssuedToken)))]
async fn create_token(
    app: Shared,
    Extension(caller): Extension<Caller>,
    Body(request): Body<TokenRequest>,
) -> Answer<(StatusCode, Json<IssuedToken>)> {
    if request.name.len() > MAX_TOKEN_NAME {
        return Err(Refusal::invalid(format!("name: is longer than {MAX_TOKEN_NAME} bytes")));
    }
    if request.role == UserRole::Member {
        return Err(Refusal::invalid(
            "role: use admin or viewer; for a script with Grants, add a member and log in as it",
        ));
    }
    if request.expires_in_seconds == Some(0) {
        return Err(Refusal::invalid("expiresInSeconds: use 1 or more, or leave it out"));
    }
    let now = Timestamp::now();
    let lifetime =
        request.expires_in_seconds.map(|seconds| SignedDuration::from_secs(seconds.into()));
    let written = app.write(move |state| {
        let token = Token {
            expires_at: caller.limit(state, lifetime.map(|lifetime| now + lifetime))?,
            parent: caller.token().map(String::from),
            ..Token::new(&request.name, &caller.user, request.role, now)
        };
        let issued = tokens::store(state, token)?;
        if state.tokens.iter().filter(|(_, token)| !token.from_login).count() > MAX_TOKENS {
            return Err(Refusal::conflict(format!("there are {MAX_TOKENS} tokens; revoke some")));
        }
        Ok(issued)
    });
    Ok((StatusCode::CREATED, Json(written.await?.value)))
}

/// Revokes a lasting token, with the tokens, invites and join keys that it made.
#[utoipa::path(delete, path = "/tokens/{id}", tag = "users", params(("id" = String, Path)),
    responses((status = 204)))]
async fn delete_token(app: Shared, Name(id): Name) -> Answer<StatusCode> {
    app.write(move |state| {
        if tokens::revoke(state, &id) { Ok(()) } else { Err(Refusal::no_such("token", &id)) }
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}
