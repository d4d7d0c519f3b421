//! Keeps a node's token from being used twice.

use std::collections::HashMap;
use std::hash::BuildHasher;

use selvedge_model::api::AgentClaims;

use crate::core::Error;

/// How long after its end a token is still taken.
pub const LEEWAY_SECONDS: i64 = 10;
/// For each node: over 100 requests a second, kept up for a token's whole life.
const MAX_LIVE_TOKENS: usize = 65_536;

/// The ids of one node's tokens that this controller has taken and that have not expired.
#[derive(Default)]
pub struct UsedTokens {
    expiry_by_hash: HashMap<u64, i64>,
    last_sweep: i64,
}

impl UsedTokens {
    /// Whether the token is new.
    pub fn spend(&mut self, claims: &AgentClaims, now: i64) -> Result<bool, Error> {
        if self.last_sweep.abs_diff(now) > 60 {
            self.expiry_by_hash.retain(|_, expiry| *expiry + LEEWAY_SECONDS >= now);
            self.last_sweep = now;
        }
        if self.expiry_by_hash.len() >= MAX_LIVE_TOKENS {
            return Err(Error::busy("this node is sending too many requests"));
        }
        let hash = self.expiry_by_hash.hasher().hash_one(&claims.jti);
        let earlier = self.expiry_by_hash.get(&hash).copied();
        self.expiry_by_hash.insert(hash, earlier.unwrap_or_default().max(claims.exp));
        Ok(earlier.is_none())
    }
}
