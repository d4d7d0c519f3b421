//! Backends that log in a connection, as NTLM and Negotiate do.

use serde_json::json;

use crate::harness::{Peer, Rig};

const TARGET: &str = "/?namespace=a";

/// A connection that has seen both steps of a login answers 200 from then on, and others 401.
async fn start(ingress: serde_json::Value) -> Rig {
    let rig = Rig::new(ingress);
    let backend = rig.backend("tfrobot-http.a").await;
    tokio::spawn(async move {
        loop {
            let mut peer = Peer::new(backend.0.accept().await.unwrap().0);
            tokio::spawn(async move {
                let mut steps = 0;
                while let Ok(request) = peer.try_message().await {
                    steps += request.values("authorization").len();
                    let status = if steps < 2 { "401 No" } else { "200 OK" };
                    peer.send(format!("HTTP/1.1 {status}\r\nContent-Length: 1\r\n\r\nx")).await;
                }
            });
        }
    });
    rig
}

#[tokio::test]
async fn a_logged_in_connection_serves_its_own_client_and_no_other() {
    for scheme in ["NTLM", "negotiate"] {
        let rig = start(json!({})).await;
        let step = format!("Authorization: {scheme} c3RlcA==");
        // Clients take turns on the two threads, so one of these two shares the user's pool.
        let strangers_are_refused = async || {
            for _ in 0..2 {
                assert_eq!(rig.get(TARGET, &[]).await.status(), 401);
            }
        };
        let mut user = rig.client().await;
        for (headers, status) in [(&[&*step][..], 401), (&[&*step], 200), (&[], 200), (&[], 200)] {
            assert_eq!(user.get(TARGET, headers).await.status(), status);
            strangers_are_refused().await;
        }
        drop(user);
        strangers_are_refused().await;
    }
}

#[tokio::test]
async fn clients_that_share_a_balancers_connection_do_not_share_a_login() {
    let rig = start(json!({"trustedProxies": 1})).await;
    let (user, stranger) = ("X-Forwarded-For: 192.0.2.1", "X-Forwarded-For: 192.0.2.2");
    let mut balancer = rig.client().await;
    for status in [401, 200] {
        let answer = balancer.get(TARGET, &[user, "Authorization: NTLM c3RlcA=="]).await;
        assert_eq!(answer.status(), status);
    }
    assert_eq!(balancer.get(TARGET, &[stranger]).await.status(), 401);
    assert_eq!(balancer.get(TARGET, &[user]).await.status(), 200);
}
