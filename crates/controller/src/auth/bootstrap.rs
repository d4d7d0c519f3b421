//! The credentials that a controller makes for itself at start-up, if it lacks them.

use super::users::{hash_password, mint_token, password_matches};
use super::{hash, random};
use crate::Options;
use crate::http::refusal::Refusal;
use crate::state::State;
use crate::state::records::{OwnSecret, User, UserRole};

const DEFAULT_USERNAME: &str = "admin";
const SESSION_KEY: &str = "session-key";
const ADMIN_TOKEN: &str = "admin-token";
const ADMIN_PASSWORD: &str = "admin-password";

pub struct Bootstrap {
    pub session_key: String,
    pub token: String,
    /// The user name and password, if the password was generated.
    pub login: Option<(String, String)>,
}

/// There is one admin. A name or password that is given replaces the stored one, which is how a
/// lost or leaked password is reset.
pub fn ensure(state: &mut State, options: &Options) -> Result<Bootstrap, Refusal> {
    let given = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
    let stored = state.users.iter().next().map(|(name, user)| (name.to_owned(), user.clone()));
    let username = given(&options.admin_username)
        .or(stored.as_ref().map(|(name, _)| name.clone()))
        .unwrap_or(DEFAULT_USERNAME.into());
    let stored_hash = stored.map(|(_, user)| user.password_hash);

    let password_hash = match (given(&options.admin_password), stored_hash) {
        (Some(password), Some(stored)) if password_matches(&password, &stored) => stored,
        (Some(password), _) => {
            state.own_secrets.remove(ADMIN_PASSWORD);
            hash_password(&password)?
        }
        (None, Some(stored)) => stored,
        (None, None) => hash_password(&keep(state, ADMIN_PASSWORD, hex::encode(random::<16>()?)))?,
    };
    if state.users.get(&username).is_none_or(|user| user.password_hash != password_hash) {
        state.users.retain(|name, _| name == username);
        state.users.put(&username, User { role: UserRole::Admin, password_hash });
    }

    let session_key = match kept(state, SESSION_KEY) {
        Some(key) => key,
        None => keep(state, SESSION_KEY, hex::encode(random::<32>()?)),
    };
    let token = match kept(state, ADMIN_TOKEN) {
        Some(token) if state.tokens.get(&hash(&token)).is_some() => token,
        _ => {
            let token = mint_token(state, "admin.yaml", &username)?;
            keep(state, ADMIN_TOKEN, token)
        }
    };
    let login = kept(state, ADMIN_PASSWORD).map(|password| (username, password));
    Ok(Bootstrap { session_key, token, login })
}

fn kept(state: &State, purpose: &str) -> Option<String> {
    state.own_secrets.get(purpose).map(|secret| secret.value.clone())
}

fn keep(state: &mut State, purpose: &str, value: String) -> String {
    state.own_secrets.put(purpose, OwnSecret { value: value.clone() });
    value
}
