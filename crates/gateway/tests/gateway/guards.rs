//! Limits on slow clients and busy tenants, and the access log.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use selvedge_gateway::Options;
use selvedge_model::tenancy::{GatewayPlan, Limits};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::harness::{Rig, plan, soon, until};
use crate::websockets::{ASK, ROBOT, TARGET, upgrade};

const SHORT: Duration = Duration::from_secs(1);
const NEVER: Duration = Duration::from_secs(3600);

fn limiting_a(limits: Limits) -> GatewayPlan {
    let mut plan = plan(json!({}));
    plan.tenants.get_mut("a").unwrap().limits = limits;
    plan
}

#[tokio::test]
async fn a_large_head_passes_and_an_oversized_one_gets_431() {
    let rig = Rig::new(json!({}));
    rig.mirror("tfrobot-http.a").await;
    for (size, status) in [(48 << 10, 200), (256 << 10, 431)] {
        let header = format!("Authorization: {}", "x".repeat(size));
        assert_eq!(rig.get("/?namespace=a", &[&header]).await.status(), status);
    }
}

#[tokio::test]
async fn a_head_that_trickles_in_is_cut_off() {
    let options = Options { head_timeout: SHORT, idle_timeout: NEVER, ..Options::default() };
    let rig = Rig::with(options, &plan(json!({})));
    let (fresh, mut used, mut idle) = (rig.client().await, rig.client().await, rig.client().await);
    used.get("/", &[]).await;
    idle.get("/", &[]).await;
    let trickles = [fresh, used].map(async |mut client| {
        client.send("GET / HTTP/1.1\r\nSlow: ").await;
        until(async || client.0.write_all(b"x").await.is_err()).await;
    });
    futures_util::future::join_all(trickles).await;
    assert_eq!(idle.get("/", &[]).await.status(), 401);
}

#[tokio::test]
async fn idle_connections_are_closed_but_websockets_are_not() {
    let options = Options { head_timeout: SHORT, idle_timeout: SHORT, ..Options::default() };
    let rig = Rig::with(options, &plan(json!({})));
    let mut websocket = rig.client().await;
    let mut server = upgrade(&mut websocket, &rig.backend(ROBOT).await).await;

    let (mut http1, mut http2) = (rig.client().await, rig.client().await);
    http1.get("/", &[]).await;
    http2.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await;
    assert_eq!(http1.rest().await, Ok(vec![]));
    let _ = http2.rest().await;

    websocket.send("still here").await;
    server.expect("still here").await;
}

#[tokio::test]
async fn past_the_limit_a_new_client_is_closed_at_once_if_all_others_are_busy() {
    let options = Options { max_connections: 1, head_timeout: NEVER, ..Options::default() };
    let rig = Rig::with(options, &plan(json!({})));
    let mut first = rig.client().await;
    let server = upgrade(&mut first, &rig.backend(ROBOT).await).await;
    assert_eq!(rig.client().await.rest().await, Ok(vec![]));
    server.reset();
    until(async || rig.gateway.status().connections == 0).await;
    assert_eq!(rig.get("/", &[]).await.status(), 401);
}

#[tokio::test]
async fn a_tenant_over_its_rate_gets_429_and_its_neighbour_does_not() {
    let limits = Limits { requests_per_second: Some(1), burst: Some(3), ..Limits::default() };
    let rig = Rig::with(Options::default(), &limiting_a(limits));
    rig.mirror("tfrobot-http.a").await;
    rig.mirror("tfrobot-http.b").await;
    let mut served = 0;
    let refused = soon(async {
        loop {
            // A change of plan does not refill the allowance.
            rig.gateway.apply(&limiting_a(limits));
            match rig.get("/?namespace=a", &[]).await {
                answer if answer.status() == 200 => served += 1,
                answer => break answer,
            }
        }
    });
    let refused = refused.await;
    assert!(served >= 3);
    refused.assert_refused(429, "rate_limited");
    assert_eq!(refused.values("retry-after"), ["1"]);
    assert_eq!(rig.get("/?namespace=b", &[]).await.status(), 200);
    until(async || rig.get("/?namespace=a", &[]).await.status() == 200).await;
}

