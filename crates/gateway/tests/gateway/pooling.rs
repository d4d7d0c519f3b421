//! Which connection a request gets, and the one case in which it is sent twice.

use std::time::Duration;

use selvedge_gateway::Options;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::harness::{Backend, Peer, Rig, plan};

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
const NEVER: Duration = Duration::from_secs(3600);
const TARGET: &str = "/?namespace=a";

/// A client whose thread has one idle connection, and the backend's end of that.
struct Warm {
    rig: Rig,
    backend: Backend,
    client: Peer,
}

impl Warm {
    async fn start(options: Options) -> (Self, Peer) {
        let rig = Rig::with(options, &plan(json!({})));
        let (backend, client) = (rig.backend("tfrobot-http.a").await, rig.client().await);
        let mut warm = Self { rig, backend, client };
        let server = warm.on_new_connection("GET").await;
        (warm, server)
    }

    async fn on_new_connection(&mut self, method: &str) -> Peer {
        self.client.ask(method, TARGET, &[]).await;
        let mut server = self.backend.accept().await;
        self.answer(&mut server).await;
        server
    }

    async fn answer(&mut self, server: &mut Peer) {
        server.head().await;
        server.send(OK).await;
        assert_eq!(self.client.message().await.body, b"ok");
    }

    /// Lets the gateway's `head_timeout` pass.
    async fn pause(&self) {
        assert_eq!(self.rig.client().await.rest().await, Ok(vec![]));
    }
}

#[tokio::test]
async fn an_idempotent_request_is_sent_once_more_if_a_reused_connection_dies() {
    for (method, resets) in [("GET", false), ("GET", true), ("DELETE", false), ("PUT", true)] {
        let (mut warm, mut first) = Warm::start(Options::default()).await;
        warm.client.ask(method, TARGET, &["SOAPAction: move"]).await;
        let lost = first.head().await;
        if resets {
            first.reset()
        } else {
            drop(first)
        }
        let mut second = warm.backend.accept().await;
        assert_eq!(second.head().await.head, lost.head);
        second.send(OK).await;
        assert_eq!(warm.client.message().await.body, b"ok");

        // The new connection is the last chance.
        warm.client.ask(method, TARGET, &[]).await;
        second.head().await;
        drop(second);
        warm.backend.accept().await.head().await;
        warm.client.message().await.assert_refused(502, "backend_failed");
        assert_eq!(warm.rig.dials(), 3);
    }
}

#[tokio::test]
async fn nothing_else_is_ever_sent_again() {
    for (method, header, body, begun) in [
        ("POST", "Content-Length: 0", "", ""),
        ("PATCH", "No: body", "", ""),
        ("PUT", "Content-Length: 1", "x", ""),
        ("GET", "Transfer-Encoding: chunked", "0\r\n\r\n", ""),
        ("GET", "No: body", "", "H"),
        ("GET", "No: body", "", "HTTP/1.1 103 Early Hints\r\n\r\n"),
    ] {
        let (mut warm, mut server) = Warm::start(Options::default()).await;
        warm.client.ask(method, TARGET, &[header]).await;
        warm.client.send(body).await;
        // A slow machine may make the idle connection too old for this request.
        tokio::select! {
            _ = server.message() => {}
            fresh = warm.backend.accept() => {
                server = fresh;
                server.message().await;
            }
        }
        let dials = warm.rig.dials();
        server.send(begun).await;
        drop(server);
        warm.client.message().await.assert_refused(502, "backend_failed");
        assert_eq!(warm.rig.dials(), dials, "{method} {header} {begun}");
    }
}

#[tokio::test]
async fn a_repeat_that_finds_no_backend_does_not_claim_that_nothing_was_sent() {
    let (Warm { rig: _rig, backend, mut client }, mut server) =
        Warm::start(Options::default()).await;
    client.ask("DELETE", TARGET, &[]).await;
    server.head().await;
    drop((backend, server));
    client.message().await.assert_refused(502, "backend_failed");
}

#[tokio::test]
async fn a_post_takes_an_old_connection_only_of_a_backend_that_has_kept_an_older() {
    let options = Options { head_timeout: Duration::from_secs(2), ..Options::default() };
    let (mut warm, mut old) = Warm::start(options).await;
    warm.pause().await;
    warm.client.ask("GET", TARGET, &[]).await;
    warm.answer(&mut old).await;

    for _ in 0..3 {
        warm.pause().await;
    }
    let mut young = warm.on_new_connection("POST").await;
    warm.pause().await;
    warm.client.ask("POST", TARGET, &[]).await;
    warm.answer(&mut young).await;
    assert_eq!(warm.rig.dials(), 2);
}

