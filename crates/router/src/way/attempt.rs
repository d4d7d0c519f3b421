//! One way, as far as its TLS handshake.
//!
//! A path that drops large packets without a word lets TCP connect, and then stalls the handshake,
//! whose messages fill a segment in both directions. A smaller segment size binds both ends.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use selvedge_model::way::{Way, WayKind};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::sync::CancellationToken;

use super::{Fault, Goal, dial, websocket};
use crate::tls::HANDSHAKE_TIMEOUT;

/// With the 20 s in which a link is given up, this is within the time that its streams wait.
const STALL: Duration = Duration::from_secs(4);
/// The first fits any IPv6 path, and the second any IPv4 path.
const SEGMENTS: [u16; 2] = [1200, 536];

/// Cancels `next` if it is slow, so that the next way is tried beside it.
pub async fn run(
    way: &Way,
    goal: &Goal,
    head_start: Duration,
    next: &CancellationToken,
) -> Result<(Way, TlsStream<TcpStream>), Fault> {
    let mut dialling = pin!(dial(way));
    let socket = match timeout(head_start, &mut dialling).await {
        Ok(socket) => socket?,
        Err(_) => {
            next.cancel();
            dialling.await?
        }
    };
    let mut handshake = pin!(secure(way, socket, goal));
    let stream = match timeout(STALL, &mut handshake).await {
        Ok(stream) => stream,
        Err(_) => {
            next.cancel();
            match select(handshake, Box::pin(in_smaller_segments(way, goal))).await {
                Either::Right((Some(found), _)) => return Ok(found),
                Either::Right((None, handshake)) => handshake.await,
                Either::Left((stream, _)) => stream,
            }
        }
    };
    Ok((way.clone(), stream?))
}

async fn in_smaller_segments(way: &Way, goal: &Goal) -> Option<(Way, TlsStream<TcpStream>)> {
    for size in SEGMENTS.into_iter().filter(|size| way.segment.is_none_or(|now| *size < now)) {
        let way = Way { segment: Some(size), ..way.clone() };
        let attempt = async { secure(&way, dial(&way).await?, goal).await };
        if let Ok(outcome) = timeout(STALL, attempt).await {
            return Some((way, outcome.ok()?));
        }
    }
    None
}

async fn secure(way: &Way, socket: TcpStream, goal: &Goal) -> Result<TlsStream<TcpStream>, Fault> {
    // It fails only on a proxy's TLS, whose own socket is out of reach.
    let _ = (goal.prepare)(&socket);
    let handshake = async {
        let socket = match way.kind {
            WayKind::WebSocket => Box::pin(websocket::open(&way.to, socket)).await?,
            _ => socket,
        };
        let connector = TlsConnector::from(goal.tls.clone());
        connector.connect(goal.name.clone(), socket).await.map_err(Fault::Tls)
    };
    let stream = timeout(HANDSHAKE_TIMEOUT, handshake).await;
    let stream = stream.map_err(|_| Fault::Network("the TLS handshake timed out".into()))??;
    let is_ours = stream.get_ref().1.alpn_protocol().is_some_and(|it| it.starts_with(b"selvedge"));
    if way.is_through_hub() && !is_ours {
        return Err(Fault::Network("another server answers there".into()));
    }
    Ok(stream)
}
