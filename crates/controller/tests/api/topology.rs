//! The declared links, as a graph.

use serde_json::json;

use crate::harness::{Api, each, has};

const RELAY: &str = "
kind: AgentConfig
metadata: {name: relay}
spec: {host: relay.example, routerMode: interior, edgeRouterPort: 45671, interRouterPort: 55671}
---
kind: AgentConfig
metadata: {name: b}
spec: {host: b.example, upstreamRouters: [relay]}
";

#[tokio::test]
async fn the_graph_shows_who_dials_whom() {
    let api = Api::with_fleet().await;
    api.apply(RELAY).await.is(200);
    let get = async |path: &str| api.get(&format!("/network-topology{path}")).await;
    let summary = get("/summary").await;
    let by_role = json!({"default": 1, "edge": 2, "interior": 1});
    has(&summary["router"], json!({"totalNodes": 4, "totalConnections": 3, "byRole": by_role}));
    assert_eq!(
        (&summary["nats"]["totalNodes"], &get("/nats/nodes").await["total"]),
        (&json!(0), &json!(0))
    );

    let overview = get("/router/overview").await;
    has(&overview["defaultNode"], json!({"id": "default-router", "fogName": "hub"}));
    assert_eq!(each(&overview["spokeGroups"], "role"), ["edge"; 2]);
    let relay = each(&overview["interiorNodes"], "id")[0];
    let links = get(&format!("/router/nodes/{relay}/connections")).await;
    assert_eq!(
        (each(&links["upstream"], "dest"), each(&links["downstream"], "dest")),
        (vec!["default-router"], vec![relay])
    );

    for (path, names) in [
        ("/router/nodes?role=edge&limit=1&offset=1", &["b"][..]),
        ("/router/nodes?search=re", &["relay"]),
        ("/router/subgraph?center=default-router", &["hub", "a", "relay"]),
        ("/router/subgraph?center=default-router&depth=2", &["hub", "a", "relay", "b"]),
    ] {
        assert_eq!(each(&get(path).await["nodes"], "fogName"), names, "{path}");
    }
    has(&get("/router/connections?limit=9000").await, json!({"total": 3, "limit": 500}));
    api.ask("GET", "/network-topology/router/nodes/ghost").await.is(404);
}
