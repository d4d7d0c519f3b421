//! The requests that the controller makes of the identity provider.

use std::sync::Arc;
use std::time::{Duration, Instant};

use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Client, RequestBuilder};
use selvedge_model::ids::loopback_address;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::sync::{Mutex, Semaphore};
use url::{Url, form_urlencoded};

use super::refused;
use crate::api::{Answer, Refusal};
use crate::core::causes;
use crate::options::Oidc;

const TIMEOUT: Duration = Duration::from_secs(10);
const DISCOVERY_KEPT: Duration = Duration::from_secs(300);
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// Anyone may begin a sign-in, and must not be able to flood the provider through us.
const CONCURRENT_REQUESTS: usize = 64;

pub struct Endpoints {
    http: Client,
    settings: Oidc,
    discovered: Mutex<Option<(Instant, Arc<Discovered>)>>,
    turns: Semaphore,
}

#[derive(Deserialize)]
pub struct Discovered {
    pub issuer: String,
    pub authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
    #[serde(default)]
    pub scopes_supported: Vec<String>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub struct Tokens {
    pub id_token: String,
    access_token: Option<String>,
}

/// Each is read by itself, since a set may hold kinds of key that we do not know.
#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

impl Endpoints {
    pub fn new(settings: &Oidc) -> Result<Self, String> {
        let issuer = secure_url(&settings.issuer)?;
        let mut http =
            Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT);
        http = match issuer.host_str().and_then(loopback_address) {
            Some(_) => http.no_proxy(),
            None => {
                selvedge_proxy::obeyed_by(http, issuer.as_str()).map_err(|it| it.to_string())?
            }
        };
        Ok(Self {
            http: http.build().map_err(|error| causes(&error))?,
            settings: settings.clone(),
            discovered: Mutex::default(),
            turns: Semaphore::new(CONCURRENT_REQUESTS),
        })
    }

    pub async fn discover(&self) -> Answer<Arc<Discovered>> {
        if let Some((_, known)) =
            self.discovered.lock().await.as_ref().filter(|(at, _)| at.elapsed() < DISCOVERY_KEPT)
        {
            return Ok(known.clone());
        }
        let issuer = self.settings.issuer.trim_end_matches('/');
        let found: Discovered =
            self.ask(self.http.get(format!("{issuer}/.well-known/openid-configuration"))).await?;
        if found.issuer.trim_end_matches('/') != issuer {
            return Err(unusable(format!(
                "it calls itself {:?}; give that as --oidc-issuer",
                found.issuer
            )));
        }
        let urls = [&found.authorization_endpoint, &found.token_endpoint, &found.jwks_uri];
        urls.into_iter()
            .chain(&found.userinfo_endpoint)
            .try_for_each(|it| secure_url(it).map(drop))
            .map_err(unusable)?;
        Ok(self.discovered.lock().await.insert((Instant::now(), found.into())).1.clone())
    }

    pub async fn redeem(
        &self,
        at: &Discovered,
        code: &str,
        verifier: &str,
        redirect_uri: &str,
    ) -> Answer<Tokens> {
        let (id, mut request) =
            (self.settings.client_id.as_str(), self.http.post(&at.token_endpoint));
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", verifier),
            ("redirect_uri", redirect_uri),
        ];
        let methods = at.token_endpoint_auth_methods_supported.as_ref();
        match &self.settings.client_secret {
            Some(secret)
                if methods.is_none_or(|all| all.iter().any(|it| it == "client_secret_basic")) =>
            {
                let encoded = |text: &str| {
                    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>()
                };
                request = request.basic_auth(encoded(id), Some(encoded(secret)));
            }
            Some(secret) => form.extend([("client_id", id), ("client_secret", secret)]),
            None => form.push(("client_id", id)),
        }
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        self.ask(request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)).await
    }

    pub async fn keys(&self, at: &Discovered) -> Answer<Vec<Value>> {
        self.ask(self.http.get(&at.jwks_uri)).await.map(|set: KeySet| set.keys)
    }

    /// Absent if the provider has no such endpoint.
    pub async fn user_info(
        &self,
        at: &Discovered,
        tokens: &Tokens,
    ) -> Answer<Option<Map<String, Value>>> {
        let Some((url, token)) = at.userinfo_endpoint.as_ref().zip(tokens.access_token.as_ref())
        else {
            return Ok(None);
        };
        self.ask(self.http.get(url).bearer_auth(token)).await.map(Some)
    }

    async fn ask<T: DeserializeOwned>(&self, request: RequestBuilder) -> Answer<T> {
        let _turn = self
            .turns
            .try_acquire()
            .map_err(|_| Refusal::busy("too many sign-ins are under way"))?;
        let unreachable = |error: reqwest::Error| unusable(causes(&error));
        let mut response =
            request.header(ACCEPT, "application/json").send().await.map_err(unreachable)?;
        let (status, url, mut body) = (response.status(), response.url().clone(), Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_ANSWER_BYTES {
                return Err(unusable(format!("{url} answered with more than 1 MiB")));
            }
        }
        if status.is_success() {
            // The parser's own message may quote a token.
            return serde_json::from_slice(&body)
                .map_err(|_| unusable(format!("{url} did not answer as OpenID Connect requires")));
        }
        Err(match serde_json::from_slice::<Value>(&body).unwrap_or_default()["error"].as_str() {
            Some("invalid_client") => {
                unusable("it refuses --oidc-client-id or --oidc-client-secret".into())
            }
            Some(error) if status.is_client_error() => {
                refused(&format!("the identity provider said {error:?}; begin again"))
            }
            _ => unusable(format!("{url} answered {status}")),
        })
    }
}

/// The client's secret and people's tokens go there.
fn secure_url(text: &str) -> Result<Url, String> {
    let is_secure = |url: &Url| match url.scheme() {
        "http" => url.host_str().and_then(loopback_address).is_some(),
        scheme => scheme == "https",
    };
    Url::parse(text)
        .ok()
        .filter(is_secure)
        .ok_or_else(|| format!("{text:?} is not an https:// URL"))
}

fn unusable(cause: String) -> Refusal {
    tracing::warn!("the identity provider cannot be used: {cause}");
    Refusal::busy(format!("the controller cannot use the identity provider: {cause}"))
}
