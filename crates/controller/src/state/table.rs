//! The records of one kind. A copy costs nothing, so a write works on a copy of the whole state
//! while readers keep the original.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::OrdMap;
use selvedge_store::{Record, Write};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub trait Stored: Serialize + DeserializeOwned {
    /// Part of the database's format.
    const KIND: &str;
    /// Whether the records are encrypted.
    const SEALED: bool = false;
}

#[derive(Clone)]
pub struct Table<T> {
    records: OrdMap<String, Arc<T>>,
    unsaved: BTreeSet<String>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { records: OrdMap::new(), unsaved: BTreeSet::new() }
    }
}

impl<T> Table<T> {
    pub fn get(&self, name: &str) -> Option<&T> {
        self.records.get(name).map(Arc::as_ref)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&str, &T)> {
        self.records.iter().map(|(name, record)| (name.as_str(), &**record))
    }

    pub fn count(&self) -> usize {
        self.records.len()
    }

    pub fn put(&mut self, name: &str, record: T) {
        self.records.insert(name.into(), Arc::new(record));
        self.unsaved.insert(name.into());
    }

    /// Whether there was such a record.
    pub fn remove(&mut self, name: &str) -> bool {
        let existed = self.records.remove(name).is_some();
        if existed {
            self.unsaved.insert(name.into());
        }
        existed
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &T) -> bool) {
        for (name, record) in &self.records.clone() {
            if !keep(name, record) {
                self.remove(name);
            }
        }
    }

    /// The names of the records that were put or removed, and are not saved yet.
    pub fn changed(&self) -> impl Iterator<Item = &str> {
        self.unsaved.iter().map(String::as_str)
    }
}

/// A table of any kind, as the database sees it.
pub trait Rows {
    fn kind(&self) -> &'static str;
    /// Takes a stored record, or its absence. It counts as changed until `settle`.
    fn load(&mut self, name: &str, json: Option<&str>) -> serde_json::Result<()>;
    fn settle(&mut self);
    /// Adds what has changed since the last call.
    fn save(&mut self, writes: &mut Vec<Write>) -> serde_json::Result<()>;
}

impl<T: Stored> Rows for Table<T> {
    fn kind(&self) -> &'static str {
        T::KIND
    }

    fn load(&mut self, name: &str, json: Option<&str>) -> serde_json::Result<()> {
        match json {
            Some(json) => self.put(name, serde_json::from_str(json)?),
            None => drop(self.remove(name)),
        }
        Ok(())
    }

    fn settle(&mut self) {
        self.unsaved.clear();
    }

    fn save(&mut self, writes: &mut Vec<Write>) -> serde_json::Result<()> {
        for name in std::mem::take(&mut self.unsaved) {
            let kind = T::KIND.to_owned();
            writes.push(match self.get(&name).map(serde_json::to_string).transpose()? {
                Some(json) if T::SEALED => Write::PutSealed(Record { kind, name, json }),
                Some(json) => Write::Put(Record { kind, name, json }),
                None => Write::Delete { kind, name },
            });
        }
        Ok(())
    }
}
