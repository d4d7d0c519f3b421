use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, HeaderValue};
use selvedge_gateway::routing::{Head, Routes};
use selvedge_model::ids::TenantName;
use selvedge_model::tenancy::{ClusterSpec, GatewayPlan, TenantSpec};
use serde::Deserialize;
use serde_json::json;

use crate::harness::Rig;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    tenants: BTreeMap<TenantName, Vec<String>>,
    groups: Vec<Group>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    name: String,
    #[serde(default)]
    spec: ClusterSpec,
    cases: Vec<Case>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    host: Option<String>,
    target: String,
    #[serde(default)]
    headers: Vec<String>,
    service: Option<String>,
    robot: Option<String>,
    status: Option<u16>,
    error: Option<String>,
    location: Option<String>,
    #[serde(default)]
    drops_cookies: bool,
}

#[test]
fn the_table_of_cases_passes() {
    let table: Table = serde_saphyr::from_str(include_str!("../../routing-cases.yaml")).unwrap();
    let spec = TenantSpec::default();
    for group in &table.groups {
        assert_eq!(group.spec.validate("main"), []);
        let tenants = table.tenants.keys().map(|tenant| (tenant, &spec));
        let services = (table.tenants.iter())
            .flat_map(|(tenant, names)| names.iter().map(move |name| (tenant, name.as_str())));
        let routes = Routes::new(&GatewayPlan::new(&group.spec, tenants, services, None));
        for case in &group.cases {
            let (path, query) = case.target.split_once('?').unwrap_or((&case.target, ""));
            let headers: &HeaderMap = &(case.headers.iter())
                .map(|line| line.split_once(": ").unwrap())
                .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.as_bytes()))
                .map(|(name, value)| (name, HeaderValue::from_bytes(value).unwrap()))
                .collect();
            let host = case.host.as_deref().unwrap_or("gateway.test");
            let head = Head { host, path, query, headers, is_secure: false };
            let decision = routes.decide(&head);
            let (route, refusal) = (decision.as_ref().ok(), decision.as_ref().err());
            let decided = (
                route.map(|route| route.address.as_str()),
                route.and_then(|route| route.robot.as_ref()).map(|robot| robot.as_str()),
                refusal.map(|refusal| refusal.status().as_u16()),
                refusal.map(|refusal| refusal.name()),
            );
            let Case { service, robot, status, error, .. } = case;
            let expected = (service.as_deref(), robot.as_deref(), *status, error.as_deref());
            assert_eq!(decided, expected, "{}: {case:?}", group.name);
            let location = refusal.and_then(|refusal| routes.location(*refusal, &head));
            assert_eq!(location, case.location, "{case:?}");
            assert_eq!(route.is_some_and(|it| !it.keeps_cookies), case.drops_cookies, "{case:?}");
        }
    }
}

#[tokio::test]
async fn refusals_are_json_repeat_nothing_and_cause_no_dial() {
    let rig = Rig::new(json!({}));
    let mut client = rig.client().await;
    for (target, status, error) in [
        ("/", 401, "missing_namespace"),
        ("/?namespace=%22%0D%0Amarker:%20", 400, "malformed_namespace"),
        ("/marker/%2e./x?namespace=a", 400, "malformed_path"),
        ("/?namespace=marker", 404, "unknown_tenant"),
        ("/socket.io/?namespace=a", 400, "missing_robot_id"),
        ("/socket.io/?namespace=a&rid=marker.b", 400, "malformed_robot_id"),
        ("/socket.io/?namespace=a&rid=marker", 404, "unknown_robot"),
    ] {
        let answer = client.get(target, &[]).await;
        answer.assert_refused(status, error);
        assert!(!(answer.head + str::from_utf8(&answer.body).unwrap()).contains("marker"));
    }
    client.ask("CONNECT", "gateway.test:1", &["X-TF-Namespace: a"]).await;
    client.message().await.assert_refused(405, "method_not_allowed");
    for hosts in
        ["", "Host: a\r\nHost: b\r\n", "Host: a/<b>\r\n", "Host: me@a\r\n", "Host: a:b\r\n"]
    {
        let mut client = rig.client().await;
        client.send(format!("GET /?namespace=a HTTP/1.1\r\n{hosts}\r\n")).await;
        client.message().await.assert_refused(400, "malformed_host");
    }
    assert_eq!(rig.dials(), 0);
}

#[tokio::test]
async fn a_link_to_another_tenant_does_not_hand_it_the_login() {
    let rig = Rig::new(json!({}));
    rig.mirror("tfrobot-http.b").await;
    let cookies = ["Cookie: tfNamespace=a", "Cookie: session=hush"];
    assert!(rig.get("/?namespace=b", &cookies).await.mirrored().values("cookie").is_empty());
}

#[tokio::test]
async fn a_cookie_that_is_not_utf_8_does_not_hide_its_neighbour() {
    let rig = Rig::new(json!({}));
    rig.mirror("tfrobot-http.a").await;
    let mut client = rig.client().await;
    client.send(b"GET / HTTP/1.1\r\nHost: h\r\nCookie: n=caf\xe9; tfNamespace=a\r\n\r\n").await;
    assert_eq!(client.message().await.values("backend"), ["tfrobot-http.a"]);
}

#[tokio::test]
async fn a_preflight_is_routed_if_it_can_be_and_otherwise_answered_for_listed_origins() {
    const APP: &str = "Origin: https://app.test";
    let rig = Rig::new(json!({"cors": {"origins": ["https://app.test"]}}));
    rig.mirror("tfrobot-http.a").await;
    let preflight = async |rig: &Rig, target: &str, origin: &str| {
        let mut client = rig.client().await;
        let method = "Access-Control-Request-Method: PUT";
        let names = "Access-Control-Request-Headers: x-tf-namespace,<b>,api_key";
        client.ask("OPTIONS", target, &[origin, method, names]).await;
        client.message().await
    };
    assert!(preflight(&rig, "/?namespace=a", APP).await.mirrored().head.starts_with("OPTIONS"));

    for target in ["/", "/socket.io/?namespace=a"] {
        let answer = preflight(&rig, target, APP).await;
        assert_eq!(answer.status(), 204);
        assert_eq!(answer.values("access-control-allow-origin"), ["https://app.test"]);
        assert_eq!(answer.values("access-control-allow-credentials"), ["true"]);
        assert_eq!(answer.values("access-control-allow-methods"), ["PUT"]);
        assert_eq!(answer.values("access-control-allow-headers"), ["x-tf-namespace, api_key"]);
    }
    let stranger = preflight(&rig, "/", "Origin: https://app.test.other.test").await;
    stranger.assert_refused(401, "missing_namespace");
    assert!(!stranger.head.contains("access-control"));
    let error = rig.get("/?namespace=b", &[APP]).await;
    error.assert_refused(503, "backend_unavailable");
    assert_eq!(error.values("access-control-allow-origin"), ["https://app.test"]);

    let anyone = preflight(&Rig::new(json!({"cors": {"origins": ["*"]}})), "/", APP).await;
    assert_eq!(anyone.values("access-control-allow-origin"), ["*"]);
    assert!(anyone.values("access-control-allow-credentials").is_empty());
}
