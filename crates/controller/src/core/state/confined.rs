//! The state as a role in some tenants sees it, and changes that are made with such a role.

use selvedge_model::error::{Error, ErrorKind};
use selvedge_model::fleet::Namespaces;

use super::{Records, Report, State};
use crate::core::reconcile::certificates::is_fabric_authority;

/// What an edit returns.
pub trait Outcome: Sized + Send + 'static {
    /// Without what might speak of others. `trial` came of the same edit among the caller's own objects.
    fn checked_against(self, _trial: Self) -> Self {
        self
    }
}

impl Outcome for () {}
impl Outcome for String {}

impl Outcome for Report {
    fn checked_against(self, mut trial: Self) -> Self {
        let real: std::collections::BTreeSet<_> =
            self.warnings.iter().map(|it| it.subject.to_string()).collect();
        trial.warnings.retain(|it| real.contains(&it.subject.to_string()));
        Self { warnings: trial.warnings, ..self }
    }
}

impl State {
    /// It has no key, no user, and of other tenants' objects only what its own refer to.
    pub fn part_for(&self, namespaces: &Namespaces) -> State {
        let Records { enrolments, stamps, members, provisions, deliveries, registrations, .. } =
            self.records.clone();
        State {
            fleet: self.fleet.part_for(namespaces),
            records: Records {
                enrolments,
                stamps,
                members,
                provisions,
                deliveries,
                registrations,
                ..Records::default()
            },
            ..self.clone()
        }
    }

    /// The edit is tried on the caller's own part first. A refusal is told in that trial's words,
    /// so it cannot name, suggest or confirm another's object.
    pub fn edit_within<T: Outcome, E: From<Error>>(
        &mut self,
        namespaces: &Namespaces,
        edit: impl Fn(&mut State) -> Result<T, E>,
    ) -> Result<T, E> {
        let own = self.part_for(namespaces);
        let mut trial = own.clone();
        let tried = edit(&mut trial)?;
        trial.fleet.check_confined(&own.fleet, namespaces)?;
        if trial.fleet.changes_since(&own.fleet).is_empty()
            && !trial.members.has_changed_since(&own.members)
        {
            return Ok(tried);
        }
        let before = self.clone();
        let done = edit(self).ok().filter(|_| {
            self.fleet.check_confined(&before.fleet, namespaces).is_ok()
                && !self.brings_authority(&before)
        });
        let conflict = "this clashes with something outside your tenant, or would change it: a node of \
                        the same name, a port that is taken, a tag that chooses one of the operator's \
                        Services, or an object that uses this one; choose another name, or ask an \
                        admin of the fleet";
        Ok(done.ok_or_else(|| Error::new(ErrorKind::Conflict, conflict))?.checked_against(tried))
    }

    /// A secret with an authority's name would become that authority.
    fn brings_authority(&self, before: &State) -> bool {
        let mut secrets = self.fleet.secrets.changes_since(&before.fleet.secrets);
        secrets.any(|change| is_fabric_authority(change.key))
    }
}
