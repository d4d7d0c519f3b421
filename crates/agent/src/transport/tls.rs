//! Trust in a controller: by a root, or by no more than the fingerprint of one.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use rustls::pki_types::pem::PemObject;
use selvedge_model::way::{API_PROTOCOL, DIRECT_API_PROTOCOL};

use super::Trust;
use crate::envelope::sha256;
use crate::pins::Pins;

pub fn config(trust: Trust<'_>) -> Result<ClientConfig, Error> {
    let provider = aws_lc_rs::default_provider();
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?;
    let builder = match trust {
        Trust::Pinned(pins) => {
            let verifier = Pinned { pins: pins.clone(), algorithms };
            builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
        }
        Trust::Authority(pem) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(
                CertificateDer::pem_slice_iter(pem.as_bytes()).flatten(),
            );
            builder.with_root_certificates(roots)
        }
        Trust::SystemRoots => builder.with_root_certificates(selvedge_router::system_roots()?),
    };
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols =
        vec![API_PROTOCOL.into(), DIRECT_API_PROTOCOL.into(), b"http/1.1".into()];
    // A resumed handshake is small enough to cross a path that would drop the plan behind it.
    config.resumption = rustls::client::Resumption::disabled();
    Ok(config)
}

/// Accepts a server whose chain holds a pinned certificate, and leads up to it.
#[derive(Debug)]
struct Pinned {
    pins: Pins,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let is_pinned = |der: &CertificateDer<'_>| self.pins.contains(&sha256(der));
        let parsed = ParsedCertificate::try_from(leaf)?;
        // A self-signed certificate is its own authority.
        if !is_pinned(leaf) {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rest.iter().filter(|der| is_pinned(der)).cloned());
            if roots.is_empty() {
                return Err(CertificateError::UnknownIssuer.into());
            }
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &roots,
                rest,
                now,
                self.algorithms.all,
            )?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use selvedge_pki::{Authority, Request, Validity};

    use super::*;

    /// A leaf for `hub.test`, and the authority that issued it.
    fn chain() -> [CertificateDer<'static>; 2] {
        let validity = Validity::starting(SystemTime::now(), Duration::from_secs(3600));
        let hosts = ["hub.test".to_owned()];
        let request = Request { common_name: "api", node: None, hosts: &hosts, validity };
        let issued = Authority::generate("ca", validity).unwrap().issue(request).unwrap();
        [issued.certificate, issued.ca]
            .map(|pem| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap())
    }

    fn verify(pin: &[u8], name: &str, chain: &[CertificateDer<'_>]) -> Result<(), Error> {
        let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
        let verifier = Pinned { pins: Pins::new(Some(&sha256(pin))), algorithms };
        let name = ServerName::try_from(name).unwrap();
        verifier.verify_server_cert(&chain[0], &chain[1..], &name, &[], UnixTime::now()).map(drop)
    }

    #[test]
    fn showing_the_pinned_authority_is_not_enough_without_its_signature() {
        let ([leaf, authority], [other_leaf, other_authority]) = (chain(), chain());
        let genuine = [leaf.clone(), authority.clone()];
        assert_eq!(verify(&authority, "hub.test", &genuine), Ok(()));
        assert_eq!(verify(&leaf, "hub.test", &genuine[..1]), Ok(()));
        assert!(verify(&authority, "elsewhere.test", &genuine).is_err());
        assert!(verify(&other_authority, "hub.test", &genuine).is_err());
        let borrowed = [other_leaf, other_authority, authority.clone()];
        assert!(verify(&authority, "hub.test", &borrowed).is_err());
    }
}
