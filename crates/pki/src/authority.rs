//! A certificate authority, and the leaves that it signs. Keys are ECDSA P-256.

use std::net::IpAddr;

use aws_lc_rs::rand;
use rcgen::string::Ia5String;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SanType,
};
use selvedge_model::ids::NodeId;
use selvedge_model::node_plan::Credentials;
use selvedge_model::policy::Person;
use time::OffsetDateTime;
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::inspect::{
    CertificateInfo, check_pair, first_certificate, node_uri, person_uri, private_key,
};
use crate::{Error, Validity};

pub struct Authority {
    certificate: String,
    pub(crate) issuer: Issuer<'static, KeyPair>,
}

/// What a leaf says. Every leaf serves as both a server's and a client's.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub common_name: &'a str,
    /// The identity that [`crate::identify`] reads back.
    pub node: Option<&'a NodeId>,
    /// Host names and IP addresses.
    pub hosts: &'a [String],
    pub validity: Validity,
}

impl Authority {
    /// A new self-signed authority.
    pub fn generate(name: &str, validity: Validity) -> Result<Self, Error> {
        let params = authority_parameters(name, validity)?;
        let key = new_key()?;
        let certificate = params.self_signed(&key)?.pem();
        Ok(Self { certificate, issuer: Issuer::new(params, key) })
    }

    /// Reads back what [`Self::certificate_pem`] and [`Self::key_pem`] gave.
    pub fn from_pem(certificate: &str, key: &str) -> Result<Self, Error> {
        if !CertificateInfo::from_pem(certificate)?.is_authority {
            return Err(Error::NotAuthority);
        }
        check_pair(certificate, key)?;
        let issuer = Issuer::from_ca_cert_pem(certificate, parse_key(key)?)?;
        Ok(Self { certificate: certificate.to_owned(), issuer })
    }

    /// An authority made elsewhere: the first certificate of `chain`, if leaves can be made that
    /// lead back to it.
    pub fn import(chain: &str, key: &str) -> Result<Self, Error> {
        let der = first_certificate(chain)?;
        // Encoded afresh, since nodes are given it, and its file may hold the key too.
        let authority =
            Self::from_pem(&pem::encode(&pem::Pem::new("CERTIFICATE", der.as_ref())), key)?;
        let validity = CertificateInfo::from_der(&der)?.validity;
        let trial =
            authority.issue(Request { common_name: "trial", node: None, hosts: &[], validity })?;
        let trial = first_certificate(&trial.certificate)?;
        match (X509Certificate::from_der(&der), X509Certificate::from_der(&trial)) {
            (Ok((_, own)), Ok((_, leaf))) if own.subject().as_raw() == leaf.issuer().as_raw() => {
                Ok(authority)
            }
            _ => Err(Error::Subject),
        }
    }

    pub fn certificate_pem(&self) -> &str {
        &self.certificate
    }

    pub fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// A leaf with a new key.
    pub fn issue(&self, request: Request<'_>) -> Result<Credentials, Error> {
        self.sign(request, &new_key()?)
    }

    /// A leaf for a key that is already in use, so that links which rest on it stay allowed.
    pub fn reissue(&self, request: Request<'_>, key_pem: &str) -> Result<Credentials, Error> {
        self.sign(request, &parse_key(key_pem)?)
    }

    /// A leaf with a new key, which is a client's only, and names no node and no host.
    pub fn issue_to(&self, person: &Person, validity: Validity) -> Result<Credentials, Error> {
        let mut params = parameters(&person.user, validity)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.subject_alt_names = vec![SanType::URI(ascii(&person_uri(person))?)];
        self.sign_leaf(params, &new_key()?)
    }

    fn sign(&self, request: Request<'_>, key: &KeyPair) -> Result<Credentials, Error> {
        let mut params = parameters(request.common_name, request.validity)?;
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        for host in request.hosts {
            // An address is a DNS name as well, because skupper-router ignores IP names.
            params.subject_alt_names.push(SanType::DnsName(ascii(host)?));
            params.subject_alt_names.extend(host.parse::<IpAddr>().map(SanType::IpAddress));
        }
        if let Some(node) = request.node {
            params.subject_alt_names.push(SanType::URI(ascii(&node_uri(node))?));
        }
        self.sign_leaf(params, key)
    }

    fn sign_leaf(
        &self,
        mut params: CertificateParams,
        key: &KeyPair,
    ) -> Result<Credentials, Error> {
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        // Copied to their exact size, since a controller keeps three pairs for each node.
        Ok(Credentials {
            ca: self.certificate.clone(),
            certificate: params.signed_by(key, &self.issuer)?.pem().as_str().into(),
            key: key.serialize_pem().as_str().into(),
        })
    }
}

/// rcgen's own default is P-384, whose handshakes cost several times as much.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

pub(crate) fn authority_parameters(
    name: &str,
    validity: Validity,
) -> Result<CertificateParams, Error> {
    let mut params = parameters(name, validity)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![
        KeyUsagePurpose::DigitalSignature,
        KeyUsagePurpose::KeyCertSign,
        KeyUsagePurpose::CrlSign,
    ];
    Ok(params)
}

fn parameters(common_name: &str, validity: Validity) -> Result<CertificateParams, Error> {
    let instant = |seconds| {
        let instant = OffsetDateTime::from_unix_timestamp(seconds).ok();
        instant.filter(|instant| instant.year() >= 0).ok_or(Error::Validity)
    };
    // rcgen would derive the serial from the key, which a reissue keeps.
    let mut serial = [0; 16];
    rand::fill(&mut serial).map_err(|_| rcgen::Error::RingUnspecified)?;
    serial[0] = serial[0] & 0x7f | 0x40;

    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = instant(validity.from)?;
    params.not_after = instant(validity.until)?;
    params.serial_number = Some(serial.to_vec().into());
    Ok(params)
}

fn parse_key(pem: &str) -> Result<KeyPair, Error> {
    let der = private_key(pem)?;
    KeyPair::try_from(&der).map_err(|error| Error::Key(error.to_string()))
}

fn ascii(name: &str) -> Result<Ia5String, Error> {
    name.try_into().map_err(|_| Error::Name(name.to_owned()))
}
