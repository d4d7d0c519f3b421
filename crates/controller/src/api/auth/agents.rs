//! Each request of an agent carries a fresh JWT, signed with the key that it got when it joined.

use std::net::IpAddr;
use std::sync::Arc;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use selvedge_model::api::{AGENT_TOKEN_SECONDS, AgentClaims, AgentKey, code};
use selvedge_model::ids::NodeId;
use selvedge_model::way::ClientClaims;
use selvedge_store::Spending;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::bearer;
use crate::api::app::App;
use crate::api::http::extract::author_of;
use crate::api::http::refusal::Refusal;
use crate::core::audit::Author;
use crate::core::random;
use crate::core::state::State;
use crate::core::state::records::Enrolment;
use crate::health::presence::{Contact, LEEWAY_SECONDS};

/// How far ahead a node's clock may run. A token's own life allows as much behind.
const MAX_AHEAD_SECONDS: i64 = 600;

/// The agent behind a request.
pub struct Node {
    pub id: NodeId,
    pub contact: Arc<Contact>,
    public_key: String,
    author: Author,
}

impl Node {
    /// Changes the state on the node's behalf, unless its key is retired before its turn comes.
    pub async fn write(
        self,
        app: &Arc<App>,
        edit: impl FnOnce(&mut State, &Self) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<(), Refusal> {
        let turn = self.contact.turn_to_write().await;
        let author = self.author.clone();
        let written = app.write(move |state| {
            let _turn = turn;
            self.confirm(state)?;
            edit(state, &self)
        });
        author.behind(written).await.map(drop)
    }

    /// Whether the key that signed the request still stands for the node in `state`.
    pub fn confirm(&self, state: &State) -> Result<(), Refusal> {
        if public_key(state, &self.id)? == self.public_key { Ok(()) } else { Err(wrong_key()) }
    }
}

impl FromRequestParts<Arc<App>> for Node {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Refusal> {
        let token = bearer(&parts.headers).ok_or_else(|| {
            Refusal::agent(code::HEADER_INVALID, "send `Authorization: Bearer JWT`")
        })?;
        let id = subject(token)?;
        let public_key = public_key(&app.state(), &id)?.to_owned();
        let claims: AgentClaims = verify(token, &public_key)?;
        let now = Timestamp::now();
        check_times(&claims, now)?;
        let contact = app.presence.contact(&id);
        if !contact.admit(&claims, now)? {
            return Err(already_used());
        }
        // With the disk full, nodes must still get their plans, and memory alone has to do.
        let (name, expiry) = (format!("{id} {}", claims.jti), claims.exp + LEEWAY_SECONDS);
        if app.spent_tokens.spend(&name, expiry).await == Spending::Repeated {
            return Err(already_used());
        }
        let author = author_of(parts).agent(app.state().fleet.name_of(&id));
        Ok(Self { id, contact, public_key, author })
    }
}

/// The address that a hub says it has passed a connection on from. Only a node with a shared port
/// is believed, or anyone could escape the throttle on sign-ins and falsify the records.
pub fn vouched_address(state: &State, token: &str) -> Option<IpAddr> {
    let id = subject(token).ok()?;
    state.fleet.agent(&id)?.shared_port()?;
    let claims: ClientClaims = verify(token, public_key(state, &id).ok()?).ok()?;
    (claims.exp >= Timestamp::now().as_second() - LEEWAY_SECONDS).then_some(claims.from)
}

pub fn generate_key() -> Result<AgentKey, Refusal> {
    let seed = random::<32>()?;
    let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(Refusal::internal)?;
    Ok(AgentKey {
        kty: "OKP".into(),
        crv: "Ed25519".into(),
        d: BASE64_URL_SAFE_NO_PAD.encode(seed),
        x: BASE64_URL_SAFE_NO_PAD.encode(pair.public_key()),
    })
}

/// Whose key to check the token with. Nothing else is believed until that check has passed.
fn subject(token: &str) -> Result<NodeId, Refusal> {
    #[derive(Deserialize)]
    struct Subject {
        sub: Option<NodeId>,
    }
    let claims: Subject = jsonwebtoken::dangerous::insecure_decode_claims(token)
        .map_err(|_| Refusal::agent(code::MALFORMED, "the token is not a JWT"))?;
    claims.sub.ok_or_else(|| Refusal::agent(code::MISSING_SUBJECT, "the token has no `sub`"))
}

fn public_key<'a>(state: &'a State, id: &NodeId) -> Result<&'a str, Refusal> {
    if state.deletions.get(id.as_str()).is_some() {
        let message = "the agent was deleted; declare it and invite it again";
        return Err(Refusal::agent(code::AGENT_NOT_FOUND, message));
    }
    if state.fleet.agent(id).is_none() {
        let message = "the controller has never known this agent; \
            check that it was started on the right data directory";
        return Err(Refusal::busy(message).with_code(code::AGENT_UNKNOWN));
    }
    let dismissed = |message| Err(Refusal::agent(code::KEY_NOT_FOUND, message));
    match state.enrolments.get(id.as_str()) {
        Some(Enrolment { public_key: Some(key), .. }) => Ok(key),
        Some(Enrolment { revoked_at: Some(_), .. }) => {
            dismissed("the agent was revoked; invite it again")
        }
        Some(Enrolment { joined_at: Some(_), .. }) => {
            dismissed("the agent gave up its keys; invite it again")
        }
        // Nobody has withdrawn anything, so the node must not take down what it runs.
        _ => {
            let message = "the controller has no record of this agent's joining, \
                as after a restore from an earlier backup; invite it again";
            Err(Refusal::busy(message).with_code(code::AGENT_UNKNOWN))
        }
    }
}

