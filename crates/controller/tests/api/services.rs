//! Services through ioFog's JSON and YAML routes.

use std::collections::BTreeSet;

use serde_json::json;

use crate::harness::{Api, FLEET, WEB, has, send};

#[tokio::test]
async fn a_service_lives_from_create_to_delete() {
    let api = Api::with_fleet().await;
    let body =
        json!({"name": "web", "type": "agent", "resource": "b", "targetPort": 80, "tags": ["web"]});
    let created = api.call("POST", "/services", body.clone()).await.is(201);
    has(
        &created,
        json!({
            "provisioningStatus": "pending", "bridgePort": 10024, "servicePort": 10024, "serviceEndpoint": "hub.example",
            "defaultBridge": "default-router", "resource": api.get("/iofog/b").await["uuid"],
        }),
    );
    api.call("POST", "/services", body).await.refuses(400, &["already exists"]);
    assert_eq!(api.get("/services/").await[0]["provisioningStatus"], "ready");

    let patch = json!({"name": "web", "targetPort": 81, "defaultBridgePort": "default-router"});
    api.call("PATCH", "/services/web", patch).await.is(204);
    has(
        &api.get("/services/web").await,
        json!({"targetPort": 81, "tags": ["web"], "bridgePort": 10024}),
    );
    api.call("PATCH", "/services/web", json!({"name": "web", "type": "external"}))
        .await
        .refuses(400, &["type"]);
    api.call("PATCH", "/services/web", json!({"name": "web", "targetPort": 70000}))
        .await
        .refuses(400, &["targetPort"]);
    api.ask("POST", "/services/web/reconcile").await.is(200);

    send(api.admin("DELETE", "/services/web").header("content-type", "application/json"))
        .await
        .is(204);
    assert_eq!(api.ask("GET", "/services/web").await.is(404)["name"], "NotFoundError");
    assert_eq!(api.plan("hub").await.router.unwrap().bridges, Default::default());
}

#[tokio::test]
async fn yaml_uploads_create_and_replace() {
    let api = Api::with_fleet().await;
    let bad = WEB.replace("8080", "0");
    api.upload("POST", "/services/yaml", "service", &bad)
        .await
        .refuses(400, &["upload.yaml:5", "spec.targetPort"]);
    api.upload("POST", "/services/yaml", "service", FLEET).await.refuses(400, &["kind"]);
    api.upload("POST", "/services/yaml", "other", WEB).await.refuses(400, &["`service`"]);
    api.call("POST", "/services/yaml", json!({})).await.refuses(400, &["multipart"]);

    let saved_on_windows = format!("\u{feff}{}", WEB.replace('\n', "\r\n"));
    assert_eq!(
        api.upload("POST", "/services/yaml", "service", &saved_on_windows).await.is(201)["tags"],
        json!(["web"])
    );
    api.upload("PATCH", "/services/yaml/web", "service", &WEB.replace("name: web", "name: other"))
        .await
        .is(400);
    api.upload("PATCH", "/services/yaml/web", "service", &WEB.replace(", tags: [web]", ""))
        .await
        .is(204);
    assert_eq!(api.get("/services/web").await["tags"], json!([]));
}

#[tokio::test]
async fn a_service_may_be_named_like_the_upload_route() {
    let api = Api::with_fleet().await;
    api.apply(&WEB.replace("name: web", "name: yaml")).await.is(200);
    api.call("PATCH", "/services/yaml", json!({"name": "yaml", "targetPort": 9})).await.is(204);
    assert_eq!(api.get("/services/yaml").await["targetPort"], 9);
    api.ask("DELETE", "/services/yaml").await.is(204);
}

#[tokio::test]
async fn concurrent_creates_get_distinct_ports_until_the_range_is_full() {
    let api = Api::start_with(|options| options.bridge_ports = 20000..=20039).await;
    api.apply(FLEET).await.is(200);
    let mut creates = tokio::task::JoinSet::new();
    for n in 0..50 {
        let body = json!({"name": format!("s{n}"), "type": "external", "resource": "db.example", "targetPort": 1});
        creates.spawn(send(api.admin("POST", "/services").json(&body)));
    }
    let (created, refused): (Vec<_>, Vec<_>) =
        creates.join_all().await.into_iter().partition(|reply| reply.status == 201);
    let ports: BTreeSet<_> =
        created.iter().map(|reply| reply.body["bridgePort"].as_u64().unwrap()).collect();
    assert_eq!(ports, (20000..=20039).collect());
    assert_eq!(refused.iter().map(|reply| reply.status).collect::<Vec<_>>(), [400; 10]);
}
