//! Telling the operator's objects from those of others, which it never alters.

use serde_json::Value;

use super::NAME;
use super::status::Fault;
use crate::api::{Kind, MANAGED_BY, NAMESPACE, meta};

/// On a tenant's namespace, with the tenant's name.
pub const TENANT_LABEL: &str = "selvedge.dev/tenant";

/// Whether the operator made `live`, or somebody has handed it over by giving it the label.
pub fn is_ours(kind: &Kind, live: &Value) -> bool {
    let labels = &live["metadata"]["labels"];
    if *kind == NAMESPACE {
        labels[TENANT_LABEL] == meta(live, "name")
    } else {
        labels[MANAGED_BY] == NAME
    }
}

pub fn conflict(kind: &Kind, live: &Value) -> Fault {
    let (namespace, name) = (meta(live, "namespace"), meta(live, "name"));
    let message = if *kind == NAMESPACE {
        format!(
            "the namespace {name} exists and is not the operator's; give the tenant another name, \
             or hand the namespace over with the label {TENANT_LABEL}={name}"
        )
    } else {
        format!(
            "the {} {namespace}/{name} exists and is not the operator's; give one of the two \
             another name, or let the operator overwrite it with the label {MANAGED_BY}={NAME}",
            kind.name
        )
    };
    Fault::new("Conflict", message)
}