fn verify<Claims: DeserializeOwned>(token: &str, public_key: &str) -> Result<Claims, Refusal> {
    let key = DecodingKey::from_ed_components(public_key).map_err(Refusal::internal)?;
    let mut validation = Validation::new(Algorithm::EdDSA);
    // Times are judged by `check_times`, which can name the clock.
    validation.validate_exp = false;
    validation.validate_aud = false;
    match jsonwebtoken::decode(token, &key, &validation) {
        Ok(token) => Ok(token.claims),
        Err(error) => Err(match error.kind() {
            ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm => wrong_key(),
            _ => Refusal::agent(code::MALFORMED, format!("the token is malformed: {error}")),
        }),
    }
}

fn already_used() -> Refusal {
    Refusal::agent(code::ALREADY_USED, "the token's jti has been used; sign a new one")
}

fn wrong_key() -> Refusal {
    let message = "the token is not signed with the agent's current key; \
        if another machine has joined in its name, invite this one again";
    Refusal::agent(code::SIGNATURE_INVALID, message)
}

fn check_times(claims: &AgentClaims, now: Timestamp) -> Result<(), Refusal> {
    let clocks = || {
        let theirs = Timestamp::from_second(claims.iat).unwrap_or(Timestamp::MAX);
        format!(
            "the node's clock said {theirs:.0} and the controller's says {now:.0}; set the clock"
        )
    };
    let now = now.as_second();
    if claims.exp < now - LEEWAY_SECONDS {
        return Err(Refusal::agent(code::EXPIRED, format!("the token has expired: {}", clocks())));
    }
    if claims.iat.max(claims.nbf) > now + MAX_AHEAD_SECONDS {
        let message = format!("the token comes from the future: {}", clocks());
        return Err(Refusal::busy(message).with_code(code::CLOCK_SKEW));
    }
    if claims.exp.saturating_sub(claims.iat) > AGENT_TOKEN_SECONDS + LEEWAY_SECONDS {
        let message = format!("a token may last {AGENT_TOKEN_SECONDS} s at most");
        return Err(Refusal::agent(code::MALFORMED, message));
    }
    Ok(())
}
