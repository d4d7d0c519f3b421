//! What a kind of object must define. Storage, references, YAML, export, the schema and the REST
//! routes are all written once, against this.

use std::marker::PhantomData;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::documents::{Declaration, Document, Remark, pruned};
use crate::error::{Error, ErrorKind, ObjectRef};
use crate::fleet::{Draft, Fleet};
use crate::ids::TenantName;
use crate::kinds::{Kind, Objects};
use crate::schema::Definitions;
use crate::table::{Row, Table, Term};

/// The facts about a kind.
pub struct About {
    /// The words for it after `kind:`. The first is its name, and the last is the one exported.
    pub words: &'static [&'static str],
    /// Further names that the command line takes.
    pub nicknames: &'static [&'static str],
    pub api_version: &'static str,
    /// Its name in the database.
    pub table: &'static str,
    /// Whether it may hold a secret. It is then stored encrypted.
    pub sealed: bool,
    /// How many a fleet may have.
    pub limit: usize,
    /// The REST route of one, before its name; the route of all; and the key of the list there.
    pub routes: (&'static str, &'static str, Option<&'static str>),
    /// For `get`: each heading, and a JSON pointer into the REST object.
    pub columns: &'static [(&'static str, &'static str)],
    /// ioFog's keys that are accepted and not acted on, each with what is said if it is in use.
    pub ignored: &'static [(&'static [&'static str], &'static str)],
}

