//! Two versions of an object as documents, which show that a secret has changed but not to what.

use serde_json::{Value, json};

use super::export::{pruned, yaml};
use crate::error::{Error, ObjectRef};
use crate::fleet::Fleet;
use crate::ids::TenantName;
use crate::kind::Object;
use crate::kinds::{Kind, Registry, Secret};

/// All that is declared of it, secrets included, for [`compared`]. Null if there is no such object.
pub fn stored_spec(fleet: &Fleet, object: &ObjectRef) -> Result<Value, Error> {
    let Some(found) = fleet.object(object).filter(|it| it.reference() == *object) else {
        return Ok(Value::Null);
    };
    if object.kind == Kind::Secret {
        return Ok(pruned(json!(fleet.find::<Secret>(&object.name).map(|it| it.spec(fleet)))));
    }
    let mut spec = found.export(fleet)?;
    match (object.kind, spec.as_object_mut()) {
        // Each is compared as an object of its own.
        (Kind::Application, Some(fields)) => drop(fields.remove("microservices")),
        (Kind::Registry, Some(fields)) => {
            let password = fleet.find::<Registry>(&object.name).map(|it| &it.password.0);
            fields.extend(
                password.filter(|it| !it.is_empty()).map(|it| ("password".into(), json!(it))),
            );
        }
        _ => {}
    }
    Ok(spec)
}

/// The documents of the earlier and the later spec.
pub fn compared(
    object: &ObjectRef,
    owner: Option<&TenantName>,
    [mut old, mut new]: [Value; 2],
) -> Result<[String; 2], Error> {
    let keys = |spec: &Value| -> Vec<_> {
        let data = spec["data"].as_object().into_iter().flatten();
        data.map(|(key, _)| format!("/data/{key}")).collect()
    };
    let secrets: std::collections::BTreeSet<_> = match object.kind {
        Kind::Secret => keys(&old).into_iter().chain(keys(&new)).collect(),
        Kind::Registry => ["/password".into()].into(),
        _ => [].into(),
    };
    for pointer in secrets {
        match (old.pointer_mut(&pointer), new.pointer_mut(&pointer)) {
            (Some(old), Some(new)) if old != new => {
                (*old, *new) = (json!("*** (before)"), json!("*** (after)"));
            }
            (old, new) => old.into_iter().chain(new).for_each(|it| *it = json!("***")),
        }
    }
    Ok([yaml(object, owner, old)?, yaml(object, owner, new)?])
}
