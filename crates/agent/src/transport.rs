//! HTTP clients for a controller. They use the proxy that the environment names.

use std::time::Duration;

use reqwest::{Certificate, ClientBuilder, Response};
use selvedge_model::api::ErrorBody;

pub use crate::pins::Pins;
pub use crate::unreachable::Unreachable;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// The plan of a hub with 10,000 nodes and as many Services is under 10 MiB.
pub const MAX_BODY_BYTES: usize = 128 << 20;

/// What a controller's certificate must lead up to.
#[derive(Clone, Copy)]
pub enum Trust<'a> {
    /// One of these, which the controller sends in its chain.
    Pinned(&'a Pins),
    /// A certificate in PEM.
    Authority(&'a str),
    SystemRoots,
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error(transparent)]
    Proxy(#[from] selvedge_proxy::Unusable),
    #[error("{}", Unreachable::root_cause(.0))]
    Http(#[from] reqwest::Error),
}

pub fn builder(url: &str, trust: Trust<'_>) -> Result<ClientBuilder, SetupError> {
    let builder = selvedge_proxy::obeyed_by(ClientBuilder::new(), url)?
        .user_agent(concat!("selvedge/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .http1_only();
    Ok(match trust {
        // A machine with no roots installed can still reach a controller that needs none.
        _ if url.starts_with("http:") => builder.tls_certs_only([]),
        Trust::Pinned(pins) => builder.tls_backend_preconfigured(crate::tls::pinned(pins.clone())?),
        Trust::Authority(pem) => {
            builder.tls_certs_only(Certificate::from_pem_bundle(pem.as_bytes())?)
        }
        Trust::SystemRoots => builder,
    })
}

pub async fn body(response: Response) -> Result<Vec<u8>, Unreachable> {
    body_within(response, MAX_BODY_BYTES).await
}

pub async fn body_within(mut response: Response, limit: usize) -> Result<Vec<u8>, Unreachable> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            let limit = limit >> 20;
            return Err(Unreachable::Network(format!("its answer is larger than {limit} MiB")));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// The reason in a response that is not a success. A proxy's or balancer's page gives only a status.
pub async fn refusal(response: Response) -> Result<ErrorBody, Unreachable> {
    let status = response.status();
    if status == reqwest::StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        return Err(Unreachable::Proxy(selvedge_proxy::Refusal::HttpLogin));
    }
    let mut refusal: ErrorBody = serde_json::from_slice(&body(response).await?).unwrap_or_default();
    if refusal.message.is_empty() {
        refusal.message = format!("the server answered {status}");
    }
    Ok(refusal)
}
