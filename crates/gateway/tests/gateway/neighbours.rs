//! Whatever tenant `a`'s clients do, tenant `b` sees no error.

use std::time::Duration;

use http::Request;
use http_body_util::BodyExt;
use hyper::client::conn::http2::Builder;
use hyper_util::rt::{TokioExecutor, TokioIo};
use selvedge_gateway::Options;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::harness::{Rig, plan, soon, until};
use crate::protocols::{Body, http2};
use crate::websockets::{ASK, ROBOT, TARGET, upgrade};

const SHORT: Duration = Duration::from_secs(1);
const NEVER: Duration = Duration::from_secs(3600);
const QUIET: &str = "/?namespace=b";

async fn start(options: Options) -> Rig {
    let options = Options { head_timeout: NEVER, idle_timeout: NEVER, ..options };
    let rig = Rig::with(options, &plan(json!({})));
    rig.mirror("tfrobot-http.b").await;
    rig
}

fn get(tenant: &str) -> Request<Body> {
    Request::get(format!("http://gateway.test/?namespace={tenant}")).body(Body::default()).unwrap()
}

#[tokio::test]
async fn a_paused_http2_download_is_reset_and_the_rest_of_its_connection_carries_on() {
    let rig = start(Options { stall_timeout: 3 * SHORT, ..Options::default() }).await;
    let api = rig.backend("tfrobot-http.a").await;
    let mut builder = Builder::new(TokioExecutor::new());
    builder.initial_stream_window_size(20_000).initial_connection_window_size(1 << 20);
    let handshake = builder.handshake(TokioIo::new(rig.socket(0).await));
    let (mut sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let mut begin = async || {
        let asked = sender.send_request(get("a"));
        let mut server = api.accept().await;
        server.head().await;
        server.send("HTTP/1.1 200 OK\r\n\r\nfirst").await;
        (soon(asked).await.unwrap(), server)
    };
    // The first is silent for longer than the second stalls, but it is the backend that is slow.
    let (slow, mut slow_server) = begin().await;
    let (paused, mut server) = begin().await;
    soon(async { while server.0.write_all(&[0; 65536]).await.is_ok() {} }).await;
    assert!(soon(paused.collect()).await.is_err());

    slow_server.send(" last").await;
    drop(slow_server);
    assert_eq!(soon(slow.collect()).await.unwrap().to_bytes(), "first last");
    assert_eq!(soon(sender.send_request(get("b"))).await.unwrap().status(), 200);
}

#[tokio::test]
async fn the_unread_end_of_an_http2_answer_is_not_kept() {
    let rig = start(Options { stall_timeout: SHORT, ..Options::default() }).await;
    let mut builder = Builder::new(TokioExecutor::new());
    builder.initial_stream_window_size(1);
    let handshake = builder.handshake(TokioIo::new(rig.socket(0).await));
    let (mut sender, connection) = handshake.await.unwrap();
    let connection = tokio::spawn(connection);
    // The gateway's own answer is one piece, so hyper is done with it at once.
    let _unread = soon(sender.send_request(get("nobody"))).await.unwrap();
    let _ = soon(connection).await;
    until(async || rig.gateway.status().connections == 0).await;
    assert_eq!(rig.get(QUIET, &[]).await.status(), 200);
}

#[tokio::test]
async fn a_tenant_without_limits_cannot_take_its_neighbours_share() {
    let rig = start(Options { max_connections: 8, ..Options::default() }).await;
    let api = rig.backend("tfrobot-http.a").await;
    let mut sender = http2(rig.socket(0).await).await;
    let mut held = Vec::new();
    for _ in 0..6 {
        held.push((sender.send_request(get("a")), api.accept().await));
    }
    assert_eq!(soon(sender.send_request(get("a"))).await.unwrap().status(), 429);
    rig.get(TARGET, &ASK).await.assert_refused(429, "too_many_connections");
    assert_eq!(rig.get(QUIET, &[]).await.status(), 200);

    rig.mirror("tfrobot-http.a").await;
    held.clear();
    until(async || rig.get("/?namespace=a", &[]).await.status() == 200).await;
}

#[tokio::test]
async fn idle_clients_make_way_and_busy_ones_stay() {
    let rig = start(Options { max_connections: 8, ..Options::default() }).await;
    let mut websocket = rig.client().await;
    let mut server = upgrade(&mut websocket, &rig.backend(ROBOT).await).await;
    let mut oldest = rig.client().await;
    oldest.get("/", &[]).await;

    let mut idle = Vec::new();
    for sent in ["", "GET / HT", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"].repeat(10) {
        let mut client = rig.client().await;
        client.send(sent).await;
        let mut quiet = rig.client().await;
        assert_eq!(quiet.get(QUIET, &[]).await.status(), 200);
        idle.extend([client, quiet]);
    }
    assert_eq!(oldest.rest().await, Ok(vec![]));
    until(async || rig.gateway.status().connections <= 8).await;
    websocket.send("still here").await;
    server.expect("still here").await;
}
