//! Several controllers on one PostgreSQL database.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;

use selvedge_controller::Controller;
use selvedge_model::node_plan::NodePlan;
use selvedge_testkit::postgres::{sql, wait_for_value};
use selvedge_testkit::{PgBouncer, Postgres, Relay};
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
        self.pair_at(&self.server.url()).await
    }

    async fn pair_at(&self, url: &str) -> (Api, Api) {
        let (one, two) = tokio::join!(self.replica(url), self.replica(url));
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

/// Only `NOTIFY` carries what a node reports from one replica to another.
async fn expect_to_hear_each_other(one: &Api, two: &Api, node: &str) {
    let joined = one.join(node).await;
    for (told, asked) in [(one, two), (two, one)] {
        let report = json!({"error": told.config.url});
        joined.call(told, "PUT", "/live", report.clone()).await.is(204);
        let path = format!("/iofog/{node}");
        eventually(async || asked.get(&path).await["live"]["error"] == report["error"]).await;
    }
}

/// The controllers and the writers go on meanwhile.
async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> selvedge_testkit::Result<T> + Send + 'static,
) -> T {
    tokio::task::spawn_blocking(work).await.unwrap().unwrap()
}

#[tokio::test]
#[ignore = "needs root and postgresql"]
async fn a_switchover_and_a_failover_under_writes_lose_nothing_that_was_acknowledged() {
    const MOST_WRITES_EACH: usize = 4000;
    let database = Database::start();
    let second = database.server.start_standby().unwrap();
    let first_host = database.server.address().to_string();
    let url =
        database.server.url().replace(&first_host, &format!("{first_host},{}", second.address()));
    let (one, two) = database.pair_at(&url).await;
    let (mut first, epoch) = (database.server, one.plan("a").await.version.epoch);

    let (answers, is_over) = (RefCell::new(Vec::new()), Cell::new(false));
    let write = async |writer: usize, api: &Api| {
        for number in (0..MOST_WRITES_EACH).take_while(|_| !is_over.get()) {
            let name = format!("s{writer}-{number}");
            let secret = json!({"name": name, "type": "Opaque", "data": {}});
            let reply = api.call("POST", "/secrets", secret).await;
            assert!([201, 503].contains(&reply.status), "{reply:?}");
            if reply.status == 503 {
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
            answers.borrow_mut().push((writer, name, reply));
        }
    };
    let expect_writes = async || {
        let seen = answers.borrow().len();
        let made = |by| {
            answers.borrow()[seen..].iter().filter(|it| it.0 == by && it.2.status == 201).count()
        };
        eventually(async || made(0) >= 3 && made(1) >= 3).await;
    };
    let switch = async {
        expect_writes().await;
        // The old primary is back as a standby before there is a new one, and is first in the URL.
        let (first, second) = aside(move || {
            first.stop()?;
            first.start_following(&second)?;
            Ok((first, second))
        })
        .await;
        for api in [&one, &two] {
            api.ask("GET", "/status").await.is(503);
        }
        let second = aside(move || {
            second.promote()?;
            second.replicate_synchronously().map(|()| second)
        })
        .await;
        expect_writes().await;

        let first = aside(move || {
            second.crash()?;
            first.promote().map(|()| first)
        })
        .await;
        expect_writes().await;
        is_over.set(true);
        first
    };
    let (primary, (), ()) = tokio::join!(switch, write(0, &one), write(1, &two));

    let stored = sql(&primary.url(), "SELECT name FROM records WHERE kind = 'secret'").unwrap();
    for (_, name, reply) in answers.into_inner() {
        if !reply.body.to_string().contains("cannot tell whether") {
            assert_eq!(
                stored.lines().any(|it| it == name),
                reply.status == 201,
                "{name}: {reply:?}"
            );
        }
    }
    assert_eq!(two.plan("a").await.version.epoch, epoch);
    expect_to_hear_each_other(&one, &two, "a").await;
}

#[tokio::test]
#[ignore = "needs root and postgresql"]
async fn replicas_leave_a_demoted_primary_that_keeps_their_connections() {
    let database = Database::start();
    let (old, new) = (&database.server, database.server.start_standby().unwrap());
    // One address for whichever is the primary, as a DNS name or a virtual IP is.
    let relay = Relay::start(old.address().ip(), old.address()).unwrap();
    let (one, two) = database.pair_at(&old.url_through(relay.address())).await;
    let node = one.join("a").await;

    // So far, this is also what a provider does when the disk is full.
    old.set("default_transaction_read_only", "on").unwrap();
    one.apply(WEB).await.refuses(503, &["not stored", "read-only"]);
    two.ask("GET", "/status").await.is(200);
    node.call(&one, "PUT", "/live", json!({"error": "heard"})).await.is(204);
    eventually(async || two.get("/iofog/a").await["live"]["error"] == "heard").await;

    let written = sql(&old.url(), "SELECT pg_current_wal_flush_lsn()").unwrap();
    wait_for_value(&new.url(), &format!("SELECT pg_last_wal_receive_lsn() >= '{written}'"), "t")
        .unwrap();
    new.promote().unwrap();
    relay.retarget(new.address());

    one.apply(WEB).await.is(200);
    two.ask("DELETE", "/services/web").await.is(204);
    expect_to_hear_each_other(&one, &two, "b").await;
}

#[tokio::test]
#[ignore = "needs root, postgresql and pgbouncer"]
async fn replicas_work_through_a_stock_pgbouncer() {
    let database = Database::start();
    let pooler = PgBouncer::start(&database.server, "").unwrap();
    let (one, two) = database.pair_at(&database.server.url_through(pooler.address())).await;
    expect_to_hear_each_other(&one, &two, "a").await;
}
