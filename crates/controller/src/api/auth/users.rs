//! Which user is behind a request, and whether that user's role allows it.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use jiff::Timestamp;

use super::{bearer, viewers};
use crate::api::app::Shared;
use crate::api::http::extract::{author_of, route_of};
use crate::api::http::refusal::Refusal;
use crate::core::accounts::sessions::Sessions;
use crate::core::accounts::tokens;
use crate::core::state::State;
use crate::core::state::records::UserRole;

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

    /// The hash of the lasting token that was used.
    pub fn token(&self) -> Option<&str> {
        if let Credential::Token(hash) = &self.credential { Some(hash) } else { None }
    }

    /// When what the caller makes must end. Fails if the caller has lost its rights meanwhile.
    pub fn limit(
        &self,
        state: &State,
        wanted: Option<Timestamp>,
    ) -> Result<Option<Timestamp>, Refusal> {
        let gone = || Refusal::unauthenticated("the token or its user is gone; log in again");
        state.users.get(&self.user).ok_or_else(gone)?;
        let token = self.token().map(|hash| state.tokens.get(hash).ok_or_else(gone)).transpose()?;
        Ok(wanted.into_iter().chain(token.and_then(|token| token.expires_at)).min())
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
    let author = author_of(&parts).login(&caller.user, caller.is_admin());
    let author = author.token(caller.token().map(tokens::id_of));
    parts.extensions.insert(caller);
    Ok(author.behind(next.run(Request::from_parts(parts, body))).await)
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
    let hash = crate::core::hash(credential);
    let token = state.tokens.get(&hash).filter(|token| token.is_current(Timestamp::now()));
    let token = token.ok_or_else(unknown)?;
    let role = token.role_in(state).ok_or_else(unknown)?;
    Ok(Caller { user: token.user.clone(), role, credential: Credential::Token(hash) })
}
