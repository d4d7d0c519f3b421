//! HTTPS to a CA, through the controller's proxy. It also notes how long the CA has asked us to stay
//! away, which `instant-acme` does not pass on.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::Bytes;
use hyper::header::RETRY_AFTER;
use hyper::{Request, Response};
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;
use reqwest::{Certificate, Client};
use selvedge_model::ids::loopback_address;
use url::Url;

use crate::core::causes;
use crate::core::pki::acme::Issuer;

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Transport {
    client: Client,
    retry_after: Arc<Mutex<Option<Timestamp>>>,
}

impl Transport {
    pub fn new(issuer: &Issuer) -> Result<Self, String> {
        let url = Url::parse(&issuer.directory).map_err(|it| format!("acme.directory: {it}"))?;
        let client = Client::builder().https_only(true).timeout(TIMEOUT);
        let mut client = match url.host_str().and_then(loopback_address) {
            Some(_) => client.no_proxy(),
            None => selvedge_proxy::obeyed_by(client, url.as_str()).map_err(|it| it.to_string())?,
        };
        if let Some(pem) = &issuer.roots {
            let roots = Certificate::from_pem_bundle(pem).ok().filter(|all| !all.is_empty());
            client =
                client.tls_certs_only(roots.ok_or("ca.crt of acme.caSecret holds no certificate")?);
        }
        let client = client.redirect(reqwest::redirect::Policy::none()).build();
        Ok(Self { client: client.map_err(|error| causes(&error))?, retry_after: Arc::default() })
    }

    /// Of the last refusal that named a time.
    pub fn retry_after(&self) -> Option<Timestamp> {
        *self.retry_after.lock()
    }

    async fn send(
        self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Result<BytesResponse, Box<dyn std::error::Error + Send + Sync>> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect().await?.to_bytes());
        let answer: Response<_> = self.client.execute(request.try_into()?).await?.into();
        let status = answer.status();
        if !status.is_success() {
            let asked = answer.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok());
            *self.retry_after.lock() = asked.and_then(|text| time_in(text, Timestamp::now()));
            let media_type = answer.headers().get("content-type").and_then(|it| it.to_str().ok());
            if !media_type.is_some_and(|it| it.contains("json")) {
                return Err(format!("the CA's address answers {status}").into());
            }
        }
        Ok(answer.map(|body| Limited::new(body, MAX_ANSWER_BYTES)).into())
    }
}

impl HttpClient for Transport {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let sent = self.clone().send(request);
        Box::pin(async move { sent.await.map_err(Error::Other) })
    }
}

/// `Retry-After` is in seconds, or a date.
fn time_in(text: &str, now: Timestamp) -> Option<Timestamp> {
    match text.parse() {
        Ok(seconds) => now.checked_add(Duration::from_secs(seconds)).ok(),
        Err(_) => DateTimeParser::new().parse_timestamp(text).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_in_both_forms() {
        let read = |text| time_in(text, Timestamp::UNIX_EPOCH).map(Timestamp::as_second);
        let texts = ["120", "Fri, 02 Jan 1970 00:00:00 GMT", "soon", "18446744073709551615"];
        assert_eq!(texts.map(read), [Some(120), Some(86_400), None, None]);
    }
}
