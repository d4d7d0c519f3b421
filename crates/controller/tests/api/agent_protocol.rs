//! Joining, agents' credentials, and ioFog's agent routes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use selvedge_model::invite::Invite;
use serde_json::{Value, json};

use crate::harness::{Api, Node, WEB, each, has, send};

/// The flags that are up, which are then acknowledged.
pub async fn take_flags(api: &Api, node: &Node) -> Vec<String> {
    let changes = node.get(api, "/config/changes").await;
    node.call(api, "PATCH", "/config/changes", json!({"lastUpdated": changes["lastUpdated"]}))
        .await
        .is(200);
    let raised = changes.as_object().unwrap().iter().filter(|(_, value)| **value == true);
    let mut flags: Vec<_> = raised.map(|(flag, _)| flag.clone()).collect();
    flags.sort();
    flags
}

#[tokio::test]
async fn an_invite_pins_the_ca_works_once_and_is_replaced_by_the_next() {
    let api = Api::with_fleet().await;
    let (replaced, key) = (api.invite("a").await, api.invite("a").await);
    let ca = api.config.ca.as_ref().unwrap();
    assert_eq!(key["caCert"], BASE64_STANDARD.encode(ca));
    let invite: Invite = key["invite"].as_str().unwrap().parse().unwrap();
    assert_eq!(invite.url, api.config.url);
    assert_eq!(
        invite.ca_fingerprint,
        Some(selvedge_pki::fingerprint(&selvedge_pki::first_certificate(ca).unwrap()))
    );
    let minutes = (key["expirationTime"].as_i64().unwrap()
        - jiff::Timestamp::now().as_millisecond())
        / 60_000;
    assert!((15..=20).contains(&minutes));

    api.provision(json!({"key": replaced["key"]})).await.is(404);
    api.provision(json!({"key": invite.key, "type": 9})).await.refuses(400, &["type"]);
    let before = api.plan("hub").await;
    assert_eq!(
        api.provision(json!({"key": invite.key, "type": 2})).await.is(200)["namespace"],
        "iofog"
    );
    api.provision(json!({"key": invite.key})).await.refuses(404, &["selvedge invite"]);
    assert_eq!(api.plan("hub").await, before, "a first join must not cost the hub a new plan");

    api.call("PATCH", "/iofog/a", json!({"archId": 0})).await.is(204);
    has(&api.get("/iofog/a").await, json!({"archId": 2, "daemonStatus": "UNKNOWN"}));
    api.provision(json!({"key": api.invite("b").await["key"], "engine": "podman"})).await.is(200);
    assert_eq!(api.get("/iofog/b").await["containerEngine"], "podman");
}

#[tokio::test]
async fn bad_tokens_are_told_apart() {
    let api = Api::with_fleet().await;
    let node = api.join("a").await;
    api.join("b").await;
    let never_joined = api.get("/iofog/hub").await["uuid"].take();
    let with = |field: &str, value: Value| {
        let mut claims = node.claims(0);
        claims[field] = value;
        node.sign(&claims)
    };
    let attempt =
        async |token: &str| send(api.anonymous("GET", "/agent/config").bearer_auth(token)).await;
    let used = node.sign(&node.claims(0));
    attempt(&used).await.is(200);
    // A controller on the wrong directory knows nobody, and must not dismiss a whole fleet.
    has(
        &attempt(&with("sub", json!("ghost"))).await.refuses(503, &["data directory"]),
        json!({"code": "AGENT_UNKNOWN", "retryable": true}),
    );
    attempt(&with("sub", never_joined.clone())).await.refuses(503, &["restore"]);
    api.ask("POST", "/iofog/hub/revoke").await.is(200);
    for (token, code) in [
        (String::new(), "AGENT_AUTH_HEADER_INVALID"),
        ("junk".into(), "AGENT_JWT_MALFORMED"),
        (with("exp", json!(i64::MAX)), "AGENT_JWT_MALFORMED"),
        (with("sub", Value::Null), "AGENT_JWT_MISSING_SUBJECT"),
        (with("sub", never_joined), "AGENT_PUBLIC_KEY_NOT_FOUND"),
        (with("sub", api.get("/iofog/b").await["uuid"].clone()), "AGENT_JWT_SIGNATURE_INVALID"),
        (used, "AGENT_JWT_ALREADY_USED"),
    ] {
        has(
            &attempt(&token).await.is(401),
            json!({"error": "Unauthorized", "code": code, "retryable": false}),
        );
    }
}

#[tokio::test]
async fn a_clock_five_minutes_off_works_and_a_wilder_one_is_named() {
    let api = Api::with_fleet().await;
    let node = api.join("a").await;
    let attempt = async |skew| {
        send(api.anonymous("GET", "/agent/config").bearer_auth(node.sign(&node.claims(skew)))).await
    };
    attempt(300).await.is(200);
    attempt(-300).await.is(200);
    has(
        &attempt(3600).await.refuses(503, &["clock"]),
        json!({"code": "AGENT_CLOCK_SKEW", "retryable": true}),
    );
    let epoch = attempt(60 - jiff::Timestamp::now().as_second()).await;
    assert!(epoch.headers.contains_key("date"));
    assert_eq!(epoch.refuses(401, &["clock", "1970-01-01"])["code"], "AGENT_JWT_EXPIRED");
    attempt(0).await.is(200);
}

