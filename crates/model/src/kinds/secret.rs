//! `Secret`: passwords and keys, for workloads and the gateway.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{IOFOG_API_VERSION, declared_name, owned_name};
use crate::documents::{Document, Remark};
use crate::error::Error;
use crate::fleet::{Draft, Fleet};
use crate::ids::TenantName;
use crate::kind::{About, History, Object, only};
use crate::node_plan::Credentials;
use crate::values::{self, keywords, present, required};
use crate::workload::FileContent;

pub const CERTIFICATE_FILE: &str = "tls.crt";
pub const KEY_FILE: &str = "tls.key";
pub const CA_FILE: &str = "ca.crt";

const BOM: char = '\u{feff}';
const MAX_ENTRIES: usize = 256;
const MAX_BYTES: usize = 1024 * 1024;
const MAX_NAME: usize = 253;

/// As the API gives it: base64 for `tls`, plain for `Opaque`.
pub type SecretData = BTreeMap<String, String>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    pub id: u64,
    #[serde(default)]
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<TenantName>,
    #[serde(rename = "type")]
    pub kind: SecretType,
    pub data: SecretData,
    #[serde(flatten)]
    pub history: History,
}

keywords! {
    SecretType { Opaque = "Opaque", Tls = "tls" }
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct SecretSpec {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// It never changes. In YAML, a new secret is `Opaque` unless this says otherwise.
    #[serde(rename = "type")]
    #[schema(value_type = Option<SecretType>)]
    pub kind: Option<String>,
    /// For `tls`: `tls.crt`, `tls.key` and optionally `ca.crt`, each PEM or its base64. It is shown
    /// only when one secret is read.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub data: Option<SecretData>,
}

/// The keys that Kubernetes' secrets have beside `metadata`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TopLevel {
    r#type: Option<String>,
    data: Option<SecretData>,
}

impl Object for Secret {
    const ABOUT: About = About {
        words: &["Secret"],
        nicknames: &[],
        api_version: IOFOG_API_VERSION,
        table: "secret",
        sealed: true,
        limit: 10_000,
        routes: ("/secrets", "/secrets", Some("secrets")),
        columns: &[("NAME", "/name"), ("TYPE", "/type"), ("TENANT", "/tenant")],
        ignored: &[],
    };
    type Spec = SecretSpec;

    fn name(&self) -> String {
        owned_name(&self.name, self.tenant())
    }

    fn tenant(&self) -> Option<&TenantName> {
        self.tenant.as_ref()
    }

    fn history(&mut self) -> &mut History {
        &mut self.history
    }

    fn declared_name(spec: &SecretSpec) -> String {
        declared_name(&spec.name, &spec.tenant)
    }

    fn tenant_field(spec: &mut SecretSpec) -> Option<&mut Option<String>> {
        Some(&mut spec.tenant)
    }

    fn build(spec: SecretSpec, old: Option<&Self>, draft: &mut Draft<'_>) -> Result<Self, Error> {
        let kind = match present(&spec.kind) {
            Some(word) if word.eq_ignore_ascii_case("kubernetes.io/tls") => Some(SecretType::Tls),
            _ => SecretType::parse("type", &spec.kind)?,
        };
        let kind = kind.or(old.map(|old| old.kind)).unwrap_or(SecretType::Opaque);
        if old.is_some_and(|old| old.kind != kind) {
            let message = "cannot be changed; delete the secret and create it again";
            return Err(Error::invalid("type", message));
        }
        // Leaving it out must not empty a secret that is in use.
        let data = if old.is_some() { Some(required("data", spec.data)?) } else { spec.data };
        Ok(Self {
            name: secret_name(&spec.name)?.into(),
            tenant: values::tenant(&spec.tenant)?,
            data: checked(kind, data.unwrap_or_default())?,
            id: old.map_or_else(|| draft.take_id(|next| &mut next.secret), |old| old.id),
            kind,
            history: History::default(),
        })
    }

    fn spec(&self, _: &Fleet) -> SecretSpec {
        SecretSpec {
            name: self.name.clone(),
            tenant: self.tenant().map(ToString::to_string),
            kind: Some(self.kind.as_str().into()),
            data: Some(self.data.clone()),
        }
    }

    fn for_viewer(view: SecretSpec) -> SecretSpec {
        only!(SecretSpec from view: name, tenant, kind)
    }

