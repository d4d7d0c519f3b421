//! Several controllers on one PostgreSQL database.

use std::path::PathBuf;

use selvedge_controller::Controller;
use selvedge_model::node_plan::NodePlan;
use selvedge_testkit::postgres::sql;
use selvedge_testkit::{Postgres, Relay};
use serde_json::json;
use tempfile::TempDir;

use crate::access::{log_in, profile};
use crate::harness::{Api, FLEET, WEB, eventually, send};

struct Database {
    server: Postgres,
    key_file: PathBuf,
    _directory: TempDir,
}

impl Database {
    fn start() -> Self {
        let directory = TempDir::new().unwrap();
        let key_file = directory.path().join("key");
        Self { server: Postgres::start().unwrap(), key_file, _directory: directory }
    }

    async fn replica(&self, url: &str) -> Api {
        Api::start_with(|options| {
            options.database = Some(url.parse().unwrap());
            options.key_file = Some(self.key_file.clone());
        })
        .await
    }

    /// Started together, on the empty database.
    async fn pair(&self) -> (Api, Api) {
        let url = self.server.url();
        let (one, two) = tokio::join!(self.replica(&url), self.replica(&url));
        one.apply(FLEET).await.is(200);
        (one, two)
    }
}

#[tokio::test]
#[ignore = "needs root and postgresql"]
async fn replicas_answer_as_one() {
    let database = Database::start();
    let (one, mut two) = database.pair().await;
    assert!((&one.config.ca, &one.config.token) == (&two.config.ca, &two.config.token));

    let node = two.join("a").await;
    let token = node.sign(&node.claims(0));
    let attempt = |api: &Api| send(api.anonymous("GET", "/agent/config").bearer_auth(&token));
    let (first, second) = tokio::join!(attempt(&one), attempt(&two));
    assert_eq!((first.status.min(second.status), first.status.max(second.status)), (200, 401));

    node.call(&two, "PUT", "/live", json!({"error": "told to two"})).await.is(204);
    let poll = node.poll(&two, one.plan("a").await.version, 300);
    eventually(async || {
        let live = &one.get("/iofog/a").await["live"];
        live["online"] == true && live["error"] == "told to two"
    })
    .await;
    one.apply(WEB).await.is(200);
    let woken = poll.await.unwrap();
    let urls = format!("{} {}", two.config.url, one.config.url);
    assert_eq!(woken.headers["selvedge-controllers"], urls);
    assert_eq!(serde_json::from_value::<NodePlan>(woken.is(200)).unwrap(), one.plan("a").await);

    for (writer, reader, host) in [(&one, &two, "x.example"), (&two, &one, "y.example")] {
        writer.call("PATCH", "/iofog/hub", json!({"host": host})).await.is(204);
        for agent in ["hub", "a", "b"] {
            assert_eq!(reader.plan(agent).await, writer.plan(agent).await);
        }
    }

    // A replica that starts later learns what the nodes have reported.
    two.restart().await;
    eventually(async || two.get("/iofog/a").await["live"]["error"] == "told to two").await;
    assert_eq!(attempt(&two).await.status, 401);

    let poll = node.held_poll(&two).await;
    one.ask("DELETE", "/iofog/a").await.is(202);
    assert_eq!(poll.await.unwrap().is(401)["code"], "AGENT_FOG_NOT_FOUND");
}

