//! A TLS connection inside a WebSocket, for proxies that inspect TLS and balancers that speak only
//! HTTP. They see binary messages of ciphertext.

use std::future::pending;
use std::io::{self, ErrorKind};
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use selvedge_model::way::{HostPort, WEBSOCKET_PATH};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, client_async_with_config};

pub use super::carrier::pair;
use super::{Fault, carrier};
pub use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body as answer;

const MAX_MESSAGE: usize = 64 * 1024;
const READ_BUFFER: usize = 32 * 1024;
/// How long the other side may take no message. A link has been given up well before.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);

fn config() -> Option<WebSocketConfig> {
    let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER).write_buffer_size(0);
    let config = config.max_message_size(Some(MAX_MESSAGE)).max_frame_size(Some(MAX_MESSAGE));
    Some(config.max_write_buffer_size(4 * MAX_MESSAGE))
}

pub(super) async fn open(to: &HostPort, socket: TcpStream) -> Result<TcpStream, Fault> {
    let outer = carrier::secure(&to.host, socket).await.map_err(|error| {
        Fault::Network(match crate::tls::cause(&error) {
            Some(rustls::Error::InvalidCertificate(_)) => format!(
                "{error}; the system's roots must vouch for the proxy, or for the hub's gateway"
            ),
            _ => error.to_string(),
        })
    })?;
    let authority = to.to_string();
    let url =
        format!("wss://{}{WEBSOCKET_PATH}", authority.strip_suffix(":443").unwrap_or(&authority));
    let (outer, _) = client_async_with_config(url, outer, config()).await.map_err(|error| {
        Fault::Network(match error {
            Error::Http(answer) => format!(
                "the answer was {}; the hub needs a gateway for this host name, and what stands \
                 between must trust its certificate and pass WebSockets",
                answer.status()
            ),
            other => other.to_string(),
        })
    })?;
    let passenger = pair().and_then(|(inner, passenger)| {
        tokio::spawn(carry(outer, inner));
        TcpStream::from_std(passenger)
    });
    passenger.map_err(|error| Fault::Network(error.to_string()))
}

/// For the side that has sent the 101. `early` came right behind the request.
pub async fn serve(outer: impl AsyncRead + AsyncWrite + Unpin, early: Vec<u8>, inner: UnixStream) {
    carry(WebSocketStream::from_partially_read(outer, early, Role::Server, config()).await, inner)
        .await;
}

/// Ends when either side does.
async fn carry(outer: WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>, mut inner: UnixStream) {
    let ((mut sink, mut messages), (from_inner, mut to_inner)) = (outer.split(), inner.split());
    let inwards = async {
        while let Some(Ok(message)) = messages.next().await {
            if let Message::Binary(bytes) = message
                && to_inner.write_all(&bytes).await.is_err()
            {
                // Its last words, which say why it has closed, are still on their way out.
                return pending().await;
            }
        }
    };
    let outwards = async {
        loop {
            // The buffer comes after the wait, so that an idle connection holds none.
            from_inner.readable().await?;
            let mut bytes = Vec::with_capacity(MAX_MESSAGE);
            let sent = match from_inner.try_read_buf(&mut bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                Ok(1..) => timeout(SEND_TIMEOUT, sink.send(Message::Binary(bytes.into()))).await,
                _ => return timeout(SEND_TIMEOUT, sink.close()).await?.map_err(io::Error::other),
            };
            sent?.map_err(io::Error::other)?;
        }
    };
    tokio::select! {
        () = inwards => {}
        _ = outwards => {}
    }
}
