//! On whose behalf a task writes.

use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use selvedge_model::api::Actor;

use crate::auth::tokens;
use crate::auth::users::{Caller, Credential};
use crate::http::extract::{Source, route_of};

tokio::task_local! {
    static AUTHOR: Author;
}

#[derive(Clone)]
pub struct Author {
    pub(super) actor: Actor,
    pub(super) is_admin: bool,
}

/// Outside a request, it is the controller itself.
pub fn current() -> Author {
    AUTHOR.try_with(Author::clone).unwrap_or_else(|_| Author::controller("upkeep"))
}

impl Author {
    pub fn controller(action: &str) -> Self {
        Self { actor: Actor { action: action.into(), ..Actor::default() }, is_admin: false }
    }

    /// Of a request whose caller is not known yet.
    pub fn of_request(parts: &Parts) -> Self {
        let mut author = Self::controller(&format!("{} {}", parts.method, route_of(parts)));
        author.actor.source = Some(Source::of(parts).0.to_string());
        author
    }

    pub fn user(mut self, caller: &Caller) -> Self {
        if let Credential::Token(hash) = &caller.credential {
            self.actor.token = Some(tokens::id_of(hash));
        }
        self.login(&caller.user, caller.is_admin())
    }

    pub fn login(mut self, user: &str, is_admin: bool) -> Self {
        self.actor.user = Some(user.into());
        Self { is_admin, ..self }
    }

    pub fn agent(mut self, name: &str) -> Self {
        self.actor.agent = Some(name.into());
        self
    }

    /// Every write that `work` makes is recorded as this author's.
    pub fn behind<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        AUTHOR.scope(self, work)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Author {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::of_request(parts))
    }
}
