//! Authorities and certificates, as they are asked for in YAML and JSON. Whoever signs checks them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{IOFOG_API_VERSION, Kind};
use crate::documents::{Document, Remark};
use crate::error::ObjectRef;
use crate::kind::About;

pub(super) const AUTHORITY: About = About {
    words: &["CertificateAuthority"],
    nicknames: &["ca"],
    table: "authority",
    limit: 1000,
    ..CERTIFICATE
};

pub(super) const CERTIFICATE: About = About {
    words: &["Certificate"],
    nicknames: &[],
    api_version: IOFOG_API_VERSION,
    table: "certificate-order",
    sealed: true,
    limit: 10_000,
    routes: ("/certificates", "/certificates", Some("certificates")),
    columns: &[
        ("NAME", "/name"),
        ("SIGNED-BY", "/caName"),
        ("ENDS", "/validTo"),
        ("DAYS-LEFT", "/daysRemaining"),
    ],
    ignored: &[],
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Issuance {
    Authority(AuthorityDocument),
    Certificate(CertificateDocument),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct AuthorityDocument {
    pub name: String,
    /// `self-signed`, or `direct` to take it from the `tls` secret `secretName`.
    #[serde(rename = "type")]
    pub source: Option<String>,
    /// The common name; `name` if absent.
    pub subject: Option<String>,
    /// In months; 60 if absent.
    pub expiration: Option<u32>,
    /// `name` if absent.
    pub secret_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CertificateDocument {
    pub name: String,
    /// The common name; `name` if absent.
    pub subject: Option<String>,
    /// Separated by commas.
    pub hosts: String,
    /// In months; 12 if absent.
    pub expiration: Option<u32>,
    /// Without one, it is signed by an authority that signs nothing else.
    pub ca: Option<Signer>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Signer {
    #[serde(rename = "type")]
    pub source: Option<String>,
    /// The authority's name.
    pub secret_name: Option<String>,
}

impl Issuance {
    pub(crate) fn read(kind: Kind, document: &Document<'_>) -> Result<Self, Remark> {
        let name = document.name.into();
        Ok(match kind {
            Kind::Certificate => {
                Self::Certificate(CertificateDocument { name, ..document.read("spec")? })
            }
            _ => Self::Authority(AuthorityDocument { name, ..document.read("spec")? }),
        })
    }

    pub fn object(&self) -> ObjectRef {
        match self {
            Self::Authority(document) => Kind::CertificateAuthority.named(&document.name),
            Self::Certificate(document) => Kind::Certificate.named(&document.name),
        }
    }
}
