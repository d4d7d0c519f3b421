//! Checking an ID token, and reading from it who has signed in.

use std::collections::BTreeSet;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use selvedge_model::values;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::options::Oidc;

const MAX_GROUPS: usize = 2000;
const UNSIGNED: &str = "has no signature by a key of the provider";

type Claims = Map<String, Value>;

pub struct Identity {
    pub issuer: String,
    pub subject: String,
    /// In lower case.
    pub user: String,
    pub groups: BTreeSet<String>,
}

/// The error completes "the ID token".
pub fn verify(
    token: &str,
    keys: &[Value],
    issuer: &str,
    client: &str,
    nonce: &str,
) -> Result<Claims, &'static str> {
    let header = jsonwebtoken::decode_header(token).map_err(|_| UNSIGNED)?;
    // Such a key would be no secret in a public set.
    if [Algorithm::HS256, Algorithm::HS384, Algorithm::HS512].contains(&header.alg) {
        return Err(UNSIGNED);
    }
    let mut validation = Validation::new(header.alg);
    validation.set_issuer(&[issuer]);
    validation.set_audience(&[client]);
    validation.set_required_spec_claims(&["iss", "aud", "exp", "sub"]);
    validation.validate_nbf = true;
    let keys = keys.iter().filter_map(|key| Jwk::deserialize(key).ok());
    let keys = keys.filter(|key| header.kid.is_none() || key.common.key_id == header.kid);
    let outcomes = keys.filter_map(|key| DecodingKey::from_jwk(&key).ok()).map(|key| {
        jsonwebtoken::decode::<Claims>(token, &key, &validation).map_err(|error| {
            match error.kind() {
                ErrorKind::InvalidIssuer => "is from another issuer",
                ErrorKind::InvalidAudience => "is for another audience than --oidc-client-id",
                ErrorKind::ExpiredSignature => "has expired; check both clocks",
                ErrorKind::ImmatureSignature => "is not valid yet; check both clocks",
                ErrorKind::MissingRequiredClaim(_) => "lacks one of iss, aud, exp and sub",
                _ => UNSIGNED,
            }
        })
    });
    let claims = outcomes
        .into_iter()
        .find(|it| !matches!(it, Err(UNSIGNED)))
        .unwrap_or(Err(UNSIGNED))?
        .claims;
    let is_shared = claims.get("aud").and_then(Value::as_array).is_some_and(|all| all.len() > 1);
    if claims.get("azp").map_or(is_shared, |party| party != client) {
        Err("is for another audience than --oidc-client-id")
    } else if claims.get("nonce").is_none_or(|it| it != nonce) {
        Err("has the nonce of another sign-in")
    } else {
        Ok(claims)
    }
}

/// Adds what only the provider's userinfo endpoint says.
pub fn fill_in(claims: &mut Claims, more: Option<Claims>) -> Result<(), &'static str> {
    let Some(more) = more else { return Ok(()) };
    if more.get("sub") != claims.get("sub") {
        return Err("the provider's userinfo is about someone else");
    }
    *claims = more.into_iter().chain(std::mem::take(claims)).collect();
    Ok(())
}

impl Identity {
    pub fn from_claims(
        claims: &Claims,
        Oidc { user_claim, groups_claim, .. }: &Oidc,
    ) -> Result<Self, String> {
        let text = |name: &str| {
            let missing = || {
                format!(
                    "the provider gave no claim {name:?}; --oidc-user-claim names the one that holds the user's name"
                )
            };
            claims.get(name).and_then(Value::as_str).ok_or_else(missing)
        };
        let user = text(user_claim)?;
        values::user_name(user_claim, user).map_err(|error| error.to_string())?;
        // Anyone could type the address that a Grant names.
        if user_claim == "email"
            && ["email_verified", "xms_edov"]
                .iter()
                .filter_map(|it| claims.get(*it))
                .any(|it| *it == false || it == "false")
        {
            return Err(format!("the provider has not verified the address {user}"));
        }
        if claims.get("_claim_names").is_some_and(|it| it.get(groups_claim).is_some()) {
            return Err("the provider left out the groups, as too many; have it send only those of this client".into());
        }
        let groups = match claims.get(groups_claim) {
            Some(Value::Array(all)) => all.iter().filter_map(Value::as_str).collect(),
            one => Vec::from_iter(one.and_then(Value::as_str)),
        };
        if groups.len() > MAX_GROUPS {
            return Err(format!("the provider names over {MAX_GROUPS} groups; have it send fewer"));
        }
        // No Grant can name the others.
        let groups = groups.into_iter().filter(|it| values::group_name("", it).is_ok());
        Ok(Self {
            issuer: text("iss")?.into(),
            subject: text("sub")?.into(),
            user: user.to_ascii_lowercase(),
            groups: groups.map(String::from).collect(),
        })
    }
}
