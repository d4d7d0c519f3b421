//! The outbound proxy that the environment names. Links and HTTP clients both ask here, so they
//! never disagree about the way out.

mod choice;
mod refusal;

pub use choice::{Proxy, Unusable};
pub use refusal::Refusal;

/// Has an HTTP client whose first request goes to `url` use the proxy.
pub fn obeyed_by(
    client: reqwest::ClientBuilder,
    url: &str,
) -> Result<reqwest::ClientBuilder, Unusable> {
    Proxy::to(url)?;
    Ok(client.proxy(reqwest::Proxy::custom(|url| Some(Proxy::to(url.as_str()).ok()??.url))))
}
