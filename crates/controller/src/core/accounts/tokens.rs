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

/// Removes the token, the tokens and join keys that it made, and theirs. Returns whether there was one with this id.
pub fn revoke(state: &mut State, id: &str) -> bool {
    let all = state.tokens.clone();
    let mut made = BTreeMap::<_, Vec<_>>::new();
    all.iter()
        .for_each(|(hash, token)| made.entry(token.parent.as_deref()).or_default().push(hash));
    let mut pending: Vec<_> =
        all.iter().map(|(hash, _)| hash).filter(|hash| id_of(hash) == id).collect();
    while let Some(hash) = pending.pop() {
        state.tokens.remove(hash);
        state.join_keys.retain(|_, key| key.token.as_deref() != Some(hash));
        pending.extend(made.remove(&Some(hash)).into_iter().flatten());
    }
    state.tokens.count() < all.count()
}

/// Ends the login with this hash, and those that it has replaced.
pub fn log_out(state: &mut State, hash: &str) {
    let mut pending = vec![hash.to_owned()];
    while let Some(hash) = pending.pop() {
        if state.tokens.get(&hash).is_some_and(|token| token.from_login) {
            state.tokens.remove(&hash);
            let replaced = state.tokens.iter().filter(|(_, it)| it.parent.as_ref() == Some(&hash));
            pending.extend(replaced.map(|(hash, _)| hash.to_owned()));
        }
    }
}

/// The `earlier` login lasts only until `end`, for the connections that rest on it, and goes with the
/// `later` one. Both are hashes. Another user's ends now.
pub fn replace_login(state: &mut State, earlier: &str, later: &str, end: Timestamp) {
    let [old, new] =
        [earlier, later].map(|hash| state.tokens.get(hash).filter(|it| it.from_login).cloned());
    match old.zip(new).filter(|_| earlier != later) {
        Some((old, new)) if old.user == new.user => {
            let expires_at = Some(old.expires_at.map_or(end, |own| own.min(end)));
            state.tokens.put(earlier, Token { expires_at, parent: Some(later.into()), ..old });
        }
        Some(_) => log_out(state, earlier),
        None => {}
    }
}

/// For when the password that they were had for is replaced.
pub fn end_logins(state: &mut State, user: &str) {
    state.tokens.retain(|_, token| !token.is_login_of(user));
}

/// What a token is listed, revoked and recorded by.
pub fn id_of(hash: &str) -> String {
    hash.chars().take(16).collect()
}
