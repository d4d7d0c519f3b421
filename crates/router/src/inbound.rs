//! TLS handshakes on connections that the link listeners accept.

use std::net::SocketAddr;
use std::sync::Arc;

use selvedge_link::LinkSetup;
use selvedge_model::policy::Role;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

use crate::plane::{Command, NewLink};
use crate::shared::Shared;
use crate::tls;

/// Without a `role`, as on a shared port, the peer has the one that the policy gives it.
pub(crate) async fn shake_hands(
    shared: Arc<Shared>,
    socket: std::net::TcpStream,
    from: SocketAddr,
    role: Option<Role>,
    profile: String,
) {
    match timeout(tls::HANDSHAKE_TIMEOUT, accept(&shared, socket, from, role, &profile)).await {
        Ok(Ok(link)) => shared.mailbox.send(Command::Link(link)),
        Ok(Err(Some(problem))) if shared.refusals.allows() => {
            warn!(%from, "link refused: {problem}")
        }
        _ => debug!(%from, "a connection to a link port ended without a handshake"),
    }
}

/// The error is `None` if the peer never spoke TLS, as health checks and port scans do not.
async fn accept(
    shared: &Shared,
    socket: std::net::TcpStream,
    from: SocketAddr,
    role: Option<Role>,
    profile: &str,
) -> Result<Box<NewLink>, Option<String>> {
    let socket = tokio::net::TcpStream::from_std(socket).map_err(|error| error.to_string())?;
    // It fails only inside a WebSocket.
    let _ = NewLink::prepare(&socket);
    let stream = TlsAcceptor::from(shared.profile(profile)?.server.clone())
        .accept(socket)
        .await
        .map_err(|error| {
            let spoke_tls = tls::cause(&error)
                .is_some_and(|cause| !matches!(cause, rustls::Error::InvalidMessage(_)));
            spoke_tls.then(|| tls::explain(&error))
        })?;
    let (socket, connection) = stream.into_inner();
    let declared = || shared.current.load().access.role_of(&tls::identify(&connection).ok()?.node?);
    let setup = LinkSetup::Accepted(role.or_else(declared).unwrap_or(Role::Edge));
    Ok(NewLink::new(socket, from, connection.into(), setup, None)?)
}
