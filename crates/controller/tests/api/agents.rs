//! Agents, the default router, system applications and certificates, as ioFog's clients see them.

use selvedge_pki::CertificateInfo;
use serde_json::{Value, json};

use crate::harness::{Api, WEB, each, has, send};

const STANDBY: &str = "
apiVersion: iofog.org/v3
kind: AgentConfig
metadata: {name: spare}
spec:
  host: spare.example
  standby: true
  routerConfig: {routerMode: interior, edgeRouterPort: 45671, interRouterPort: 55671}
";

async fn create(api: &Api, body: Value) -> String {
    api.call("POST", "/iofog", body).await.is(201)["uuid"].as_str().unwrap().into()
}

async fn site_certificate(api: &Api, agent: &str) -> CertificateInfo {
    let plan = api.plan(agent).await;
    CertificateInfo::from_pem(&plan.credentials[&format!("router-site-server-{agent}")].certificate)
        .unwrap()
}

#[tokio::test]
async fn the_first_agent_becomes_the_hub_and_the_next_attaches_at_once() {
    let api = Api::start().await;
    api.ask("GET", "/router").await.is(404);
    let hub = create(
        &api,
        json!({"name": "hub", "archId": 1, "host": "hub.example", "routerMode": "edge"}),
    )
    .await;
    let edge = json!({"name": "plant", "fogType": 2, "host": "2001:db8::7", "diskLimit": 50.0, "novel": 1});
    let edge = create(&api, edge).await;

    assert_eq!(
        api.get("/router").await,
        json!({"host": "hub.example", "messagingPort": 5671, "edgeRouterPort": 45671, "interRouterPort": 55671})
    );
    has(
        &api.get(&format!("/iofog/{hub}")).await,
        json!({"isSystem": true, "routerMode": "interior", "natsMode": "server"}),
    );
    let edge = api.get(&format!("/iofog/{edge}")).await;
    has(
        &edge,
        json!({
            "routerMode": "edge", "upstreamRouters": ["default-router"], "daemonStatus": "NOT_PROVISIONED",
            "ipAddress": "0.0.0.0", "warningMessage": "HEALTHY", "memoryViolation": "false", "diskLimit": 50,
        }),
    );
    has(
        &edge["platformStatus"],
        json!({"phase": "Ready", "generation": 1, "observedGeneration": 1}),
    );
    assert!(edge.get("edgeRouterPort").is_none());
    assert_eq!(edge["volumeMounts"].as_array().unwrap().len(), 3);
    api.ask("POST", "/iofog/plant/reconcile").await.is(200);
}

#[tokio::test]
async fn bad_agents_are_refused_in_the_request_and_store_nothing() {
    let api = Api::with_fleet().await;
    let before = api.get("/iofog-list").await;
    for (body, status, word) in [
        (json!({"name": "a", "archId": 1, "host": "h"}), 400, "name"),
        (json!({"name": "Plant_A", "archId": 1, "host": "h"}), 400, "name"),
        (json!({"name": "new", "archId": 1}), 400, "host"),
        (json!({"name": "new", "archId": "one", "host": "h"}), 400, "archId"),
        (
            json!({"name": "new", "archId": 1, "host": "h", "routerMode": "interior"}),
            400,
            "RouterPort",
        ),
        (json!({"name": "new", "archId": 1, "host": "h", "upstreamRouters": ["a"]}), 400, "edge"),
        (
            json!({"name": "new", "archId": 1, "host": "h", "upstreamRouters": ["ghost"]}),
            404,
            "ghost",
        ),
    ] {
        let refusal = api.call("POST", "/iofog", body).await.refuses(status, &[word]);
        assert_eq!(
            refusal["name"],
            if status == 400 { "ValidationError" } else { "NotFoundError" }
        );
    }
    api.call("PATCH", "/iofog/a", json!({"name": "renamed"})).await.is(400);
    api.call("PATCH", "/iofog/ghost", json!({})).await.is(404);
    api.ask("DELETE", "/iofog/ghost").await.is(404);
    api.ask("DELETE", "/iofog/hub").await.is(409);
    assert_eq!(api.get("/iofog-list").await, before);
}

