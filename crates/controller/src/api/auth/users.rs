//! Which user is behind a request, and whether that user's role allows it.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use jiff::Timestamp;
use selvedge_model::kinds::Agent;

use super::bearer;
use super::needs::{Need, need};
use crate::api::app::Shared;
use crate::api::http::extract::{author_of, route_of};
use crate::api::http::refusal::Refusal;
use crate::core::accounts::rights::Rights;
use crate::core::accounts::sessions::Sessions;
use crate::core::accounts::tokens;
use crate::core::state::State;
use crate::core::state::records::UserRole;

#[derive(Clone)]
pub struct Caller {
    pub user: String,
    pub rights: Rights,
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
        self.rights.is_admin()
    }

    /// The hash of the lasting token that was used.
    pub fn token(&self) -> Option<&str> {
        if let Credential::Token(hash) = &self.credential { Some(hash) } else { None }
    }

    /// A node that the caller is an admin of.
    pub fn node<'a>(&self, state: &'a State, reference: &str) -> Result<&'a Agent, Refusal> {
        let found = state.fleet.agents.find(reference);
        match found.map(|agent| (agent, self.rights.over(&state.fleet, agent))) {
            Some((agent, UserRole::Admin)) => Ok(agent),
            Some((_, UserRole::Viewer)) => Err(Refusal::needs(UserRole::Admin, false)),
            _ => Err(Refusal::no_such("agent", reference)),
        }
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
    let Need { role, in_tenant } = need(&parts.method, route);
    if caller.rights.fleet < role && !(in_tenant && caller.rights.has_anywhere(role)) {
        return Err(Refusal::needs(role, !in_tenant && !caller.rights.tenants.is_empty()));
    }
    let author = author_of(&parts).login(&caller.user, caller.is_admin());
    let author = author.token(caller.token().map(tokens::id_of));
    parts.extensions.insert(caller);
    Ok(author.behind(next.run(Request::from_parts(parts, body))).await)
}

/// Rights are looked up each time, so a change of them holds from the next request.
pub fn identify(sessions: &Sessions, state: &State, credential: &str) -> Result<Caller, Refusal> {
    let now = Timestamp::now();
    let unknown =
        || Refusal::unauthenticated("the token is unknown here, revoked or expired; log in again");
    if !credential.starts_with(tokens::PREFIX) {
        let (user, session) = sessions.identify(state, credential)?;
        let rights = state.rights(&user, None, now).ok_or_else(unknown)?;
        return Ok(Caller { user, rights, credential: Credential::Session(session) });
    }
    let hash = crate::core::hash(credential);
    let token = state.tokens.get(&hash).filter(|token| token.is_current(now));
    let token = token.ok_or_else(unknown)?;
    let rights = state.rights(&token.user, Some(token), now).ok_or_else(unknown)?;
    Ok(Caller { user: token.user.clone(), rights, credential: Credential::Token(hash) })
}
