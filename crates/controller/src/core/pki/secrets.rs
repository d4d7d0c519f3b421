//! The rules for secrets that hold certificates, and for names that the controller has taken.

use jiff::Timestamp;
use selvedge_model::error::{Error, ErrorKind};
use selvedge_model::fleet::Draft;
use selvedge_model::kind::AnyObject;
use selvedge_model::kinds::{CA_FILE, CERTIFICATE_FILE, KEY_FILE, Secret, SecretType, secret_name};
use selvedge_model::node_plan::Credentials;
use selvedge_pki::CertificateInfo;

use super::issuing::{already_in_use, imported};
use crate::core::reconcile::certificates::{is_fabric_authority, is_reserved_name};
use crate::core::state::State;

impl State {
    /// For the secrets that a user's change puts or deletes.
    pub fn check_secrets(&self, draft: &mut Draft<'_>) -> Result<(), Error> {
        for change in draft.fleet.secrets.clone().changes_since(&self.fleet.secrets) {
            let Some(object) = change.both().next().map(Secret::reference) else { continue };
            if self.orders.get(change.key).is_some() {
                let message = "it holds the Certificate of this name; change or delete that";
                return Err(Error::new(ErrorKind::Conflict, message).about(object));
            }
            let Some(secret) = change.new else { continue };
            match self.authorities.get(change.key) {
                // The file that brought the authority can be applied again.
                Some(known)
                    if imported(&secret.data, Timestamp::now())
                        .is_ok_and(|it| known.has_had(&it.certificate)) =>
                {
                    draft.fleet.secrets.remove(change.key);
                }
                Some(_) => return Err(already_in_use(change.key).about(object)),
                None => check(change.key, secret).map_err(|error| error.about(object))?,
            }
        }
        Ok(())
    }
}

pub(super) fn check_name(name: &str) -> Result<(), Error> {
    if is_reserved_name(secret_name(name)?) {
        return Err(Error::invalid(
            "name",
            "is reserved for the controller's own use; choose another",
        ));
    }
    Ok(())
}

fn check(key: &str, secret: &Secret) -> Result<(), Error> {
    check_name(&secret.name)?;
    match (secret.kind, is_fabric_authority(key)) {
        (SecretType::Opaque, false) => return Ok(()),
        (SecretType::Opaque, true) => {
            return Err(Error::invalid("type", "must be tls: the name is an authority's"));
        }
        (SecretType::Tls, _) => {}
    }
    let Credentials { ca, certificate, key: private_key } = Credentials::from_data(&secret.data)?;
    let invalid = |file, error: selvedge_pki::Error| {
        Error::invalid(format!("data.{file}"), error.to_string())
    };
    selvedge_pki::check_pair(&certificate, &private_key).map_err(|error| match error {
        selvedge_pki::Error::Certificate(_) => invalid(CERTIFICATE_FILE, error),
        _ => invalid(KEY_FILE, error),
    })?;
    if !ca.is_empty() {
        CertificateInfo::from_pem(&ca).map_err(|error| invalid(CA_FILE, error))?;
    }
    if is_fabric_authority(key) {
        imported(&secret.data, Timestamp::now()).map(drop)
    } else {
        Ok(())
    }
}
