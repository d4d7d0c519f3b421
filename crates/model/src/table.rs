//! The only storage: the records of one type, by key, with an index.
//!
//! A copy shares all of its memory with the original. So a write works on a copy of the whole state
//! while readers keep the old one, and what differs between two copies is found without reading
//! the rest.

use std::sync::Arc;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::kinds::Kind;

pub type Key = Arc<str>;

/// The key in a table that has one record at most.
pub const ONLY: &str = "-";

/// A stored type. Its JSON is part of the database's format.
pub trait Row: Serialize + DeserializeOwned {
    /// Its name in the database.
    const TABLE: &str;
    /// Whether it may hold a secret, and so is stored encrypted.
    const SEALED: bool = false;

    /// What the record can be looked up by.
    fn terms(&self) -> Vec<Term> {
        Vec::new()
    }
}

/// Something that records are looked up by, other than their key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Term {
    /// Another name for the record, such as an id.
    Alias(Key),
    /// It refers to that object.
    Uses(Kind, Key),
    /// A name within a scope: a tag in a namespace, or a host name on a node.
    Named(Key, Key),
    /// It takes this port on that node.
    Listens(u16, Key),
    /// Its backend has this port.
    Dials(u16),
    /// It is one of a few of its kind, such as the interiors.
    Mark(&'static str),
}

pub struct Table<T> {
    rows: OrdMap<Key, Shared<T>>,
    index: OrdSet<(Term, Key)>,
}

/// A record that was put, replaced or removed.
pub struct Changed<'a, T> {
    pub key: &'a str,
    pub old: Option<&'a T>,
    pub new: Option<&'a T>,
}

/// A write to the database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowChange {
    pub table: &'static str,
    pub key: String,
    /// Absent if the row is to be deleted.
    pub json: Option<String>,
    pub sealed: bool,
}

/// Equal only to itself, so that comparing two tables reads no record.
struct Shared<T>(Arc<T>);

impl<T: Row> Table<T> {
    pub fn get(&self, key: &str) -> Option<&T> {
        self.rows.get(key).map(|row| &*row.0)
    }

    /// By key or alias.
    pub fn find(&self, reference: &str) -> Option<&T> {
        self.get(reference).or_else(|| self.with(Term::Alias(reference.into())).next())
    }

    /// In order of key, as is [`Self::values`].
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, &T)> {
        self.rows.iter().map(|(key, row)| (&**key, &*row.0))
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.iter().map(|(_, row)| row)
    }

    pub fn count(&self) -> usize {
        self.rows.len()
    }

    pub fn with(&self, term: Term) -> impl Iterator<Item = &T> {
        self.keys_with(term).filter_map(|key| self.get(key))
    }

    pub fn keys_with(&self, term: Term) -> impl Iterator<Item = &str> {
        let entries = self.terms_from(term.clone());
        entries.take_while(move |(found, _)| **found == term).map(|(_, key)| key)
    }

    /// The keys of the records that have this [`Term::Named`] in any scope.
    pub fn keys_named<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> + use<'a, T> {
        let name = Key::from(name);
        let entries = self.terms_from(Term::Named(name.clone(), Key::default()));
        let entries =
            entries.take_while(move |(term, _)| matches!(term, Term::Named(it, _) if *it == name));
        entries.map(|(_, key)| key)
    }

    /// The index from `first` on, each term with a record's key.
    pub fn terms_from(&self, first: Term) -> impl Iterator<Item = (&Term, &str)> {
        self.index.range((first, Key::default())..).map(|(term, key)| (term, &**key))
    }

    pub fn put(&mut self, key: &str, row: T) {
        self.set(key, Some(Shared(Arc::new(row))));
    }

    /// Whether there was such a record.
    pub fn remove(&mut self, key: &str) -> bool {
        let exists = self.rows.contains_key(key);
        if exists {
            self.set(key, None);
        }
        exists
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &T) -> bool) {
        for (key, _) in self.clone().iter().filter(|(key, row)| !keep(key, row)) {
            self.remove(key);
        }
    }

    /// Takes the very record that `other` has, or its absence, so that it counts as unchanged.
    pub fn take_from(&mut self, other: &Self, key: &str) {
        self.set(key, other.rows.get(key).cloned());
    }

    /// In order of key. The cost follows the number of changes.
    pub fn changes_since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = Changed<'a, T>> {
        before.rows.diff(&self.rows).map(|item| {
            let (key, old, new) = match item {
                DiffItem::Add(key, new) => (key, None, Some(new)),
                DiffItem::Update { old: (_, old), new: (key, new) } => (key, Some(old), Some(new)),
                DiffItem::Remove(key, old) => (key, Some(old), None),
            };
            Changed { key, old: old.map(|row| &*row.0), new: new.map(|row| &*row.0) }
        })
    }

    pub fn has_changed_since(&self, before: &Self) -> bool {
        self.changes_since(before).next().is_some()
    }

    pub fn load(&mut self, key: &str, json: Option<&str>) -> serde_json::Result<()> {
        self.set(key, json.map(serde_json::from_str).transpose()?.map(|row| Shared(Arc::new(row))));
        Ok(())
    }

    pub fn save(&self, before: &Self, writes: &mut Vec<RowChange>) -> serde_json::Result<()> {
        for Changed { key, new, .. } in self.changes_since(before) {
            let json = new.map(serde_json::to_string).transpose()?;
            writes.push(RowChange { table: T::TABLE, key: key.into(), json, sealed: T::SEALED });
        }
        Ok(())
    }

    fn set(&mut self, key: &str, row: Option<Shared<T>>) {
        let key = Key::from(key);
        let terms = row.iter().flat_map(|row| row.0.terms()).collect::<Vec<_>>();
        let old = match row {
            Some(row) => self.rows.insert(key.clone(), row),
            None => self.rows.remove(&key),
        };
        for term in old.iter().flat_map(|old| old.0.terms()) {
            self.index.remove(&(term, key.clone()));
        }
        self.index.extend(terms.into_iter().map(|term| (term, key.clone())));
    }
}

impl<'a, T> Changed<'a, T> {
    /// The record as it was and as it is.
    pub fn both(&self) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.old.into_iter().chain(self.new)
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: OrdMap::new(), index: OrdSet::new() }
    }
}

impl<T> Clone for Table<T> {
    fn clone(&self) -> Self {
        Self { rows: self.rows.clone(), index: self.index.clone() }
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Declares a struct of tables, every one of which is loaded and saved.
#[macro_export]
macro_rules! tables {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $field:ident: $row:ty,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Default)]
        pub struct $name {
            $($(#[$note])* pub $field: $crate::table::Table<$row>,)+
        }

        impl $name {
            /// Takes a stored record, or its absence. Absent if there is no such table here.
            pub fn load(&mut self, table: &str, key: &str, json: Option<&str>) -> Option<serde_json::Result<()>> {
                $(if table == <$row as $crate::table::Row>::TABLE {
                    return Some(self.$field.load(key, json));
                })+
                None
            }

            /// The writes that turn the stored `before` into these tables.
            pub fn writes_since(&self, before: &Self) -> serde_json::Result<Vec<$crate::table::RowChange>> {
                let mut writes = Vec::new();
                $(self.$field.save(&before.$field, &mut writes)?;)+
                Ok(writes)
            }
        }
    };
}
