//! Who is calling: a user with a session or a token, or an agent with its own key.

pub mod agents;
pub mod bootstrap;
pub mod passwords;
pub mod sessions;
pub mod throttle;
pub mod tokens;
pub mod users;
pub mod viewers;

use aws_lc_rs::digest::{SHA256, digest};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;

use crate::http::refusal::Refusal;

/// `N` random bytes.
pub fn random<const N: usize>() -> Result<[u8; N], Refusal> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Refusal::internal("no random numbers"))?;
    Ok(bytes)
}

/// What is stored in place of a random credential.
pub fn hash(credential: &str) -> String {
    hex::encode(digest(&SHA256, credential.as_bytes()))
}

/// The credential of a request. Older clients leave out the word `Bearer`.
fn bearer(headers: &HeaderMap) -> Option<&str> {
    let mut words = headers.get(AUTHORIZATION)?.to_str().ok()?.split_whitespace();
    let credential = words.find(|word| !word.eq_ignore_ascii_case("bearer"));
    credential.filter(|_| words.next().is_none())
}
