//! What the controller stores beside the declared fleet. The JSON of these types is part of the
//! database's format.

use std::collections::BTreeMap;

use jiff::Timestamp;
use selvedge_model::api::SignIn;
pub use selvedge_model::api::UserRole;
use selvedge_model::ids::{KeyId, NodeId};
use selvedge_model::kinds::Kind;
use selvedge_model::node_plan::PlanVersion;
use selvedge_model::table::{Row, Term};
use serde::{Deserialize, Serialize};

/// What the last controller to start left behind.
#[derive(Clone, Serialize, Deserialize)]
pub struct Release {
    pub format: u32,
    /// What the stamped plans rest on besides the database.
    pub plans: String,
}

impl Row for Release {
    const TABLE: &str = "release";
}

/// A certificate authority, by name.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuthorityRecord {
    pub certificate: String,
    pub key: String,
    /// When this root began to sign.
    pub created_at: Timestamp,
    /// Whether a user supplied the root.
    #[serde(default)]
    pub imported: bool,
    /// Counts the rollovers.
    #[serde(default)]
    pub generation: u32,
    /// The newest first.
    #[serde(default)]
    pub predecessors: Vec<Predecessor>,
}

/// An earlier root of an authority. Its key is gone.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Predecessor {
    pub certificate: String,
    /// The next root's name and key, signed by this one.
    pub bridge: String,
    /// Absent once it is retired.
    pub retires_at: Option<Timestamp>,
}

impl Row for AuthorityRecord {
    const TABLE: &str = "authority";
    const SEALED: bool = true;
}

/// A node's certificate, by the name of its SSL profile.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Leaf {
    pub node: NodeId,
    pub authority: String,
    pub hosts: Vec<String>,
    pub certificate: String,
    pub key: String,
    pub key_id: KeyId,
    pub serial: String,
    /// The one in which its key was made.
    #[serde(default)]
    pub epoch: u64,
    /// That of the root which signed it.
    #[serde(default)]
    pub generation: u32,
    /// Present if the node had a certificate from an earlier root before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved: Option<Move>,
    /// Counts the changes of its files, and is the volume mount's version.
    pub version: u64,
    pub created_at: Timestamp,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
}

impl Row for Leaf {
    const TABLE: &str = "certificate";
    const SEALED: bool = true;

    fn terms(&self) -> Vec<Term> {
        vec![Term::Uses(Kind::Agent, self.node.as_str().into())]
    }
}

impl Leaf {
    /// In the last tenth of its life before half life. The place in that span depends on the node,
    /// so that nodes which were declared together are not renewed together.
    pub fn renews_at(&self) -> Timestamp {
        let mix = |hash: u32, byte: u8| hash.wrapping_mul(31).wrapping_add(byte.into());
        let place = self.node.as_str().bytes().fold(0, mix) % 1000;
        let age = self.expires_at.duration_since(self.issued_at) / 10_000 * (5000 - place as i32);
        self.issued_at.checked_add(age).unwrap_or(self.expires_at)
    }

    /// Whether it has expired, was asked for again, or was issued while the clock ran far ahead.
    pub fn is_spent(&self, now: Timestamp) -> bool {
        self.expires_at <= now.max(self.issued_at)
            || self.issued_at.duration_since(now).as_hours() > 0
    }
}

/// When a node was first given a certificate from its authority's current root.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Move {
    pub revision: u64,
    pub at: Timestamp,
}

/// What a user's certificate is issued from, by the name of the secret that holds it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub subject: String,
    pub hosts: Vec<String>,
    pub months: u32,
    /// Absent if each issue has an authority of its own.
    pub authority: Option<String>,
}

impl Row for Order {
    const TABLE: &str = "certificate-order";
}

