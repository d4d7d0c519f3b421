//! Who this node is, and the tokens with which it proves that to the controller.

use aws_lc_rs::signature::Ed25519KeyPair;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use selvedge_model::api::{AGENT_TOKEN_SECONDS, AgentClaims, AgentKey};
use selvedge_model::ids::NodeId;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub node: NodeId,
    pub controller: String,
    pub ca_fingerprint: Option<String>,
    /// As the controller sent it.
    pub private_key: String,
    /// The SHA-256 of the invite's key, so that a unit file can keep its `--join`.
    pub invite: String,
}

pub struct Signer {
    node: NodeId,
    key: EncodingKey,
}

impl Identity {
    pub fn signer(&self) -> Option<Signer> {
        let jwk = BASE64_STANDARD.decode(&self.private_key).ok()?;
        let jwk: AgentKey = serde_json::from_slice(&jwk).ok()?;
        let seed = BASE64_URL_SAFE_NO_PAD.decode(jwk.d).ok()?;
        let pkcs8 = Ed25519KeyPair::from_seed_unchecked(&seed).ok()?.to_pkcs8v1().ok()?;
        Some(Signer { node: self.node.clone(), key: EncodingKey::from_ed_der(pkcs8.as_ref()) })
    }
}

impl Signer {
    /// A token for one request, made at `now` in Unix seconds.
    pub fn token(&self, now: i64) -> jsonwebtoken::errors::Result<String> {
        let claims = AgentClaims {
            sub: self.node.clone(),
            iat: now,
            nbf: now,
            exp: now + AGENT_TOKEN_SECONDS,
            jti: uuid::Uuid::new_v4().to_string(),
        };
        jsonwebtoken::encode(&Header::new(Algorithm::EdDSA), &claims, &self.key)
    }
}
