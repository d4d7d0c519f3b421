//! The token that `selvedge invite` prints and `selvedge agent --join` takes.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::way::Entrances;

/// The digit is the token's format version.
const PREFIX: &str = "selvedge1.";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invite {
    /// The controller, without `/api/v3`.
    pub url: String,
    /// Further URLs of the controller or its replicas.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<String>,
    #[serde(flatten)]
    pub entrances: Entrances,
    /// The SHA-256, in lower-case hex, of the root certificate that ends the controller's chain.
    /// Absent for plain HTTP, and for a chain that rests on the system's roots.
    #[serde(rename = "ca", default, skip_serializing_if = "Option::is_none")]
    pub ca_fingerprint: Option<String>,
    /// The one-use provisioning key.
    pub key: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InviteError {
    #[error("this is not an invite token; `selvedge invite AGENT` prints one")]
    NotAToken,
    #[error("the invite token comes from a newer release; upgrade selvedge on this node")]
    Newer,
    #[error("the invite token is cut short or damaged; copy it again, whole")]
    Damaged,
}

impl Invite {
    /// Whether it is a join key's token, which many machines may use.
    pub fn is_join_key(&self) -> bool {
        self.key.starts_with(crate::api::JOIN_KEY_PREFIX)
    }

    /// One word that needs no quoting in a shell. It is a secret.
    pub fn token(&self) -> String {
        let json = serde_json::json!(self).to_string();
        format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(json))
    }
}

impl FromStr for Invite {
    type Err = InviteError;

    fn from_str(token: &str) -> Result<Self, InviteError> {
        // Terminals and mail programs wrap long words.
        let token: String = token.split_whitespace().collect();
        let Some(payload) = token.strip_prefix(PREFIX) else {
            let version = token.strip_prefix("selvedge").and_then(|rest| rest.split_once('.'));
            let is_newer = version.is_some_and(|(version, _)| version.parse::<u32>().is_ok());
            return Err(if is_newer { InviteError::Newer } else { InviteError::NotAToken });
        };
        let json = BASE64_URL_SAFE_NO_PAD.decode(payload).map_err(|_| InviteError::Damaged)?;
        serde_json::from_slice(&json).map_err(|_| InviteError::Damaged)
    }
}

impl fmt::Debug for Invite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invite").field("url", &self.url).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_survives_wrapping_and_damage_is_named() {
        let invite = Invite {
            url: "https://[::1]:51121".into(),
            others: vec!["https://[::1]:51122".into()],
            entrances: Entrances {
                shared_ports: vec![crate::way::HostPort::new("[::1]", 443)],
                local: None,
            },
            ca_fingerprint: Some("ab".repeat(32)),
            key: "key".into(),
        };
        let token = invite.token();
        let (head, tail) = token.split_at(40);
        assert_eq!(format!(" {head}\r\n  {tail}\n").parse(), Ok(invite));
        assert_eq!(head.parse::<Invite>(), Err(InviteError::Damaged));
        assert_eq!("selvedge2.abc".parse::<Invite>(), Err(InviteError::Newer));
        assert_eq!("plant-a".parse::<Invite>(), Err(InviteError::NotAToken));
    }
}
