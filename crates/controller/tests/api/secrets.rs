//! Secrets that users store.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::harness::{Api, credentials, each, has};

fn tls(certificate: &str, key: &str) -> Value {
    json!({"name": "site", "type": "tls", "data": {"tls.crt": certificate, "tls.key": key}})
}

#[tokio::test]
async fn an_opaque_secret_lives_from_create_to_delete() {
    let api = Api::start().await;
    let body = json!({"name": "db", "type": "Opaque", "data": {"password": "first"}});
    let created = api.call("POST", "/secrets", body.clone()).await.is(201);
    has(&created, json!({"id": 1, "name": "db", "type": "Opaque"}));
    assert!(created["created_at"].is_string());
    api.call("POST", "/secrets", body).await.is(409);
    assert_eq!(api.get("/secrets").await["secrets"], json!([created]));

    api.call("PATCH", "/secrets/db", json!({"data": {"password": "second"}})).await.is(200);
    assert_eq!(api.get("/secrets/db").await["data"], json!({"password": "second"}));
    api.call("PATCH", "/secrets/db", json!({})).await.refuses(400, &["data"]);
    api.call("PATCH", "/secrets/db", json!({"data": {}, "novel": 1}))
        .await
        .refuses(400, &["novel"]);
    api.call("PATCH", "/secrets/db", json!({"data": {}, "type": "tls"})).await.is(400);
    api.call("PATCH", "/secrets/db", json!({"data": {"../up": "x"}}))
        .await
        .refuses(400, &["file name"]);
    api.call("PATCH", "/secrets/ghost", json!({"data": {}})).await.is(404);

    api.ask("DELETE", "/secrets/db").await.is(200);
    api.ask("DELETE", "/secrets/db").await.is(404);
}

#[tokio::test]
async fn a_tls_secret_is_checked_and_read_in_any_usual_form() {
    let api = Api::start().await;
    let (own, other) = (credentials(), credentials());
    let refusal = api.call("POST", "/secrets", tls(&own.certificate, &other.key)).await;
    assert!(
        !refusal.refuses(400, &["data.tls.key", "does not belong"]).to_string().contains("BEGIN")
    );
    api.call("POST", "/secrets", tls("!", &own.key))
        .await
        .refuses(400, &["data.tls.crt", "base64"]);
    api.call("POST", "/secrets", tls(&own.certificate, ""))
        .await
        .refuses(400, &["data.tls.key", "required"]);

    let [certificate, key] = [&own.certificate, &own.key].map(|pem| BASE64_STANDARD.encode(pem));
    let wrapped = format!("{}\n{}\n", &certificate[..76], &certificate[76..]);
    api.call("POST", "/secrets", tls(&wrapped, &format!("\u{feff}{}", own.key))).await.is(201);
    assert_eq!(
        api.get("/secrets/site").await["data"],
        json!({"tls.crt": certificate, "tls.key": key})
    );
}

#[tokio::test]
async fn the_controllers_own_secrets_cannot_be_changed_or_forestalled() {
    let api = Api::with_fleet().await;
    api.ask("DELETE", "/secrets/router-site-server-a").await.is(409);
    api.ask("DELETE", "/secrets/router-site-ca").await.is(409);
    api.call("PATCH", "/secrets/router-site-ca", json!({"data": {}}))
        .await
        .refuses(409, &["manages"]);
    let early = json!({"name": "router-site-server-later", "type": "Opaque", "data": {}});
    api.call("POST", "/secrets", early).await.refuses(400, &["reserved"]);
}

#[tokio::test]
async fn secrets_come_from_yaml_too() {
    let api = Api::start().await;
    let yaml = "apiVersion: iofog.org/v3\nkind: Secret\nmetadata: {name: db}\nspec: {type: Opaque}\ndata: {pin: one}\n";
    api.upload("POST", "/secrets/yaml", "secret", yaml).await.is(201);
    api.upload("PATCH", "/secrets/yaml/db", "secret", &yaml.replace("one", "two")).await.is(200);
    assert_eq!(api.get("/secrets/db").await["data"], json!({"pin": "two"}));
    assert_eq!(each(&api.apply(yaml).await.is(200)["changes"], "action"), ["updated"]);
    assert_eq!(each(&api.apply(yaml).await.is(200)["changes"], "action"), ["unchanged"]);
    api.apply(&yaml.replace("Opaque", "ssh")).await.refuses(400, &["fleet.yaml:4", "type"]);
}
