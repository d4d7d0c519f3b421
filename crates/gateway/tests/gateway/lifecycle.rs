//! Changes of plan, ports and draining.

use std::io::ErrorKind;
use std::time::Duration;

use selvedge_gateway::Options;
use serde_json::json;
use tokio::net::TcpListener;

use crate::harness::{Rig, plan, soon, until};
use crate::websockets::{ROBOT, upgrade};

#[tokio::test]
async fn a_taken_port_is_reported_and_bound_once_free_and_moving_drops_nobody() {
    let rig = Rig::new(json!({}));
    let mut websocket = rig.client().await;
    let mut server = upgrade(&mut websocket, &rig.backend(ROBOT).await).await;
    let mut kept_alive = rig.client().await;
    kept_alive.get("/?namespace=b", &[]).await.assert_refused(503, "backend_unavailable");

    let holder = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut moved = plan(json!({}));
    moved.ingress.port = holder.local_addr().unwrap().port();
    moved.tenants.remove("b");
    rig.gateway.apply(&moved);
    let listener = || rig.gateway.status().listeners.remove(0);
    assert!(!listener().bound && listener().error.unwrap().contains("whatever holds the port"));

    drop(holder);
    while !listener().bound {
        soon(rig.gateway.changed()).await;
    }
    assert_eq!((listener().port, listener().error), (moved.ingress.port, None));
    assert_eq!(rig.get("/", &[]).await.status(), 401);
    kept_alive.get("/?namespace=b", &[]).await.assert_refused(404, "unknown_tenant");
    websocket.send("still here").await;
    server.expect("still here").await;
}

#[tokio::test]
async fn draining_closes_the_idle_and_finishes_the_busy() {
    let options = Options { idle_timeout: Duration::from_secs(3600), ..Options::default() };
    let rig = Rig::with(options, &plan(json!({})));
    let backend = rig.backend("tfrobot-http.a").await;
    let (mut idle, mut busy) = (rig.client().await, rig.client().await);
    idle.get("/", &[]).await;
    busy.ask("GET", "/?namespace=a", &[]).await;
    let mut server = backend.accept().await;
    server.head().await;

    let drained = tokio::spawn(rig.gateway.drain(Duration::from_secs(3600)));
    assert_eq!(idle.rest().await, Ok(vec![]));
    server.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok").await;
    assert_eq!(busy.message().await.body, b"ok");
    assert_eq!(busy.rest().await, Ok(vec![]));
    drop((idle, busy));
    soon(drained).await.unwrap();
}

#[tokio::test]
async fn what_outlasts_the_drain_is_reset() {
    let rig = Rig::new(json!({}));
    let mut websocket = rig.client().await;
    let _server = upgrade(&mut websocket, &rig.backend(ROBOT).await).await;
    until(async || rig.gateway.status().connections == 1).await;
    soon(rig.gateway.drain(Duration::from_millis(50))).await;
    assert_eq!(websocket.rest().await, Err(ErrorKind::ConnectionReset));
}
