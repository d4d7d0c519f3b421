//! Who is calling: a user with a session or a token, or an agent with its own key.

pub mod agents;
pub mod needs;
pub mod oidc;
pub mod users;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;

/// The credential of a request. Older clients leave out the word `Bearer`.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let mut words = headers.get(AUTHORIZATION)?.to_str().ok()?.split_whitespace();
    let credential = words.find(|word| !word.eq_ignore_ascii_case("bearer"));
    credential.filter(|_| words.next().is_none())
}
