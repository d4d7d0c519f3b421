//! Sets: which files an object came from, so that it can go when they no longer hold it.

use std::collections::BTreeSet;

use selvedge_model::api::{Action, ObjectChange};
use selvedge_model::documents::Documents;
use selvedge_model::error::{Error, ErrorKind, ObjectRef, Subject, Warning, listed};
use selvedge_model::ids::TenantName;
use selvedge_model::kinds::{Kind, owned_name};
use selvedge_model::table::{Row, Term};
use serde::{Deserialize, Serialize};

use super::{Report, State};
use crate::core::reconcile::certificates::is_fabric_authority;

/// Starts the name of the set of what a join key has made. No set of a user's has a `/`.
pub const OF_JOIN_KEY: &str = "join-key/";

/// That an object is in a set, by `KIND/NAME`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    /// `NAME`, or `NAME@NAMESPACE` for one that was applied with a tenant.
    set: String,
}

impl Row for Member {
    const TABLE: &str = "set-member";

    fn terms(&self) -> Vec<Term> {
        vec![Term::Alias(self.set.as_str().into())]
    }
}

/// A set, and what an apply may do for it.
pub struct Set {
    pub name: String,
    /// Absent for one of the whole fleet. Each tenant has names of its own.
    pub namespace: Option<TenantName>,
    pub prune: bool,
    pub adopt: bool,
}

impl Set {
    fn key(&self) -> String {
        owned_name(&self.name, self.namespace.as_ref())
    }

    /// Whether the object exists and can be a member. A tenant's set holds only what that tenant's
    /// admins manage.
    fn covers(&self, state: &State, object: &ObjectRef) -> bool {
        let fleet = &state.fleet;
        match (&self.namespace, object.kind) {
            (None, Kind::Certificate) => state.orders.get(&object.name).is_some(),
            (None, Kind::CertificateAuthority) => {
                state.authorities.get(&object.name).is_some() && !is_fabric_authority(&object.name)
            }
            (None, _) => fleet.object(object).is_some_and(|it| it.verify_deletion().is_ok()),
            (Some(_), Kind::Tenant) => false,
            (own, _) => fleet.object(object).is_some_and(|it| fleet.namespace_over(it) == *own),
        }
    }
}

impl State {
    pub fn set_of(&self, object: &ObjectRef) -> Option<&str> {
        self.members.get(&key(object)).map(|member| member.set.as_str())
    }

    pub fn add_member(&mut self, object: &ObjectRef, set: &str) {
        self.members.put(&key(object), Member { set: set.into() });
    }

    /// A later object of the same name must not be taken for a member.
    pub fn forget_deleted_members(&mut self, before: &State) {
        let mut gone = deleted(before, self);
        let orders = self.orders.changes_since(&before.orders).filter(|it| it.new.is_none());
        gone.extend(orders.map(|it| Kind::Certificate.named(it.key)));
        let roots = self.authorities.changes_since(&before.authorities);
        let roots = roots.filter(|it| it.new.is_none());
        gone.extend(roots.map(|it| Kind::CertificateAuthority.named(it.key)));
        for object in gone {
            self.members.remove(&key(&object));
        }
    }

    /// Applies the documents as all that the set holds. Pruning never cascades.
    pub fn apply_set(&mut self, documents: &Documents, set: &Set) -> Result<Report, Error> {
        if set.prune && documents.objects().next().is_none() {
            let message = "the files declare nothing, so this would delete the whole set";
            return Err(Error::invalid("prune", message));
        }
        let (before, own) = (self.clone(), set.key());
        let mut held: BTreeSet<_> = documents.issuances().map(|it| it.object()).collect();
        let mut left: Vec<_> = before.members_of(&own).filter(|it| set.covers(self, it)).collect();
        let mut report = self.apply_with(documents, |draft| {
            held.extend(draft.declared().iter().cloned());
            // An application's document has itself removed the microservices that it omits.
            let remains =
                |it: &ObjectRef| it.kind.objects().is_none() || draft.fleet.object(it).is_some();
            left.retain(|it| !held.contains(it) && remains(it));
            left.sort_by(|a, b| b.kind.cmp(&a.kind).then(a.name.cmp(&b.name)));
            let mut pruned = left.iter().filter(|it| set.prune && it.kind.objects().is_some());
            pruned.try_for_each(|it| draft.prune(it))
        })?;
        for object in left.iter().filter(|it| set.prune && it.kind.objects().is_none()) {
            self.delete_issued(object)?;
            report.changes.push(ObjectChange::new(object.clone(), Action::Deleted));
        }
        self.check_deleted(&before, &own, &held)?;
        let added = self.add_members(&before, set, held)?;
        for change in report.changes.iter_mut().filter(|it| it.action == Action::Unchanged) {
            if added.contains(&format!("{}/{}", change.kind, change.name)) {
                change.action = Action::Updated;
            }
        }
        if !set.prune && !left.is_empty() {
            let message = format!(
                "set {own} has members that the files do not hold, and `--prune` would delete: {}",
                listed(&left)
            );
            report.warnings.push(Warning { subject: Subject::default(), message });
        }
        Ok(report)
    }

