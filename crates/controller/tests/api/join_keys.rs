//! Join keys, and joins that are repeated.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use selvedge_controller::{Backup, restore};
use selvedge_model::invite::Invite;
use serde_json::{Value, json};

use crate::harness::{Api, Reply, each, eventually, files, has};
use crate::roles::{Person, yaml};

const SSH: &str = "Service ssh-{node} | type: agent, resource: {node}, targetPort: 22";
const TENANTS: &str = "
    TFRTenant acme | extraAllowedNamespaces: [default]
    TFRTenant zedco | extraAllowedNamespaces: []
    Agent zed-mill | host: 192.0.2.9, tenant: zedco
    Service erp, tags: [erp] | type: agent, resource: a, targetPort: 80
    Grant admins | tenant: acme, users: [ada], role: admin
";

fn request(name: &str, lines: &str, more: Value) -> Value {
    let mut request = if lines.is_empty() { json!({}) } else { files(&yaml(lines)) };
    request["name"] = name.into();
    request.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
    request
}

fn key_in(reply: Reply) -> String {
    reply.is(201)["token"].as_str().unwrap().parse::<Invite>().unwrap().key
}

async fn make(api: &Api, name: &str, lines: &str, more: Value) -> String {
    key_in(api.call("POST", "/join-keys", request(name, lines, more)).await)
}

async fn join(api: &Api, key: &str, name: &str) -> Reply {
    api.provision(json!({"key": key, "name": name})).await
}

async fn with_tenants() -> Api {
    let api = Api::with_fleet().await;
    api.apply(&yaml(TENANTS)).await.is(200);
    api
}

#[tokio::test]
async fn each_use_declares_an_edge_and_its_objects_until_the_key_is_used_up() {
    let mut api = Api::with_fleet().await;
    let file = format!("{SSH}\nAgent {{node}}, tags: [arm] | messagingPort: 0");
    let key = make(&api, "robots", &file, json!({"uses": 2, "tags": ["web"]})).await;
    let uuid = join(&api, &key, "r1").await.is(200)["uuid"].take();
    let tags = ["service.iofog.org/tag: web", "arm"];
    let node =
        json!({"uuid": uuid, "host": "r1", "role": "edge", "tags": tags, "messagingPort": 0});
    has(&api.get("/iofog/r1").await, node);
    has(&api.get("/services/ssh-r1").await, json!({"resource": uuid}));
    let said = api.get("/audit?limit=1").await["entries"][0]["objects"].to_string();
    assert!(said.contains("JoinKey/robots used") && said.contains("Agent/r1 joined"), "{said}");

    api.restart().await;
    join(&api, &key, "r2").await.is(200);
    join(&api, &key, "r3").await.refuses(400, &["robots", "used up"]);
    let list = api.get("/join-keys").await;
    has(&list["joinKeys"][0], json!({"state": "used-up", "used": 2, "uses": 2}));
    assert!(!list.to_string().contains("svk_") && !list.to_string().contains("targetPort"));
    api.call("POST", "/join-keys", json!({"name": "robots"})).await.refuses(409, &["exists"]);
}

#[tokio::test]
async fn a_name_takes_nothing_over_and_stays_text() {
    let api = Api::start().await;
    api.call("POST", "/join-keys", json!({"name": "early"})).await.refuses(409, &["no hub"]);
    let fleet = "Agent first | host: gate
        Agent idle | host: 192.0.2.1
        Service ssh-db | type: agent, resource: idle, targetPort: 22";
    api.apply(&yaml(fleet)).await.is(200);
    let (key, before) = (make(&api, "robots", SSH, json!({})).await, api.get("/audit").await);
    let uuid = api.get("/iofog/idle").await["uuid"].take();
    for (name, status, word) in [
        ("idle", 409, "exists"),
        (uuid.as_str().unwrap(), 409, "exists"),
        ("db", 409, "ssh-db"),
        ("gate", 400, "a hub's"),
        ("all", 400, "reserved"),
        ("localhost", 400, "--name"),
        ("default-router", 400, "reserved"),
        ("x, private: false", 400, "DNS label"),
        ("", 400, "DNS label"),
    ] {
        join(&api, &key, name).await.refuses(status, &[word]);
    }
    api.provision(json!({"key": key})).await.refuses(400, &["name", "upgrade"]);
    join(&api, "svk_00", "r1").await.refuses(404, &["unknown or revoked"]);
    assert_eq!(api.get("/audit").await, before);
}