/// How a node proves who it is, by its uuid.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Enrolment {
    pub invitation: Option<Invitation>,
    /// The `x` of its Ed25519 JWK. Absent before it joins and after it is deprovisioned.
    pub public_key: Option<String>,
    pub joined_at: Option<Timestamp>,
    /// The hash of the invite or join key that it joined by, so that it can ask again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joined_by: Option<String>,
    /// Set from a revocation until the next join.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revoked_at: Option<Timestamp>,
    /// What the node said that it is, for an agent declared as `auto`.
    pub detected_arch_id: Option<u8>,
    /// The time up to which it has cleared its change flags.
    pub acknowledged: Timestamp,
    /// The epoch in which it did.
    pub epoch: u64,
}

impl Row for Enrolment {
    const TABLE: &str = "enrolment";
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Invitation {
    pub key_hash: String,
    pub expires_at: Timestamp,
    /// It is good only while this user is an admin, and that token, by its hash, is good.
    #[serde(default)]
    pub user: Option<String>,
    #[serde(default)]
    pub token: Option<String>,
}

/// When a node's plan, and each of its parts, last changed. By the node's uuid.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stamp {
    pub revision: u64,
    #[serde(default)]
    pub at: Timestamp,
    pub parts: BTreeMap<Flag, FlagStamp>,
    /// When each microservice was last to be rebuilt, by its uuid. These times are the flags'.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rebuilds: BTreeMap<String, Timestamp>,
}

impl Row for Stamp {
    const TABLE: &str = "stamp";
}

/// What ioFog's change flags tell apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Flag {
    AgentConfig,
    Router,
    RouterConfig,
    RouterContainer,
    Certificates,
    Workloads,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FlagStamp {
    pub changed_at: Timestamp,
}

impl Stamp {
    pub fn last_change(&self) -> Timestamp {
        self.parts.values().map(|part| part.changed_at).max().unwrap_or_default()
    }

    pub fn changed_after(&self, part: Flag, time: Timestamp) -> bool {
        self.parts.get(&part).is_some_and(|part| part.changed_at > time)
    }
}

/// By user name.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct User {
    pub role: UserRole,
    /// Argon2id, as a PHC string. Empty for a user of the identity provider.
    pub password_hash: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<ProviderAccount>,
}

/// Whom the identity provider meant by a user's name, and what it last said of them.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProviderAccount {
    pub issuer: String,
    pub subject: String,
    #[serde(flatten)]
    pub sign_in: SignIn,
}

/// That the certificates which a token had for `connect` are void, by the token's id; or those of all
/// of a user's tokens.
#[derive(Clone, Serialize, Deserialize)]
pub struct Withdrawal {
    pub user: String,
    /// Those from this version on are good.
    pub version: PlanVersion,
    pub at: Timestamp,
}

impl Row for Withdrawal {
    const TABLE: &str = "withdrawal";

    fn terms(&self) -> Vec<Term> {
        vec![Term::Alias(self.user.as_str().into())]
    }
}

impl Row for User {
    const TABLE: &str = "user";
    const SEALED: bool = true;
}

/// A lasting credential, by the hash of its text.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub name: String,
    pub user: String,
    pub role: UserRole,
    pub created_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// Whether it was had for a password, and so ends with that password or at a logout.
    #[serde(default)]
    pub from_login: bool,
    /// The hash of the token that made it, or of the login that has replaced it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
}

impl Row for Token {
    const TABLE: &str = "token";
}

/// A session that was ended early, by its id. It is kept while its tokens could still be shown.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Logout {
    pub keep_until: Timestamp,
    /// Empty if an earlier release stored it.
    #[serde(default)]
    pub user: String,
}

impl Row for Logout {
    const TABLE: &str = "logout";
}

/// A secret value that the controller made for itself, by its purpose.
#[derive(Clone, Serialize, Deserialize)]
pub struct OwnSecret {
    pub value: String,
}

impl Row for OwnSecret {
    const TABLE: &str = "own-secret";
    const SEALED: bool = true;
}

/// That an agent was deleted, by its uuid. Only such a node is told to stop: one that is merely
/// unknown may be meeting a controller that was started on the wrong directory.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Deletion {
    pub deleted_at: Timestamp,
}

impl Row for Deletion {
    const TABLE: &str = "deletion";
}
