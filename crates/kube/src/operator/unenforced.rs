//! The fields that guard access on the fabric, and that nothing enforces on Kubernetes.
//!
//! None may be passed over. The CRDs have the API server refuse them. If one is stored all the same,
//! its object is not routed. And CRDs that lack them, from which they would be pruned unseen, are
//! reported on every object.

use serde_json::{Value, json};

use super::status::Fault;
use crate::api::{CLUSTER, Kind, TENANT};

/// In a path, every item of a list.
const EACH: &str = "*";

struct Field {
    kind: &'static Kind,
    /// From `spec`.
    path: &'static [&'static str],
    /// What may still be written there, in CEL.
    rule: &'static str,
    advice: &'static str,
}

const FIELDS: [Field; 3] = [
    Field {
        kind: &CLUSTER,
        path: &["routing", "rules", EACH, "login"],
        rule: "!self",
        advice: "use a gateway on the fabric, or Istio's own authentication",
    },
    Field {
        kind: &CLUSTER,
        path: &["ingress", "tls", "acme"],
        rule: "false",
        advice: "have cert-manager fill tls.secretName",
    },
    Field {
        kind: &TENANT,
        path: &["allowedClients"],
        rule: "false",
        advice: "use a gateway on the fabric, or an Istio AuthorizationPolicy on the ingress gateway",
    },
];

/// Has the schema of a kind's `spec` refuse them.
pub fn forbid(kind: &Kind, spec: &mut Value) {
    for field in fields_of(kind) {
        if let Some(schema) = spec.pointer_mut(&field.schema_pointer()) {
            schema["x-kubernetes-validations"] =
                json!([{"rule": field.rule, "message": field.message()}]);
        }
    }
}

/// Of an object that sets one.
pub fn fault(kind: &Kind, object: &Value) -> Option<Fault> {
    let field = fields_of(kind).find(|field| is_set(&object["spec"], field.path))?;
    let message =
        format!("{}. Until it is removed, nothing is routed for this object", field.message());
    Some(Fault::new("Unenforceable", message))
}

/// Of every object of a kind whose installed CRD would prune one.
pub fn outdated(kind: &Kind, crd: &Value) -> Option<Fault> {
    let spec = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    let field = fields_of(kind).find(|field| spec.pointer(&field.schema_pointer()).is_none())?;
    let message = format!(
        "the installed CRD is older than the operator, and drops {} unseen, so no new spec is \
         accepted; run `selvedge crds | kubectl apply --server-side --force-conflicts -f -`, and apply \
         this object again",
        field.name()
    );
    Some(Fault::new("OutdatedCrd", message))
}

fn fields_of(kind: &Kind) -> impl Iterator<Item = &'static Field> {
    FIELDS.iter().filter(move |field| field.kind == kind)
}

fn is_set(value: &Value, path: &[&str]) -> bool {
    match path {
        [] => !matches!(value, Value::Null | Value::Bool(false)),
        [EACH, rest @ ..] => value.as_array().into_iter().flatten().any(|item| is_set(item, rest)),
        [key, rest @ ..] => is_set(&value[*key], rest),
    }
}

impl Field {
    fn name(&self) -> String {
        format!("spec.{}", self.path.join(".")).replace(".*", "[]")
    }

    fn message(&self) -> String {
        format!("{} is not available on Kubernetes; {}", self.name(), self.advice)
    }

    fn schema_pointer(&self) -> String {
        let step =
            |key: &&str| if *key == EACH { "/items".into() } else { format!("/properties/{key}") };
        self.path.iter().map(step).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_is_found_in_an_object_and_missed_in_an_old_crd() {
        let reason = |kind, spec| fault(kind, &json!({"spec": spec})).map(|it| it.reason);
        let rules = |login: bool| json!({"routing": {"rules": [{}, {"login": login}]}});
        assert_eq!(reason(&CLUSTER, rules(false)), None);
        assert!(reason(&CLUSTER, rules(true)).is_some());
        assert!(reason(&CLUSTER, json!({"ingress": {"tls": {"acme": {}}}})).is_some());
        assert!(reason(&TENANT, json!({"allowedClients": []})).is_some());

        for (kind, crd) in [&CLUSTER, &TENANT].into_iter().zip(crate::operator::crds()) {
            assert!(outdated(kind, &crd).is_none());
            for field in fields_of(kind) {
                let key = json!(field.path.last()).to_string();
                let old = crd.to_string().replace(&key, "\"other\"").parse().unwrap();
                assert!(outdated(kind, &old).unwrap().message.contains(&field.name()));
            }
        }
    }
}
