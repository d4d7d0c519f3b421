//! TLS as libpq's `ssl*` parameters describe it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, SupportedProtocolVersion};

use super::connector::Connector;
use super::parameters::Parameters;
use super::settings::{Host, invalid};
use super::verifier::{Trust, Verifier};
use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub struct Tls {
    /// Absent if nobody chose one.
    pub chosen: Option<Mode>,
    roots: File,
    revocations: File,
    certificate: File,
    key: File,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_name: bool,
}

enum File {
    /// It must exist.
    Named(PathBuf),
    /// In `~/.postgresql`. It counts if it exists.
    Usual(PathBuf),
    Absent,
}

impl Tls {
    pub(super) fn read(given: &Parameters, home: Option<&Path>) -> Result<Self, Error> {
        let file = |name, usual| match (given.get(name), home) {
            (Some(path), _) => File::Named(path.into()),
            (None, Some(home)) => File::Usual(home.join(".postgresql").join(usual)),
            (None, None) => File::Absent,
        };
        let mut chosen = given.get("sslmode").map(|mode| match mode {
            "disable" => Mode::Disable,
            "allow" => Mode::Allow,
            "prefer" => Mode::Prefer,
            "require" => Mode::Require,
            "verify-ca" => Mode::VerifyCa,
            _ => Mode::VerifyFull,
        });
        let mut roots = file("sslrootcert", "root.crt");
        if given.get("sslrootcert") == Some("system") {
            if *chosen.get_or_insert(Mode::VerifyFull) != Mode::VerifyFull {
                return Err(invalid("sslrootcert=system needs sslmode=verify-full"));
            }
            roots = File::Absent;
        }
        if given.get("sslnegotiation") == Some("direct") && chosen < Some(Mode::Require) {
            return Err(invalid("sslnegotiation=direct needs sslmode=require, or a stricter one"));
        }
        let mut versions = vec![&TLS13, &TLS12];
        if given.get("ssl_min_protocol_version") == Some("TLSv1.3") {
            versions.pop();
        }
        if given.get("ssl_max_protocol_version") == Some("TLSv1.2") {
            versions.remove(0);
        }
        if versions.is_empty() {
            return Err(invalid("ssl_min_protocol_version is above ssl_max_protocol_version"));
        }
        let certificate = match given.get("sslcertmode") {
            Some("disable") => File::Absent,
            _ => file("sslcert", "postgresql.crt"),
        };
        Ok(Self {
            chosen,
            roots,
            revocations: file("sslcrl", "root.crl"),
            certificate,
            key: file("sslkey", "postgresql.key"),
            versions,
            sends_name: given.get("sslsni") != Some("0"),
        })
    }

    /// Unlike libpq, this verifies a server on another machine unless told not to.
    pub fn mode(&self, host: &Host) -> Mode {
        match self.chosen {
            _ if host.socket_directory().is_some() => Mode::Disable,
            Some(mode) => mode,
            None if host.is_local => Mode::Prefer,
            None => Mode::VerifyFull,
        }
    }

    /// Reads the files, so that each connection has the latest.
    pub fn connector(&self, mode: Mode) -> Result<Connector, Error> {
        let provider = Arc::new(default_provider());
        let verifier = Verifier::new(self.trust(mode)?, &provider)?;
        let builder = ClientConfig::builder_with_provider(provider);
        let builder = builder.with_protocol_versions(&self.versions).map_err(Error::tls)?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let chain = if mode == Mode::Disable { None } else { self.certificate.read("sslcert")? };
        let mut config = match chain {
            None => builder.with_no_client_auth(),
            Some(chain) => {
                let key = self.key.read::<PrivateKeyDer<'_>>("sslkey")?.and_then(|mut it| it.pop());
                let key = key.ok_or_else(|| Error::tls("sslcert needs its key, as sslkey"))?;
                builder.with_client_auth_cert(chain, key).map_err(Error::tls)?
            }
        };
        config.enable_sni = self.sends_name;
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(Connector::new(config))
    }

    fn trust(&self, mode: Mode) -> Result<Option<Trust>, Error> {
        if mode < Mode::Require {
            return Ok(None);
        }
        let own_roots = self.roots.read("sslrootcert")?;
        let is_private = own_roots.is_some();
        let roots = match (own_roots, mode) {
            (Some(roots), _) => roots,
            (None, Mode::Require) => return Ok(None),
            // Anyone can get a public CA's certificate for a name of their own.
            (None, Mode::VerifyCa) => {
                return Err(Error::tls("sslmode=verify-ca needs the server's CA, as sslrootcert"));
            }
            (None, _) => rustls_native_certs::load_native_certs().certs,
        };
        let revocations = self.revocations.read("sslcrl")?.unwrap_or_default();
        Ok(Some(Trust { roots, is_private, revocations, checks_name: mode == Mode::VerifyFull }))
    }
}

impl File {
    /// A PEM error can quote a line of its input, so none is passed on.
    fn read<T: PemObject>(&self, parameter: &str) -> Result<Option<Vec<T>>, Error> {
        let path = match self {
            Self::Named(path) => path,
            Self::Usual(path) if path.exists() => path,
            _ => return Ok(None),
        };
        // Some drivers take a file's content in a variable, and it may be a key.
        if path.to_string_lossy().contains("-----BEGIN") {
            return Err(Error::tls(format!("{parameter} must name a file, not hold its content")));
        }
        let unusable = |cause| Error::File { path: path.clone(), cause };
        let pem = std::fs::read(path).map_err(unusable)?;
        let items = T::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>().ok();
        let advice = format!("it does not hold what {parameter} takes, as unencrypted PEM");
        let items = items.filter(|items| !items.is_empty());
        items.map(Some).ok_or_else(|| unusable(io::Error::other(advice)))
    }
}
