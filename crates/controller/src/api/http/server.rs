//! The accept loop. `axum::serve` is not used, because it sets no time limits.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{Request, Uri};
use hyper_util::rt::TokioTimer;
use selvedge_model::way::CLIENT_MARK;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::extract::Source;
use super::parking;
use crate::api::app::App;
use crate::api::auth::agents::vouched_address;
use crate::core::pki::api_tls::Served;

const MAX_CONNECTIONS: usize = 65_536;
const BACKLOG: i32 = 4096;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// Also how long a connection may sit idle between requests.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a peer may leave a response unread.
const SEND_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEAD_BYTES: usize = 64 * 1024;
const MAX_TOKEN_BYTES: u16 = 1024;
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

/// Serves until `stop`, then gives requests in progress `drain` to finish. Without an `app`, or a
/// certificate in it, it speaks plain HTTP.
pub async fn serve(
    listener: TcpListener,
    app: Option<&Arc<App>>,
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
                let tls = app.and_then(|app| Some((app.api_tls.served()?, app.clone())));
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
    tls: Option<(Arc<Served>, Arc<App>)>,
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
        Some(outcome) => {
            let (stream, vouched) = outcome??;
            Box::pin(requests(stream, vouched.unwrap_or(source), routes, stop)).await
        }
        None => Ok(()),
    }
}

/// Boxed, since each future that passes the stream on would otherwise keep room for a copy.
async fn handshake(
    mut stream: TcpStream,
    (tls, app): (Arc<Served>, Arc<App>),
) -> io::Result<(Box<TlsStream<TcpStream>>, Option<Source>)> {
    let (mut first, mut vouched) = ([TLS_HANDSHAKE_RECORD], None);
    stream.peek(&mut first).await?;
    if first[0] == CLIENT_MARK {
        let token = hubs_word(&mut stream).await?;
        vouched = vouched_address(&app.state(), &token).map(Source);
    } else if first[0] != TLS_HANDSHAKE_RECORD {
        stream.write_all(USE_HTTPS.as_bytes()).await?;
        stream.shutdown().await?;
        // Closing with the request unread would reset the answer away.
        tokio::io::copy(&mut stream.take(MAX_HEAD_BYTES as u64), &mut tokio::io::sink()).await?;
        return Err(io::Error::other("the client does not speak TLS"));
    }
    let tls = if first[0] == CLIENT_MARK { &tls.behind_hub } else { &tls.acceptor };
    Ok((Box::new(tls.accept(stream).await?), vouched))
}

async fn hubs_word(stream: &mut TcpStream) -> io::Result<String> {
    stream.read_u8().await?;
    let (length, mut token) = (stream.read_u16().await?, String::new());
    stream.take(MAX_TOKEN_BYTES.min(length).into()).read_to_string(&mut token).await?;
    Ok(token)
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
