//! Tenants, clusters, and the gateway's secret.

use selvedge_model::node_plan::Credentials;
use serde_json::{Value, json};

use crate::harness::{Api, credentials, each, files, has};

const CLUSTER: &str = "
apiVersion: selvedge.dev/v1
kind: TFRCluster
metadata: {name: main}
spec:
  ingress:
    port: 8080
    tls: {secretName: front, port: 8443}
";

fn secret(Credentials { certificate, key, .. }: &Credentials) -> Value {
    json!({"tls.crt": certificate, "tls.key": key})
}

#[tokio::test]
async fn a_tenant_has_its_own_names_and_stays_while_it_is_used() {
    let api = Api::with_fleet().await;
    let tenant = json!({"name": "acme", "spec": {}});
    api.call("POST", "/tenants", tenant.clone()).await.is(201);
    api.call("POST", "/tenants", tenant).await.is(409);
    api.call("PUT", "/tenants/default", json!({"spec": {}})).await.is(400);
    api.call("PATCH", "/iofog/b", json!({"tenant": "acme"})).await.is(204);
    let redis = json!({"name": "redis", "tenant": "acme", "type": "agent", "resource": "b", "targetPort": 6379});
    has(
        &api.call("POST", "/services", redis).await.is(201),
        json!({"name": "redis", "address": "redis.acme"}),
    );
    api.ask("GET", "/services/redis").await.is(404);
    assert_eq!(api.get("/services/redis.acme").await["live"]["listeners"], json!([]));

    api.call("PUT", "/tenants/acme", json!({"spec": {"extraAllowedNamespaces": ["default"]}}))
        .await
        .is(200);
    assert_eq!(each(&api.get("/services/redis.acme").await["live"]["listeners"], "agent"), ["hub"]);

    api.ask("DELETE", "/tenants/acme").await.refuses(409, &["\"b\"", "redis.acme"]);
    api.ask("DELETE", "/iofog/b").await.is(202);
    api.ask("DELETE", "/tenants/acme").await.is(204);
    assert_eq!(api.get("/tenants").await, json!({"tenants": []}));
}

#[tokio::test]
async fn the_gateways_secret_reaches_its_plan_and_no_other() {
    let api = Api::with_fleet().await;
    api.apply(CLUSTER).await.refuses(400, &["fleet.yaml:8", "spec.ingress.tls.secretName"]);
    let spec = json!({"spec": {"ingress": {"tls": {"secretName": "front"}}}});
    api.call("PUT", "/clusters/main", spec).await.refuses(400, &["front"]);

    let (first, second) = (credentials(), credentials());
    let document = json!({
        "apiVersion": "iofog.org/v3", "kind": "Secret", "metadata": {"name": "front"},
        "spec": {"type": "tls"}, "data": secret(&first),
    });
    let yaml = format!("{CLUSTER}---\n{document}\n");
    assert_eq!(api.apply(&yaml).await.is(200)["concerned"]["gateway"], true);
    assert_eq!(each(&api.get("/clusters/main").await["live"]["gateways"], "agent"), ["hub"]);
    let (hub, edge) = (api.plan("hub").await, api.plan("a").await);
    assert_eq!(hub.gateway.unwrap().credentials.unwrap().key, first.key);
    assert_eq!(edge.gateway, None);

    api.call("PATCH", "/secrets/front", json!({"data": secret(&second)})).await.is(200);
    let rotated = api.plan("hub").await;
    assert!(rotated.version > hub.version);
    assert_eq!(rotated.gateway.unwrap().credentials.unwrap().key, second.key);
    assert_eq!(api.plan("a").await, edge);

    api.ask("DELETE", "/secrets/front").await.refuses(409, &["main"]);
    assert_eq!(
        each(&api.call("POST", "/delete", files(&yaml)).await.is(200)["changes"], "action"),
        ["deleted"; 2]
    );
    assert_eq!(api.plan("hub").await.gateway, None);
}
