//! Reading `TFRCluster` and `TFRTenant` objects, and deciding which of them take effect.

use selvedge_model::tenancy::{ClusterSpec, GatewayRef, Invalid, TenantSpec};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::ingress::gateway_of;
use super::status::{Fault, Status};
use super::unenforced;
use crate::api::{CLUSTER, Kind, Snapshot, TENANT, is_being_deleted, meta};

/// A policy in Istio's root namespace would cover the whole mesh.
const ISTIO_ROOT: &str = "istio-system";

pub struct Declared<'a, Spec> {
    pub object: &'a Value,
    pub name: &'a str,
    pub status: Status,
    /// The object's own if it is valid, and else the last one that was.
    pub spec: Option<Spec>,
    pub fault: Option<Fault>,
}

/// Oldest first. The objects in a gateway's namespace have fixed names, so the oldest has them.
pub fn clusters<'a>(snapshot: &'a Snapshot, crd: &Value) -> Vec<Declared<'a, ClusterSpec>> {
    let mut clusters = read(&CLUSTER, crd, snapshot, ClusterSpec::validate);
    clusters.sort_by_key(|cluster| meta(cluster.object, "creationTimestamp"));
    let mut holders: Vec<(String, &str)> = Vec::new();
    for cluster in &mut clusters {
        let Some(GatewayRef { namespace, .. }) = cluster.spec.as_ref().map(gateway_of) else {
            continue;
        };
        match holders.iter().find(|(held, _)| *held == namespace) {
            None => holders.push((namespace, cluster.name)),
            Some((_, holder)) => cluster.refuse(
                "Conflict",
                format!(
                    "TFRCluster {holder} has the gateway in {namespace}; delete one of the two, \
                     or set spec.ingress.gatewayRef.namespace"
                ),
            ),
        }
    }
    clusters
}

/// `taken` are the namespaces of the gateways and of the operator.
pub fn tenants<'a>(
    snapshot: &'a Snapshot,
    crd: &Value,
    taken: &[&str],
) -> Vec<Declared<'a, TenantSpec>> {
    let mut tenants = read(&TENANT, crd, snapshot, TenantSpec::validate);
    for tenant in &mut tenants {
        let name = tenant.name;
        if name.starts_with("kube-") || name == ISTIO_ROOT || taken.contains(&name) {
            let message = format!(
                "{name} is a namespace of Kubernetes, Istio or Selvedge itself; choose another name"
            );
            tenant.refuse("ReservedNamespace", message);
        }
    }
    tenants
}

fn read<'a, Spec: DeserializeOwned>(
    kind: &Kind,
    crd: &Value,
    snapshot: &'a Snapshot,
    validate: fn(&Spec, &str) -> Vec<Invalid>,
) -> Vec<Declared<'a, Spec>> {
    let outdated = unenforced::outdated(kind, crd);
    let objects = snapshot.iter().filter(|object| !is_being_deleted(object));
    let declared = objects.map(|object| {
        let declared = Declared::read(object, validate, outdated.clone());
        // The last accepted spec lacks the guard, so it must not stay in force either.
        match unenforced::fault(kind, object) {
            None => declared,
            fault => Declared { spec: None, fault, ..declared },
        }
    });
    declared.collect()
}

impl<'a, Spec: DeserializeOwned> Declared<'a, Spec> {
    /// With a `doubt`, the object's own spec counts as invalid.
    fn read(
        object: &'a Value,
        validate: fn(&Spec, &str) -> Vec<Invalid>,
        doubt: Option<Fault>,
    ) -> Self {
        let name = meta(object, "name");
        let parse = |spec: &Value| {
            let spec = serde_path_to_error::deserialize(spec).map_err(|e| format!("spec.{e}"))?;
            let problems: Vec<_> = validate(&spec, name).iter().map(Invalid::to_string).collect();
            if problems.is_empty() { Ok(spec) } else { Err(problems.join("; ")) }
        };
        let status: Status = serde_json::from_value(object["status"].clone()).unwrap_or_default();
        let own = parse(object.get("spec").unwrap_or(&json!({})));
        let own = own.map_err(|problems| Fault::new("InvalidSpec", problems));
        let (spec, fault) = match doubt.map_or(own, Err) {
            Ok(spec) => (Some(spec), None),
            Err(fault) => {
                (status.accepted_spec.as_ref().and_then(|earlier| parse(earlier).ok()), Some(fault))
            }
        };
        Self { object, name, status, spec, fault }
    }
}

impl<Spec> Declared<'_, Spec> {
    fn refuse(&mut self, reason: &'static str, message: String) {
        (self.spec, self.fault) = (None, Some(Fault::new(reason, message)));
    }

    pub fn accepted_spec(&self) -> Option<Value>
    where
        Spec: Serialize,
    {
        self.spec.as_ref().map(|spec| json!(spec))
    }
}
