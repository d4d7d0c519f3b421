//! Who changed what. An entry is stored in the same transaction as its change.

mod author;
mod objects;

pub use author::{Author, current};
use jiff::Timestamp;
use selvedge_model::api::{Actor, AuditEntry, UserRole};
use selvedge_model::ids::TenantName;
use selvedge_model::table::{Row, Table, Term};
use serde::{Deserialize, Serialize};

use crate::core::accounts::rights::Rights;
use crate::core::state::State;

/// In each of the two tables, besides those by tenants' admins.
pub const MAX_ENTRIES: usize = 10_000;
/// By the admins of one tenant.
const MAX_OF_A_TENANT: usize = 1000;
const REST: Term = Term::Mark("rest");
/// Named in one entry.
const MAX_OBJECTS: usize = 20;

/// By revision.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Entry<const BY_ADMIN: bool>(Change);

#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    #[serde(flatten)]
    pub entry: AuditEntry,
    /// Whose each of its first objects is. The others are not declared objects, and only admins see them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    namespaces: Vec<Option<TenantName>>,
}

impl Change {
    /// For a viewer, or a tenant's admin: what it says of the objects that they see.
    pub fn seen_with(&self, rights: &Rights, state: &State) -> Option<AuditEntry> {
        if rights.is_admin() {
            return Some(self.entry.clone());
        }
        let AuditEntry { revision, time, actor, objects, .. } = &self.entry;
        let is_seen = |namespace: &Option<TenantName>| {
            rights.fleet >= UserRole::Viewer
                || namespace.as_ref().is_some_and(|it| {
                    rights.in_namespace(it.as_str()) >= UserRole::Viewer
                        && *time >= state.fleet.began(it.as_str())
                })
        };
        let seen = objects.iter().zip(&self.namespaces).filter(|(_, it)| is_seen(it));
        let objects: Vec<_> = seen.map(|(line, _)| line.clone()).collect();
        let actor = Actor { token: None, source: None, ..actor.clone() };
        (!objects.is_empty()).then_some(AuditEntry {
            revision: *revision,
            time: *time,
            actor,
            objects,
            more: 0,
        })
    }
}

impl<const BY_ADMIN: bool> Row for Entry<BY_ADMIN> {
    const TABLE: &str = if BY_ADMIN { "audit-admin" } else { "audit-other" };

    /// Whose entries it pushes out, and is pushed out by: a tenant's admins', or all the rest.
    fn terms(&self) -> Vec<Term> {
        let Change { entry, namespaces } = &self.0;
        let tenant =
            namespaces.iter().flatten().next().filter(|_| !BY_ADMIN && entry.actor.user.is_some());
        vec![tenant.map_or(REST, |name| Term::Alias(name.as_str().into()))]
    }
}

pub fn newest_first(state: &State) -> Vec<&Change> {
    let of_admins = state.admins_audit.values().map(|entry| &entry.0);
    let mut all: Vec<_> =
        of_admins.chain(state.others_audit.values().map(|entry| &entry.0)).collect();
    all.sort_by_key(|change| std::cmp::Reverse(change.entry.revision));
    all
}

/// The last write's entry, for a log collector, which can keep it for longer and out of an admin's reach.
pub fn log(state: &State) {
    let key = key(state.version.revision);
    let of_admin = state.admins_audit.get(&key).map(|entry| &entry.0);
    let Some(entry) = of_admin.or(state.others_audit.get(&key).map(|entry| &entry.0)) else {
        return;
    };
    let AuditEntry { revision, actor, objects, more, .. } = &entry.entry;
    tracing::info!(
        revision,
        user = actor.user,
        token = actor.token,
        agent = actor.agent,
        source = actor.source,
        action = actor.action,
        objects = objects.join(", "),
        more,
        "change stored"
    );
}

/// Adds the entry that describes a write, unless that is mere bookkeeping.
pub fn record(author: Author, before: &State, after: &mut State, time: Timestamp) {
    let (mut objects, mut namespaces) = objects::changed(before, after);
    after.deed = None;
    objects.extend(after.remark.take());
    if objects.is_empty() {
        return;
    }
    let more = objects.len().saturating_sub(MAX_OBJECTS);
    objects.truncate(MAX_OBJECTS);
    objects.shrink_to_fit();
    namespaces.truncate(MAX_OBJECTS);
    let revision = after.version.revision;
    let entry = Change {
        entry: AuditEntry { revision, time, actor: author.actor, objects, more },
        namespaces,
    };
    match author.is_admin {
        true => append(&mut after.admins_audit, entry),
        false => append(&mut after.others_audit, entry),
    }
}

fn append<const BY_ADMIN: bool>(table: &mut Table<Entry<BY_ADMIN>>, change: Change) {
    let (key, entry) = (key(change.entry.revision), Entry(change));
    let company = entry.terms().swap_remove(0);
    let most = if company == REST { MAX_ENTRIES } else { MAX_OF_A_TENANT };
    table.put(&key, entry);
    if table.count() > most {
        let all = table.clone();
        let excess = all.keys_with(company.clone()).count().saturating_sub(most);
        for oldest in all.keys_with(company).take(excess) {
            table.remove(oldest);
        }
    }
}

fn key(revision: u64) -> String {
    format!("{revision:020}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenants_admin_pushes_out_only_that_tenants_entries() {
        let mut table = Table::<Entry<false>>::default();
        for revision in 0..MAX_OF_A_TENANT as u64 + 3 {
            let actor = Actor { user: Some("ada".into()), ..Actor::default() };
            let entry = AuditEntry {
                revision,
                time: Timestamp::UNIX_EPOCH,
                actor,
                objects: Vec::new(),
                more: 0,
            };
            let namespaces = vec![Some(if revision == 0 { "globex" } else { "acme" }.into())];
            append(&mut table, Change { entry, namespaces });
        }
        assert_eq!(
            table.values().take(2).map(|it| it.0.entry.revision).collect::<Vec<_>>(),
            [0, 3]
        );
    }

    #[test]
    fn a_flood_by_others_is_bounded_and_pushes_out_no_admins_entry() {
        let mut state = State::default();
        for revision in 1..=MAX_ENTRIES as u64 + 3 {
            state.version.revision = revision;
            let mut author = current();
            author.is_admin = revision == 1;
            state.remark = Some("Backup taken".into());
            record(author, &state.clone(), &mut state, Timestamp::UNIX_EPOCH);
        }
        let kept = newest_first(&state);
        let oldest: Vec<_> = kept[MAX_ENTRIES - 1..].iter().map(|it| it.entry.revision).collect();
        assert_eq!(oldest, [4, 1]);
    }
}
