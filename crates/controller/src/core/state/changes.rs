//! Changing the fleet, under the rules that need more than the fleet to decide.

use jiff::Timestamp;
use selvedge_model::api::{Action, ObjectChange};
use selvedge_model::documents::Documents;
use selvedge_model::error::{Error, ErrorKind, ObjectRef, Warning};
use selvedge_model::fleet::{Context, Draft, Fleet};
use selvedge_model::kind::AnyObject;
use selvedge_model::kinds::{Kind, Secret};

use super::State;
use super::records::Enrolment;

/// What a write did to the declared objects.
#[derive(Default)]
pub struct Report {
    pub changes: Vec<ObjectChange>,
    pub warnings: Vec<Warning>,
}

impl State {
    /// A deletion takes the objects that depend on it only with `cascade`.
    pub fn change(
        &mut self,
        cascade: bool,
        edit: impl FnOnce(&mut Draft<'_>) -> Result<(), Error>,
    ) -> Result<Report, Error> {
        let before = self.clone();
        let report = self.change_unchecked(cascade, |draft| {
            edit(draft).and_then(|()| before.check_secrets(draft))
        })?;
        self.check_new_tenants(&before.fleet)?;
        Ok(report)
    }

    /// For the secrets that the controller itself issues.
    pub fn change_unchecked(
        &mut self,
        cascade: bool,
        edit: impl FnOnce(&mut Draft<'_>) -> Result<(), Error>,
    ) -> Result<Report, Error> {
        let mut new_id = || uuid::Uuid::new_v4().to_string().into();
        let context = Context { now: Timestamp::now(), new_id: &mut new_id, cascade };
        let outcome = self.fleet.change(context, edit)?;
        // Ids that were drawn for nothing are not worth a write.
        if outcome.changes.iter().any(|change| change.action != Action::Unchanged)
            || outcome.fleet.default_router() != self.fleet.default_router()
        {
            self.fleet = outcome.fleet;
        }
        Ok(Report { changes: outcome.changes, warnings: outcome.warnings })
    }

    pub fn apply(&mut self, documents: &Documents) -> Result<Report, Error> {
        self.apply_with(documents, |_| Ok(()))
    }

    /// `more` edits the same batch, after the documents.
    pub(super) fn apply_with(
        &mut self,
        documents: &Documents,
        more: impl FnOnce(&mut Draft<'_>) -> Result<(), Error>,
    ) -> Result<Report, Error> {
        // A secret may hold an authority, and a certificate fills a secret that other objects use.
        let (mut early, mut issued) = (Vec::new(), Vec::new());
        if documents.issuances().next().is_some() {
            let mut secrets = documents.specs::<Secret>().filter(|spec| spec.tenant.is_none());
            early = self
                .change(false, |draft| {
                    secrets.try_for_each(|it| draft.put::<Secret>(it.clone()).map(drop))
                })?
                .changes;
            for issuance in documents.issuances() {
                issued.push(ObjectChange::new(issuance.object(), self.apply_issuance(issuance)?));
            }
        }
        let mut report =
            self.change(false, |draft| documents.apply(draft).and_then(|()| more(draft)))?;
        for change in report.changes.iter_mut().filter(|it| it.kind == Kind::Secret.as_str()) {
            let earlier =
                early.iter().find(|it| (&it.kind, &it.name) == (&change.kind, &change.name));
            change.action = earlier.map_or(change.action, |it| it.action);
        }
        report.changes.extend(issued);
        Ok(report)
    }

    /// An object that is already gone gives only a warning.
    pub fn delete_declared(
        &mut self,
        documents: &Documents,
        cascade: bool,
    ) -> Result<Report, Error> {
        let mut report = self.change(cascade, |draft| documents.delete(draft))?;
        for object in documents.issuances().rev().map(|issuance| issuance.object()) {
            match self.delete_issued(&object) {
                Ok(()) => report.changes.push(ObjectChange::new(object, Action::Deleted)),
                Err(error) if error.kind == ErrorKind::NotFound => {
                    report.warnings.push(Warning::new(object, None, "not found, so not deleted"));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(report)
    }

    pub fn delete(&mut self, objects: &[ObjectRef], cascade: bool) -> Result<Report, Error> {
        objects.iter().try_for_each(|object| self.check_unmanaged(object))?;
        let (declared, issued): (Vec<_>, _) =
            objects.iter().partition(|it| it.kind.objects().is_some());
        let mut report =
            self.change(cascade, |draft| declared.into_iter().try_for_each(|it| draft.delete(it)))?;
        for object in issued {
            self.delete_issued(object)?;
            report.changes.push(ObjectChange::new(object.clone(), Action::Deleted));
        }
        Ok(report)
    }

    /// Nodes' certificates and the authorities also show as secrets and volume mounts.
    pub fn check_unmanaged(&self, object: &ObjectRef) -> Result<(), Error> {
        let is_managed = match object.kind {
            Kind::Secret | Kind::VolumeMount if self.leaves.get(&object.name).is_some() => true,
            kind => kind == Kind::Secret && self.authorities.get(&object.name).is_some(),
        };
        let refusal =
            || Error::new(ErrorKind::Conflict, "the controller manages it").about(object.clone());
        if is_managed { Err(refusal()) } else { Ok(()) }
    }

    pub(super) fn delete_issued(&mut self, object: &ObjectRef) -> Result<(), Error> {
        match object.kind {
            Kind::CertificateAuthority => self.delete_authority(&object.name),
            _ => self.delete_certificate(&object.name),
        }
    }

    /// A machine stays with the tenant that it was invited for.
    fn check_new_tenants(&mut self, before: &Fleet) -> Result<(), Error> {
        let fleet = self.fleet.clone();
        let versions =
            fleet.agents.changes_since(&before.agents).filter_map(|it| it.old.zip(it.new));
        for (old, new) in versions.filter(|(old, new)| old.tenant != new.tenant) {
            let enrolment = self.enrolment(&new.uuid);
            if enrolment.public_key.is_some() {
                let message = format!(
                    "a machine has joined as this node, in namespace {}. If another node is meant, \
                     choose another name; to move this one, first run `selvedge revoke {}`",
                    selvedge_model::ids::namespace_of(old.tenant.as_ref()),
                    new.name
                );
                return Err(Error::invalid("tenant", message).about(new.reference()));
            }
            self.enrolments.put(new.uuid.as_str(), Enrolment { invitation: None, ..enrolment });
            self.retire_keys(&new.uuid);
        }
        Ok(())
    }
}
