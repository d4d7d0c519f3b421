//! A bare TLS client for a router's link port.

use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use selvedge_model::node_plan::Credentials;
use selvedge_testkit::{Context, Result, bail, connect};

pub const LINK_PROTOCOL: &str = "selvedge/1";

pub struct Visitor(StreamOwned<ClientConnection, TcpStream>);

impl Visitor {
    /// Completes the client's side of a TLS 1.3 handshake.
    pub fn connect(port: SocketAddr, credentials: &Credentials, alpn: &[&str]) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(der(&credentials.ca)?)?;
        let key = PrivateKeyDer::from_pem_slice(credentials.key.as_bytes())?;
        let mut config = ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![der(&credentials.certificate)?], key)?;
        config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().to_vec()).collect();
        let mut tls = ClientConnection::new(Arc::new(config), port.ip().into())?;
        let mut socket = connect(port)?;
        while tls.is_handshaking() {
            tls.complete_io(&mut socket)?;
        }
        Ok(Self(StreamOwned::new(tls, socket)))
    }

    pub fn was_shown(&self, credentials: &Credentials) -> Result<bool> {
        let chain = self.0.conn.peer_certificates().context("the router showed no certificate")?;
        Ok(chain[0] == der(&credentials.certificate)?)
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write_all(bytes)?;
        Ok(self.0.flush()?)
    }

    /// Waits for the router to hang up, in whatever way.
    pub fn expect_closed(mut self) -> Result<()> {
        match std::io::copy(&mut self.0, &mut std::io::sink()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => bail!("the link is still open"),
            _ => Ok(()),
        }
    }
}

fn der(pem: &str) -> Result<CertificateDer<'static>> {
    Ok(CertificateDer::from_pem_slice(pem.as_bytes())?)
}
