//! On whose behalf a task writes.

use selvedge_model::api::Actor;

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
    pub fn of_request(action: &str, source: std::net::IpAddr) -> Self {
        let mut author = Self::controller(action);
        author.actor.source = Some(source.to_string());
        author
    }

    /// `id` is that of the lasting token that was used.
    pub fn token(mut self, id: Option<String>) -> Self {
        self.actor.token = id;
        self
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
