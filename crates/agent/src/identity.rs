//! Who this node is, and the tokens with which it proves that to the controller.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use aws_lc_rs::signature::Ed25519KeyPair;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use selvedge_model::api::{AGENT_TOKEN_SECONDS, AgentClaims, AgentKey};
use selvedge_model::ids::NodeId;
use selvedge_model::way::{ClientClaims, Entrances};
use serde::{Deserialize, Serialize};

const VOUCH_SECONDS: i64 = 30;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub node: NodeId,
    pub controller: String,
    #[serde(flatten)]
    pub entrances: Entrances,
    pub ca_fingerprint: Option<String>,
    /// As the controller sent it.
    pub private_key: String,
    /// The SHA-256 of the invite's key, so that a unit file can keep its `--join`.
    pub invite: String,
}

pub struct Signer {
    node: NodeId,
    key: EncodingKey,
    clock: Arc<Clock>,
}

/// The controller's clock, which judges the tokens.
#[derive(Default)]
pub struct Clock {
    /// In seconds, from this machine's.
    pub offset: AtomicI64,
}

impl Identity {
    pub fn signer(&self, clock: Arc<Clock>) -> Option<Signer> {
        let jwk = BASE64_STANDARD.decode(&self.private_key).ok()?;
        let jwk: AgentKey = serde_json::from_slice(&jwk).ok()?;
        let seed = BASE64_URL_SAFE_NO_PAD.decode(jwk.d).ok()?;
        let pkcs8 = Ed25519KeyPair::from_seed_unchecked(&seed).ok()?.to_pkcs8v1().ok()?;
        Some(Signer {
            node: self.node.clone(),
            key: EncodingKey::from_ed_der(pkcs8.as_ref()),
            clock,
        })
    }
}

impl Signer {
    /// A token for one request.
    pub fn token(&self) -> jsonwebtoken::errors::Result<String> {
        let now = self.now();
        let claims = AgentClaims {
            sub: self.node.clone(),
            iat: now,
            nbf: now,
            exp: now + AGENT_TOKEN_SECONDS,
            jti: uuid::Uuid::new_v4().to_string(),
        };
        jsonwebtoken::encode(&Header::new(Algorithm::EdDSA), &claims, &self.key)
    }

    /// Tells the controller that a client of this hub's shared port has come from `from`.
    pub fn vouch_for(&self, from: IpAddr) -> jsonwebtoken::errors::Result<String> {
        let claims = ClientClaims { sub: self.node.clone(), from, exp: self.now() + VOUCH_SECONDS };
        jsonwebtoken::encode(&Header::new(Algorithm::EdDSA), &claims, &self.key)
    }

    fn now(&self) -> i64 {
        jiff::Timestamp::now().as_second() + self.clock.offset.load(Ordering::Relaxed)
    }
}
