//! Reading certificates. Nothing here verifies a chain: TLS does that.

use std::net::IpAddr;

use aws_lc_rs::digest::{SHA256, digest};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use selvedge_model::ids::{KeyId, NodeId};
use selvedge_model::policy::Person;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use crate::{Error, Validity};

const UUID_PREFIX: &str = "urn:uuid:";
/// For the ids of routers started by hand, which need not be uuids.
const NAME_PREFIX: &str = "urn:selvedge:node:";
/// Before a [`Person`], as JSON in hex.
const PERSON_PREFIX: &str = "urn:selvedge:person:";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerIdentity {
    /// Absent from certificates that were made elsewhere.
    pub node: Option<NodeId>,
    pub key: KeyId,
    pub person: Option<Box<Person>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertificateInfo {
    pub identity: PeerIdentity,
    pub common_name: String,
    /// DNS names and IP addresses in the certificate's order, each once.
    pub hosts: Vec<String>,
    pub is_authority: bool,
    pub validity: Validity,
    /// In lower-case hex.
    pub serial: String,
}

pub fn identify(certificate_der: &[u8]) -> Result<PeerIdentity, Error> {
    Ok(CertificateInfo::from_der(certificate_der)?.identity)
}

/// The SHA-256 of a whole certificate, in lower-case hex.
pub fn fingerprint(certificate_der: &[u8]) -> String {
    hex::encode(digest(&SHA256, certificate_der))
}

pub fn first_certificate(pem: &str) -> Result<CertificateDer<'static>, Error> {
    CertificateDer::from_pem_slice(pem.as_bytes()).map_err(invalid)
}

/// The last certificate of a chain, as PEM, if it is its own issuer.
pub fn root_of_chain(chain_pem: &str) -> Result<Option<String>, Error> {
    let Some(start) = chain_pem.rfind("-----BEGIN CERTIFICATE-----") else { return Ok(None) };
    let der = first_certificate(&chain_pem[start..])?;
    let (_, last) = X509Certificate::from_der(&der).map_err(invalid)?;
    // Encoded afresh, since a private key may follow it in the same file.
    let pem = || pem::encode(&pem::Pem::new("CERTIFICATE", der.as_ref()));
    Ok((last.subject() == last.issuer()).then(pem))
}

/// Checks that TLS can use this chain with this key.
pub fn check_pair(chain_pem: &str, key_pem: &str) -> Result<(), Error> {
    CertificateInfo::from_pem(chain_pem)?;
    let chain = CertificateDer::pem_slice_iter(chain_pem.as_bytes());
    let chain = chain.collect::<Result<_, _>>().map_err(invalid)?;
    let key = private_key(key_pem)?;
    match CertifiedKey::from_der(chain, key, &rustls::crypto::aws_lc_rs::default_provider()) {
        Ok(_) => Ok(()),
        Err(rustls::Error::InconsistentKeys(_)) => Err(Error::KeyMismatch),
        Err(error @ rustls::Error::InvalidCertificate(_)) => Err(invalid(error)),
        Err(error) => Err(Error::Key(error.to_string())),
    }
}

impl CertificateInfo {
    /// Of the first certificate in `pem`.
    pub fn from_pem(pem: &str) -> Result<Self, Error> {
        Self::from_der(&first_certificate(pem)?)
    }

    pub fn from_der(der: &[u8]) -> Result<Self, Error> {
        let (_, certificate) = X509Certificate::from_der(der).map_err(invalid)?;
        let names = certificate.subject_alternative_name().map_err(invalid)?;
        let names = names.map_or(&[][..], |names| &names.value.general_names);
        let mut hosts: Vec<_> = names.iter().filter_map(host_of).collect();
        let mut seen = std::collections::BTreeSet::new();
        hosts.retain(|host| seen.insert(host.clone()));
        let common_name = certificate.subject().iter_common_name().next();
        Ok(Self {
            identity: PeerIdentity {
                node: names.iter().find_map(node_of),
                person: names.iter().find_map(person_of).transpose()?,
                key: hex::encode(digest(&SHA256, certificate.public_key().raw)).into(),
            },
            common_name: common_name.and_then(|name| name.as_str().ok()).unwrap_or("").into(),
            hosts,
            is_authority: certificate.is_ca(),
            validity: Validity {
                from: certificate.validity().not_before.timestamp(),
                until: certificate.validity().not_after.timestamp(),
            },
            serial: hex::encode(certificate.raw_serial()),
        })
    }
}

pub(crate) fn private_key(pem: &str) -> Result<PrivateKeyDer<'static>, Error> {
    // The parser's own message may quote the key.
    PrivateKeyDer::from_pem_slice(pem.as_bytes())
        .map_err(|_| Error::Key("expected an unencrypted PEM key".into()))
}

pub(crate) fn node_uri(node: &NodeId) -> String {
    let is_uuid = uuid::Uuid::try_parse(node.as_str()).is_ok();
    format!("{}{node}", if is_uuid { UUID_PREFIX } else { NAME_PREFIX })
}

fn node_of(name: &GeneralName<'_>) -> Option<NodeId> {
    let GeneralName::URI(uri) = name else { return None };
    uri.strip_prefix(UUID_PREFIX).or_else(|| uri.strip_prefix(NAME_PREFIX)).map(NodeId::from)
}

pub(crate) fn person_uri(person: &Person) -> String {
    format!("{PERSON_PREFIX}{}", hex::encode(serde_json::json!(person).to_string()))
}

/// One that cannot be read is an error, lest it pass for a certificate that was made elsewhere.
fn person_of(name: &GeneralName<'_>) -> Option<Result<Box<Person>, Error>> {
    let GeneralName::URI(uri) = name else { return None };
    let json = hex::decode(uri.strip_prefix(PERSON_PREFIX)?).map_err(invalid);
    Some(json.and_then(|json| serde_json::from_slice(&json).map_err(invalid)))
}

fn host_of(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(bytes)
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
            .ok()
            .map(|address| address.to_string()),
        _ => None,
    }
}

pub(crate) fn invalid(error: impl std::fmt::Display) -> Error {
    Error::Certificate(error.to_string())
}