    fn read(document: &Document<'_>) -> Result<SecretSpec, Remark> {
        let (top, spec): (TopLevel, SecretSpec) = (document.read("")?, document.read("spec")?);
        let (kind, data) = (spec.kind.or(top.r#type), top.data.or(spec.data));
        Ok(SecretSpec { name: document.name.into(), tenant: spec.tenant, kind, data })
    }

    fn write(&self, _: &Fleet) -> Result<Value, Error> {
        Err(Error::invalid("kind", "secrets are not written out as YAML"))
    }
}

impl Secret {
    /// As a workload sees it.
    pub fn files(&self) -> BTreeMap<String, FileContent> {
        let file = |(key, value): (&String, &String)| {
            let bytes = match self.kind {
                SecretType::Opaque => value.clone().into_bytes(),
                SecretType::Tls => BASE64_STANDARD.decode(value).ok()?,
            };
            Some((key.clone(), FileContent(bytes)))
        };
        self.data.iter().filter_map(file).collect()
    }
}

impl Credentials {
    /// From the `data` of a `tls` secret.
    pub fn from_data(data: &SecretData) -> Result<Self, Error> {
        let required = |file: &str| match pem(data, file)? {
            pem if pem.is_empty() => Err(Error::invalid(format!("data.{file}"), "is required")),
            pem => Ok(pem),
        };
        let (certificate, key) = (required(CERTIFICATE_FILE)?, required(KEY_FILE)?);
        Ok(Self { ca: pem(data, CA_FILE)?, certificate, key })
    }

    /// Without the files that are empty.
    pub fn to_data(&self) -> SecretData {
        let files =
            [(CA_FILE, &self.ca), (CERTIFICATE_FILE, &self.certificate), (KEY_FILE, &self.key)];
        let files = files.into_iter().filter(|(_, pem)| !pem.is_empty());
        files.map(|(name, pem)| (name.into(), BASE64_STANDARD.encode(pem))).collect()
    }
}

/// The route for uploads would hide a secret named `yaml`.
pub fn secret_name(typed: &str) -> Result<&str, Error> {
    values::unreserved(values::dotted_name(typed, MAX_NAME)?, typed.trim() == "yaml")
}

/// For the data of a secret or a config map.
pub(super) fn check_files(data: &SecretData) -> Result<(), Error> {
    let size: usize = data.iter().map(|(key, value)| key.len() + value.len()).sum();
    if data.len() > MAX_ENTRIES || size > MAX_BYTES {
        let message = format!("may hold {MAX_ENTRIES} entries and {} MiB at most", MAX_BYTES >> 20);
        return Err(Error::invalid("data", message));
    }
    // Keys become file names when it is mounted.
    let is_file_name = |key: &String| {
        (1..=MAX_NAME).contains(&key.len())
            && key != "."
            && !key.starts_with("..")
            && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    if !data.keys().all(is_file_name) {
        return Err(Error::invalid(
            "data",
            "each key must be a file name of letters, digits, `-`, `_` and `.`",
        ));
    }
    Ok(())
}

/// The data as it is stored. No message quotes a value.
fn checked(kind: SecretType, data: SecretData) -> Result<SecretData, Error> {
    check_files(&data)?;
    if kind == SecretType::Opaque {
        return Ok(data);
    }
    let files = [CERTIFICATE_FILE, KEY_FILE, CA_FILE];
    if let Some(key) = data.keys().find(|key| !files.contains(&key.as_str())) {
        let message =
            format!("a tls secret holds only {CERTIFICATE_FILE}, {KEY_FILE} and {CA_FILE}");
        return Err(Error::invalid(format!("data.{key}"), message));
    }
    Ok(Credentials::from_data(&data)?.to_data())
}

/// The value may be PEM itself, or its base64 on any number of lines. Empty if absent.
fn pem(data: &SecretData, file: &str) -> Result<String, Error> {
    let value = data.get(file).map_or("", |value| value.trim_start_matches(BOM));
    if value.contains("-----BEGIN") {
        return Ok(value.into());
    }
    let bytes = BASE64_STANDARD.decode(value.split_whitespace().collect::<String>());
    let text = bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let text = text.map(|text| text.trim_start_matches(BOM).to_owned());
    text.ok_or_else(|| {
        Error::invalid(format!("data.{file}"), "is neither PEM nor the base64 of PEM")
    })
}
