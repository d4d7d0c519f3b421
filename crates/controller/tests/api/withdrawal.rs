//! Access that was withdrawn stays withdrawn.

use selvedge_controller::{Access, Backup, Controller, restore};
use serde_json::{Value, json};

use crate::access::{log_in, profile};
use crate::harness::{Api, WEB, send};
use crate::roles::{PASSWORD, add_user};

async fn token_by(api: &Api, maker: &Value, request: Value) -> Value {
    let as_maker = api.anonymous("POST", "/tokens").bearer_auth(maker.as_str().unwrap());
    send(as_maker.json(&request)).await.is(201)
}

async fn restored(api: &mut Api, file: &Value) -> Access {
    let backup = Backup::from_bytes(file.as_str().unwrap().as_bytes()).unwrap();
    let access = restore(&api.options, backup, true).await.unwrap().access;
    api.restart().await;
    access
}

async fn new_port(api: &Api, name: &str) -> Value {
    api.apply(&WEB.replace("name: web", &format!("name: {name}"))).await.is(200);
    api.get(&format!("/services/{name}")).await["bridgePort"].take()
}

#[tokio::test]
async fn what_a_token_makes_ends_with_it() {
    let (api, lasting) = (Api::with_fleet().await, json!({"role": "admin"}));
    let brief = json!({"role": "admin", "expiresInSeconds": 600});
    let first = api.call("POST", "/tokens", brief).await.is(201);
    let second = token_by(&api, &first["token"], lasting.clone()).await;
    let third = token_by(&api, &second["token"], lasting).await;
    assert!(first["expiresAt"].is_string() && third["expiresAt"] == first["expiresAt"]);
    let invite = api.anonymous("GET", "/iofog/a/provisioning-key");
    let invite = send(invite.bearer_auth(third["token"].as_str().unwrap())).await.is(201);
    let end: jiff::Timestamp = serde_json::from_value(first["expiresAt"].clone()).unwrap();
    assert_eq!(invite["expirationTime"], end.as_millisecond());

    api.ask("DELETE", &format!("/tokens/{}", first["id"].as_str().unwrap())).await.is(204);
    profile(&api, &third["token"]).await.is(401);
    api.provision(json!({"key": invite["key"]})).await.refuses(400, &["lost its rights"]);
}

#[tokio::test]
async fn a_restart_does_not_put_the_first_password_back_and_takes_no_short_one() {
    let mut api = Api::start_with(|options| options.admin_password = Some(PASSWORD.into())).await;
    api.call("PATCH", "/users/admin", json!({"password": "a later password"})).await.is(204);
    api.restart().await;
    log_in(&api, "admin", PASSWORD).await.is(401);
    log_in(&api, "admin", "a later password").await.is(200);

    api.stop().await;
    api.options.admin_password = Some("x".into());
    let refusal = Controller::start(api.options.clone()).await.err().unwrap().to_string();
    assert!(refusal.contains("at least 12"), "{refusal}");
}

#[tokio::test]
async fn a_restore_over_a_database_revives_no_node_token_user_or_port() {
    let mut api = Api::with_fleet().await;
    let (revoked, deleted, kept) =
        (api.join("a").await, api.join("b").await, api.join("hub").await);
    let token = api.call("POST", "/tokens", json!({"role": "admin"})).await.is(201);
    add_user(&api, "ada", "admin").await;
    let keys = api.plan("hub").await.policy.nodes.clone();
    let file = api.ask("POST", "/backup").await.is(200);

    let used = new_port(&api, "later").await;
    api.ask("POST", "/iofog/a/revoke").await.is(200);
    api.ask("DELETE", "/iofog/b").await.is(202);
    api.ask("DELETE", "/users/ada").await.is(204);
    api.ask("DELETE", &format!("/tokens/{}", token["id"].as_str().unwrap())).await.is(204);
    api.stop().await;
    let access = restored(&mut api, &file).await;
    assert!(matches!(access, Access::CarriedOver { revoked } if revoked == ["b"]));

    let now = api.plan("hub").await.policy;
    for (node, status) in [(revoked, 401), (deleted, 401), (kept, 200)] {
        send(node.request(&api, "GET", "/plan")).await.is(status);
        assert_eq!(now.nodes[&*node.uuid].keys == keys[&*node.uuid].keys, status == 200);
    }
    profile(&api, &token["token"]).await.is(401);
    log_in(&api, "ada", PASSWORD).await.is(401);
    assert_ne!(new_port(&api, "other").await, used);
}

#[tokio::test]
async fn a_restore_with_no_database_starts_ports_well_clear() {
    let mut api = Api::with_fleet().await;
    let last = new_port(&api, "web").await.as_u64().unwrap();
    let file = api.ask("POST", "/backup").await.is(200);
    api.stop().await;
    std::fs::remove_dir_all(&api.options.data_dir).unwrap();
    assert!(matches!(restored(&mut api, &file).await, Access::Unknown { .. }));
    assert_eq!(new_port(&api, "new").await, last + 1001);
}

#[tokio::test]
async fn an_older_database_or_another_key_file_revives_nothing_and_another_fleet_is_kept() {
    let mut api = Api::with_fleet().await;
    let node = api.join("a").await;
    let monday = api.ask("POST", "/backup").await.is(200);
    api.apply(WEB).await.is(200);
    new_port(&api, "other").await;
    api.ask("POST", "/iofog/a/revoke").await.is(200);
    let friday = api.ask("POST", "/backup").await.is(200);
    api.stop().await;
    api.options.key_file = Some(api.options.data_dir.join("new.key"));
    assert!(matches!(restored(&mut api, &monday).await, Access::CarriedOver { .. }));
    send(node.request(&api, "GET", "/plan")).await.is(401);

    api.stop().await;
    std::fs::remove_dir_all(&api.options.data_dir).unwrap();
    restored(&mut api, &monday).await;
    api.stop().await;
    let access = restored(&mut api, &friday).await;
    assert!(matches!(access, Access::Unknown { cause } if cause.contains("older")));
    send(node.request(&api, "GET", "/plan")).await.is(401);

    let mut other = Api::with_fleet().await;
    other.stop().await;
    let backup = Backup::from_bytes(friday.as_str().unwrap().as_bytes()).unwrap();
    let refusal = restore(&other.options, backup, true).await.err().unwrap().to_string();
    assert!(refusal.contains("another fleet"), "{refusal}");
}
