use std::io::ErrorKind;

use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use crate::harness::{Backend, Peer, Rig, pattern};

pub const TARGET: &str = "/socket.io/?namespace=a&rid=r1";
pub const ROBOT: &str = "tf-robot-r1.a";
pub const ASK: [&str; 2] = ["Connection: keep-alive, Upgrade", "Upgrade: WebSocket"];

/// Upgrades `client`, and returns the backend's end.
pub async fn upgrade(
    client: &mut Peer<impl AsyncRead + AsyncWrite + Unpin>,
    backend: &Backend,
) -> Peer {
    client.ask("GET", TARGET, &ASK).await;
    let mut server = backend.accept().await;
    let seen = server.head().await;
    assert_eq!(
        (seen.values("connection"), seen.values("upgrade")),
        (vec!["Upgrade"], vec!["WebSocket"])
    );
    server.send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhello").await;
    let answer = client.head().await;
    assert_eq!((answer.status(), answer.values("upgrade")), (101, vec!["websocket"]));
    client.expect("hello").await;
    server
}

#[tokio::test]
async fn bytes_pass_both_ways_and_each_direction_ends_by_itself() {
    let rig = Rig::new(json!({}));
    let mut client = rig.client().await;
    let mut server = upgrade(&mut client, &rig.backend(ROBOT).await).await;
    let bytes = pattern(16 << 20);
    tokio::join!(client.send(&bytes), server.expect(&bytes));
    client.0.shutdown().await.unwrap();
    assert_eq!(server.rest().await, Ok(vec![]));
    tokio::join!(server.send(&bytes), client.expect(&bytes));
    drop(server);
    assert_eq!(client.rest().await, Ok(vec![]));
}

#[tokio::test]
async fn a_backends_reset_reaches_the_client_as_a_reset() {
    let rig = Rig::new(json!({}));
    let mut client = rig.client().await;
    upgrade(&mut client, &rig.backend(ROBOT).await).await.reset();
    assert_eq!(client.rest().await, Err(ErrorKind::ConnectionReset));
}

#[tokio::test]
async fn bytes_sent_behind_the_request_wait_for_the_upgrade() {
    let rig = Rig::new(json!({}));
    let backend = rig.backend(ROBOT).await;
    let mut client = rig.client().await;
    client
        .send(format!("GET {TARGET} HTTP/1.1\r\nHost: h\r\n{}\r\n\r\nearly", ASK.join("\r\n")))
        .await;
    let mut server = backend.accept().await;
    server.head().await;
    server.send("HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n").await;
    server.expect("early").await;
}

#[tokio::test]
async fn after_a_refused_upgrade_requests_are_still_routed() {
    let rig = Rig::new(json!({}));
    rig.mirror(ROBOT).await;
    let mut client = rig.client().await;
    assert_eq!(client.get(TARGET, &ASK).await.status(), 200);
    client.get("/", &[]).await.assert_refused(401, "missing_namespace");
}
