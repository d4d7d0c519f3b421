//! Pooling, and backends that fail.

use std::io::ErrorKind;
use std::time::Duration;

use selvedge_gateway::Options;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::harness::{Rig, plan};

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

#[tokio::test]
async fn a_backend_connection_is_reused_and_never_by_another_tenant() {
    let rig = Rig::new(json!({}));
    let backends = [rig.backend("tfrobot-http.a").await, rig.backend("tfrobot-http.b").await];
    let mut client = rig.client().await;
    let mut servers = Vec::new();
    let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n";
    for (round, answer) in [OK, chunked, "HTTP/1.1 204 No Content\r\n\r\n", OK].iter().enumerate() {
        for (index, tenant) in ["a", "b"].into_iter().enumerate() {
            client.ask("GET", &format!("/?namespace={tenant}"), &[]).await;
            if round == 0 {
                servers.push(backends[index].accept().await);
            }
            assert_eq!(servers[index].head().await.values("x-tf-namespace"), [tenant]);
            servers[index].send(answer).await;
            assert!(client.message().await.status() < 300);
        }
    }
    assert_eq!(rig.dials(), 2);
}

#[tokio::test]
async fn an_idle_backend_connection_is_given_up() {
    let options = Options { backend_idle_timeout: Duration::from_secs(1), ..Options::default() };
    let rig = Rig::with(options, &plan(json!({})));
    let backend = rig.backend("tfrobot-http.a").await;
    let mut client = rig.client().await;
    client.ask("GET", "/?namespace=a", &[]).await;
    let mut server = backend.accept().await;
    server.head().await;
    server.send(OK).await;
    assert_eq!(server.rest().await, Ok(vec![]));
}

#[tokio::test]
async fn a_connection_that_the_backend_closed_while_idle_is_replaced() {
    let rig = Rig::new(json!({}));
    let backend = rig.backend("tfrobot-http.a").await;
    let mut client = rig.client().await;
    for _ in 0..3 {
        client.ask("POST", "/?namespace=a", &["Content-Length: 0"]).await;
        let mut server = backend.accept().await;
        server.head().await;
        server.send(OK).await;
        assert_eq!(client.message().await.body, b"ok");
        server.0.shutdown().await.unwrap();
        assert_eq!(server.rest().await, Ok(vec![]));
    }
}

#[tokio::test]
async fn an_answer_that_is_cut_short_ends_in_a_reset_whatever_its_framing() {
    let rig = Rig::new(json!({}));
    let backend = rig.backend("tfrobot-http.a").await;
    for version in ["1.1", "1.0"] {
        for partial in [
            "Content-Length: 9\r\n\r\npart",
            "Transfer-Encoding: chunked\r\n\r\n4\r\npart\r\n",
            "\r\npart",
        ] {
            let mut client = rig.client().await;
            client.send(format!("GET /?namespace=a HTTP/{version}\r\nHost: h\r\n\r\n")).await;
            let mut server = backend.accept().await;
            server.head().await;
            server.send(format!("HTTP/1.1 200 OK\r\n{partial}")).await;
            assert_eq!(client.head().await.status(), 200);
            server.reset();
            assert_eq!(client.rest().await, Err(ErrorKind::ConnectionReset), "{version} {partial}");
        }
    }
}

#[tokio::test]
async fn an_answer_that_ends_with_its_connection_arrives_whole() {
    let rig = Rig::new(json!({}));
    let backend = rig.backend("tfrobot-http.a").await;
    let mut client = rig.client().await;
    client.send("GET /?namespace=a HTTP/1.0\r\n\r\n").await;
    let mut server = backend.accept().await;
    assert_eq!(server.head().await.values("host"), ["tfrobot-http.a"]);
    server.send("HTTP/1.0 200 OK\r\n\r\nwhole").await;
    drop(server);
    client.head().await;
    assert_eq!(client.rest().await, Ok(b"whole".into()));
}

#[tokio::test]
async fn nonsense_and_an_unasked_upgrade_are_the_backends_failure() {
    let rig = Rig::new(json!({}));
    let backend = rig.backend("tfrobot-http.a").await;
    let mut client = rig.client().await;
    for answer in
        ["HTTP/1.1 2 OK\r\n\r\n", "HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n"]
    {
        client.ask("GET", "/?namespace=a", &["Connection: Upgrade", "Upgrade: h2c"]).await;
        let mut server = backend.accept().await;
        assert!(server.head().await.values("upgrade").is_empty());
        server.send(answer).await;
        client.message().await.assert_refused(502, "backend_failed");
    }
}

#[tokio::test]
async fn a_client_that_leaves_takes_its_backend_connection_with_it() {
    let rig = Rig::new(json!({}));
    let backend = rig.backend("tfrobot-http.a").await;
    for begun in ["", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"] {
        let mut client = rig.client().await;
        client.ask("GET", "/?namespace=a", &[]).await;
        let mut server = backend.accept().await;
        server.head().await;
        server.send(begun).await;
        if !begun.is_empty() {
            client.head().await;
        }
        client.reset();
        assert_eq!(server.rest().await.unwrap_or_default(), b"");
    }
}

#[tokio::test]
async fn a_body_is_chunked_once_and_no_other_coding_passes() {
    let rig = Rig::new(json!({}));
    let backend = rig.backend("tfrobot-http.a").await;
    let body = "2\r\nhi\r\n0\r\n\r\n";
    for (codings, is_sound) in [
        ("chunked\r\nTransfer-Encoding: chunked", true),
        ("Chunked, chunked", true),
        ("gzip, chunked", false),
        ("chunked, identity", false),
    ] {
        let mut client = rig.client().await;
        client.ask("POST", "/?namespace=a", &["Transfer-Encoding: chunked"]).await;
        client.send(body).await;
        let mut server = backend.accept().await;
        assert_eq!(server.message().await.body, b"hi");
        let head = format!("Connection: close\r\nTransfer-Encoding: {codings}");
        server.send(format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n{body}")).await;
        let answer = client.message().await;
        if is_sound {
            assert_eq!(answer.body, b"hi");
        } else {
            answer.assert_refused(502, "backend_failed");
        }
    }
    for codings in ["gzip, chunked", "chunked, chunked", "chunked\r\nTransfer-Encoding: chunked"] {
        let coded = rig.get("/?namespace=a", &[&format!("Transfer-Encoding: {codings}")]).await;
        coded.assert_refused(400, "malformed_body");
    }
}
