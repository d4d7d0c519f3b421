//! Applying and deleting whole files.

use serde_json::json;

use crate::harness::{Api, FLEET, WEB, each, files, has};

#[tokio::test]
async fn an_apply_reports_changes_and_ports_and_a_second_changes_nothing() {
    let api = Api::start().await;
    let yaml = format!("{WEB}---{FLEET}");
    let first = api.apply(&yaml).await.is(200);
    assert_eq!(each(&first["changes"], "action"), ["created"; 4]);
    let ports = first["openedPorts"].as_array().unwrap();
    let hub_port =
        ports.iter().find(|port| port["agent"] == "hub" && port["purpose"] == "Service web");
    has(hub_port.unwrap(), json!({"host": "127.0.0.1", "port": 10024, "localOnly": true}));

    let second = api.apply(&yaml).await.is(200);
    assert_eq!(each(&second["changes"], "action"), ["unchanged"; 4]);
    has(
        &second,
        json!({"version": first["version"], "openedPorts": [], "concerned": first["concerned"]}),
    );
}

#[tokio::test]
async fn a_dry_run_and_a_refusal_store_nothing() {
    let api = Api::start().await;
    let mut request = files(FLEET);
    request["dryRun"] = json!(true);
    assert_eq!(
        each(&api.call("POST", "/apply", request).await.is(200)["changes"], "action"),
        ["created"; 3]
    );

    let request = json!({"files": [
        {"name": "nodes.yaml", "text": FLEET},
        {"name": "web.yaml", "text": WEB.replace("8080", "99999")},
    ]});
    api.call("POST", "/apply", request).await.refuses(400, &["web.yaml:5", "spec.targetPort"]);
    assert_eq!(api.get("/iofog-list").await["fogs"], json!([]));
    assert_eq!(api.get("/secrets").await["secrets"], json!([]));
}

#[tokio::test]
async fn an_unknown_key_is_refused_with_the_nearest_known_one() {
    let api = Api::with_fleet().await;
    let slip = WEB.replace("8080", "8080, privat: true");
    api.apply(&slip).await.refuses(400, &["fleet.yaml:5", "`private`"]);
    api.upload("POST", "/services/yaml", "service", &slip).await.refuses(400, &["`private`"]);
}

#[tokio::test]
async fn an_export_applies_again_and_deletes_what_it_names() {
    let api = Api::with_fleet().await;
    api.apply(WEB).await.is(200);
    let (agents, service) =
        (api.get("/export?kind=Agent").await, api.get("/export?kind=Service&name=web").await);
    for yaml in [&agents, &service] {
        let applied = api.apply(yaml.as_str().unwrap()).await.is(200);
        assert!(
            each(&applied["changes"], "action").iter().all(|action| *action == "unchanged"),
            "{applied}"
        );
    }
    api.ask("GET", "/export?kind=Robot").await.refuses(400, &["Agent"]);

    let everything = files(&format!("{FLEET}---{WEB}"));
    assert_eq!(
        each(&api.call("POST", "/delete", everything.clone()).await.is(200)["changes"], "action"),
        ["deleted"; 4]
    );
    assert_eq!(api.get("/volumeMounts").await, json!([]));
    assert_eq!(
        api.call("POST", "/delete", everything).await.is(200)["warnings"].as_array().unwrap().len(),
        4
    );
}