#[tokio::test]
async fn a_post_does_not_race_a_backend_that_closes_early() {
    let options = Options { head_timeout: Duration::from_millis(700), ..Options::default() };
    let (mut warm, mut first) = Warm::start(options).await;
    first.0.shutdown().await.unwrap();
    assert_eq!(first.rest().await, Ok(vec![]));
    let _second = warm.on_new_connection("GET").await;
    warm.pause().await;
    warm.on_new_connection("POST").await;
}

#[tokio::test]
async fn a_device_that_serves_one_connection_is_not_held_by_an_idle_one() {
    let options = Options { backend_idle_timeout: NEVER, ..Options::default() };
    let (warm, mut held) = Warm::start(options).await;
    // Clients take turns on the two threads, and each has a pool of its own.
    let mut other = warm.rig.client().await;
    other.ask("GET", TARGET, &[]).await;
    assert_eq!(held.rest().await, Ok(vec![]));
    let mut server = warm.backend.accept().await;
    server.head().await;
    server.send(OK).await;
    assert_eq!(other.message().await.body, b"ok");
}

#[tokio::test]
async fn a_change_of_the_service_retires_its_connections_and_no_other_change_does() {
    let (mut warm, mut server) = Warm::start(Options::default()).await;
    let mut plan = plan(json!({"accessLog": true}));
    warm.rig.gateway.apply(&plan);
    warm.client.ask("GET", TARGET, &[]).await;
    warm.answer(&mut server).await;

    let backends = &mut plan.tenants.get_mut("a").unwrap().backends;
    backends.entry("tfrobot-http".into()).or_default().changes = 1;
    warm.rig.gateway.apply(&plan);
    warm.on_new_connection("GET").await;
    assert_eq!(server.rest().await, Ok(vec![]));
}

#[tokio::test]
async fn a_connection_that_names_its_client_serves_no_other_and_ends_with_it() {
    let mut plan = plan(json!({"trustedProxies": 1}));
    let backends = &mut plan.tenants.get_mut("a").unwrap().backends;
    backends.entry("tfrobot-http".into()).or_default().proxy_protocol = true;
    let rig = Rig::with(Options { backend_idle_timeout: NEVER, ..Options::default() }, &plan);
    let backend = rig.backend("tfrobot-http.a").await;
    let mut all = Vec::new();
    // The third shares the first's thread.
    for number in 1..=3 {
        let (told, far) =
            (format!("X-Forwarded-For: 192.0.2.{number}"), format!("192.0.2.{number}:0"));
        let (mut client, mut servers) = (rig.client().await, Vec::new());
        let (own, gateway) = (client.0.get_ref().local_addr(), client.0.get_ref().peer_addr());
        let (own, gateway) = (own.unwrap().to_string(), gateway.unwrap());
        for (header, source) in [("No: proxy", &*own), (&told, &far)] {
            client.ask("GET", TARGET, &[header]).await;
            let mut server = backend.accept().await;
            server.expect(format!("{source} {gateway}\n")).await;
            for is_last in [false, true] {
                server.head().await;
                server.send(OK).await;
                client.message().await;
                if !is_last {
                    client.ask("GET", TARGET, &[header]).await;
                }
            }
            servers.push(server);
        }
        all.push((client, servers));
    }
    let (client, servers) = all.remove(0);
    drop(client);
    for mut server in servers {
        assert_eq!(server.rest().await, Ok(vec![]));
    }
}

#[tokio::test]
async fn idle_connections_are_brief_for_a_backend_that_turned_one_away_or_a_tenant_short_of_streams()
 {
    let options = Options { backend_idle_timeout: NEVER, ..Options::default() };
    let (mut warm, mut held) = Warm::start(options).await;
    let mut other = warm.rig.client().await;
    other.ask("GET", TARGET, &[]).await;
    warm.backend.accept().await.reset();
    assert!(other.message().await.status() >= 502);
    assert_eq!(held.rest().await, Ok(vec![]));

    let mut plan = plan(json!({}));
    plan.tenants.get_mut("a").unwrap().limits.streams = Some(10);
    warm.rig.gateway.apply(&plan);
    assert_eq!(warm.on_new_connection("GET").await.rest().await, Ok(vec![]));
}
