//! Connections that travel inside another: in a WebSocket, or in TLS to a proxy.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use socket2::SockRef;
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

/// What waits here cannot be overtaken by a link's urgent frames.
const PAIR_BUFFER: usize = 128 * 1024;

/// The carrier's end and the passenger's. The second is a Unix socket too, in the type that links
/// and handshakes take: they only read, write and close it.
pub fn pair() -> io::Result<(UnixStream, std::net::TcpStream)> {
    let (carrier, passenger) = UnixStream::pair()?;
    SockRef::from(&passenger).set_send_buffer_size(PAIR_BUFFER)?;
    Ok((carrier, OwnedFd::from(passenger.into_std()?).into()))
}

/// Trusts the system's roots, read afresh so that a proxy's authority counts once it is installed.
pub async fn secure(host: &str, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let config = tokio::task::spawn_blocking(|| {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider);
        let builder = builder.with_safe_default_protocol_versions()?;
        crate::system_roots().map(|roots| builder.with_root_certificates(roots))
    });
    let mut config = config.await?.map_err(io::Error::other)?.with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".into()];
    TlsConnector::from(Arc::new(config)).connect(name, socket).await
}
