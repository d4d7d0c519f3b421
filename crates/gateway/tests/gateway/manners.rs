//! Untidy HTTP. `nginx.rs` has more of it, for a machine with nginx.

use std::io::ErrorKind;
use std::time::Duration;

use selvedge_gateway::Options;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use crate::harness::{Backend, Peer, Rig, certificate, plan};
use crate::protocols::{secure, tls_plan};

const API: &str = "tfrobot-http.a";
const TARGET: &str = "/?namespace=a";
const EXPECT: [&str; 2] = ["Content-Length: 4", "Expect: 100-Continue"];
const NEVER: Duration = Duration::from_secs(3600);

async fn ask(rig: &Rig, backend: &Backend, method: &str, headers: &[&str]) -> (Peer, Peer) {
    let mut client = rig.client().await;
    client.ask(method, TARGET, headers).await;
    (client, backend.accept().await)
}

#[tokio::test]
async fn a_backend_that_refuses_a_body_is_heard_before_the_client_is_asked_for_it() {
    let rig = Rig::with(Options { stall_timeout: NEVER, ..Options::default() }, &plan(json!({})));
    let (mut client, mut server) = ask(&rig, &rig.backend(API).await, "PUT", &EXPECT).await;
    assert_eq!(server.head().await.values("expect"), ["100-Continue"]);
    server.send("HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 413 No\r\nContent-Length: 2\r\n\r\nno").await;
    let answer = client.message().await;
    assert_eq!((answer.status(), answer.values("connection")), (413, vec!["close"]));
    assert_eq!(client.rest().await, Ok(vec![]));
    assert_eq!(server.rest().await.unwrap_or_default(), b"");
}

#[tokio::test]
async fn a_body_is_asked_for_if_the_backend_invites_it_or_says_nothing() {
    let rig = Rig::new(json!({}));
    let backend = rig.backend(API).await;
    for invitation in ["HTTP/1.1 100 Continue\r\n\r\n", ""] {
        let (mut client, mut server) = ask(&rig, &backend, "PUT", &EXPECT).await;
        server.head().await;
        server.send(invitation).await;
        assert_eq!(client.head().await.status(), 100);
        client.send("body").await;
        server.expect("body").await;
        server.send("HTTP/1.1 204 Done\r\n\r\n").await;
        assert_eq!(client.head().await.status(), 204);
    }
}

#[tokio::test]
async fn a_backend_that_accepts_without_inviting_still_gets_the_body() {
    let rig = Rig::new(json!({}));
    let (mut client, mut server) = ask(&rig, &rig.backend(API).await, "PUT", &EXPECT).await;
    server.head().await;
    server.send("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n").await;
    assert_eq!(client.head().await.status(), 200);
    client.send("body").await;
    server.expect("body").await;
}

#[tokio::test]
async fn any_upgrade_passes_but_one_that_carries_further_requests() {
    let rig = Rig::new(json!({}));
    let backend = rig.backend(API).await;
    let offer = ["Connection: Upgrade", "Upgrade: h2c, jog/2, TLS/1.2, HTTP/2.0"];
    for granted in ["jog/2", "H2C"] {
        let (mut client, mut server) = ask(&rig, &backend, "GET", &offer).await;
        assert_eq!(server.head().await.values("upgrade"), ["jog/2"]);
        server.send(format!("HTTP/1.1 101 Go\r\nUpgrade: {granted}\r\n\r\nready")).await;
        let answer = client.message().await;
        if granted == "H2C" {
            answer.assert_refused(502, "backend_failed");
        } else {
            assert_eq!((answer.status(), answer.values("upgrade")), (101, vec![granted]));
            client.expect("ready").await;
            client.send("left").await;
            server.expect("left").await;
        }
    }
}

#[tokio::test]
async fn names_keep_their_case_and_sloppy_lines_of_an_answer_are_tidied() {
    let rig = Rig::new(json!({}));
    let headers = ["SOAPAction: move", "x-lower: 1"];
    let (mut client, mut server) = ask(&rig, &rig.backend(API).await, "GET", &headers).await;
    let seen = server.head().await.head;
    assert!(seen.contains("\nSOAPAction: move\r") && seen.contains("\nx-lower: 1\r"), "{seen}");
    let cookies = "Set-Cookie: a=1\r\n".repeat(300);
    let lines = "ETag : x\r\nno colon\r\nFolded: a\r\n b\r\nContent-length: 2";
    server.send(format!("HTTP/1.1 200 OK\n{cookies}{lines}\r\n\r\nok")).await;
    let answer = client.message().await;
    for line in ["\nETag: x\r", "\nFolded: a b\r", "\nContent-length: 2\r"] {
        assert!(answer.head.contains(line), "{}", answer.head);
    }
    assert!(!answer.head.contains("colon"));
    assert_eq!((answer.values("set-cookie").len(), &answer.body[..]), (300, &b"ok"[..]));
}

