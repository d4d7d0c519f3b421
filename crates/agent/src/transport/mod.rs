//! The HTTP client for a controller. It finds a way there, through the environment's proxy.

mod connector;
mod tls;
mod unreachable;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use connector::Connector;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use reqwest::header::{HeaderValue, USER_AGENT};
use reqwest::{Body, ClientBuilder, IntoUrl, Method, RequestBuilder, Response};
use selvedge_model::api::ErrorBody;
use selvedge_model::way::{Entrances, FoundWay};
use tokio::time::timeout;
pub use unreachable::Unreachable;

pub use crate::pins::Pins;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// A limit on silence, not on the whole answer: a large plan may crawl over a slow line.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
/// The plan of a hub with 10,000 nodes and as many Services is under 10 MiB.
pub const MAX_BODY_BYTES: usize = 128 << 20;
const PROGRAM: HeaderValue =
    HeaderValue::from_static(concat!("selvedge/", env!("CARGO_PKG_VERSION")));

/// What a controller's certificate must lead up to.
#[derive(Clone, Copy)]
pub enum Trust<'a> {
    /// One of these, which the controller sends in its chain.
    Pinned(&'a Pins),
    /// A certificate in PEM.
    Authority(&'a str),
    SystemRoots,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// It knows its entrances from its invite and its plan.
    Node,
    /// It may know nothing but a URL, and so tries port 443 of that host too.
    Command,
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error(transparent)]
    Proxy(#[from] selvedge_proxy::Unusable),
    #[error("{}", unreachable::root_cause(.0))]
    Http(#[from] reqwest::Error),
}

#[derive(Clone)]
pub struct Http {
    /// It builds every request, but sends only those to `http:` URLs: it takes no connector.
    plain: reqwest::Client,
    secure: Arc<Client<Connector, Body>>,
    pub(crate) connector: Connector,
}

impl Http {
    /// All of its requests have the scheme of `url`.
    pub fn new(
        url: &str,
        trust: Trust<'_>,
        entrances: Entrances,
        caller: Caller,
    ) -> Result<Self, SetupError> {
        let idle = if caller == Caller::Node { 1 } else { usize::MAX };
        let plain = match caller == Caller::Command && connector::is_local(url) {
            true => ClientBuilder::new().no_proxy(),
            false => selvedge_proxy::obeyed_by(ClientBuilder::new(), url)?,
        };
        let plain = plain.redirect(reqwest::redirect::Policy::none()).tls_certs_only([]);
        let plain = plain.connect_timeout(CONNECT_TIMEOUT).pool_max_idle_per_host(idle).build()?;
        // A machine with no roots installed can still reach a controller that needs none.
        let trust = if url.starts_with("http:") { Trust::Authority("") } else { trust };
        let connector = Connector::new(tls::config(trust)?, entrances, caller);
        let mut secure = Client::builder(TokioExecutor::new());
        secure.pool_timer(TokioTimer::new()).pool_max_idle_per_host(idle);
        Ok(Self { plain, secure: Arc::new(secure.build(connector.clone())), connector })
    }

    /// Pass the result to [`Http::send`].
    pub fn request(&self, method: Method, url: impl IntoUrl) -> RequestBuilder {
        self.plain.request(method, url).header(USER_AGENT, PROGRAM)
    }

    /// Waits `limit` for the head of the answer.
    pub async fn send(
        &self,
        request: RequestBuilder,
        limit: Duration,
    ) -> Result<Response, Unreachable> {
        let exchange = async {
            let request = request.build()?;
            if request.url().scheme() == "http" {
                return Ok(self.plain.execute(request).await?);
            }
            let response = self.secure.request(request.try_into()?).await;
            Ok(response.map_err(|error| Unreachable::of(&error))?.map(Body::wrap).into())
        };
        timeout(limit, exchange).await.map_err(|_| Unreachable::silent(limit))?
    }

    /// The way that has worked last.
    pub fn way(&self) -> Option<FoundWay> {
        self.connector.finder().found()
    }

    pub fn remember(&self, found: FoundWay) {
        self.connector.finder().remember(found);
    }
}

pub async fn body(response: Response) -> Result<Vec<u8>, Unreachable> {
    body_within(response, MAX_BODY_BYTES).await
}

pub async fn body_within(mut response: Response, limit: usize) -> Result<Vec<u8>, Unreachable> {
    let mut body = Vec::new();
    let silent = |_| Unreachable::silent(READ_TIMEOUT);
    while let Some(chunk) = timeout(READ_TIMEOUT, response.chunk()).await.map_err(silent)?? {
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
