//! The rules for secrets that users store, and the gateway's use of one.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use selvedge_model::api::Action;
use selvedge_model::documents::SecretDocument;
use selvedge_model::fleet::{Cluster, Error, ErrorKind, Kind, ObjectRef, SecretUse};
use selvedge_model::node_plan::Credentials;
use selvedge_model::tenancy::is_dns_label;
use selvedge_model::workload::FileContent;
use selvedge_pki::CertificateInfo;
use selvedge_plan::Files;

use super::State;
use super::issuing::{already_in_use, imported};
use super::records::{Secret, SecretType};
use crate::reconcile::certificates::{is_fabric_authority, is_reserved_name};

pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";
pub const CA: &str = "ca.crt";

const BOM: char = '\u{feff}';
const MAX_SECRETS: usize = 10_000;
const MAX_ENTRIES: usize = 256;
const MAX_BYTES: usize = 1024 * 1024;
const MAX_NAME: usize = 253;

pub type Data = BTreeMap<String, String>;

impl State {
    /// Creates the secret or replaces its data.
    pub(super) fn put_secret(
        &mut self,
        name: &str,
        kind: SecretType,
        data: Data,
    ) -> Result<Action, Error> {
        let about = |error: Error| error.about(Kind::Secret.named(name));
        check_name(name).map_err(about)?;
        let now = Timestamp::now();
        if let Some(authority) = self.authorities.get(name) {
            // The file that brought the authority can be applied again.
            let is_same = imported(&data, now).is_ok_and(|new| authority.has_had(&new.certificate));
            return if is_same { Ok(Action::Unchanged) } else { Err(about(already_in_use(name))) };
        }
        let data = checked(kind, data).map_err(about)?;
        if is_fabric_authority(name) {
            if kind != SecretType::Tls {
                return Err(about(Error::invalid(
                    "type",
                    "must be tls: the name is an authority's",
                )));
            }
            imported(&data, now).map_err(about)?;
        }
        let (secret, action) = match self.secrets.get(name) {
            Some(old) if old.kind != kind => {
                let message = "cannot be changed; delete the secret and create it again";
                return Err(about(Error::invalid("type", message)));
            }
            Some(old) if old.data == data => return Ok(Action::Unchanged),
            Some(old) => (Secret { data, updated_at: now, ..*old }, Action::Updated),
            None if self.secrets.count() >= MAX_SECRETS => {
                let message = format!("there are {MAX_SECRETS} secrets; delete some");
                return Err(about(Error::new(ErrorKind::Conflict, message)));
            }
            None => {
                let id = self.secrets.iter().map(|(_, secret)| secret.id).max().unwrap_or(0) + 1;
                (Secret { id, kind, data, created_at: now, updated_at: now }, Action::Created)
            }
        };
        self.secrets.put(name, secret);
        if action == Action::Updated && self.fleet.volume_mounts().any(|mount| mount.secret == name)
        {
            Arc::make_mut(&mut self.fleet).note_secret_changed(name);
        }
        Ok(action)
    }

    pub fn delete_secret(&mut self, name: &str) -> Result<(), Error> {
        let object = Kind::Secret.named(name);
        if self.leaves.get(name).is_some() || self.authorities.get(name).is_some() {
            return Err(Error::new(ErrorKind::Conflict, "the controller manages it").about(object));
        }
        self.refuse_if_issued(name)?;
        if let Some(user) = self.user_of_secret(name) {
            let message = format!("{user} uses it; change that first");
            return Err(Error::new(ErrorKind::Conflict, message).about(object));
        }
        if self.secrets.remove(name) { Ok(()) } else { Err(Error::not_found(object)) }
    }

    /// One of the declared objects that name this secret.
    fn user_of_secret(&self, secret: &str) -> Option<ObjectRef> {
        let cluster = self.fleet.clusters().find(|cluster| tls_secret(cluster) == Some(secret));
        let cluster = cluster.map(|cluster| Kind::Cluster.named(&cluster.name));
        cluster.or_else(|| Some(self.fleet.secret_uses().find(|one| one.secret == secret)?.user))
    }

    /// A user's secret as a workload sees it. The controller's own keys are never handed out so.
    pub fn secret_files(&self, name: &str) -> Option<Files> {
        let secret = self.secrets.get(name)?;
        let file = |(key, value): (&String, &String)| {
            let bytes = match secret.kind {
                SecretType::Opaque => value.clone().into_bytes(),
                SecretType::Tls => BASE64_STANDARD.decode(value).ok()?,
            };
            Some((key.clone(), FileContent(bytes)))
        };
        secret.data.iter().map(file).collect()
    }

    /// Fails if a workload names a secret, or a key of one, that is missing.
    pub fn check_secret_uses(&self) -> Result<(), Error> {
        for SecretUse { user, field, secret: name, key } in self.fleet.secret_uses() {
            let message = match (self.secrets.get(name), key) {
                (None, _) => format!("no Secret is named {name:?}; apply it too"),
                (Some(secret), Some(key)) if !secret.data.contains_key(key) => {
                    format!("the Secret {name:?} has no key {key:?}")
                }
                _ => continue,
            };
            return Err(Error::invalid(field, message).about(user));
        }
        Ok(())
    }