async fn say_all(
    client: &mut Peer<impl AsyncRead + AsyncWrite + Unpin>,
    backend: &Backend,
) -> Peer {
    client.send(format!("POST {TARGET} HTTP/1.0\r\nContent-Length: 2\r\n\r\nhi")).await;
    client.0.shutdown().await.unwrap();
    let mut server = backend.accept().await;
    assert_eq!(server.message().await.body, b"hi");
    server
}

#[tokio::test]
async fn a_fin_behind_a_request_is_answered() {
    async fn check(mut client: Peer<impl AsyncRead + AsyncWrite + Unpin>, backend: &Backend) {
        say_all(&mut client, backend).await.send("HTTP/1.0 200 OK\r\n\r\nho").await;
        assert_eq!(client.head().await.status(), 200);
        assert_eq!(client.rest().await, Ok(b"ho".into()));
    }
    let credentials = certificate();
    let rig = Rig::with(Options::default(), &tls_plan(&credentials));
    let backend = rig.backend(API).await;
    check(rig.client().await, &backend).await;
    check(Peer::new(secure(&rig, &credentials, "http/1.1").await.unwrap()), &backend).await;
}

#[tokio::test]
async fn after_a_fin_a_silent_backend_holds_no_place_and_its_part_does_not_look_whole() {
    let options = Options { head_timeout: Duration::from_secs(2), ..Options::default() };
    let rig = Rig::with(options, &plan(json!({})));
    let mut client = rig.client().await;
    let mut server = say_all(&mut client, &rig.backend(API).await).await;
    server.send("HTTP/1.0 200 OK\r\n\r\npart").await;
    assert_eq!(client.rest().await, Err(ErrorKind::ConnectionReset));
    assert_eq!(server.rest().await.unwrap_or_default(), b"");
}

#[tokio::test]
async fn a_reset_or_a_late_fin_ends_the_request_at_once() {
    let credentials = certificate();
    let (head_timeout, idle_timeout) = (NEVER, Duration::from_secs(2));
    let options = Options { head_timeout, idle_timeout, ..Options::default() };
    let rig = Rig::with(options, &tls_plan(&credentials));
    let backend = rig.backend(API).await;
    let (hasty, first) = ask(&rig, &backend, "GET", &[]).await;
    hasty.reset();
    let (plain, second) = ask(&rig, &backend, "GET", &[]).await;
    let mut secured = Peer::new(secure(&rig, &credentials, "http/1.1").await.unwrap());
    secured.ask("GET", TARGET, &[]).await;
    let third = backend.accept().await;

    let mut clock = rig.client().await;
    clock.get("/", &[]).await;
    assert_eq!(clock.rest().await, Ok(vec![]));
    drop(plain);
    secured.0.shutdown().await.unwrap();
    for mut server in [first, second, third] {
        let _ = server.rest().await;
    }
}

#[tokio::test]
async fn a_browser_gets_a_page_that_repeats_nothing_of_its_request_and_others_get_json() {
    let rig = Rig::new(json!({}));
    let browser = "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";
    let answer = rig.get("/%3Cecho%3E?namespace=echo", &[browser]).await;
    assert_eq!(answer.status(), 404);
    assert_eq!(answer.values("content-type"), ["text/html; charset=utf-8"]);
    assert_eq!(answer.values("cache-control"), ["no-store"]);
    let page = String::from_utf8(answer.body).unwrap();
    for part in ["<h1>404 Not Found</h1>", "No tenant has this namespace.", "unknown_tenant"] {
        assert!(page.contains(part) && !page.contains("echo"), "{page}");
    }
    for other in
        ["*/*", "application/json, text/html", "text/html;q=0", "text/html, image/gif, */*"]
    {
        let answer = rig.get("/?namespace=echo", &[&format!("Accept: {other}")]).await;
        answer.assert_refused(404, "unknown_tenant");
    }
}