#[tokio::test]
async fn each_change_raises_its_own_flags() {
    let api = Api::with_fleet().await;
    let node = api.join("a").await;
    let at_first = [
        "config",
        "microserviceConfig",
        "microserviceList",
        "registries",
        "routerChanged",
        "volumeMounts",
    ];
    assert_eq!(take_flags(&api, &node).await, at_first);
    for (agent, patch, flags) in [
        ("b", json!({"host": "elsewhere.example"}), &[][..]),
        ("a", json!({"logLevel": "debug"}), &["config"]),
        ("a", json!({"host": "moved.example"}), &["routerChanged", "volumeMounts"]),
        ("hub", json!({"host": "new.example"}), &["microserviceConfig", "routerChanged"]),
        (
            "a",
            json!({"messagingPort": 5673}),
            &["microserviceConfig", "microserviceList", "routerChanged"],
        ),
    ] {
        api.call("PATCH", &format!("/iofog/{agent}"), patch.clone()).await.is(204);
        for _lost_response in 0..2 {
            let rebuild = &node.get(&api, "/microservices").await["microservices"][0]["rebuild"];
            assert_eq!(rebuild, flags.contains(&"microserviceList"), "{patch}");
        }
        assert_eq!(take_flags(&api, &node).await, flags, "{patch}");
    }
}

#[tokio::test]
async fn an_acknowledgement_clears_only_what_came_before_it() {
    let api = Api::with_fleet().await;
    let node = api.join("a").await;
    let seen = node.get(&api, "/config/changes").await;
    api.apply(WEB).await.is(200);
    node.call(&api, "PATCH", "/config/changes", seen).await.is(200);
    assert_eq!(take_flags(&api, &node).await, ["microserviceConfig"]);

    node.call(&api, "PATCH", "/config/changes", json!({"lastUpdated": "2999-01-01T00:00:00.000Z"}))
        .await
        .is(200);
    api.ask("DELETE", "/services/web").await.is(204);
    assert_eq!(take_flags(&api, &node).await, ["microserviceConfig"]);
}

#[tokio::test]
async fn a_node_reads_its_own_setup_and_cannot_change_its_place() {
    let api = Api::with_fleet().await;
    let node = api.join("a").await;
    let mounts = &node.get(&api, "/volumeMounts").await["volumeMounts"];
    assert_eq!(
        each(mounts, "name"),
        ["router-local-agent-a", "router-local-server-a", "router-site-server-a"]
    );
    assert_eq!(mounts[2]["data"], api.get("/secrets/router-site-server-a").await["data"]);
    let router = &node.get(&api, "/microservices").await["microservices"][0];
    has(
        router,
        json!({"isRouter": true, "portMappings": [{"portInternal": 5671, "portExternal": 5671, "isUdp": false}]}),
    );

    let patch = json!({"logLevel": "warn", "tags": ["service.iofog.org/tag: all"], "host": "other.example"});
    node.call(&api, "PATCH", "/config", patch).await.is(204);
    let engine = json!({"containerEngineUrl": "tcp://other.example:2375"});
    node.call(&api, "PATCH", "/config", engine).await.is(204);
    assert!(!api.get("/iofog/a").await.to_string().contains("other.example"));
    has(&node.get(&api, "/config").await, json!({"logLevel": "warn", "statusFrequency": 10}));
    has(
        &api.get("/iofog/a").await,
        json!({"host": "192.0.2.1", "tags": ["service.iofog.org/tag: web"]}),
    );

    let report = json!({
        "daemonStatus": "RUNNING", "version": "1.2.3", "cpuViolation": true, "daemonOperatingDuration": 5000,
        "microserviceStatus": json!([{"id": router["uuid"], "status": "PULLING"}]).to_string(),
    });
    api.call("PATCH", "/iofog/a", json!({"statusFrequency": 600})).await.is(204);
    node.call(&api, "PUT", "/status", report).await.is(204);
    let expected = json!({"daemonStatus": "RUNNING", "version": "1.2.3", "cpuViolation": "true", "daemonOperatingDuration": 5000});
    has(&api.get("/iofog/a").await, expected);
    assert_eq!(
        api.get("/application/system/system-a").await["microservices"][0]["status"]["status"],
        "PULLING"
    );
}

#[tokio::test]
async fn deprovisioning_retires_the_nodes_keys() {
    let api = Api::with_fleet().await;
    let node = api.join("a").await;
    let listed = async || api.plan("hub").await.policy.nodes[node.uuid.as_str()].keys.clone();
    let old = listed().await;
    node.call(&api, "POST", "/deprovision", json!({"microserviceUuids": []})).await.is(204);
    assert!(listed().await.is_disjoint(&old));
    assert_eq!(api.get("/iofog/a").await["daemonStatus"], "DEPROVISIONED");
    assert_eq!(
        send(node.request(&api, "GET", "/plan")).await.is(401)["code"],
        "AGENT_PUBLIC_KEY_NOT_FOUND"
    );
}