    fn members_of(&self, set: &str) -> impl Iterator<Item = ObjectRef> {
        let keys = self.members.keys_with(Term::Alias(set.into()));
        keys.filter_map(|key| key.split_once('/'))
            .filter_map(|(kind, name)| Some(Kind::of_word(kind)?.named(name)))
    }

    /// Parts go with their whole, but not those that the files or another set still hold.
    fn check_deleted(
        &self,
        before: &State,
        own: &str,
        held: &BTreeSet<ObjectRef>,
    ) -> Result<(), Error> {
        let has_lost_its_application = |object: &ObjectRef| {
            let one = before.fleet.microservices.get(&object.name);
            one.filter(|_| object.kind == Kind::Microservice).is_some_and(|it| {
                self.fleet
                    .applications
                    .get(&owned_name(&it.application, it.tenant.as_ref()))
                    .is_none()
            })
        };
        for object in deleted(before, self) {
            let holder = match before.set_of(&object) {
                _ if held.contains(&object) => "the files hold it".into(),
                Some(other) if other != own => format!("it belongs to {}", described(other)),
                None if has_lost_its_application(&object) => "it is in no set".into(),
                _ => continue,
            };
            let message = format!(
                "{holder}, and it would be deleted with its application, or for not being listed there; keep it, or delete it first"
            );
            return Err(Error::new(ErrorKind::Conflict, message).about(object));
        }
        Ok(())
    }

    /// Returns the keys of the new members.
    fn add_members(
        &mut self,
        before: &State,
        set: &Set,
        held: BTreeSet<ObjectRef>,
    ) -> Result<BTreeSet<String>, Error> {
        let changed = self.fleet.changes_since(&before.fleet).into_iter();
        let changed: BTreeSet<_> = changed.map(|(object, _)| object).collect();
        let (own, mut added) = (set.key(), BTreeSet::new());
        for object in held.into_iter().filter(|it| before.set_of(it) != Some(&own)) {
            let is_covered = set.covers(self, &object);
            // In a tenant's part of the state, another's object is absent, and its set stays unnamed.
            let was_seen =
                object.kind.objects().is_none() || before.fleet.object(&object).is_some();
            if let Some(other) = before.set_of(&object)
                && was_seen
                && !set.adopt
                && (is_covered || changed.contains(&object))
            {
                let message = format!(
                    "it belongs to {}; take it out of these files, or move it to set {own} with `--adopt`",
                    described(other)
                );
                return Err(Error::new(ErrorKind::Conflict, message).about(object));
            }
            if is_covered {
                self.add_member(&object, &own);
                added.insert(key(&object));
            }
        }
        Ok(added)
    }
}

fn key(object: &ObjectRef) -> String {
    format!("{}/{}", object.kind, object.name)
}

fn described(set: &str) -> String {
    set.strip_prefix(OF_JOIN_KEY).map_or(format!("set {set}"), |key| format!("join key {key}"))
}

fn deleted(before: &State, after: &State) -> Vec<ObjectRef> {
    let changes = after.fleet.changes_since(&before.fleet).into_iter();
    changes.filter(|(_, action)| *action == Action::Deleted).map(|(object, _)| object).collect()
}