#[tokio::test]
async fn the_connection_cap_counts_websockets_and_unfinished_answers() {
    let rig = Rig::new(json!({}));
    let (robot, api) = (rig.backend(ROBOT).await, rig.backend("tfrobot-http.a").await);
    rig.mirror("tfrobot-http.b").await;
    let mut websocket = rig.client().await;
    let server = upgrade(&mut websocket, &robot).await;
    rig.gateway.apply(&limiting_a(Limits { connections: Some(2), ..Limits::default() }));

    let mut download = rig.client().await;
    download.ask("GET", "/?namespace=a", &[]).await;
    let mut slow = api.accept().await;
    slow.head().await;
    slow.send("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n").await;
    download.head().await;
    rig.get(TARGET, &ASK).await.assert_refused(429, "too_many_connections");
    assert_eq!(rig.get("/?namespace=b", &[]).await.status(), 200);

    rig.mirror(ROBOT).await;
    server.reset();
    until(async || rig.get(TARGET, &[]).await.status() == 200).await;
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn the_access_log_holds_no_cookie_or_token_and_escapes_the_path() {
    let log = Log::default();
    let writer = log.clone();
    tracing_subscriber::fmt().with_ansi(false).with_writer(move || writer.clone()).init();
    let rig = Rig::new(json!({}));
    rig.mirror("tfrobot-http.a").await;
    rig.get("/unlogged?namespace=a", &[]).await;

    rig.gateway.apply(&plan(json!({"accessLog": true})));
    let secrets = ["Cookie: tfNamespace=a; t=hush", "Authorization: hush", "access_token: hush"];
    rig.get("/\"\u{202e};jsessionid=hush?token=hush", &secrets).await;
    rig.get("/refused?namespace=hush!", &[]).await;
    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    assert!(!log.contains("hush") && !log.contains("unlogged"), "{log}");
    let served =
        r#"client=127.0.0.1 method="GET" path="/\"\u{202e}" service=tfrobot-http.a status=200"#;
    assert!(log.contains(served), "{log}");
    assert!(log.contains(r#"path="/refused" status=400 error=malformed_namespace"#), "{log}");
}

#[tokio::test]
async fn a_client_that_stops_sending_or_reading_gives_up_its_place() {
    let options = Options { stall_timeout: SHORT, ..Options::default() };
    let rig = Rig::with(options, &plan(json!({})));
    let api = rig.backend("tfrobot-http.a").await;

    let mut sender = rig.client().await;
    sender.ask("PUT", "/?namespace=a", &["Content-Length: 10"]).await;
    let mut server = api.accept().await;
    sender.message().await.assert_refused(408, "body_stalled");
    let _ = server.rest().await;

    let mut reader = rig.client().await;
    reader.ask("GET", "/?namespace=a", &[]).await;
    let mut server = api.accept().await;
    server.head().await;
    server.send("HTTP/1.1 200 OK\r\n\r\n").await;
    soon(async { while server.0.write_all(&[0; 65536]).await.is_ok() {} }).await;
    assert_eq!(reader.rest().await, Err(io::ErrorKind::ConnectionReset));
}

#[tokio::test]
async fn an_upload_that_was_answered_early_still_holds_its_place() {
    let limits = Limits { connections: Some(1), ..Limits::default() };
    let rig = Rig::with(Options::default(), &limiting_a(limits));
    let api = rig.backend("tfrobot-http.a").await;
    let mut client = rig.client().await;
    client.ask("PUT", "/?namespace=a", &["Content-Length: 4"]).await;
    let mut server = api.accept().await;
    server.head().await;
    server.send("HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n").await;
    assert_eq!(client.message().await.status(), 202);
    assert_eq!(rig.get("/?namespace=a", &[]).await.status(), 429);
    client.send("late").await;
    server.expect("late").await;
}
