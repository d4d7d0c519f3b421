use serde_json::json;

use crate::harness::{Rig, plan};

#[tokio::test]
async fn the_gateways_headers_cannot_be_forged_in_any_spelling_and_others_pass() {
    let rig = Rig::new(json!({}));
    rig.mirror("tfrobot-http.a").await;
    let headers = [
        "api_key: k",
        "X-Twice: 1",
        "X-Twice: 2",
        "Cookie: tfNamespace=a; tfUserToken=t",
        "X-TF-RobotType: tfrobot",
        "X-TF-RobotType: forged",
        "X-TF-Namespace: forged",
        "X_TF_Namespace: forged",
        "X-TF-RobotId: forged!",
        "X-TF_RobotId: forged",
        "X_Real_IP: forged",
        "X.Real.IP: forged",
        "X-Real-IP: forged",
        "X-Forwarded-For: forged",
        "X-Forwarded-Host: forged",
        "X-Forwarded-Proto: https",
        "Forwarded: for=forged",
        "Connection: x-real-ip, x-tf-namespace, host, x-hop",
        "X-Hop: forged",
    ];
    let seen = rig.get("/a/.../%2F//b?x=%20+&x", &headers).await.mirrored();
    assert!(seen.head.starts_with("GET /a/.../%2F//b?x=%20+&x HTTP/1.1\r\n"));
    assert!(!seen.head.contains("forged") && seen.values("connection").is_empty(), "{}", seen.head);
    assert_eq!(seen.values("x-twice"), ["1", "2"]);
    for (name, value) in [
        ("api_key", "k"),
        ("cookie", "tfNamespace=a; tfUserToken=t"),
        ("host", "gateway.test"),
        ("x-tf-robottype", "tfrobot"),
        ("x-tf-namespace", "a"),
        ("x-real-ip", "127.0.0.1"),
        ("x-forwarded-for", "127.0.0.1"),
        ("x-forwarded-host", "gateway.test"),
        ("x-forwarded-proto", "http"),
    ] {
        assert_eq!(seen.values(name), [value], "{name}");
    }
}

#[tokio::test]
async fn the_gateways_headers_cannot_come_as_trailers() {
    let rig = Rig::new(json!({}));
    let backend = rig.backend("tfrobot-http.a").await;
    for announced in ["Trailer: sum, X-Real-IP", "Trailer: sum", "No: trailer"] {
        let mut client = rig.client().await;
        client.ask("POST", "/?namespace=a", &["Transfer-Encoding: chunked", announced]).await;
        client.send("1\r\nx\r\n0\r\nX-Real-IP: forged\r\n\r\n").await;
        let mut server = backend.accept().await;
        server.head().await;
        server.expect("1\r\nx\r\n0\r\n\r\n").await;
    }
}

#[tokio::test]
async fn only_what_trusted_proxies_appended_is_believed() {
    let rig = Rig::new(json!({}));
    rig.mirror("tfrobot-http.a").await;
    for (trusted, lines, believed) in [
        (0, &["192.0.2.1"][..], ""),
        (1, &[], ""),
        (1, &["192.0.2.66, 192.0.2.1"], "192.0.2.1, "),
        (1, &["192.0.2.66", "[2001:db8::1]:4711"], "2001:db8::1, "),
        (1, &["192.0.2.66, unknown"], ""),
        (2, &["192.0.2.66,192.0.2.1", "192.0.2.2"], "192.0.2.1, 192.0.2.2, "),
        (2, &["192.0.2.66"], ""),
    ] {
        rig.gateway.apply(&plan(json!({"trustedProxies": trusted})));
        let lines: Vec<_> = lines.iter().map(|line| format!("X-Forwarded-For: {line}")).collect();
        let mut headers: Vec<_> = lines.iter().map(String::as_str).collect();
        headers
            .extend(["X-Forwarded-Proto: https", "Connection: x-forwarded-for, x-forwarded-proto"]);
        let seen = rig.get("/?namespace=a", &headers).await.mirrored();
        let chain = format!("{believed}127.0.0.1");
        assert_eq!(seen.values("x-forwarded-for"), [&chain]);
        assert_eq!(seen.values("x-real-ip"), [chain.split(',').next().unwrap()]);
        assert_eq!(seen.values("x-forwarded-proto"), [if trusted > 0 { "https" } else { "http" }]);
    }
}

#[tokio::test]
async fn renamed_headers_are_the_ones_that_the_backend_gets() {
    let mut plan = plan(json!({}));
    plan.routing.header_names.namespace = Some("X-Org".into());
    let rig = Rig::with(Default::default(), &plan);
    rig.mirror("tfrobot-http.a").await;
    let seen = rig.get("/?namespace=a&rid=r9", &["X_Org: b", "X-TF-Namespace: b"]).await.mirrored();
    assert_eq!((seen.values("x-org"), seen.values("x-tf-robotid")), (vec!["a"], vec!["r9"]));
    assert!(!seen.head.contains(": b\r\n"), "{}", seen.head);
}

#[tokio::test]
async fn an_absolute_target_decides_the_host() {
    let rig = Rig::new(json!({"hosts": ["{tenant}.test"]}));
    rig.mirror("tfrobot-http.b").await;
    let seen = rig.get("http://b.test:81?q", &[]).await.mirrored();
    assert!(seen.head.starts_with("GET /?q HTTP/1.1\r\n"), "{}", seen.head);
    assert_eq!(seen.values("host"), ["b.test:81"]);
}

#[tokio::test]
async fn an_answer_keeps_its_status_line_and_headers_but_not_its_connections() {
    let rig = Rig::new(json!({}));
    let backend = rig.backend("tfrobot-http.a").await;
    let mut client = rig.client().await;
    client.ask("HEAD", "/?namespace=a", &[]).await;
    let mut server = backend.accept().await;
    server.head().await;
    server
        .send(
            "HTTP/1.0 299 Fine\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nContent-Length: 77\r\n\
             Connection: close, x-hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\n\r\n",
        )
        .await;
    let answer = client.head().await;
    assert!(answer.head.starts_with("HTTP/1.1 299 Fine\r\n"));
    assert_eq!(answer.values("set-cookie"), ["a=1", "b=2"]);
    assert_eq!(answer.values("content-length"), ["77"]);
    assert!(
        ["connection", "x-hop", "keep-alive"].iter().all(|name| answer.values(name).is_empty())
    );
    client.get("/", &[]).await.assert_refused(401, "missing_namespace");
}
