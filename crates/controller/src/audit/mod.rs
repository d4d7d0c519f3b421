//! Who changed what. An entry is stored in the same transaction as its change.

mod author;
mod objects;

pub use author::{Author, current};
use jiff::Timestamp;
use selvedge_model::api::AuditEntry;
use selvedge_store::Write;
use serde::{Deserialize, Serialize};

use crate::http::refusal::Refusal;
use crate::state::{Rows, State, Stored, Table};

/// In each of the two tables.
pub const MAX_ENTRIES: usize = 10_000;
/// Named in one entry.
const MAX_OBJECTS: usize = 20;

/// By revision. Admins' entries are kept apart, so that no node or viewer can push them out.
#[derive(Clone, Default)]
pub struct Trail {
    pub of_admins: Table<Entry<true>>,
    pub of_others: Table<Entry<false>>,
    /// Something for this write's entry to say that no row shows.
    pub remark: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Entry<const BY_ADMIN: bool>(AuditEntry);

impl<const BY_ADMIN: bool> Stored for Entry<BY_ADMIN> {
    const KIND: &str = if BY_ADMIN { "audit-admin" } else { "audit-other" };
}

impl Trail {
    pub fn newest_first(&self) -> Vec<&AuditEntry> {
        let of_admins = self.of_admins.iter().map(|(_, entry)| &entry.0);
        let of_others = self.of_others.iter().map(|(_, entry)| &entry.0);
        let mut all: Vec<_> = of_admins.chain(of_others).collect();
        all.sort_by_key(|entry| std::cmp::Reverse(entry.revision));
        all
    }

    /// For a log collector, which can keep entries for longer and out of an admin's reach.
    pub fn log(&self, revision: u64) {
        let key = key(revision);
        let of_admin = self.of_admins.get(&key).map(|entry| &entry.0);
        let Some(entry) = of_admin.or(self.of_others.get(&key).map(|entry| &entry.0)) else {
            return;
        };
        let AuditEntry { actor, objects, more, .. } = entry;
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
}

/// Adds to `writes` the entry that describes them, unless they are mere bookkeeping.
pub fn record(
    author: Author,
    before: &State,
    after: &mut State,
    time: Timestamp,
    writes: &mut Vec<Write>,
) -> Result<(), Refusal> {
    let mut objects = objects::changed(before, after, writes);
    objects.extend(after.audit.remark.take());
    if objects.is_empty() {
        return Ok(());
    }
    let more = objects.len().saturating_sub(MAX_OBJECTS);
    objects.truncate(MAX_OBJECTS);
    objects.shrink_to_fit();
    let revision = after.version.revision;
    let entry = AuditEntry { revision, time, actor: author.actor, objects, more };
    match author.is_admin {
        true => append(&mut after.audit.of_admins, entry, writes),
        false => append(&mut after.audit.of_others, entry, writes),
    }
}

fn append<const BY_ADMIN: bool>(
    table: &mut Table<Entry<BY_ADMIN>>,
    entry: AuditEntry,
    writes: &mut Vec<Write>,
) -> Result<(), Refusal> {
    table.put(&key(entry.revision), Entry(entry));
    let excess = table.count().saturating_sub(MAX_ENTRIES);
    for (oldest, _) in table.clone().iter().take(excess) {
        table.remove(oldest);
    }
    table.save(writes).map_err(Refusal::internal)
}

fn key(revision: u64) -> String {
    format!("{revision:020}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_by_others_is_bounded_and_pushes_out_no_admins_entry() {
        let mut state = State::default();
        for revision in 1..=MAX_ENTRIES as u64 + 3 {
            state.version.revision = revision;
            let mut author = current();
            author.is_admin = revision == 1;
            let mut writes = vec![Write::Delete { kind: "secret".into(), name: "db".into() }];
            record(author, &state.clone(), &mut state, Timestamp::UNIX_EPOCH, &mut writes).unwrap();
        }
        let kept = state.audit.newest_first();
        let oldest: Vec<_> = kept[MAX_ENTRIES - 1..].iter().map(|entry| entry.revision).collect();
        assert_eq!(oldest, [4, 1]);
    }
}
