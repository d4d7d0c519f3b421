//! How a backend that speaks TLS is verified.

use std::io;
use std::sync::{Arc, LazyLock};

use http::Version;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::dial::Stream;

pub const HTTP2_ALPN: &[u8] = b"h2";

/// Read from disk once, when a plan first needs them.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> =
    LazyLock::new(|| selvedge_router::system_roots().unwrap_or(RootCertStore::empty()).into());

pub struct BackendTls {
    connector: TlsConnector,
    name: ServerName<'static>,
}

/// A device's own certificate seldom has a name, or passes as a leaf. So one that is itself among
/// the trusted ones is taken as it is; the handshake still proves that the backend has its key.
#[derive(Debug)]
struct Verifier {
    pinned: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl BackendTls {
    /// `roots` is PEM.
    pub fn new(server_name: &str, roots: Option<&str>) -> Result<Self, String> {
        let name = ServerName::try_from(server_name.to_owned())
            .map_err(|_| "backendTls.serverName is not a host name")?;
        let pem = roots.unwrap_or_default().as_bytes();
        let pinned: Vec<_> = CertificateDer::pem_slice_iter(pem).flatten().collect();
        let (trusted, if_empty) = match roots {
            Some(_) => (store(pinned.clone()), "ca.crt of backendTls.caSecret has no certificate"),
            None => {
                (SYSTEM_ROOTS.clone(), "the node has no root certificates; set backendTls.caSecret")
            }
        };
        let provider = Arc::new(default_provider());
        let chains = WebPkiServerVerifier::builder_with_provider(trusted, provider.clone());
        let verifier = Verifier { pinned, chains: chains.build().map_err(|_| if_empty)? };
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        Ok(Self { connector: Arc::new(config).into(), name })
    }

    pub async fn connect<S: Stream>(
        &self,
        stream: S,
        version: Version,
    ) -> io::Result<TlsStream<S>> {
        let protocol = if version == Version::HTTP_2 { HTTP2_ALPN } else { b"http/1.1" };
        self.connector.with_alpn(vec![protocol.into()]).connect(self.name.clone(), stream).await
    }
}

fn store(certificates: Vec<CertificateDer<'static>>) -> Arc<RootCertStore> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    store.into()
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.pinned.contains(leaf) {
            return Ok(ServerCertVerified::assertion());
        }
        self.chains.verify_server_cert(leaf, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
