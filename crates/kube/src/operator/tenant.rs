//! What a `TFRTenant` stands for.

use std::collections::BTreeSet;

use selvedge_model::tenancy::{ROBOT_PLACEHOLDER, TenantSpec};
use serde_json::json;

use super::ownership::TENANT_LABEL;
use super::status::ServiceAddress;
use super::{Options, Wanted, managed};
use crate::api::{AUTHORIZATION_POLICY, DESTINATION_RULE, Kind, NAMESPACE, PEER_AUTHENTICATION};

/// Of each of the three policies.
pub const POLICY_NAME: &str = "default";
pub const POLICIES: [&Kind; 3] = [&PEER_AUTHENTICATION, &AUTHORIZATION_POLICY, &DESTINATION_RULE];

/// The namespace comes first. None of them has an owner, so deleting the tenant removes neither
/// its data nor its isolation.
pub fn objects(
    name: &str,
    spec: &TenantSpec,
    gateway_namespaces: &[&str],
    options: &Options,
) -> [Wanted; 4] {
    let mut labels = json!({TENANT_LABEL: name});
    match &options.istio_revision {
        Some(revision) => labels["istio.io/rev"] = json!(revision),
        None => labels["istio-injection"] = json!("enabled"),
    }
    let extras = spec.extra_allowed_namespaces.iter().map(|namespace| namespace.as_str());
    let mut seen = BTreeSet::new();
    let sources = gateway_namespaces.iter().copied().chain([name]).chain(extras);
    let sources: Vec<_> = sources.filter(|namespace| seen.insert(*namespace)).collect();
    let policy = |kind, spec| managed(kind, name, POLICY_NAME, spec);
    [
        (&NAMESPACE, NAMESPACE.object("", name, labels)),
        policy(&PEER_AUTHENTICATION, json!({"mtls": {"mode": "STRICT"}})),
        policy(
            &AUTHORIZATION_POLICY,
            json!({"action": "ALLOW", "rules": [{"from": [{"source": {"namespaces": sources}}]}]}),
        ),
        policy(
            &DESTINATION_RULE,
            json!({
                "host": format!("*.{name}.svc.cluster.local"),
                "trafficPolicy": {"tls": {"mode": "ISTIO_MUTUAL"}},
            }),
        ),
    ]
}

/// Where the tenant's standard services are expected. The operator deploys none of them.
pub fn addresses(tenant: &str) -> Vec<ServiceAddress> {
    let (robot, postgres) = (format!("tf-robot-{ROBOT_PLACEHOLDER}"), format!("{tenant}-pg-rw"));
    let services = [
        ("api", "tfrobot-http", 80),
        ("robot", &robot, 8080),
        ("postgresql", &postgres, 5432),
        ("redis", "redis", 6379),
        ("minio", "minio", 9000),
        ("rabbitmq", "rabbitmq", 5672),
        ("jaeger", "jaeger-collector", 4317),
        ("grafana", "grafana", 3000),
    ];
    let address = |(name, service, port): (&str, &str, u16)| ServiceAddress {
        name: name.into(),
        host: format!("{service}.{tenant}.svc.cluster.local"),
        port,
    };
    services.map(address).into()
}
