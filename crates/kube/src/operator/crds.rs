//! The two CustomResourceDefinitions, from the types that the fabric reads the same documents with.

use selvedge_model::tenancy::{ClusterSpec, MAX_LABEL_LENGTH, TenantSpec};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::status::Status;
use crate::api::{CLUSTER, Kind, TENANT};

const DNS_LABEL: &str = "^[a-z0-9]([a-z0-9-]*[a-z0-9])?$";

pub fn crds() -> [Value; 2] {
    let cluster_columns = [
        column("Type", "string", ".spec.clusterType"),
        column("Gateway", "string", ".status.gateway"),
        column("Tenants", "integer", ".status.tenants"),
        column("Address", "string", ".status.address"),
    ];
    let tenant_columns = [column("Allows", "string", ".spec.extraAllowedNamespaces")];
    [
        crd(&CLUSTER, schema::<ClusterSpec>(), &cluster_columns, &["services"]),
        crd(&TENANT, schema::<TenantSpec>(), &tenant_columns, &["gateway", "tenants", "address"]),
    ]
}

/// `foreign` are the fields of the status that only the other kind has.
fn crd(kind: &Kind, mut spec: Value, columns: &[Value], foreign: &[&str]) -> Value {
    super::unenforced::forbid(kind, &mut spec);
    let (group, version) = kind.group_and_version();
    let mut status = schema::<Status>();
    if let Some(fields) = status["properties"].as_object_mut() {
        fields.retain(|name, _| !foreign.contains(&name.as_str()));
    }
    let ready = |field| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
    let first =
        [column("Ready", "string", &ready("status")), column("Reason", "string", &ready("reason"))];
    let age = [column("Age", "date", ".metadata.creationTimestamp")];
    let columns = [&first[..], columns, &age[..]].concat();
    let name = json!({"type": "string", "maxLength": MAX_LABEL_LENGTH, "pattern": DNS_LABEL});
    let document = json!({
        "type": "object",
        "properties": {
            "metadata": {"type": "object", "properties": {"name": name}},
            "spec": spec,
            "status": status,
        },
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.crd_name()},
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": kind.name, "plural": kind.plural, "categories": ["selvedge"]},
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": document},
            }],
        },
    })
}

fn column(name: &str, kind: &str, path: &str) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path})
}

fn schema<T: ToSchema>() -> Value {
    let mut named = Vec::new();
    T::schemas(&mut named);
    let named = named.into_iter().map(|(name, schema)| (name, json!(schema))).collect();
    structural(&json!(T::schema()), &named)
}

/// Kubernetes takes a part of OpenAPI 3.0: no references, one type for each field, and a word on
/// any object whose fields are free. Defaults are left to the operator, so that specs stay as typed.
fn structural(schema: &Value, named: &Map<String, Value>) -> Value {
    let is_null = |kind: &Value| kind == "null";
    let inner = match (schema["$ref"].as_str(), schema["oneOf"].as_array()) {
        (Some(path), _) => path.rsplit('/').next().and_then(|name| named.get(name)),
        (_, Some(options)) => options.iter().find(|option| !is_null(&option["type"])),
        _ => None,
    };
    let mut result = inner.map_or_else(|| json!({}), |inner| structural(inner, named));
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        result[keyword] = match (keyword.as_str(), value) {
            ("type", Value::Array(kinds)) => json!(kinds.iter().find(|kind| !is_null(kind))),
            ("items" | "additionalProperties", _) => structural(value, named),
            ("properties", Value::Object(fields)) => fields
                .iter()
                .map(|(name, field)| (name.clone(), structural(field, named)))
                .collect(),
            ("$ref" | "oneOf" | "default" | "propertyNames", _) => continue,
            _ => value.clone(),
        };
    }
    let has_fields = ["properties", "additionalProperties"].iter().any(|k| result.get(k).is_some());
    if result["type"] == "object" && !has_fields {
        result["x-kubernetes-preserve-unknown-fields"] = true.into();
    }
    result
}
