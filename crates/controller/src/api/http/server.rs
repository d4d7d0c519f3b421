//! The accept loop. `axum::serve` is not used, because it sets no time limits.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use axum::Router;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{Request, Uri};
use hyper_util::rt::TokioTimer;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::extract::Source;
use super::parking;
use crate::core::pki::api_tls::ApiTls;

const MAX_CONNECTIONS: usize = 65_536;
const BACKLOG: i32 = 4096;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// Also how long a connection may sit idle between requests.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a peer may leave a response unread.
const SEND_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// The pause after `accept` fails, which it does at once while there are no descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

const TLS_HANDSHAKE_RECORD: u8 = 0x16;
const USE_HTTPS: &str = "HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\n\
    connection: close\r\n\r\n\
    {\"name\":\"ValidationError\",\"message\":\"this port speaks HTTPS; use an https:// URL\"}";

/// `[::]` takes both families, or IPv4 alone on a machine without IPv6.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match Socket::new(Domain::for_address(address), Type::STREAM, None) {
        Err(_) if address.is_ipv6() && address.ip().is_unspecified() => {
            return bind((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        socket => socket?,
    };
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// Serves until `stop`, then gives requests in progress `drain` to finish.
pub async fn serve(
    listener: TcpListener,
    tls: Option<&ApiTls>,
    routes: Router,
    stop: CancellationToken,
    drain: Duration,
) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((stream, peer)) if connections.len() < MAX_CONNECTIONS => {
                let tls = tls.and_then(ApiTls::served).map(|served| served.acceptor.clone());
                let served = connection(stream, tls, routes.clone(), stop.child_token());
                connections.spawn(async move {
                    if let Err(error) = served.await {
                        tracing::debug!(%peer, %error, "API connection failed");
                    }
                });
            }
            Ok((_, peer)) => {
                tracing::debug!(%peer, "refused: {MAX_CONNECTIONS} connections are open")
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept an API connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    let drained = async { while connections.join_next().await.is_some() {} };
    if timeout(drain, drained).await.is_err() {
        tracing::warn!(connections = connections.len(), "cutting unfinished API requests");
    }
}

async fn connection(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    routes: Router,
    stop: CancellationToken,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let source = Source(stream.peer_addr()?.ip().to_canonical());
    #[cfg(target_os = "linux")]
    SockRef::from(&stream).set_tcp_user_timeout(Some(SEND_TIMEOUT))?;
    let Some(tls) = tls else { return Box::pin(requests(stream, source, routes, stop)).await };
    let handshake = Box::pin(timeout(HANDSHAKE_TIMEOUT, handshake(stream, tls)));
    match stop.run_until_cancelled(handshake).await {
        Some(stream) => Box::pin(requests(stream??, source, routes, stop)).await,
        None => Ok(()),
    }
}

/// Boxed, since each future that passes the stream on would otherwise keep room for a copy.
async fn handshake(
    mut stream: TcpStream,
    tls: TlsAcceptor,
) -> io::Result<Box<TlsStream<TcpStream>>> {
    let mut first = [0];
    if stream.peek(&mut first).await? == 1 && first[0] != TLS_HANDSHAKE_RECORD {
        stream.write_all(USE_HTTPS.as_bytes()).await?;
        stream.shutdown().await?;
        // Closing with the request unread would reset the answer away.
        tokio::io::copy(&mut stream.take(MAX_HEAD_BYTES as u64), &mut tokio::io::sink()).await?;
        return Err(io::Error::other("the client does not speak TLS"));
    }
    tls.accept(stream).await.map(Box::new)
}

async fn requests(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    source: Source,
    routes: Router,
    stop: CancellationToken,
) -> io::Result<()> {
    let respond = |mut request: Request<Incoming>| {
        if let Some(uri) = without_trailing_slash(request.uri()) {
            *request.uri_mut() = uri;
        }
        request.extensions_mut().insert(source);
        routes.clone().oneshot(request)
    };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    parking::serve(stream, http, respond, stop).await
}

fn without_trailing_slash(uri: &Uri) -> Option<Uri> {
    let path = uri.path().strip_suffix('/').filter(|path| !path.is_empty())?;
    match uri.query() {
        Some(query) => format!("{path}?{query}").parse().ok(),
        None => path.parse().ok(),
    }
}
