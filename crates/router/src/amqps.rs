//! TLS handshakes on connections that the AMQP listeners accept.

use std::net::SocketAddr;
use std::sync::Arc;

use selvedge_model::router_config::Listener;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

use crate::plane::{Command, NewClient};
use crate::shared::Shared;
use crate::tls;

/// Certificates are the only credentials, so a listener that asks for any asks for one.
pub(crate) fn needs_certificate(listener: &Listener) -> bool {
    let mechanisms = listener.sasl_mechanisms.as_deref();
    listener.authenticate_peer || mechanisms.is_some_and(|names| !names.contains("ANONYMOUS"))
}

pub(crate) async fn shake_hands(
    shared: Arc<Shared>,
    socket: std::net::TcpStream,
    from: SocketAddr,
    profile: String,
    mutual: bool,
) {
    match timeout(tls::HANDSHAKE_TIMEOUT, accept(&shared, socket, from, &profile, mutual)).await {
        Ok(Ok(client)) => shared.mailbox.send(Command::Client(client)),
        Ok(Err(Some(problem))) if shared.refusals.allows() => {
            warn!(%from, "AMQP client refused: {problem}")
        }
        _ => debug!(%from, "a connection to an AMQPS port ended without a handshake"),
    }
}

/// The error is `None` if the peer never spoke TLS, as health checks and port scans do not.
async fn accept(
    shared: &Shared,
    socket: std::net::TcpStream,
    remote: SocketAddr,
    profile: &str,
    mutual: bool,
) -> Result<NewClient, Option<String>> {
    let socket = tokio::net::TcpStream::from_std(socket).map_err(|error| error.to_string())?;
    let acceptor = TlsAcceptor::from(shared.profile(profile)?.for_clients(mutual)?);
    let stream = acceptor.accept(socket).await.map_err(|error| match tls::cause(&error)? {
        rustls::Error::InvalidMessage(_) => None,
        cause => Some(format!(
            "{cause}; clients use the files of their node's router-local-agent secret"
        )),
    })?;
    let (socket, mut connection) = stream.into_inner();
    connection.set_buffer_limit(None);
    let certified = mutual.then(|| tls::identify(&connection)).transpose()?;
    let socket =
        mio::net::TcpStream::from_std(socket.into_std().map_err(|error| error.to_string())?);
    Ok(NewClient { socket, remote, tls: Some(Box::new(connection)), certified })
}
