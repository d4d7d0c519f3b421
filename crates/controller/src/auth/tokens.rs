//! Lasting tokens, of which only a hash is stored.

use jiff::Timestamp;
use selvedge_model::api::IssuedToken;

use super::{hash, random};
use crate::http::refusal::Refusal;
use crate::state::State;
use crate::state::records::{Token, UserRole};

/// Makes a leaked token easy to recognise, and tells it from a session's.
pub const PREFIX: &str = "svt_";
/// For each user. A further login ends the oldest.
const MAX_LOGINS: usize = 64;

impl Token {
    pub fn new(name: &str, user: &str, role: UserRole, now: Timestamp) -> Self {
        let (name, user) = (name.into(), user.into());
        Self { name, user, role, created_at: now, expires_at: None, from_login: false }
    }

    pub fn is_current(&self, now: Timestamp) -> bool {
        self.expires_at.is_none_or(|end| now < end)
    }

    /// Never more than its user's. A login stands for the user, and so follows a promotion too.
    pub fn role_in(&self, state: &State) -> Option<UserRole> {
        let of_user = state.users.get(&self.user)?.role;
        Some(if self.from_login { of_user } else { self.role.min(of_user) })
    }

    fn is_login_of(&self, user: &str) -> bool {
        self.from_login && self.user == user
    }
}

/// Gives `token` a text, which is shown this once.
pub fn store(state: &mut State, token: Token) -> Result<IssuedToken, Refusal> {
    state.tokens.retain(|_, old| old.is_current(token.created_at));
    let tokens = state.tokens.clone();
    let logins: Vec<_> = tokens.iter().filter(|(_, old)| old.is_login_of(&token.user)).collect();
    if token.from_login
        && logins.len() >= MAX_LOGINS
        && let Some((oldest, _)) = logins.into_iter().min_by_key(|(_, old)| old.created_at)
    {
        state.tokens.remove(oldest);
    }
    let text = format!("{PREFIX}{}", hex::encode(random::<32>()?));
    let hash = hash(&text);
    state.tokens.put(&hash, token);
    Ok(IssuedToken { id: id_of(&hash), token: text })
}

/// For when the password that they were had for is replaced.
pub fn end_logins(state: &mut State, user: &str) {
    state.tokens.retain(|_, token| !token.is_login_of(user));
}

/// What a token is listed, revoked and recorded by.
pub fn id_of(hash: &str) -> String {
    hash.chars().take(16).collect()
}