#[tokio::test]
async fn the_list_takes_filters() {
    let api = Api::with_fleet().await;
    let filtered = async |key: &str, condition: &str, value: &str| {
        let query = [
            ("filters[0][key]", key),
            ("filters[0][condition]", condition),
            ("filters[0][value]", value),
        ];
        send(api.admin("GET", "/iofog-list?system=false").query(&query)).await
    };
    let all = api.get("/iofog-list").await;
    assert_eq!(each(&all["fogs"], "name"), ["a", "b", "hub"]);
    assert!(all["fogs"][0].get("platformStatus").is_none());
    assert_eq!(
        each(&filtered("tags", "has", "service.iofog.org/tag: web").await.is(200)["fogs"], "name"),
        ["a"]
    );
    assert_eq!(
        each(&filtered("isSystem", "equals", "true").await.is(200)["fogs"], "name"),
        ["hub"]
    );
    filtered("name", "like", "a").await.refuses(400, &["has or equals"]);
}

#[tokio::test]
async fn the_system_application_shows_the_router_and_its_config() {
    let api = Api::with_fleet().await;
    assert_eq!(
        each(&api.get("/application/system").await["applications"], "name"),
        ["system-a", "system-b", "system-hub"]
    );
    let application = api.get("/application/system/system-hub").await;
    let router = &application["microservices"][0];
    has(
        router,
        json!({"name": "router", "hostNetworkMode": true, "capAdd": ["NET_RAW"], "applicationId": application["id"]}),
    );
    assert_eq!(router["status"]["status"], "QUEUED");
    assert_eq!(
        api.get("/microservices/system?application=system-hub").await["microservices"],
        json!([router])
    );

    let config = api
        .get(&format!("/microservices/system/{}/config", router["uuid"].as_str().unwrap()))
        .await;
    let config: Value = serde_json::from_str(config["config"].as_str().unwrap()).unwrap();
    assert_eq!(config, json!(api.plan("hub").await.router));
    api.ask("GET", "/microservices?application=system-hub")
        .await
        .refuses(404, &["Invalid application id 'system-hub'"]);
}

#[tokio::test]
async fn certificates_are_listed_and_no_route_gives_an_authoritys_key() {
    let api = Api::with_fleet().await;
    let cas = &api.get("/certificates/ca").await["cas"];
    assert_eq!(each(cas, "name"), ["default-router-local-ca", "router-site-ca"]);
    assert!((1820..1830).contains(&cas[0]["days_remaining"].as_i64().unwrap()));
    for name in ["router-site-ca", "default-router-local-ca", "controller-api-ca"] {
        for route in ["/certificates/ca", "/certificates"] {
            let data = &api.get(&format!("{route}/{name}")).await["data"];
            assert_eq!(data.as_object().unwrap().keys().collect::<Vec<_>>(), ["certificate"]);
        }
        let data = &api.get(&format!("/secrets/{name}")).await["data"];
        assert_eq!(data.as_object().unwrap().keys().collect::<Vec<_>>(), ["ca.crt", "tls.crt"]);
    }

    assert_eq!(api.get("/certificates").await["certificates"].as_array().unwrap().len(), 2 + 9);
    let uuid = &api.get("/iofog/a").await["uuid"];
    let site = api.get("/certificates/router-site-server-a").await;
    has(
        &site,
        json!({"hosts": "192.0.2.1", "caName": "router-site-ca", "subject": uuid, "isCA": false}),
    );
    assert_eq!(json!(site_certificate(&api, "a").await.identity.node), *uuid);
    let local = api.get("/certificates/router-local-server-hub").await;
    assert!(local["hosts"].as_str().unwrap().ends_with("router.iofog.svc.cluster.local"));
    assert_eq!(api.get("/certificates/expiring").await["certificates"], json!([]));
    assert_eq!(
        api.get("/certificates/expiring?days=400").await["certificates"].as_array().unwrap().len(),
        9 + 1,
        "the nodes' and the API's"
    );

    assert_eq!(api.get("/volumeMounts").await.as_array().unwrap().len(), 9);
    assert_eq!(
        api.get("/volumeMounts/router-site-server-a/link").await,
        json!({"fogUuids": [uuid]})
    );
}

