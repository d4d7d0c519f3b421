//! What nodes may put into the record of connections.

use serde_json::{Value, json};

use crate::grants::fleet;
use crate::harness::{each, has};

pub fn sighting(id: usize, service: &str, user: Option<&str>, at: jiff::Timestamp) -> Value {
    let connection = json!({
        "service": service, "user": user, "from": "192.0.2.7", "node": "forged", "startedAt": at,
        "seenAt": at, "count": 1, "sent": 1, "received": 1, "outcome": "closed", "reason": "a\u{0}b",
    });
    json!({"id": id.to_string(), "series": id.to_string(), "continues": false, "connection": connection})
}

#[tokio::test]
async fn an_edge_speaks_neither_of_people_nor_of_another_tenant_and_a_wrong_clock_is_corrected() {
    let api = fleet().await;
    let (hub, mill, now) =
        (api.join("hub").await, api.join("mill").await, jiff::Timestamp::UNIX_EPOCH);
    let sightings = [
        sighting(1, "ssh.acme", Some("vera"), now),
        sighting(2, "ssh.globex", None, now),
        sighting(3, "db.acme", None, now),
    ];
    let report = json!({"now": now, "sightings": sightings, "dropped": 0});
    mill.call(&api, "POST", "/connections", report).await.is(204);
    let list = api.get("/connections?seconds=600").await;
    assert_eq!(
        (each(&list["connections"], "service"), &list["dropped"]),
        (vec!["db.acme"], &json!(2))
    );
    has(&list["connections"][0], json!({"node": "mill", "reason": "a/b"}));

    for _ in 0..2 {
        let report = json!({"now": now, "sightings": sightings[..1], "dropped": 0});
        hub.call(&api, "POST", "/connections", report).await.is(204);
    }
    assert_eq!(
        each(
            &api.get("/connections?user=VERA&service=ssh&tenant=acme").await["connections"],
            "node"
        ),
        ["hub"]
    );

    let flood: Vec<_> = (10..2010).map(|id| sighting(id, "db.acme", None, now)).collect();
    mill.call(&api, "POST", "/connections", json!({"now": now, "sightings": flood, "dropped": 5}))
        .await
        .is(204);
    has(&api.get("/connections?limit=10").await, json!({"more": true, "dropped": 8}));
    has(&api.get("/connections?tenant=globex").await, json!({"connections": [], "dropped": 0}));
}
