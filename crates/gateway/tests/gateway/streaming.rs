use std::time::Duration;

use selvedge_gateway::Options;
use serde_json::json;

use crate::harness::{Rig, pattern, plan};

#[tokio::test]
async fn large_bodies_arrive_intact_in_both_directions() {
    let rig = Rig::new(json!({}));
    rig.mirror("tfrobot-http.a").await;
    let body = pattern(32 << 20);
    let mut client = rig.client().await;
    let length = format!("Content-Length: {}", body.len());
    client.ask("PUT", "/?namespace=a", &[&length, "Expect: 100-continue"]).await;
    assert_eq!(client.head().await.status(), 100);
    client.send(&body).await;
    assert!(client.message().await.mirrored().body == body);
}

#[tokio::test]
async fn pieces_and_trailers_pass_as_they_come_and_no_time_limit_cuts_them() {
    let limit = Duration::from_secs(1);
    let options = Options { head_timeout: limit, idle_timeout: limit, ..Options::default() };
    let rig = Rig::with(options, &plan(json!({})));
    let backend = rig.backend("tfrobot-http.a").await;
    let mut client = rig.client().await;
    let framing = ["Transfer-Encoding: chunked", "Trailer: sum", "TE: trailers"];
    client.ask("GET", "/?namespace=a", &framing).await;
    let mut server = backend.accept().await;
    server.head().await;
    server.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: sum\r\n\r\n").await;
    client.head().await;
    for piece in ["3\r\none\r\n", "0\r\nSum: 1\r\n\r\n"] {
        // A connection that was opened later has outlived the limits, so this one has too.
        assert_eq!(rig.client().await.rest().await, Ok(vec![]));
        client.send(piece).await;
        server.expect(piece).await;
        server.send(piece).await;
        client.expect(piece).await;
    }
}

#[tokio::test]
async fn a_backend_can_refuse_an_upload_before_it_ends() {
    let rig = Rig::new(json!({}));
    let backend = rig.backend("tfrobot-http.a").await;
    let mut client = rig.client().await;
    client.ask("PUT", "/?namespace=a", &["Content-Length: 999999999"]).await;
    client.send(pattern(4096)).await;
    let mut server = backend.accept().await;
    server.head().await;
    server.send("HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 2\r\n\r\nno").await;
    let answer = client.message().await;
    assert_eq!((answer.status(), &answer.body[..]), (413, &b"no"[..]));
}

#[tokio::test]
async fn a_broken_upload_never_looks_whole_to_the_backend() {
    let rig = Rig::new(json!({}));
    let backend = rig.backend("tfrobot-http.a").await;
    let mut client = rig.client().await;
    client.ask("POST", "/?namespace=a", &["Transfer-Encoding: chunked"]).await;
    client.send("3\r\none\r\n").await;
    let mut server = backend.accept().await;
    server.head().await;
    server.expect("3\r\none\r\n").await;
    client.send("not a chunk\r\n").await;
    assert_eq!(server.rest().await.unwrap_or_default(), b"");
    client.message().await.assert_refused(400, "malformed_body");
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order() {
    let rig = Rig::new(json!({}));
    rig.mirror("tfrobot-http.a").await;
    rig.mirror("tfrobot-http.b").await;
    let mut client = rig.client().await;
    let request = |tenant| format!("GET /?namespace={tenant} HTTP/1.1\r\nHost: h\r\n\r\n");
    client.send(["a", "b", "a"].map(request).concat()).await;
    for tenant in ["a", "b", "a"] {
        assert_eq!(client.message().await.values("backend"), [format!("tfrobot-http.{tenant}")]);
    }
}
