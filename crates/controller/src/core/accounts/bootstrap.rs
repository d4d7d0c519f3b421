//! The credentials that a controller makes for itself at start-up, if it lacks them.

use jiff::Timestamp;

use super::passwords::{check_length, hash_password, password_matches};
use super::tokens;
use crate::core::Error;
use crate::core::join_keys::JoinKey;
use crate::core::state::State;
use crate::core::state::records::{OwnSecret, Token, User, UserRole};
use crate::core::{hash, random};
use crate::options::Options;

const DEFAULT_USERNAME: &str = "admin";
const SESSION_KEY: &str = "session-key";
const ADMIN_USERNAME: &str = "admin-username";
const ADMIN_TOKEN: &str = "admin-token";
const ADMIN_PASSWORD: &str = "admin-password";
/// The hash of the last password that the options gave; empty if an earlier release took it.
const GIVEN_PASSWORD: &str = "given-password";

/// What `admin.yaml` holds of the first admin.
pub struct AdminCredentials {
    pub token: String,
    /// The user name and password, if the password was generated.
    pub login: Option<(String, String)>,
}

/// Returns the key that signs sessions. A name that is given replaces the first admin's. So does a
/// password that differs from the last one given, which is how a lost or leaked one is reset.
pub fn ensure(state: &mut State, options: &Options) -> Result<String, Error> {
    let given = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
    let old_name = first_admin(state);
    let name =
        given(&options.admin_username).or(old_name.clone()).unwrap_or(DEFAULT_USERNAME.into());
    let stored = old_name.as_ref().and_then(|name| state.users.get(name));
    let stored_hash = stored.map(|user| user.password_hash.clone());

    let password_hash = match (newly_given(state, given(&options.admin_password))?, stored_hash) {
        (Some(password), Some(stored)) if password_matches(&password, &stored) => stored,
        (Some(password), _) => {
            check_length("OIDC_BOOTSTRAP_ADMIN_PASSWORD", &password)?;
            forget_password(state);
            hash_password(&password)?
        }
        (None, Some(stored)) => stored,
        (None, None) => hash_password(&keep(state, ADMIN_PASSWORD, hex::encode(random::<16>()?)))?,
    };
    if let Some(old_name) = old_name.filter(|old| *old != name) {
        rename(state, &old_name, &name);
    }
    if state.users.get(&name).is_none_or(|user| user.password_hash != password_hash) {
        tokens::end_logins(state, &name);
        state.users.put(&name, User { role: UserRole::Admin, password_hash, provider: None });
    }
    if kept(state, ADMIN_USERNAME).as_ref() != Some(&name) {
        keep(state, ADMIN_USERNAME, name.clone());
    }
    if kept(state, ADMIN_TOKEN).is_none_or(|token| state.tokens.get(&hash(&token)).is_none()) {
        let token = Token::new("admin.yaml", &name, UserRole::Admin, Timestamp::now());
        let token = tokens::store(state, token)?.token;
        keep(state, ADMIN_TOKEN, token);
    }
    Ok(match kept(state, SESSION_KEY) {
        Some(key) => key,
        None => keep(state, SESSION_KEY, hex::encode(random::<32>()?)),
    })
}

/// Absent if it is the one that an earlier start was given: the admin may have changed it since.
fn newly_given(state: &mut State, password: Option<String>) -> Result<Option<String>, Error> {
    let last = kept(state, GIVEN_PASSWORD);
    let Some(password) = password else {
        if last.as_deref() == Some("") {
            state.own_secrets.remove(GIVEN_PASSWORD);
        }
        return Ok(None);
    };
    if last.as_ref().is_some_and(|last| password_matches(&password, last)) {
        return Ok(None);
    }
    keep(state, GIVEN_PASSWORD, hash_password(&password)?);
    Ok(Some(password).filter(|_| last.as_deref() != Some("")))
}

/// Format 1 did not record the password that was given.
pub fn migrate(state: &mut State) {
    if state.users.count() > 0 {
        keep(state, GIVEN_PASSWORD, String::new());
    }
}

/// Whether both come from one first start.
pub fn is_same_fleet(one: &State, other: &State) -> bool {
    kept(one, SESSION_KEY).is_some_and(|key| Some(key) == kept(other, SESSION_KEY))
}

/// The user whom the controller's own options govern. It cannot be deleted or demoted, so a fleet
/// always has an admin.
pub fn first_admin(state: &State) -> Option<String> {
    let only_user = || state.users.iter().next().map(|(name, _)| name.to_owned());
    kept(state, ADMIN_USERNAME).or_else(only_user)
}

pub fn admin_credentials(state: &State) -> AdminCredentials {
    AdminCredentials {
        token: kept(state, ADMIN_TOKEN).unwrap_or_default(),
        login: first_admin(state).zip(kept(state, ADMIN_PASSWORD)),
    }
}

/// For when the first admin's generated password is replaced.
pub fn forget_password(state: &mut State) {
    state.own_secrets.remove(ADMIN_PASSWORD);
}

/// A user who had the new name gives it up, with every token.
fn rename(state: &mut State, old: &str, new: &str) {
    state.users.remove(old);
    state.users.remove(new);
    state.tokens.retain(|_, token| token.user != new);
    for (hash, token) in state.tokens.clone().iter().filter(|(_, token)| token.user == old) {
        state.tokens.put(hash, Token { user: new.into(), ..token.clone() });
    }
    state.join_keys.retain(|_, key| key.user != new);
    for (name, key) in state.join_keys.clone().iter().filter(|(_, key)| key.user == old) {
        state.join_keys.put(name, JoinKey { user: new.into(), ..key.clone() });
    }
}

fn kept(state: &State, purpose: &str) -> Option<String> {
    state.own_secrets.get(purpose).map(|secret| secret.value.clone())
}

fn keep(state: &mut State, purpose: &str, value: String) -> String {
    state.own_secrets.put(purpose, OwnSecret { value: value.clone() });
    value
}
