//! What an ACME order needs made.

use rcgen::{CertificateParams, CustomExtension, DistinguishedName, KeyPair};
use selvedge_model::node_plan::Credentials;

use crate::Error;

/// The answer to a TLS-ALPN-01 challenge (RFC 8737), from the SHA-256 of its key authorization.
pub fn challenge_certificate(host: &str, digest: &[u8; 32]) -> Result<Credentials, Error> {
    let (mut params, key) = (CertificateParams::new([host.into()])?, KeyPair::generate()?);
    params.custom_extensions.push(CustomExtension::new_acme_identifier(digest));
    let certificate = params.self_signed(&key)?.pem();
    Ok(Credentials { ca: String::new(), certificate, key: key.serialize_pem() })
}

/// A request for `host` in DER, and its new key in PEM.
pub fn signing_request(host: &str) -> Result<(Vec<u8>, String), Error> {
    let (mut params, key) = (CertificateParams::new([host.into()])?, KeyPair::generate()?);
    params.distinguished_name = DistinguishedName::new();
    Ok((params.serialize_request(&key)?.der().to_vec(), key.serialize_pem()))
}