#[tokio::test]
async fn a_key_that_could_not_work_is_refused_when_it_is_made() {
    let api = Api::with_fleet().await;
    let hub = "routerMode: interior, edgeRouterPort: 45671, interRouterPort: 55671";
    let large = format!("Secret s | data: {{k: {}}}", "x".repeat(70_000));
    for (lines, more, word) in [
        (&*SSH.replace("22", "0"), json!({}), "fleet.yaml:4"),
        (&SSH.replace("ssh-{node}", "ssh"), json!({}), "put `{node}`"),
        ("Agent b | host: elsewhere", json!({}), "no node but"),
        ("Certificate c | hosts: c.example", json!({}), "no certificate"),
        (&format!("Agent {{node}} | {hub}"), json!({}), "no hub"),
        (&large, json!({}), "64 KiB"),
        ("", json!({"tenant": "nobody"}), "nobody"),
        ("", json!({"tenant": ""}), "empty"),
        ("", json!({"uses": 0}), "uses"),
        ("", json!({"tags": ["site: north"]}), "selects no Service"),
    ] {
        let reply = api.call("POST", "/join-keys", request("k", lines, more)).await;
        let said = reply.body["message"].to_string();
        assert!(reply.status >= 400 && said.contains(word), "{word}: {said}");
    }
    assert_eq!(api.get("/join-keys").await["joinKeys"], json!([]));
    assert_eq!(each(&api.get("/iofog-list").await["fogs"], "name"), ["a", "b", "hub"]);
}

#[tokio::test]
async fn a_tenants_admin_makes_keys_that_do_only_what_that_admin_may() {
    let api = with_tenants().await;
    let ada = Person::new(&api, "ada", "member").await;
    let own = || json!({"tenant": "acme"});
    let create =
        async |lines: &str, more| ada.call("POST", "/join-keys", request("k", lines, more)).await;
    let opened = format!("{SSH}, expose: [{{agent: default-router, address: 0.0.0.0}}]");
    for (lines, more) in [
        ("", json!({})),
        ("", json!({"tenant": "zedco"})),
        ("", json!({"tenant": "acme", "tags": ["erp"]})),
        (&*opened, own()),
        ("Service x-{node} | type: external, resource: db.example, targetPort: 22", own()),
        (&format!("{SSH}, tenant: zedco"), own()),
        ("Service x-{node} | type: agent, resource: zed-mill, targetPort: 22", own()),
        ("Grant g-{node} | tenant: \"*\", users: [ada], role: admin", own()),
    ] {
        assert!(create(lines, more.clone()).await.status >= 400, "{lines} {more}");
    }
    // The operator may open that port, in the same tenant.
    let operators = make(&api, "opened", &opened, own()).await;
    join(&api, &operators, "r0").await.is(200);
    assert_eq!(api.get("/services/ssh-r0.acme").await["expose"][0]["address"], "0.0.0.0");

    let key = key_in(create(SSH, json!({"tenant": "acme", "tags": ["later"]})).await);
    join(&api, &key, "r1").await.is(200);
    assert_eq!(ada.ask("/services/ssh-r1").await.is(200)["tenant"], "acme");
    make(&api, "k", "", json!({"tenant": "zedco"})).await;
    assert_eq!(each(&ada.ask("/join-keys").await.is(200)["joinKeys"], "tenant"), ["acme"; 2]);
    ada.call("DELETE", "/join-keys/k@zedco", json!({})).await.is(404);

    // The tag now chooses one of the operator's Services, and a promotion does not widen the key.
    let later = "Service later, tags: [later] | type: agent, resource: a, targetPort: 80";
    api.apply(&yaml(later)).await.is(200);
    api.call("PATCH", "/users/ada", json!({"role": "admin"})).await.is(204);
    join(&api, &key, "r2").await.refuses(409, &["outside your tenant"]);
    api.ask("DELETE", "/services/later").await.is(204);
    join(&api, &key, "r2").await.is(200);

    api.call("PATCH", "/users/ada", json!({"role": "member"})).await.is(204);
    api.apply(&yaml("Grant admins | tenant: acme, users: [ada], role: viewer")).await.is(200);
    join(&api, &key, "r3").await.refuses(400, &["lost the role"]);
    ada.ask("/join-keys").await.is(403);
}