#[tokio::test]
#[ignore = "needs root and postgresql"]
async fn replicas_share_rollovers_revocations_and_failed_logins() {
    let database = Database::start();
    let (one, two) = database.pair().await;
    let (node, old) = (two.join("a").await, one.plan("a").await);
    for name in ["router-site-ca", "controller-api-ca"] {
        let path = format!("/authorities/{name}/roll");
        let (first, second) = tokio::join!(one.ask("POST", &path), two.ask("POST", &path));
        assert_eq!((first.status.min(second.status), first.status.max(second.status)), (200, 409));
    }
    eventually(async || two.plan("a").await.version > old.version).await;
    assert_eq!(one.plan("a").await, two.plan("a").await);
    one.call("POST", "/authorities/router-site-ca/retire", json!({"force": true})).await.is(200);
    assert_eq!(one.plan("a").await, two.plan("a").await);
    let root = |api: &Api| std::fs::read_to_string(api.options.data_dir.join("ca.crt")).ok();
    eventually(async || root(&one) != one.config.ca && root(&one) == root(&two)).await;

    let poll = node.held_poll(&two).await;
    one.ask("POST", "/iofog/a/revoke").await.is(200);
    poll.await.unwrap().refuses(401, &["revoked"]);
    let issued = one.call("POST", "/tokens", json!({"role": "viewer"})).await.is(201);
    profile(&two, &issued["token"]).await.is(200);
    one.ask("DELETE", &format!("/tokens/{}", issued["id"].as_str().unwrap())).await.is(204);
    profile(&two, &issued["token"]).await.is(401);
    assert_eq!(one.get("/audit").await, two.get("/audit").await);

    for _ in 0..5 {
        log_in(&one, "admin", "a guess").await.is(401);
    }
    let password = two.config.password.as_ref().unwrap();
    eventually(async || log_in(&two, "admin", password).await.status == 429).await;
}

#[tokio::test]
#[ignore = "needs root and postgresql"]
async fn a_replica_notices_an_unannounced_write_and_lets_nodes_go_when_it_is_cut_off() {
    let database = Database::start();
    let server = &database.server;
    let relay = Relay::start(server.address().ip(), server.address()).unwrap();
    let api = database.replica(&server.url_through(relay.address())).await;
    api.apply(FLEET).await.is(200);
    let node = api.join("a").await;

    // This one writes as it starts, and notifies nobody, since it never serves.
    let poll = node.held_poll(&api).await;
    let (mut options, directory) = (api.options.clone(), TempDir::new().unwrap());
    (options.data_dir, options.namespace) = (directory.path().into(), "plant".into());
    Controller::start(options).await.unwrap();
    poll.await.unwrap().is(200);

    let poll = node.held_poll(&api).await;
    relay.refuse(true);
    relay.cut();
    poll.await.unwrap().refuses(503, &["cannot read its database"]);
    api.ask("GET", "/status").await.is(503);
    api.ask("GET", "/live").await.is(200);
    relay.refuse(false);
    eventually(async || api.ask("GET", "/status").await.status == 200).await;
}

#[tokio::test]
#[ignore = "needs root and postgresql"]
async fn a_database_that_loses_writes_gets_a_new_epoch() {
    let database = Database::start();
    let (one, two) = database.pair().await;
    let on_each_table = |template: &str| {
        ["revision", "records", "commits", "removals"].map(|t| template.replace('@', t)).concat()
    };
    let url = database.server.url();
    sql(&url, &on_each_table("CREATE TABLE old_@ AS TABLE @;")).unwrap();
    let old = one.plan("a").await;
    one.apply(WEB).await.is(200);
    let lost = two.plan("a").await;
    assert_ne!(lost.router, old.router);

    sql(&url, &on_each_table("DELETE FROM @; INSERT INTO @ TABLE old_@;")).unwrap();
    for api in [&one, &two] {
        eventually(async || api.plan("a").await.version > lost.version).await;
        assert_eq!(api.plan("a").await.router, old.router);
    }
}

#[tokio::test]
#[ignore = "needs root and postgresql"]
async fn when_a_replica_that_plans_differently_stops_every_node_gets_its_plan_again() {
    let database = Database::start();
    let (mut old, mut new) = database.pair().await;
    new.options.namespace = "plant".into();
    new.restart().await;
    // The report reaches `new` only once the two have met.
    let node = old.join("a").await;
    node.call(&old, "PUT", "/live", json!({"error": "met"})).await.is(204);
    eventually(async || new.get("/iofog/a").await["live"]["error"] == "met").await;
    let held = old.plan("a").await;
    assert_ne!(held.router, new.plan("a").await.router);

    old.stop().await;
    node.call(&new, "PUT", "/live", json!({})).await.is(204);
    let plan: NodePlan =
        serde_json::from_value(node.poll(&new, held.version, 300).await.unwrap().is(200)).unwrap();
    assert!(plan.version > held.version);
    assert_eq!(plan.router.unwrap().site_config.unwrap().namespace, "plant");
}
