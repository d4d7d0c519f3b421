//! A way's TCP connection, through the HTTP or SOCKS5 proxy that the environment names.

use std::error::Error;
use std::future::ready;
use std::io;

use http::Uri;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use selvedge_model::way::{HostPort, Way, WayKind};
use selvedge_proxy::{Proxy, Refusal};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower::ServiceExt;

use super::{Fault, carrier};
use crate::connect::{connect_in_segments, host_and_port, unbracketed};
use crate::resolver::{Asker, resolve};
use crate::tls::HANDSHAKE_TIMEOUT;

pub async fn dial(way: &Way) -> Result<TcpStream, Fault> {
    let HostPort { host, port } = &way.to;
    let connect = |host, port| connect_in_segments(&Asker::Router, host, port, way.segment);
    let proxy = match way.kind {
        WayKind::Local => Ok(None),
        _ => Proxy::to(&format!("https://{}", way.to)),
    };
    let Some(proxy) = proxy.map_err(|error| Fault::Network(error.to_string()))? else {
        return connect(host, *port).await.map_err(|error| Fault::Network(error.to_string()));
    };
    let tunnel = async {
        let socket =
            connect_in_segments(&Asker::Router, proxy.host(), proxy.port(), way.segment).await?;
        let opened = timeout(HANDSHAKE_TIMEOUT, open(&proxy, socket, host, *port)).await;
        opened.map_err(|_| "it did not answer the request for a tunnel")?
    };
    Box::pin(tunnel).await.map_err(|error| match Refusal::of(&*error) {
        Some(refusal) => Fault::Refused { proxy: proxy.to_string(), refusal },
        None => Fault::Network(format!("through the proxy {proxy}: {error}")),
    })
}

async fn open(
    proxy: &Proxy,
    mut socket: TcpStream,
    host: &str,
    port: u16,
) -> Result<TcpStream, Box<dyn Error + Send + Sync>> {
    if proxy.scheme() == "https" {
        let mut outer = carrier::secure(unbracketed(proxy.host()), socket).await?;
        let (mut inner, passenger) = carrier::pair()?;
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut outer, &mut inner).await });
        socket = TcpStream::from_std(passenger)?;
    }
    let target = match proxy.scheme() {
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
    let opened = if proxy.scheme().starts_with("http") {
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
