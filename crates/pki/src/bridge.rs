//! The certificate by which an old root vouches for its successor.
//!
//! It has the successor's name and key and the old root's signature. Sent after a leaf of the
//! successor, it lets a peer that knows only the old root accept that leaf.

use rcgen::string::{Ia5String, PrintableString};
use rcgen::{DistinguishedName, DnType, DnValue, KeyIdMethod};
use x509_parser::der_parser::asn1_rs::Tag;
use x509_parser::prelude::{FromDer, ParsedExtension, X509Certificate, X509Name};

use crate::authority::authority_parameters;
use crate::inspect::{first_certificate, invalid};
use crate::{Authority, Error, Validity};

impl Authority {
    /// The bridge to `successor`, in PEM.
    pub fn vouch_for(&self, successor: &Authority, validity: Validity) -> Result<String, Error> {
        let der = first_certificate(successor.certificate_pem())?;
        let (_, root) = X509Certificate::from_der(&der).map_err(invalid)?;
        let mut params = authority_parameters("", validity)?;
        params.distinguished_name = copied(root.subject()).ok_or(Error::Unbridgeable)?;
        params.use_authority_key_identifier_extension = true;
        for extension in root.extensions() {
            if let ParsedExtension::SubjectKeyIdentifier(id) = extension.parsed_extension() {
                params.key_identifier_method = KeyIdMethod::PreSpecified(id.0.into());
            }
        }
        let bridge = params.signed_by(successor.issuer.key(), &self.issuer)?;
        // Chains are built by comparing the names' bytes.
        let (_, made) = X509Certificate::from_der(bridge.der()).map_err(invalid)?;
        if made.subject().as_raw() != root.subject().as_raw() {
            return Err(Error::Unbridgeable);
        }
        Ok(bridge.pem())
    }
}

fn copied(name: &X509Name<'_>) -> Option<DistinguishedName> {
    let mut copy = DistinguishedName::new();
    for attribute in name.iter_attributes() {
        let kind: Vec<u64> = attribute.attr_type().iter()?.collect();
        let text = attribute.as_str().ok()?;
        let value = match attribute.attr_value().tag() {
            Tag::PrintableString => DnValue::PrintableString(PrintableString::try_from(text).ok()?),
            Tag::Ia5String => DnValue::Ia5String(Ia5String::try_from(text).ok()?),
            _ => DnValue::Utf8String(text.into()),
        };
        copy.push(DnType::from_oid(&kind), value);
    }
    Some(copy)
}
