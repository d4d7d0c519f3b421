//! Sessions: short-lived signed tokens, of which nothing is stored until a logout.

use std::time::Duration;

use jiff::Timestamp;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use selvedge_model::api::TokenPair;
use serde::{Deserialize, Serialize};

use crate::core::Error;
use crate::core::state::State;
use crate::core::{hash, random};
use crate::options::Options;

const ACCESS: &str = "access";
const REFRESH: &str = "refresh";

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
}

impl Sessions {
    pub fn new(key: &str, options: &Options) -> Result<Self, Error> {
        Ok(Self {
            signing: EncodingKey::from_secret(key.as_bytes()).map_err(Error::internal)?,
            checking: DecodingKey::from_secret(key.as_bytes()).map_err(Error::internal)?,
            access_lifetime: options.access_token_lifetime,
            refresh_lifetime: options.refresh_token_lifetime,
        })
    }

    /// `state` is the one against which the user's password was checked.
    pub fn start(&self, state: &State, user: &str) -> Result<TokenPair, Error> {
        self.pair(state, user, &hex::encode(random::<16>()?))
    }

    /// The user and the session that an access token stands for.
    pub fn identify(&self, state: &State, token: &str) -> Result<(String, String), Error> {
        self.check(state, token, ACCESS).map(|claims| (claims.sub, claims.sid))
    }

    pub fn refresh(&self, state: &State, token: &str) -> Result<TokenPair, Error> {
        let claims = self.check(state, token, REFRESH)?;
        self.pair(state, &claims.sub, &claims.sid)
    }

    /// No token of a session outlives this.
    pub fn longest_lifetime(&self) -> Duration {
        self.access_lifetime.max(self.refresh_lifetime)
    }

    fn pair(&self, state: &State, user: &str, session: &str) -> Result<TokenPair, Error> {
        let now = Timestamp::now().as_second();
        let sign = |audience: &str, lifetime: Duration| {
            let claims = Claims {
                sub: user.into(),
                aud: audience.into(),
                iat: now,
                exp: now.saturating_add_unsigned(lifetime.as_secs()),
                sid: session.into(),
                pwd: password_mark(state, user).ok_or(Error::WrongLogin)?,
            };
            jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.signing)
                .map_err(Error::internal)
        };
        Ok(TokenPair {
            access_token: sign(ACCESS, self.access_lifetime)?,
            refresh_token: sign(REFRESH, self.refresh_lifetime)?,
        })
    }

    fn check(&self, state: &State, token: &str, audience: &str) -> Result<Claims, Error> {
        let mut validation = Validation::new(Algorithm::HS256);
        validation.set_audience(&[audience]);
        validation.leeway = 0;
        let decoded = jsonwebtoken::decode::<Claims>(token, &self.checking, &validation);
        let is_current = |claims: &Claims| {
            state.logouts.get(&claims.sid).is_none()
                && password_mark(state, &claims.sub).as_ref() == Some(&claims.pwd)
        };
        let claims = decoded.ok().map(|token| token.claims).filter(is_current);
        claims.ok_or(Error::Unauthenticated("the token is invalid or has expired; log in again"))
    }
}

/// The hash covers the salt, so the mark cannot be used to test guesses.
fn password_mark(state: &State, user: &str) -> Option<String> {
    state.users.get(user).map(|user| hash(&user.password_hash)[..16].to_owned())
}