#[tokio::test]
async fn a_new_host_reissues_with_the_same_key_and_moves_the_connectors() {
    let api = Api::with_fleet().await;
    let (old, bystander) = (site_certificate(&api, "hub").await, site_certificate(&api, "a").await);
    api.call("PATCH", "/iofog/hub", json!({"host": "2001:db8::1"})).await.is(204);

    let new = site_certificate(&api, "hub").await;
    assert_eq!((new.hosts, new.identity), (vec!["2001:db8::1".to_owned()], old.identity));
    assert_eq!(api.get("/volumeMounts/router-site-server-hub").await["version"], 2);
    assert_eq!(
        api.plan("a").await.router.unwrap().connectors["default-router"].host,
        "2001:db8::1"
    );
    assert_eq!(site_certificate(&api, "a").await, bystander);
}

#[tokio::test]
async fn crossing_none_reissues_and_deleting_removes_every_trace() {
    let api = Api::with_fleet().await;
    let secrets = async || {
        let listed = api.get("/secrets").await;
        each(&listed["secrets"], "name").into_iter().filter(|name| name.ends_with("-b")).count()
    };
    let old = site_certificate(&api, "b").await;
    api.call("PATCH", "/iofog/b", json!({"routerMode": "none", "networkRouter": ""})).await.is(204);
    assert_eq!(secrets().await, 1);
    assert_eq!(api.get("/volumeMounts/router-local-agent-b").await["version"], 2);
    assert_eq!(api.get("/application/system/system-b").await["microservices"], json!([]));

    api.call("PATCH", "/iofog/b", json!({"routerMode": "edge"})).await.is(204);
    assert_eq!(secrets().await, 3);
    assert_ne!(site_certificate(&api, "b").await.identity.key, old.identity.key);

    api.apply(WEB).await.is(200);
    api.ask("DELETE", "/iofog/b").await.is(202);
    assert_eq!(secrets().await, 0);
    assert_eq!(api.get("/services").await, json!([]));
    assert!(!api.plan("hub").await.policy.nodes.contains_key(&old.identity.node.unwrap()));
}

#[tokio::test]
async fn a_promoted_standby_lets_the_first_hub_go_and_loses_no_service() {
    let api = Api::with_fleet().await;
    api.apply(&format!("{STANDBY}---{WEB}")).await.is(200);
    let standby = api.plan("spare").await;
    assert!(standby.router.unwrap().bridges.listeners.contains_key("web-listener"));
    api.ask("POST", "/iofog/a/promote").await.is(400);

    api.ask("POST", "/iofog/spare/promote").await.is(200);
    api.ask("DELETE", "/iofog/hub").await.is(202);
    has(
        &api.get("/services/web").await,
        json!({"serviceEndpoint": "spare.example", "bridgePort": 10024}),
    );
    let edge = api.plan("a").await;
    let hosts: Vec<_> =
        edge.router.unwrap().connectors.into_values().map(|connector| connector.host).collect();
    assert_eq!(hosts, ["spare.example"]);
    assert_eq!(edge.policy.nodes[&standby.node].keys, standby.policy.nodes[&standby.node].keys);
}

#[tokio::test]
async fn putting_the_default_router_rewrites_its_connectors() {
    let api = Api::with_fleet().await;
    api.call("PUT", "/router", json!({})).await.refuses(400, &["host"]);
    let router = api
        .call("PUT", "/router", json!({"host": "new.example", "edgeRouterPort": 0}))
        .await
        .is(200);
    has(&router, json!({"host": "new.example", "edgeRouterPort": 45671}));
    assert_eq!(
        api.plan("a").await.router.unwrap().connectors["default-router"].host,
        "new.example"
    );
}