    /// By the secret's name. Fails if a cluster names one that is missing, or not of type `tls`.
    pub fn gateway_credentials(&self) -> Result<BTreeMap<String, Credentials>, Error> {
        let mut found = BTreeMap::new();
        for cluster in self.fleet.clusters() {
            let Some(name) = tls_secret(cluster) else { continue };
            let secret = self.secrets.get(name).filter(|secret| secret.kind == SecretType::Tls);
            let secret = secret.ok_or_else(|| {
                let message = format!("no Secret of type tls is named {name:?}; apply it too");
                Error::invalid("ingress.tls.secretName", message)
                    .about(Kind::Cluster.named(&cluster.name))
            })?;
            found.insert(name.into(), credentials(&secret.data)?);
        }
        Ok(found)
    }

    /// `type` may be left out for a secret that exists, and is `Opaque` for one that does not.
    pub fn apply_secret(&mut self, document: &SecretDocument) -> Result<Action, Error> {
        let SecretDocument { name, secret_type, data } = document;
        self.refuse_if_issued(name)?;
        let kind = match secret_type.as_deref().map(str::to_ascii_lowercase).as_deref() {
            None | Some("") => self.secrets.get(name).map_or(SecretType::Opaque, |old| old.kind),
            Some("opaque") => SecretType::Opaque,
            Some("tls" | "kubernetes.io/tls") => SecretType::Tls,
            Some(_) => {
                return Err(Error::invalid("type", "is neither Opaque nor tls")
                    .about(Kind::Secret.named(name)));
            }
        };
        self.put_secret(name, kind, data.clone())
    }

    fn refuse_if_issued(&self, name: &str) -> Result<(), Error> {
        let message = "it holds the Certificate of this name; change or delete that";
        let refusal = || Error::new(ErrorKind::Conflict, message).about(Kind::Secret.named(name));
        self.orders.get(name).map_or(Ok(()), |_| Err(refusal()))
    }
}

fn tls_secret(cluster: &Cluster) -> Option<&str> {
    Some(&cluster.spec.ingress.tls.as_ref()?.secret_name)
}

/// The `data` of a `tls` secret.
pub fn encode(files: &[(&str, &str)]) -> Data {
    let files = files.iter().filter(|(_, pem)| !pem.is_empty());
    files.map(|(name, pem)| (name.to_string(), BASE64_STANDARD.encode(pem))).collect()
}

pub fn encode_credentials(credentials: &Credentials) -> Data {
    let Credentials { ca, certificate, key } = credentials;
    encode(&[(CA, ca), (CERTIFICATE, certificate), (KEY, key)])
}

pub(super) fn check_name(name: &str) -> Result<(), Error> {
    if name.len() > MAX_NAME || !name.split('.').all(is_dns_label) {
        return Err(Error::invalid(
            "name",
            "use lower-case letters, digits, `-` and `.`, as in a host name",
        ));
    }
    // The second would be hidden by the route of that name.
    if is_reserved_name(name) || name == "yaml" {
        return Err(Error::invalid(
            "name",
            "is reserved for the controller's own use; choose another",
        ));
    }
    Ok(())
}

/// The data as it is stored. No message quotes a value.
fn checked(kind: SecretType, data: Data) -> Result<Data, Error> {
    let size: usize = data.iter().map(|(key, value)| key.len() + value.len()).sum();
    if data.len() > MAX_ENTRIES || size > MAX_BYTES {
        let message = format!("may hold {MAX_ENTRIES} entries and {} MiB at most", MAX_BYTES >> 20);
        return Err(Error::invalid("data", message));
    }
    // Keys become file names when a secret is mounted.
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
    if kind == SecretType::Opaque {
        return Ok(data);
    }
    if let Some(key) = data.keys().find(|key| ![CERTIFICATE, KEY, CA].contains(&key.as_str())) {
        let message = format!("a tls secret holds only {CERTIFICATE}, {KEY} and {CA}");
        return Err(Error::invalid(format!("data.{key}"), message));
    }
    let credentials = credentials(&data)?;
    let invalid = |file: &str, error: selvedge_pki::Error| {
        Error::invalid(format!("data.{file}"), error.to_string())
    };
    selvedge_pki::check_pair(&credentials.certificate, &credentials.key).map_err(|error| {
        match error {
            selvedge_pki::Error::Certificate(_) => invalid(CERTIFICATE, error),
            _ => invalid(KEY, error),
        }
    })?;
    if !credentials.ca.is_empty() {
        CertificateInfo::from_pem(&credentials.ca).map_err(|error| invalid(CA, error))?;
    }
    Ok(encode_credentials(&credentials))
}

pub fn credentials(data: &Data) -> Result<Credentials, Error> {
    let required = |file: &str| match pem(data, file)? {
        pem if pem.is_empty() => Err(Error::invalid(format!("data.{file}"), "is required")),
        pem => Ok(pem),
    };
    Ok(Credentials { ca: pem(data, CA)?, certificate: required(CERTIFICATE)?, key: required(KEY)? })
}

/// The value may be PEM itself, or its base64 on any number of lines. Empty if absent.
fn pem(data: &Data, file: &str) -> Result<String, Error> {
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
