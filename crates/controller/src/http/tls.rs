//! The API listener's certificate.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use selvedge_pki::{Authority, Request, Validity};
use tokio_rustls::TlsAcceptor;

use crate::Error;

/// The root that clients are told to trust.
#[derive(Clone)]
pub struct Root {
    pub pem: String,
    pub fingerprint: String,
}

pub struct ListenerTls {
    acceptor: TlsAcceptor,
    pub root: Option<Root>,
    renewal: Option<Renewal>,
}

struct Renewal {
    authority: Authority,
    hosts: Vec<String>,
    lifetime: Duration,
    issued: SystemTime,
}

impl ListenerTls {
    pub fn generated(
        authority: Authority,
        hosts: Vec<String>,
        lifetime: Duration,
    ) -> Result<Self, Error> {
        let root = Some(root_of(authority.certificate_pem())?);
        let mut renewal = Renewal { authority, hosts, lifetime, issued: SystemTime::now() };
        Ok(Self { acceptor: renewal.issue()?, root, renewal: Some(renewal) })
    }

    /// A chain that ends in a self-signed certificate is pinned; any other rests on the roots of
    /// each client's system.
    pub fn from_files(
        certificate: &Path,
        key: &Path,
        intermediate: Option<&Path>,
    ) -> Result<Self, Error> {
        let read = |path: &Path| {
            std::fs::read_to_string(path).map_err(|cause| Error::File { path: path.into(), cause })
        };
        let intermediate = intermediate.map(read).transpose()?.unwrap_or_default();
        let (chain, key) = (format!("{}\n{intermediate}", read(certificate)?), read(key)?);
        selvedge_pki::check_pair(&chain, &key)?;
        let root = selvedge_pki::root_of_chain(&chain)?.as_deref().map(root_of).transpose()?;
        Ok(Self { acceptor: acceptor(&chain, &key)?, root, renewal: None })
    }

    /// The acceptor for a new connection. A generated certificate is renewed at half life, and
    /// when the clock has been set back.
    pub fn acceptor(&mut self) -> TlsAcceptor {
        if let Some(renewal) = &mut self.renewal
            && renewal.issued.elapsed().map_or(true, |age| age > renewal.lifetime / 2)
        {
            match renewal.issue() {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => tracing::error!(%error, "cannot renew the API's certificate"),
            }
        }
        self.acceptor.clone()
    }
}

impl Renewal {
    fn issue(&mut self) -> Result<TlsAcceptor, Error> {
        self.issued = SystemTime::now();
        let leaf = self.authority.issue(Request {
            common_name: "selvedge-controller",
            node: None,
            hosts: &self.hosts,
            validity: Validity::starting(self.issued, self.lifetime),
        })?;
        // A joining node knows only the root's fingerprint, so the chain carries the root.
        acceptor(&format!("{}{}", leaf.certificate, leaf.ca), &leaf.key)
    }
}

fn root_of(pem: &str) -> Result<Root, Error> {
    let fingerprint = selvedge_pki::fingerprint(&selvedge_pki::first_certificate(pem)?);
    Ok(Root { pem: pem.into(), fingerprint })
}

fn acceptor(chain: &str, key: &str) -> Result<TlsAcceptor, Error> {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
    Ok(Arc::new(config).into())
}
