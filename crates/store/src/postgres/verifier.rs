//! Judging a server's certificate. With a CA of the user's own, two kinds pass that libpq takes and
//! browsers do not: one that is itself that CA, and one that has its host only as its common name.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_parser::prelude::X509Certificate;

use crate::Error;

#[derive(Debug)]
pub struct Trust {
    pub roots: Vec<CertificateDer<'static>>,
    /// Whether the roots are the user's own, not the system's.
    pub is_private: bool,
    pub revocations: Vec<CertificateRevocationListDer<'static>>,
    pub checks_name: bool,
}

#[derive(Debug)]
pub struct Verifier {
    /// Absent if any certificate will do.
    trust: Option<(Trust, Arc<WebPkiServerVerifier>)>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(trust: Option<Trust>, provider: &Arc<CryptoProvider>) -> Result<Self, Error> {
        let with_chains = |trust: Trust| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(trust.roots.iter().cloned());
            if store.is_empty() {
                return Err(Error::tls("no CA certificate is trusted; give one as sslrootcert"));
            }
            let chains =
                WebPkiServerVerifier::builder_with_provider(store.into(), provider.clone());
            let chains =
                chains.with_crls(trust.revocations.clone()).enforce_revocation_expiration();
            Ok((trust, chains.build().map_err(Error::tls)?))
        };
        let algorithms = provider.signature_verification_algorithms;
        Ok(Self { trust: trust.map(with_chains).transpose()?, algorithms })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some((trust, chains)) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let verdict = chains.verify_server_cert(leaf, intermediates, name, ocsp, now);
        let Err(rustls::Error::InvalidCertificate(fault)) = &verdict else { return verdict };
        let Ok((_, parsed)) = x509_parser::parse_x509_certificate(leaf) else { return verdict };
        let is_vouched_for = match fault {
            // The name is checked last.
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
                true
            }
            // As for a CA's certificate that serves as the server's.
            CertificateError::Other(_) => trust.roots.contains(leaf) && is_current(&parsed, now),
            _ => false,
        };
        if !is_vouched_for || !trust.is_private {
            return verdict;
        }
        if trust.checks_name && !has_only_common_name(&parsed, &name.to_str()) {
            verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn is_current(certificate: &X509Certificate<'_>, now: UnixTime) -> bool {
    let validity = certificate.validity();
    let life = validity.not_before.timestamp()..=validity.not_after.timestamp();
    life.contains(&now.as_secs().cast_signed())
}

fn has_only_common_name(certificate: &X509Certificate<'_>, host: &str) -> bool {
    let common = certificate.subject().iter_common_name().next().and_then(|it| it.as_str().ok());
    matches!(certificate.subject_alternative_name(), Ok(None))
        && common.is_some_and(|common| common.eq_ignore_ascii_case(host))
}