#[tokio::test]
async fn a_key_outlasts_a_login_but_not_its_time_its_token_its_user_or_its_tenant() {
    let api = with_tenants().await;
    let otto = Person::new(&api, "otto", "admin").await;
    let ottos = key_in(otto.call("POST", "/join-keys", json!({"name": "ottos"})).await);
    assert!(otto.call("POST", "/user/logout", json!({})).await.status < 300);
    join(&api, &ottos, "r1").await.is(200);
    api.ask("DELETE", "/users/otto").await.is(204);
    Person::new(&api, "otto", "admin").await;
    join(&api, &ottos, "r2").await.is(404);

    let token = json!({"role": "admin", "expiresInSeconds": 600});
    let token = api.call("POST", "/tokens", token).await.is(201);
    let script = Person { api: &api, token: token["token"].as_str().unwrap().into() };
    let made = script.call("POST", "/join-keys", json!({"name": "scripts"})).await;
    assert_eq!(made.body["expiresAt"], token["expiresAt"]);
    api.ask("DELETE", &format!("/tokens/{}", token["id"].as_str().unwrap())).await.is(204);
    join(&api, &key_in(made), "r2").await.is(404);

    let acmes = make(&api, "k", "", json!({"tenant": "acme"})).await;
    api.ask("DELETE", "/tenants/acme?cascade=true").await.is(204);
    api.apply(&yaml(TENANTS)).await.is(200);
    join(&api, &acmes, "r2").await.is(404);

    let brief = make(&api, "brief", "", json!({"expiresInSeconds": 1})).await;
    eventually(async || api.get("/join-keys").await["joinKeys"][0]["state"] == "expired").await;
    join(&api, &brief, "r2").await.refuses(400, &["expired"]);
}

#[tokio::test]
async fn a_restore_brings_back_neither_a_revoked_key_nor_a_spent_use() {
    let mut api = Api::with_fleet().await;
    let revoked = make(&api, "revoked", "", json!({})).await;
    let spent = make(&api, "spent", "", json!({"uses": 1})).await;
    let file = api.ask("POST", "/backup").await.is(200);
    api.ask("DELETE", "/join-keys/revoked").await.is(204);
    join(&api, &spent, "r1").await.is(200);
    api.stop().await;
    let backup = Backup::from_bytes(file.as_str().unwrap().as_bytes()).unwrap();
    restore(&api.options, backup, true).await.unwrap();
    api.restart().await;
    join(&api, &revoked, "r2").await.is(404);
    join(&api, &spent, "r2").await.refuses(400, &["used up"]);
}

#[tokio::test]
async fn only_the_same_request_repeats_a_join_and_only_until_the_node_is_revoked() {
    let api = Api::with_fleet().await;
    let invite = api.invite("a").await["key"].as_str().unwrap().to_owned();
    let join_key = make(&api, "robots", SSH, json!({"uses": 1})).await;
    for (key, name) in [(invite, "a"), (join_key, "r1")] {
        let ask = async |key: &str, machine: &[u8]| {
            let public_key = BASE64_URL_SAFE_NO_PAD.encode(machine);
            api.provision(json!({"key": key, "name": name, "publicKey": public_key})).await
        };
        ask(&key, &[1; 31]).await.refuses(400, &["publicKey"]);
        let (first, second) = tokio::join!(ask(&key, &[1; 32]), ask(&key, &[1; 32]));
        let (first, stored) = (first.is(200), api.get("/audit").await);
        assert_eq!(first["privateKey"], "");
        assert_eq!((&second.is(200), &ask(&key, &[1; 32]).await.is(200)), (&first, &first));
        assert!(
            ask(&key, &[2; 32]).await.status >= 400 && join(&api, &key, name).await.status >= 400
        );
        ask(&format!("{key}0"), &[1; 32]).await.is(404);
        assert_eq!(api.get("/audit").await, stored);

        api.ask("POST", &format!("/iofog/{name}/revoke")).await.is(200);
        assert!(ask(&key, &[1; 32]).await.status >= 400);
    }
}

#[tokio::test]
async fn a_token_names_the_shared_ports_that_an_edges_invite_does() {
    let api = Api::with_fleet().await;
    api.apply(&yaml("Agent hub | host: hub.example, sharedPort: 443")).await.is(200);
    let made = api.call("POST", "/join-keys", json!({"name": "robots"})).await.is(201);
    let [key, invite] = [&made["token"], &api.invite("a").await["invite"]]
        .map(|token| token.as_str().unwrap().parse::<Invite>().unwrap().entrances);
    assert!(key.shared_ports.len() == 1 && key == invite);
}
