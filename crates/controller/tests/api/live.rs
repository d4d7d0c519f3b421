//! Live status, and what `apply --wait` waits for.

use serde_json::{Value, json};

use crate::harness::{Api, Node, WEB, each, eventually, has};

/// Reports the current plan as applied, and stays online by a poll.
async fn report(api: &Api, node: &Node, router: Value) {
    let version = api.plan(&node.uuid).await.version;
    node.call(api, "PUT", "/live", json!({"applied": version, "router": router})).await.is(204);
    node.poll(api, version, 50);
}

fn listening(bound: bool, routed: bool) -> Value {
    let error = (!bound).then_some("address in use");
    json!({"listeners": [{"name": "web-listener", "host": "127.0.0.1", "port": 10024, "bound": bound, "routed": routed, "error": error}]})
}

#[tokio::test]
async fn a_rollout_waits_for_online_nodes_and_names_what_is_missing() {
    let api = Api::with_fleet().await;
    let concerned = api.apply(WEB).await.is(200)["concerned"].clone();
    let rollout = async || api.call("POST", "/rollout", concerned.clone()).await.is(200);
    let reason = async || each(&rollout().await["waiting"], "reason").join("; ");
    let state = async || api.get("/services/web").await["live"]["listeners"][0]["state"].clone();
    assert_eq!(rollout().await, json!({"waiting": [], "offline": ["a", "b", "hub"]}));
    assert_eq!(state().await, "offline");

    let (a, b) = (api.join("a").await, api.join("b").await);
    a.call(&api, "PUT", "/live", json!({})).await.is(204);
    a.poll(&api, api.plan("a").await.version, 50);
    assert!(reason().await.contains("has not applied revision"));
    assert_eq!(state().await, "pending");

    report(&api, &a, listening(false, false)).await;
    assert_eq!(reason().await, "cannot bind port 10024 for web: address in use");
    assert_eq!(state().await, "failed");
    let unrelated = json!({"agents": [a.uuid]});
    assert_eq!(api.call("POST", "/rollout", unrelated).await.is(200)["waiting"], json!([]));

    report(&api, &a, listening(true, false)).await;
    assert_eq!((reason().await.as_str(), state().await), ("", json!("unrouted")));
    let backend = json!({"name": "web-connector", "address": "web", "host": "127.0.0.1", "port": 8080, "error": "refused"});
    report(&api, &b, json!({"backends": [backend]})).await;
    assert_eq!(reason().await, "has no route to web yet");
    has(
        &api.get("/services/web").await["live"]["backends"][0],
        json!({"agent": "b", "state": "failed", "error": "refused"}),
    );

    report(&api, &a, listening(true, true)).await;
    assert_eq!((reason().await.as_str(), state().await), ("", json!("ready")));
    report(&api, &api.join("hub").await, listening(true, true)).await;
    assert_eq!(reason().await, "has no link to hub yet; has no link to hub yet");
}

#[tokio::test]
async fn a_node_is_online_while_it_polls() {
    let api = Api::with_fleet().await;
    let node = api.join("a").await;
    let version = api.plan("a").await.version;
    node.call(&api, "PUT", "/live", json!({"applied": version})).await.is(204);
    let poll = node.poll(&api, version, 300);
    api.wait_until_online("a").await;
    let agent = api.get("/iofog/a").await;
    assert_eq!(agent["daemonStatus"], "RUNNING");
    has(
        &agent["live"],
        json!({"desiredRevision": version.revision, "appliedRevision": version.revision}),
    );

    poll.abort();
    eventually(async || api.get("/iofog/a").await["live"]["online"] == false).await;
    assert_eq!(api.get("/iofog/a").await["daemonStatus"], "UNKNOWN");
}

#[tokio::test]
async fn an_edge_cannot_fill_the_controller_with_its_report() {
    let api = Api::with_fleet().await;
    let report = json!({"error": "x".repeat(200_000)});
    api.join("a").await.call(&api, "PUT", "/live", report).await.refuses(413, &["report", "plan"]);
}
