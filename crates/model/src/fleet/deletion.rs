//! What follows from deleting an object, for those that refer to it.

use super::Draft;
use crate::error::{Error, ErrorKind, ObjectRef, Warning, listed};
use crate::kind::{AnyObject, Tie};
use crate::kinds::Kind;

impl Draft<'_> {
    pub fn delete(&mut self, object: &ObjectRef) -> Result<(), Error> {
        let found = object.kind.objects().and_then(|it| it.find(self.before, &object.name));
        let found = found.ok_or_else(|| Error::not_found(object.clone()))?;
        found.verify_deletion().map_err(|error| error.about(found.reference()))?;
        self.named.push(found.reference());
        self.remove(found);
        Ok(())
    }

    /// Deletes a member of a set that its files no longer hold.
    pub fn prune(&mut self, object: &ObjectRef) -> Result<(), Error> {
        self.pruned.insert(object.clone());
        self.delete(object)
    }

    /// `advice` is for a deletion that was asked for. A prune is more likely a file left out.
    pub(super) fn refuse_deletion(&self, object: ObjectRef, cause: &str, advice: &str) -> Error {
        let message = match self.pruned.contains(&object) {
            true => format!(
                "these files do not hold it, and it cannot be pruned: {cause}; give all of the \
                 set's files, or first take out what rests on it"
            ),
            false => format!("{cause}; {advice}"),
        };
        Error::new(ErrorKind::Conflict, message).about(object)
    }

    /// Removes the parts and dependants of all that is gone, or refuses.
    pub(super) fn settle_deletions(&mut self) -> Result<(), Error> {
        let (before, asked) = (self.before, self.fleet.clone());
        let changes = Kind::ALL
            .iter()
            .filter_map(|it| it.objects())
            .flat_map(|it| it.changes(before, &asked));
        // Each with the object whose deletion was asked for.
        let mut gone: Vec<_> = changes
            .filter_map(|(old, new)| old.filter(|_| new.is_none()))
            .map(|object| (object, object.reference()))
            .collect();
        let (mut next, mut taken) = (0, Vec::new());
        while let Some((object, cause)) = gone.get(next).cloned() {
            next += 1;
            for (user, tie) in self.tied_to(object, &asked) {
                if tie == Tie::Depends && !has_lost_its_whole(user, &asked) {
                    let message = format!("deleted with {}", object.reference());
                    self.warnings.get_mut().push(Warning::new(user.reference(), None, message));
                    taken.push((cause.clone(), user.reference()));
                }
                if matches!(tie, Tie::Depends | Tie::PartOf) {
                    self.remove(user);
                    gone.push((user, cause.clone()));
                }
            }
        }
        for (object, _) in gone {
            let users =
                self.tied_to(object, &asked).into_iter().filter(|(_, tie)| *tie == Tie::Needs);
            let users = listed(users.map(|(user, _)| user.reference()));
            if !users.is_empty() {
                let (cause, advice) =
                    (format!("it is used by {users}"), "change or delete those first");
                return Err(self.refuse_deletion(object.reference(), &cause, advice));
            }
        }
        let Some((object, _)) = taken.first().filter(|_| !self.context.cascade) else {
            return Ok(());
        };
        let users = listed(taken.iter().map(|(_, user)| user));
        let cause = format!("deleting it would also delete {users}");
        let advice = "delete those first, or delete it with `--cascade` (`?cascade=true`)";
        Err(self.refuse_deletion(object.clone(), &cause, advice))
    }

    /// The objects of `fleet` that refer to `object` and are still there, each with its firmest tie.
    fn tied_to<'a>(
        &self,
        object: &dyn AnyObject,
        fleet: &'a super::Fleet,
    ) -> Vec<(&'a dyn AnyObject, Tie)> {
        let (kind, handles) = (object.reference().kind, object.handles());
        let users = Kind::ALL.iter().flat_map(|among| fleet.users_of(object, *among));
        let is_there = |user: &&dyn AnyObject| {
            let ObjectRef { kind, name } = user.reference();
            kind.objects().and_then(|it| it.find(&self.fleet, &name)).is_some()
        };
        let tied = users.filter(is_there).filter_map(|user| {
            let uses = user.references().into_iter();
            let ties = uses.filter(|it| it.kind == kind && handles.contains(&it.handle));
            Some((user, ties.map(|it| it.tie).min()?))
        });
        tied.collect()
    }

    fn remove(&mut self, object: &dyn AnyObject) {
        if let Some(objects) = object.reference().kind.objects() {
            objects.remove(&mut self.fleet, &object.handles()[0]);
        }
    }
}

/// Such a part goes in any case, so no cascade is needed for it.
fn has_lost_its_whole(part: &dyn AnyObject, fleet: &super::Fleet) -> bool {
    let mut wholes = part.references().into_iter().filter(|it| it.tie == Tie::PartOf);
    wholes.any(|it| fleet.object(&it.kind.named(&it.handle)).is_none())
}
