//! Reaching an upstream through the HTTP CONNECT proxy that the environment names.

use std::error::Error;

use http::Uri;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower::ServiceExt;

use crate::connect::{connect, host_and_port};
use crate::resolver::Asker;
use crate::tls::HANDSHAKE_TIMEOUT;

/// Obeys `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`, as the agent's requests to its controller do.
pub(crate) async fn connect_upstream(host: &str, port: u16) -> Result<TcpStream, String> {
    let target = Uri::try_from(format!("https://{}", host_and_port(host, port))).ok();
    match target.and_then(|target| Some((Matcher::from_env().intercept(&target)?, target))) {
        // The matcher has taken the password out of this URL.
        Some((proxy, target)) => tunnel(&proxy, target)
            .await
            .map_err(|problem| format!("through the proxy {}: {problem}", shown(&proxy))),
        None => connect(&Asker::Router, host, port).await.map_err(|error| error.to_string()),
    }
}

/// The proxy through which `url` is reached, without its password.
pub fn proxy_for(url: &str) -> Option<String> {
    let proxy = Matcher::from_env().intercept(&url.parse().ok()?)?;
    Some(shown(&proxy))
}

fn shown(proxy: &Intercept) -> String {
    proxy.uri().to_string().trim_end_matches('/').to_owned()
}

async fn tunnel(proxy: &Intercept, target: Uri) -> Result<TcpStream, String> {
    if proxy.uri().scheme_str() != Some("http") {
        return Err("links can use only a proxy whose URL starts with http://".into());
    }
    let dial = tower::service_fn(|proxy: Uri| async move {
        connect(&Asker::Router, proxy.host().unwrap_or_default(), proxy.port_u16().unwrap_or(80))
            .await
            .map(TokioIo::new)
    });
    let mut tunnel = Tunnel::new(proxy.uri().clone(), dial);
    if let Some(password) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(password.clone());
    }
    match timeout(HANDSHAKE_TIMEOUT, tunnel.oneshot(target)).await {
        Ok(Ok(socket)) => Ok(socket.into_inner()),
        // The error's type is private, so its text is all there is to go by.
        Ok(Err(error)) if error.to_string().ends_with("proxy authorization required") => {
            Err("it answered 407 Proxy Authentication Required; check the user name and password in HTTPS_PROXY".into())
        }
        Ok(Err(error)) => Err(match error.source() {
            Some(cause) if error.to_string().ends_with("underlying connection") => cause.to_string(),
            Some(cause) => format!("{error}: {cause}"),
            None => format!("{error}; check that it allows CONNECT to this port"),
        }),
        Err(_) => Err("it did not answer the CONNECT request".into()),
    }
}
