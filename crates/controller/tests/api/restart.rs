//! What the data directory keeps.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use selvedge_controller::{Backup, Controller, restore};
use selvedge_model::api::ClientConfig;
use serde_json::json;

use crate::harness::{Api, WEB, has, send};

#[tokio::test]
async fn a_restart_changes_no_plan_and_asks_each_node_for_its_status_once() {
    let mut api = Api::with_fleet().await;
    api.apply(WEB).await.is(200);
    let (node, invite) = (api.join("a").await, api.invite("b").await);
    let (plan, services, old) =
        (api.plan("a").await, api.get("/services").await, api.config.clone());
    api.restart().await;

    assert!(
        (&api.config.token, &api.config.ca, &api.config.password)
            == (&old.token, &old.ca, &old.password)
    );
    assert_eq!((api.plan("a").await, api.get("/services").await), (plan.clone(), services));
    api.provision(json!({"key": invite["key"]})).await.is(200);
    let asked = node.poll(&api, plan.version, 300).await.unwrap();
    assert_eq!((asked.status, asked.headers["selvedge-report"].as_bytes()), (204, &b"wanted"[..]));
    node.call(&api, "PUT", "/live", json!({})).await.is(204);
    assert!(
        !node.poll(&api, plan.version, 0).await.unwrap().headers.contains_key("selvedge-report")
    );
}

#[tokio::test]
async fn a_changed_option_reaches_the_plans_as_a_new_version() {
    let mut api = Api::with_fleet().await;
    let old = api.plan("a").await;
    api.options.namespace = "plant".into();
    api.restart().await;
    let new = api.plan("a").await;
    assert!(new.version > old.version);
    assert_eq!(new.router.unwrap().site_config.unwrap().namespace, "plant");
}

#[tokio::test]
async fn the_directory_is_private_and_the_database_holds_no_secret_in_clear() {
    let mut api = Api::with_fleet().await;
    api.call(
        "POST",
        "/secrets",
        json!({"name": "db", "type": "Opaque", "data": {"pin": "hush-hush"}}),
    )
    .await
    .is(201);
    let invite = api.invite("a").await;
    api.stop().await;

    let path = |name| api.options.data_dir.join(name);
    for name in ["admin.yaml", "master.key", "controller.db"] {
        assert_eq!(path(name).metadata().unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
    let admin: ClientConfig =
        serde_saphyr::from_str(&fs::read_to_string(path("admin.yaml")).unwrap()).unwrap();
    assert!(admin == api.config);
    assert_eq!(fs::read_to_string(path("ca.crt")).ok(), admin.ca);

    let database = String::from_utf8_lossy(&fs::read(path("controller.db")).unwrap()).into_owned();
    assert!(database.contains("hub.example"));
    for secret in [
        "PRIVATE KEY",
        "hush-hush",
        &admin.token,
        &admin.password.unwrap(),
        invite["key"].as_str().unwrap(),
    ] {
        assert!(!database.contains(secret), "{secret}");
    }
}

#[tokio::test]
async fn a_second_controller_and_a_wrong_key_are_refused() {
    let mut api = Api::start().await;
    let options = api.options.clone();
    let refusal = async || Controller::start(options.clone()).await.err().unwrap().to_string();
    assert!(refusal().await.contains("another controller"));
    api.stop().await;
    fs::write(options.data_dir.join("master.key"), "00".repeat(32)).unwrap();
    assert!(refusal().await.contains("master.key is not the key"));
}

#[tokio::test]
async fn an_agents_used_token_stays_used() {
    let mut api = Api::with_fleet().await;
    let node = api.join("a").await;
    let [used, unused] = [(); 2].map(|()| node.sign(&node.claims(0)));
    send(api.anonymous("GET", "/agent/config").bearer_auth(&used)).await.is(200);
    api.restart().await;
    let again = send(api.anonymous("GET", "/agent/config").bearer_auth(used)).await;
    assert_eq!(again.is(401)["code"], "AGENT_JWT_ALREADY_USED");
    send(api.anonymous("GET", "/agent/config").bearer_auth(unused)).await.is(200);
}

#[tokio::test]
async fn a_restore_has_iofogs_agent_fetch_everything_again() {
    let mut api = Api::with_fleet().await;
    let node = api.join("a").await;
    let acknowledge = async |api: &Api| {
        let changes = node.get(api, "/config/changes").await;
        node.call(api, "PATCH", "/config/changes", changes).await.is(200);
        has(&node.get(api, "/config/changes").await, json!({"microserviceConfig": false}));
    };
    acknowledge(&api).await;
    let file = api.ask("POST", "/backup").await.is(200);
    api.apply(WEB).await.is(200);
    acknowledge(&api).await;

    api.stop().await;
    let backup = Backup::from_bytes(file.as_str().unwrap().as_bytes()).unwrap();
    restore(&api.options, backup, true).await.unwrap();
    api.restart().await;
    let raised = json!({"microserviceConfig": true, "volumeMounts": true});
    has(&node.get(&api, "/config/changes").await, raised);
    acknowledge(&api).await;
}
