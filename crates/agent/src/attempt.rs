//! A join that has been begun. Its key is on disk before the controller hears of it, so that the same
//! request can be sent again if the answer is lost, and by this machine alone.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use selvedge_model::api::{AgentKey, ProvisionRequest};
use selvedge_model::invite::Invite;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::directory::Directory;
use crate::envelope::sha256;

const MACHINE_ID: &str = "/etc/machine-id";
const HOST_NAME: &str = "/proc/sys/kernel/hostname";

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    /// The SHA-256 of the token's key.
    invite: String,
    /// With a join key, the name that is asked for.
    name: Option<String>,
    /// The SHA-256 of the machine's id, if it has one.
    machine: Option<String>,
    key: AgentKey,
}

impl Attempt {
    /// The stored one, if it was for this token, name and machine. So machines whose image was taken
    /// during a join do not share a key.
    pub fn begin(
        directory: &Directory,
        invite: &Invite,
        name: Option<&str>,
    ) -> Result<Self, Error> {
        let name = match (invite.is_join_key(), name) {
            (false, _) => None,
            (true, Some(name)) => Some(name.to_owned()),
            (true, None) => {
                Some(node_name(&std::fs::read_to_string(HOST_NAME).map_err(Error::HostName)?))
            }
        };
        let invite = sha256(invite.key.as_bytes());
        let machine = std::fs::read(MACHINE_ID).ok().map(|id| sha256(&id));
        let is_same = |it: &Self| (&it.invite, &it.name, &it.machine) == (&invite, &name, &machine);
        if let Some(stored) = directory.attempt().filter(is_same) {
            return Ok(stored);
        }
        let attempt = Self { invite, name, machine, key: new_key().ok_or(Error::BadKey)? };
        directory.keep_attempt(&attempt)?;
        Ok(attempt)
    }

    pub fn request(&self, invite: &Invite) -> ProvisionRequest {
        let (name, public_key) = (self.name.clone(), Some(self.key.x.clone()));
        ProvisionRequest { key: invite.key.clone(), name, public_key, ..Default::default() }
    }

    /// In the form in which a controller sends one.
    pub fn private_key(&self) -> String {
        self.key.encoded()
    }
}

fn new_key() -> Option<AgentKey> {
    let mut seed = [0; 32];
    aws_lc_rs::rand::fill(&mut seed).ok()?;
    let pair = Ed25519KeyPair::from_seed_unchecked(&seed).ok()?;
    Some(AgentKey {
        kty: "OKP".into(),
        crv: "Ed25519".into(),
        d: BASE64_URL_SAFE_NO_PAD.encode(seed),
        x: BASE64_URL_SAFE_NO_PAD.encode(pair.public_key()),
    })
}

/// A host name may have a domain, capitals and underscores. A node's may not.
fn node_name(host_name: &str) -> String {
    let first = host_name.trim().split('.').next().unwrap_or_default();
    first.to_ascii_lowercase().replace('_', "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_name_becomes_a_label() {
        assert_eq!(node_name("Robot_07.plant.example\n"), "robot-07");
    }

    #[tokio::test]
    async fn a_key_is_kept_for_one_token_and_one_name() {
        let root = tempfile::tempdir().unwrap();
        let directory = Directory::lock(root.path()).await.unwrap();
        let key_for = |key: &str, name| {
            let invite = serde_json::json!({"url": "https://localhost", "key": key});
            let invite = serde_json::from_value(invite).unwrap();
            Attempt::begin(&directory, &invite, Some(name)).unwrap().key.x
        };
        let first = key_for("svk_1", "a");
        assert_eq!(key_for("svk_1", "a"), first);
        let second = key_for("svk_1", "b");
        assert_ne!(second, first);
        assert_ne!(key_for("svk_2", "b"), second);
    }
}
