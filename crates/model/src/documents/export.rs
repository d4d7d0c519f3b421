//! Declared objects as documents that can be applied again, here or on another controller.

use serde::Serialize;
use serde_json::{Value, json};

use crate::error::{Error, ErrorKind, ObjectRef};
use crate::fleet::Fleet;
use crate::ids::TenantName;
use crate::kind::AnyObject;
use crate::kinds::Kind;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    api_version: &'static str,
    kind: &'static str,
    metadata: Value,
    spec: Value,
}

/// The object of that kind and name, or every object of the kind: of one tenant, if that is given.
pub fn export(
    fleet: &Fleet,
    kind: Kind,
    name: Option<&str>,
    tenant: Option<Option<&TenantName>>,
    is_shown: &dyn Fn(&dyn AnyObject) -> bool,
) -> Result<String, Error> {
    let not_written = || Error::invalid("kind", "secrets are not written out as YAML");
    let objects = kind.objects().filter(|_| kind != Kind::Secret).ok_or_else(not_written)?;
    let mut chosen = match name {
        Some(name) => {
            objects.find(fleet, &kind.name_in(name, tenant.flatten())).into_iter().collect()
        }
        None => objects.all(fleet),
    };
    chosen.retain(|it| tenant.is_none_or(|tenant| it.owner() == tenant) && is_shown(*it));
    if let Some(name) = name.filter(|_| chosen.is_empty()) {
        return Err(Error::not_found(kind.named(name)));
    }
    // The first agent that a controller sees becomes its default router, and ids count up.
    chosen.sort_by_cached_key(|object| match (kind, object.handles().swap_remove(0)) {
        (Kind::Agent, id) => {
            fleet.agents.get(&id).map(|it| (!fleet.is_default_router(&it.uuid), it.ordinal))
        }
        (Kind::CatalogItem, name) => fleet.catalog.get(&name).map(|item| (true, item.id)),
        _ => None,
    });
    chosen.into_iter().map(|object| document(object, fleet)).collect()
}

/// Without the fields that are unset.
pub fn pruned(mut object: Value) -> Value {
    let unset = [Value::Null, json!(false), json!(""), json!([]), json!({})];
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !unset.contains(value));
    }
    object
}

/// Each has its own marker, so that several exports can be joined into one file.
fn document(object: &dyn AnyObject, fleet: &Fleet) -> Result<String, Error> {
    let text = yaml(&object.reference(), object.owner(), object.export(fleet)?)?;
    Ok(if text.is_empty() { text } else { format!("---\n{text}") })
}

/// Empty if there is no spec.
pub(super) fn yaml(
    reference: &ObjectRef,
    owner: Option<&TenantName>,
    spec: Value,
) -> Result<String, Error> {
    let Value::Object(mut spec) = spec else { return Ok(String::new()) };
    let about = reference.kind.about();
    let bare = owner.and_then(|it| reference.name.strip_suffix(&format!("@{it}")));
    let name = spec.remove("name").unwrap_or(json!(bare.unwrap_or(&reference.name)));
    let envelope = Envelope {
        api_version: about.api_version,
        kind: about.words[about.words.len() - 1],
        metadata: pruned(json!({"name": name, "tags": spec.remove("tags")})),
        spec: spec.into(),
    };
    serde_saphyr::to_string(&envelope).map_err(|error| {
        Error::new(ErrorKind::Validation, format!("cannot be written as YAML: {error}"))
    })
}
