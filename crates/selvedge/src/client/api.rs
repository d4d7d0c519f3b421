//! The controller's REST API, as an admin uses it.

use std::time::Duration;

use anyhow::{Context, anyhow};
use reqwest::{Method, RequestBuilder, StatusCode, Url};
use selvedge_agent::transport::{self, Caller, Http, Trust};
use selvedge_model::api::{ClientConfig, PREFIX};
use selvedge_model::way::Entrances;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{config, last_way};

const READ_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Api {
    http: Http,
    url: String,
    base: Url,
    token: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

impl Api {
    pub fn from_environment() -> anyhow::Result<Self> {
        let path = config::find().with_context(|| {
            format!(
                "no controller is known; run `selvedge login URL`, start one with `selvedge up`, \
                 or set {} to a controller's {}",
                config::VARIABLE,
                config::ADMIN_FILE,
            )
        })?;
        Self::new(&config::read(&path)?)
    }

    pub fn new(config: &ClientConfig) -> anyhow::Result<Self> {
        let url = config.url.trim_end_matches('/');
        let base = Url::parse(&format!("{url}{PREFIX}"))
            .ok()
            .filter(|base| matches!(base.scheme(), "https" | "http"))
            .with_context(|| format!("{url} is not a URL like https://controller.example:51121"))?;
        let trust = config.ca.as_deref().map_or(Trust::SystemRoots, Trust::Authority);
        let entrances = Entrances { shared_ports: config.shared_ports.clone(), local: None };
        let http = Http::new(url, trust, entrances, Caller::Command)?;
        last_way::read().into_iter().for_each(|found| http.remember(found));
        Ok(Self { http, url: url.to_owned(), base, token: config.token.clone() })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> anyhow::Result<T> {
        self.parse(&self.send(self.request(Method::GET, path)?).await?)
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> anyhow::Result<T> {
        self.parse(&self.send(self.request(Method::POST, path)?.json(body)).await?)
    }

    /// Each of `path` is one segment, whatever characters it holds.
    pub fn request(&self, method: Method, path: &[&str]) -> anyhow::Result<RequestBuilder> {
        // A URL cannot hold these as segments, and the request would go to another route.
        if let Some(name) = path.iter().find(|name| matches!(**name, "" | "." | "..")) {
            anyhow::bail!("{name:?} is not a name");
        }
        let mut url = self.base.clone();
        url.path_segments_mut().map_err(|()| anyhow!("{} has no path", self.url))?.extend(path);
        Ok(self.http.request(method, url).bearer_auth(&self.token))
    }

    pub async fn send(&self, request: RequestBuilder) -> anyhow::Result<Vec<u8>> {
        self.send_within(request, transport::MAX_BODY_BYTES).await
    }

    /// `limit` is the most bytes that the answer may have.
    pub async fn send_within(
        &self,
        request: RequestBuilder,
        limit: usize,
    ) -> anyhow::Result<Vec<u8>> {
        let unreachable = || format!("cannot reach the controller at {}", self.url);
        let known = self.http.way();
        let response = self.http.send(request, READ_TIMEOUT).await.with_context(unreachable)?;
        last_way::keep(known, self.http.way());
        let status = response.status();
        if status.is_success() {
            return transport::body_within(response, limit).await.with_context(unreachable);
        }
        let mut message = transport::refusal(response).await.with_context(unreachable)?.message;
        if status == StatusCode::UNAUTHORIZED && !self.token.is_empty() {
            message += &format!("\nTo get a new token: selvedge login {} [--sso]", self.url);
        }
        Err(Refusal { status, message }.into())
    }

    pub fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> anyhow::Result<T> {
        // The parser's own message may quote a key.
        serde_json::from_slice(body).map_err(|_| {
            anyhow!("cannot read the answer from {}; is it a controller of this release?", self.url)
        })
    }
}
