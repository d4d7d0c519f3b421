//! A gateway's sessions as text: `svg_CLAIMS.SIGNATURE`. Only the controller can sign one, so a
//! gateway node that is lost or revoked can make none.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use selvedge_model::tenancy::Session;

use crate::Error;

/// Makes a leaked one easy to recognise, and tells it from a backend's own tokens.
pub const PREFIX: &str = "svg_";

/// The key that verifies what `seed` signs, in hex.
pub fn public_key(seed: &[u8; 32]) -> Result<String, Error> {
    Ok(hex::encode(key_pair(seed)?.public_key()))
}

pub fn sign(session: &Session, seed: &[u8; 32]) -> Result<String, Error> {
    let signed = format!("{PREFIX}{}", BASE64.encode(serde_json::json!(session).to_string()));
    Ok(format!("{signed}.{}", BASE64.encode(key_pair(seed)?.sign(signed.as_bytes()))))
}

/// Checks the signature, and nothing that the session says.
pub fn verify(text: &str, public_key: &str) -> Option<Session> {
    let (signed, signature) = text.split_once('.')?;
    let key = UnparsedPublicKey::new(&ED25519, hex::decode(public_key).ok()?);
    key.verify(signed.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
    serde_json::from_slice(&BASE64.decode(signed.strip_prefix(PREFIX)?).ok()?).ok()
}

/// For a browser's cookie. Absent if the system has no random numbers.
pub fn browser_secret() -> Option<String> {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).ok().map(|()| hex::encode(bytes))
}

/// What [`Session::browser`] holds of that secret.
pub fn browser_mark(secret: &str) -> String {
    hex::encode(digest(&SHA256, secret.as_bytes()))
}

fn key_pair(seed: &[u8; 32]) -> Result<Ed25519KeyPair, Error> {
    Ed25519KeyPair::from_seed_unchecked(seed).map_err(|error| Error::Key(error.to_string()))
}
