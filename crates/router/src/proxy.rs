//! Reaching an upstream through the HTTP or SOCKS5 proxy that the environment names.

use std::error::Error;
use std::future::ready;
use std::io;

use http::Uri;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use selvedge_proxy::{Proxy, Refusal};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower::ServiceExt;

use crate::connect::{connect, host_and_port};
use crate::resolver::{Asker, resolve};
use crate::tls::HANDSHAKE_TIMEOUT;

pub(crate) async fn connect_upstream(host: &str, port: u16) -> Result<TcpStream, String> {
    let proxy = Proxy::to(&format!("https://{}", host_and_port(host, port)));
    let Some(proxy) = proxy.map_err(|error| error.to_string())? else {
        return connect(&Asker::Router, host, port).await.map_err(|error| error.to_string());
    };
    let tunnel = async {
        let socket = connect(&Asker::Router, proxy.host(), proxy.port()).await?;
        let opened = timeout(HANDSHAKE_TIMEOUT, open(&proxy, socket, host, port)).await;
        opened.map_err(|_| "it did not answer the request for a tunnel")?
    };
    tunnel.await.map_err(|error| {
        let cause = Refusal::of(&*error).map_or_else(|| error.to_string(), |it| it.to_string());
        format!("through the proxy {proxy}: {cause}")
    })
}

async fn open(
    proxy: &Proxy,
    socket: TcpStream,
    host: &str,
    port: u16,
) -> Result<TcpStream, Box<dyn Error + Send + Sync>> {
    let target = match proxy.scheme() {
        "https" => return Err("links cannot speak TLS to a proxy; use its http:// port".into()),
        // Unlike the others, this kind is given an address and not a name.
        "socks5" => {
            let found = resolve(&Asker::Router, host, port).await?;
            found.first().ok_or("the name has no address")?.to_string()
        }
        _ => host_and_port(host, port),
    };
    let target = Uri::try_from(format!("https://{target}"))?;
    let mut socket = Some(TokioIo::new(socket));
    let dial = tower::service_fn(move |_| {
        ready(socket.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
    });
    let intercept = proxy.intercept();
    let opened = if proxy.scheme() == "http" {
        let mut tunnel = Tunnel::new(intercept.uri().clone(), dial);
        if let Some(login) = intercept.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        tunnel.oneshot(target).await?
    } else {
        let mut socks = SocksV5::new(intercept.uri().clone(), dial);
        if let Some((user, password)) = intercept.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        socks.oneshot(target).await?
    };
    Ok(opened.into_inner())
}
