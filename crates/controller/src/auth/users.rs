//! Which user is behind a request, and whether that user's role allows it.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use jiff::Timestamp;

use super::sessions::Sessions;
use super::{bearer, tokens, viewers};
use crate::app::Shared;
use crate::audit::Author;
use crate::http::extract::route_of;
use crate::http::refusal::Refusal;
use crate::state::State;
use crate::state::records::UserRole;

#[derive(Clone)]
pub struct Caller {
    pub user: String,
    pub role: UserRole,
    pub credential: Credential,
}

#[derive(Clone)]
pub enum Credential {
    /// A session's id.
    Session(String),
    /// The hash of a lasting token.
    Token(String),
}

impl Caller {
    pub fn is_admin(&self) -> bool {
        self.role == UserRole::Admin
    }
}

/// Lets only users through, and tells the handler and the audit record which one is calling.
pub async fn require_user(app: Shared, request: Request, next: Next) -> Result<Response, Refusal> {
    let (mut parts, body) = request.into_parts();
    let credential = bearer(&parts.headers)
        .ok_or_else(|| Refusal::unauthenticated("send `Authorization: Bearer TOKEN`"))?;
    let caller = identify(&app.sessions, &app.state(), credential)?;
    let route = route_of(&parts);
    if !(caller.is_admin() || viewers::may_call(&parts.method, route)) {
        return Err(Refusal::needs_admin());
    }
    let is_masked = !caller.is_admin() && viewers::is_masked(route);
    let author = Author::of_request(&parts).user(&caller);
    parts.extensions.insert(caller);
    let response = author.behind(next.run(Request::from_parts(parts, body))).await;
    if is_masked { viewers::masked(response).await } else { Ok(response) }
}

/// The role is looked up each time, so a change of it holds from the next request.
fn identify(sessions: &Sessions, state: &State, credential: &str) -> Result<Caller, Refusal> {
    let unknown =
        || Refusal::unauthenticated("the token is unknown here, revoked or expired; log in again");
    if !credential.starts_with(tokens::PREFIX) {
        let (user, session) = sessions.identify(state, credential)?;
        let role = state.users.get(&user).ok_or_else(unknown)?.role;
        return Ok(Caller { user, role, credential: Credential::Session(session) });
    }
    let hash = super::hash(credential);
    let token = state.tokens.get(&hash).filter(|token| token.is_current(Timestamp::now()));
    let token = token.ok_or_else(unknown)?;
    let role = token.role_in(state).ok_or_else(unknown)?;
    Ok(Caller { user: token.user.clone(), role, credential: Credential::Token(hash) })
}
