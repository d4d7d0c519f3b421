//! Passwords, sessions and lasting tokens.

use std::sync::Arc;
use std::time::Duration;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use jiff::Timestamp;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use selvedge_model::api::{LoginRequest, TokenPair};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::{bearer, hash, random};
use crate::Options;
use crate::app::Shared;
use crate::http::refusal::Refusal;
use crate::state::State;
use crate::state::records::{Token, UserRole};

/// Makes a leaked token easy to recognise, and tells it from a session's.
const TOKEN_PREFIX: &str = "svt_";
const ACCESS: &str = "access";
const REFRESH: &str = "refresh";
/// Each password check takes 19 MiB and a core.
const CONCURRENT_LOGINS: usize = 2;
const WAITING_LOGINS: usize = 128;

/// The user behind a request.
#[derive(Clone)]
pub struct Caller {
    pub user: String,
    /// Absent for a lasting token.
    pub session: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: String,
    aud: String,
    iat: i64,
    exp: i64,
    sid: String,
    /// Ends the session when the password changes.
    pwd: String,
}

pub struct Sessions {
    signing: EncodingKey,
    checking: DecodingKey,
    access_lifetime: Duration,
    refresh_lifetime: Duration,
    checks: Arc<Semaphore>,
    queue: Semaphore,
}

impl Sessions {
    pub fn new(key: &str, options: &Options) -> Result<Self, Refusal> {
        Ok(Self {
            signing: EncodingKey::from_secret(key.as_bytes()).map_err(Refusal::internal)?,
            checking: DecodingKey::from_secret(key.as_bytes()).map_err(Refusal::internal)?,
            access_lifetime: options.access_token_lifetime,
            refresh_lifetime: options.refresh_token_lifetime,
            checks: Arc::new(Semaphore::new(CONCURRENT_LOGINS)),
            queue: Semaphore::new(WAITING_LOGINS),
        })
    }

    pub async fn login(&self, state: &State, login: LoginRequest) -> Result<TokenPair, Refusal> {
        let _place =
            self.queue.try_acquire().map_err(|_| Refusal::busy("too many logins are waiting"))?;
        let turn = self.checks.clone().acquire_owned().await.map_err(Refusal::internal)?;
        let stored = state.users.get(&login.email).map(|user| user.password_hash.clone());
        let check = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            match stored {
                Some(stored) => password_matches(&login.password, &stored),
                // As slow as a real check, so that the time tells nothing about the name.
                None => {
                    let _ = hash_password(&login.password);
                    false
                }
            }
        });
        if !check.await.map_err(Refusal::internal)? {
            return Err(Refusal::wrong_login());
        }
        self.pair(state, &login.email, &hex::encode(random::<16>()?))
    }

    pub fn refresh(&self, state: &State, token: &str) -> Result<TokenPair, Refusal> {
        let claims = self.check(state, token, REFRESH)?;
        self.pair(state, &claims.sub, &claims.sid)
    }

    /// No token of a session outlives this.
    pub fn longest_lifetime(&self) -> Duration {
        self.access_lifetime.max(self.refresh_lifetime)
    }

    fn pair(&self, state: &State, user: &str, session: &str) -> Result<TokenPair, Refusal> {
        let now = Timestamp::now().as_second();
        let sign = |audience: &str, lifetime: Duration| {
            let claims = Claims {
                sub: user.into(),
                aud: audience.into(),
                iat: now,
                exp: now.saturating_add_unsigned(lifetime.as_secs()),
                sid: session.into(),
                pwd: password_mark(state, user).ok_or_else(Refusal::wrong_login)?,
            };
            jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.signing)
                .map_err(Refusal::internal)
        };
        Ok(TokenPair {
            access_token: sign(ACCESS, self.access_lifetime)?,
            refresh_token: sign(REFRESH, self.refresh_lifetime)?,
        })
    }

    fn check(&self, state: &State, token: &str, audience: &str) -> Result<Claims, Refusal> {
        let mut validation = Validation::new(Algorithm::HS256);
        validation.set_audience(&[audience]);
        validation.leeway = 0;
        let decoded = jsonwebtoken::decode::<Claims>(token, &self.checking, &validation);
        let is_current = |claims: &Claims| {
            state.logouts.get(&claims.sid).is_none()
                && password_mark(state, &claims.sub).as_ref() == Some(&claims.pwd)
        };
        let claims = decoded.ok().map(|token| token.claims).filter(is_current);
        claims.ok_or_else(|| {
            Refusal::unauthenticated("the token is invalid or has expired; log in again")
        })
    }
}

/// Lets only users through, and tells the handler which one is calling.
pub async fn require_user(
    app: Shared,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let credential = bearer(request.headers())
        .ok_or_else(|| Refusal::unauthenticated("send `Authorization: Bearer TOKEN`"))?;
    let caller = identify(&app.sessions, &app.state(), credential)?;
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

fn identify(sessions: &Sessions, state: &State, credential: &str) -> Result<Caller, Refusal> {
    if !credential.starts_with(TOKEN_PREFIX) {
        let claims = sessions.check(state, credential, ACCESS)?;
        return Ok(Caller { user: claims.sub, session: Some(claims.sid) });
    }
    match state.tokens.get(&hash(credential)) {
        Some(token) => Ok(Caller { user: token.user.clone(), session: None }),
        None => {
            Err(Refusal::unauthenticated("this controller does not know the token; log in again"))
        }
    }
}

/// Stores a new lasting token and returns its text.
pub fn mint_token(state: &mut State, name: &str, user: &str) -> Result<String, Refusal> {
    let text = format!("{TOKEN_PREFIX}{}", hex::encode(random::<32>()?));
    let token = Token {
        name: name.into(),
        user: user.into(),
        role: UserRole::Admin,
        created_at: Timestamp::now(),
    };
    state.tokens.put(&hash(&text), token);
    Ok(text)
}

pub fn hash_password(password: &str) -> Result<String, Refusal> {
    Ok(Argon2::default().hash_password(password.as_bytes()).map_err(Refusal::internal)?.to_string())
}

pub fn password_matches(password: &str, stored: &str) -> bool {
    PasswordHash::new(stored)
        .is_ok_and(|stored| Argon2::default().verify_password(password.as_bytes(), &stored).is_ok())
}

/// The hash covers the salt, so the mark cannot be used to test guesses.
fn password_mark(state: &State, user: &str) -> Option<String> {
    state.users.get(user).map(|user| hash(&user.password_hash)[..16].to_owned())
}