/// A declared object, as it is stored.
pub trait Object: Listed + Row + Clone + PartialEq + Send + Sync + 'static {
    const ABOUT: About;
    /// What users declare, as JSON.
    type Spec: Clone + Default + Serialize + DeserializeOwned + ToSchema + Send + Sync;

    /// What messages and commands call it.
    fn name(&self) -> String;
    /// What it is stored under.
    fn key(&self) -> String {
        self.name()
    }
    fn tenant(&self) -> Option<&TenantName>;
    fn history(&mut self) -> &mut History;
    /// What else it is looked up by, besides its tenant and what it uses.
    fn index(&self) -> Vec<Term> {
        Vec::new()
    }
    /// The objects that it refers to, besides its tenant.
    fn uses(&self) -> Vec<Use> {
        Vec::new()
    }

    /// By name, key or alias.
    fn find<'a>(fleet: &'a Fleet, reference: &str) -> Option<&'a Self> {
        Self::table(fleet).find(reference)
    }

    /// The [`Self::name`] that `spec` declares, whether or not that is valid.
    fn declared_name(spec: &Self::Spec) -> String;
    /// Where `spec` names its tenant. Absent if the kind belongs to the whole fleet.
    fn tenant_field(spec: &mut Self::Spec) -> Option<&mut Option<String>>;
    /// The object that `spec` replaces.
    fn replaced<'a>(spec: &Self::Spec, fleet: &'a Fleet) -> Option<&'a Self> {
        fleet.find(&Self::declared_name(spec))
    }
    /// Checks what `spec` says by itself, and makes the whole object of it.
    fn build(spec: Self::Spec, old: Option<&Self>, draft: &mut Draft<'_>) -> Result<Self, Error>;
    /// Adapts it after objects that it uses have changed or gone.
    fn follow(&mut self, _draft: &Draft<'_>) {}
    /// Checks it against the rest of the fleet. It runs when it or what it uses has changed.
    fn check(&self, _draft: &Draft<'_>) -> Result<(), Error> {
        Ok(())
    }
    /// For a request that must not replace anything.
    fn check_new(_spec: &Self::Spec, exists: bool) -> Result<(), Error> {
        if exists { Err(Error::new(ErrorKind::Conflict, "already exists")) } else { Ok(()) }
    }
    fn check_deletion(&self) -> Result<(), Error> {
        Ok(())
    }

    /// The spec that builds this object again.
    fn spec(&self, fleet: &Fleet) -> Self::Spec;
    /// The spec with the fields of a partial update in place of its own.
    fn patched(&self, patch: Value, fleet: &Fleet) -> Result<Self::Spec, Error> {
        overlaid(json!(self.spec(fleet)), patch)
    }
    /// The spec as the REST API shows it.
    fn view(&self, fleet: &Fleet) -> Self::Spec {
        self.spec(fleet)
    }
    /// The fields that a viewer may see: list them with [`only`].
    fn for_viewer(view: Self::Spec) -> Self::Spec;

    fn read(document: &Document<'_>) -> Result<Self::Spec, Remark>;
    /// The `spec` of its document. `name` and `tags` there move to `metadata`.
    fn write(&self, fleet: &Fleet) -> Result<Value, Error> {
        Ok(pruned(json!(self.spec(fleet))))
    }
    /// The JSON Schema of a document's `spec`.
    fn schema(definitions: &mut Definitions) -> Value {
        definitions.of::<Self::Spec>()
    }
}

/// A kind that is in the list of kinds, and so has a table.
pub trait Listed: Sized {
    const KIND: Kind;
    fn table(objects: &Objects) -> &Table<Self>;
    fn table_mut(objects: &mut Objects) -> &mut Table<Self>;
}

/// A reference from one object to another.
pub struct Use {
    pub field: String,
    pub kind: Kind,
    /// The other's key, or an alias of it.
    pub handle: String,
    pub tie: Tie,
}

/// What becomes of an object when one that it refers to is deleted. The firmest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tie {
    /// The deletion is refused.
    Needs,
    /// It is a part of the other, and goes with it.
    PartOf,
    /// It goes too, if the deletion may cascade.
    Depends,
    /// [`Object::follow`] lets go of the reference.
    Follows,
    /// Nothing: the other need not exist.
    Mentions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct History {
    /// Starts at 1, and grows with each batch that changes the object.
    pub generation: u64,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// A copy of a spec with only the named fields, so that a new field is hidden until it is named.
macro_rules! only {
    ($type:ident from $spec:ident: $($field:ident),+) => {{
        #[allow(clippy::needless_update)]
        $type { $($field: $spec.$field,)+ ..Default::default() }
    }};
}
pub(crate) use only;

impl Tie {
    pub fn on(self, kind: Kind, handle: impl ToString, field: impl Into<String>) -> Use {
        Use { field: field.into(), kind, handle: handle.to_string(), tie: self }
    }
}

/// `current`, with each field that `patch` gives in place of its own.
pub fn overlaid<T: DeserializeOwned>(mut current: Value, patch: Value) -> Result<T, Error> {
    if let (Value::Object(fields), Value::Object(given)) = (&mut current, patch) {
        fields.extend(given);
    }
    from_json(current)
}

/// A null counts as absent: Go clients send one for each empty list.
pub fn from_json<T: DeserializeOwned>(mut body: Value) -> Result<T, Error> {
    drop_nulls(&mut body);
    serde_path_to_error::deserialize(body)
        .map_err(|error| Error::new(ErrorKind::Validation, format!("invalid JSON body: {error}")))
}

pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// An object of any kind.
pub trait AnyObject {
    fn reference(&self) -> ObjectRef;
    fn owner(&self) -> Option<&TenantName>;
    /// Its key, then its aliases: all that others may refer to it by.
    fn handles(&self) -> Vec<String>;
    /// Its tenant too.
    fn references(&self) -> Vec<Use>;
    fn verify(&self, draft: &Draft<'_>) -> Result<(), Error>;
    fn verify_deletion(&self) -> Result<(), Error>;
    fn export(&self, fleet: &Fleet) -> Result<Value, Error>;
}

impl<K: Object> AnyObject for K {
    fn reference(&self) -> ObjectRef {
        K::KIND.named(self.name())
    }

    fn owner(&self) -> Option<&TenantName> {
        self.tenant()
    }

    fn handles(&self) -> Vec<String> {
        let alias =
            |term| if let Term::Alias(alias) = term { Some(alias.to_string()) } else { None };
        [self.key()].into_iter().chain(self.index().into_iter().filter_map(alias)).collect()
    }

    fn references(&self) -> Vec<Use> {
        let tenant = self.tenant().map(|name| Tie::Depends.on(Kind::Tenant, name, "tenant"));
        tenant.into_iter().chain(self.uses()).collect()
    }

    fn verify(&self, draft: &Draft<'_>) -> Result<(), Error> {
        self.check(draft)
    }

    fn verify_deletion(&self) -> Result<(), Error> {
        self.check_deletion()
    }

    fn export(&self, fleet: &Fleet) -> Result<Value, Error> {
        self.write(fleet)
    }
}

/// An object as it was and as it is.
pub type Versions<'a> = (Option<&'a dyn AnyObject>, Option<&'a dyn AnyObject>);

/// The table and the documents of a kind that is known only at run time.
pub trait AnyKind: Sync {
    fn find<'a>(&self, fleet: &'a Fleet, reference: &str) -> Option<&'a dyn AnyObject>;
    fn all<'a>(&self, fleet: &'a Fleet) -> Vec<&'a dyn AnyObject>;
    fn with<'a>(&self, fleet: &'a Fleet, term: Term) -> Vec<&'a dyn AnyObject>;
    fn changes<'a>(&self, before: &'a Fleet, after: &'a Fleet) -> Vec<Versions<'a>>;
    fn remove(&self, objects: &mut Objects, key: &str);
    fn copy(&self, from: &Objects, to: &mut Objects, key: &str);
    fn follow(&self, draft: &mut Draft<'_>, key: &str);
    /// Advances the history of the objects that differ from `before`.
    fn date(&self, before: &Objects, after: &mut Objects, now: Timestamp);
    fn read(&self, document: &Document<'_>) -> Result<Box<dyn Declaration>, Remark>;
    fn schema(&self, definitions: &mut Definitions) -> Value;
}

pub(crate) struct Of<K>(pub PhantomData<K>);

fn any<K: Object>(object: &K) -> &dyn AnyObject {
    object
}

impl<K: Object> AnyKind for Of<K> {
    fn find<'a>(&self, fleet: &'a Fleet, reference: &str) -> Option<&'a dyn AnyObject> {
        fleet.find::<K>(reference).map(any)
    }

    fn all<'a>(&self, fleet: &'a Fleet) -> Vec<&'a dyn AnyObject> {
        K::table(fleet).values().map(any).collect()
    }

    fn with<'a>(&self, fleet: &'a Fleet, term: Term) -> Vec<&'a dyn AnyObject> {
        K::table(fleet).with(term).map(any).collect()
    }

    fn changes<'a>(&self, before: &'a Fleet, after: &'a Fleet) -> Vec<Versions<'a>> {
        let changes = K::table(after).changes_since(K::table(before));
        changes.map(|change| (change.old.map(any), change.new.map(any))).collect()
    }

    fn remove(&self, objects: &mut Objects, key: &str) {
        K::table_mut(objects).remove(key);
    }

    fn copy(&self, from: &Objects, to: &mut Objects, key: &str) {
        K::table_mut(to).take_from(K::table(from), key);
    }

    fn follow(&self, draft: &mut Draft<'_>, key: &str) {
        if let Some(mut object) = K::table(&draft.fleet).get(key).cloned() {
            object.follow(draft);
            draft.store(object);
        }
    }

    fn date(&self, before: &Objects, after: &mut Objects, now: Timestamp) {
        let (before, table) = (K::table(before), K::table_mut(after));
        for change in table.clone().changes_since(before) {
            let Some(mut object) = change.new.cloned() else { continue };
            let history = object.history();
            (history.generation, history.updated_at) = (history.generation + 1, now);
            if change.old.is_none() {
                history.created_at = now;
            }
            table.put(change.key, object);
        }
    }

    fn read(&self, document: &Document<'_>) -> Result<Box<dyn Declaration>, Remark> {
        Ok(Box::new(crate::documents::Declared::<K>(K::read(document)?)))
    }

    fn schema(&self, definitions: &mut Definitions) -> Value {
        K::schema(definitions)
    }
}
