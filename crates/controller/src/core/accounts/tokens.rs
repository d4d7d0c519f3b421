//! Lasting tokens, of which only a hash is stored.

use std::collections::BTreeMap;

use jiff::Timestamp;
use selvedge_model::api::IssuedToken;

use crate::core::Error;
use crate::core::state::State;
use crate::core::state::records::{Token, UserRole};
use crate::core::{hash, random};

/// Makes a leaked token easy to recognise, and tells it from a session's.
pub const PREFIX: &str = "svt_";
/// For each user. A further login ends the oldest.
const MAX_LOGINS: usize = 64;

impl Token {
    pub fn new(name: &str, user: &str, role: UserRole, now: Timestamp) -> Self {
        let (name, user) = (name.into(), user.into());
        Self {
            name,
            user,
            role,
            created_at: now,
            expires_at: None,
            from_login: false,
            parent: None,
        }
    }

    pub fn is_current(&self, now: Timestamp) -> bool {
        self.expires_at.is_none_or(|end| now < end)
    }

    fn is_login_of(&self, user: &str) -> bool {
        self.from_login && self.user == user
    }
}

/// Gives `token` a text, which is shown this once.
pub fn store(state: &mut State, token: Token) -> Result<IssuedToken, Error> {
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
    let expires_at = token.expires_at;
    state.tokens.put(&hash, token);
    Ok(IssuedToken { id: id_of(&hash), token: text, expires_at })
}

/// Removes the token, those that it made, and theirs. Returns whether there was one with this id.
pub fn revoke(state: &mut State, id: &str) -> bool {
    let all = state.tokens.clone();
    let mut made = BTreeMap::<_, Vec<_>>::new();
    all.iter()
        .for_each(|(hash, token)| made.entry(token.parent.as_deref()).or_default().push(hash));
    let mut pending: Vec<_> =
        all.iter().map(|(hash, _)| hash).filter(|hash| id_of(hash) == id).collect();
    while let Some(hash) = pending.pop() {
        state.tokens.remove(hash);
        pending.extend(made.remove(&Some(hash)).into_iter().flatten());
    }
    state.tokens.count() < all.count()
}

/// For when the password that they were had for is replaced.
pub fn end_logins(state: &mut State, user: &str) {
    state.tokens.retain(|_, token| !token.is_login_of(user));
}

/// What a token is listed, revoked and recorded by.
pub fn id_of(hash: &str) -> String {
    hash.chars().take(16).collect()
}
