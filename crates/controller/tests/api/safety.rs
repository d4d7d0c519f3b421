//! Slips in requests, and what a node or another tenant must not be able to do.

use serde_json::{Value, json};

use crate::harness::{Api, FLEET, WEB, each, files, has, send};
use crate::workloads::orders;

async fn with_tenants() -> Api {
    let api = Api::with_fleet().await;
    for (tenant, node) in [("acme", "a"), ("globex", "b")] {
        api.call("POST", "/tenants", json!({"name": tenant, "spec": {}})).await.is(201);
        api.call("PATCH", &format!("/iofog/{node}"), json!({"tenant": tenant})).await.is(204);
    }
    api
}

#[tokio::test]
async fn a_misspelt_key_in_a_body_or_a_query_changes_nothing() {
    let api = Api::with_fleet().await;
    api.apply(WEB).await.is(200);
    let before = api.get("/audit").await;
    let with = |mut body: Value, key: &str, value: Value| {
        body[key] = value;
        body
    };
    let db = json!({"name": "db", "type": "agent", "resource": "b", "targetPort": 1});
    for (method, path, body, word) in [
        ("POST", "/delete", with(files(WEB), "dry_run", json!(true)), "`dryRun`"),
        ("POST", "/delete?dryRun=true", files(WEB), "dryRun"),
        ("POST", "/delete", with(files(WEB), "dryRun", Value::Null), "dryRun: is empty"),
        ("POST", "/apply", with(files(WEB), "tenant", Value::Null), "tenant: is empty"),
        ("PUT", "/clusters/main", json!({"spec": {"ingress": {"tls": null}}}), "tls: is empty"),
        ("POST", "/tokens", json!({"roles": "viewer"}), "`role`"),
        ("POST", "/tokens", json!({}), "role"),
        ("POST", "/tokens", json!({"role": "viewer", "expiresIn": 3}), "expiresInSeconds"),
        ("POST", "/iofog/a/revoke", json!({"dryRun": true}), "dry run"),
        ("DELETE", "/services/web?dry_run=true", json!({}), "dry run"),
        ("POST", "/services", with(db.clone(), "privat", json!(true)), "`private`"),
        ("POST", "/services", with(db.clone(), "Tenant", json!("acme")), "`tenant`"),
        ("POST", "/services", with(db.clone(), "tenant", json!("")), "is empty"),
        ("POST", "/services", with(db.clone(), "protocol", json!("sctp")), "tcp, udp"),
    ] {
        api.call(method, path, body).await.refuses(400, &[word]);
    }
    assert_eq!(api.get("/audit").await, before);
    // ioFog's routes pass over a key that is like none of theirs.
    api.call("POST", "/services", with(db, "colour", json!("red"))).await.is(201);
}

#[tokio::test]
async fn a_joined_machine_changes_tenant_only_after_a_revocation() {
    let api = with_tenants().await;
    let (node, old) = (api.join("a").await, api.plan("a").await);
    let theirs = "kind: Agent\nmetadata: {name: a}\nspec: {host: a.example, tenant: globex}";
    for yaml in [theirs, FLEET] {
        api.apply(yaml).await.refuses(400, &["namespace acme", "selvedge revoke a"]);
    }
    api.ask("POST", "/iofog/a/revoke").await.is(200);
    let invite = api.invite("a").await;
    api.apply(theirs).await.is(200);
    api.provision(json!({"key": invite["key"]})).await.is(404);
    send(node.request(&api, "GET", "/plan")).await.is(401);
    assert_ne!(api.plan("a").await.credentials, old.credentials);
}

#[tokio::test]
async fn tenants_objects_of_one_name_are_apart_in_every_route_and_plan() {
    let api = with_tenants().await;
    for (tenant, node) in [("acme", "a"), ("globex", "b")] {
        let secret =
            format!("kind: Secret\nmetadata: {{name: db}}\ndata: {{pin: of-{tenant}}}\n---\n");
        let mut request =
            files(&(secret + &orders(node, "{env: [{key: PIN, valueFromSecret: db/pin}]}")));
        request["tenant"] = json!(tenant);
        api.call("POST", "/apply", request).await.is(200);
    }
    for (tenant, node) in [("acme", "a"), ("globex", "b")] {
        let pin = format!("of-{tenant}");
        assert_eq!(api.plan(node).await.workloads.workloads[0].env["PIN"].0, pin);
        assert_eq!(api.get(&format!("/secrets/db?tenant={tenant}")).await["data"]["pin"], pin);
        let listed = api.get(&format!("/microservices?tenant={tenant}")).await;
        assert_eq!(each(&listed["microservices"], "agentName"), [node]);
    }
    let theirs = api.plan("b").await.workloads.workloads.remove(0).id;
    for path in [
        "/application/orders",
        "/iofog/b?tenant=acme",
        &format!("/microservices/{theirs}?tenant=acme"),
    ] {
        api.ask("DELETE", path).await.is(404);
    }
    api.ask("DELETE", "/application/orders?tenant=acme").await.is(204);
    assert_eq!(each(&api.get("/application").await["applications"], "tenant"), ["globex"]);
}

#[tokio::test]
async fn a_node_speaks_only_for_its_own_services_and_containers() {
    let api = with_tenants().await;
    for (tenant, node) in [("acme", "a"), ("globex", "b")] {
        let mut request = files(&format!(
            "{}---{}",
            orders(node, "{}"),
            WEB.replace(": b", &format!(": {node}"))
        ));
        request["tenant"] = json!(tenant);
        api.call("POST", "/apply", request).await.is(200);
    }
    let (mut backends, mut listeners, mut workloads) = (Vec::new(), Vec::new(), Vec::new());
    for (address, node) in [("web.acme", "a"), ("web.globex", "b")] {
        let end = json!({"name": address, "address": address, "host": "h", "port": 1, "bound": false, "routed": false, "error": "planted"});
        backends.push(end.clone());
        listeners.push(end);
        let id = api.plan(node).await.workloads.workloads.remove(0).id;
        workloads.push(json!({"id": id, "state": "FAILED", "error": "planted --password=canary"}));
    }
    let (node, router) =
        (api.join("a").await, json!({"backends": backends, "listeners": listeners}));
    node.call(&api, "PUT", "/live", json!({"router": router, "workloads": workloads}))
        .await
        .is(204);
    let _poll = node.poll(&api, api.plan("a").await.version, 300);
    let problems = api.get("/problems").await["problems"].take();
    let planted = each(&problems, "message").into_iter().filter(|it| it.contains("planted"));
    let planted: Vec<_> = planted.collect();
    assert!(planted.len() == 3 && planted.iter().all(|it| it.contains("acme")), "{planted:#?}");

    // An engine's message may quote the command, which viewers do not see.
    let token =
        api.call("POST", "/tokens", json!({"role": "viewer"})).await.is(201)["token"].take();
    for path in ["/problems", "/microservices", "/application", "/iofog/a", "/iofog-list"] {
        let shown =
            send(api.anonymous("GET", path).bearer_auth(token.as_str().unwrap())).await.is(200);
        let told = [shown, api.get(path).await].map(|it| it.to_string().contains("canary"));
        assert_eq!(told, [false, true], "{path}");
    }
}

#[tokio::test]
async fn asking_for_an_engine_at_the_join_brings_no_password() {
    let api = Api::with_fleet().await;
    let login = json!({"url": "images.example", "username": "ops", "password": "canary"});
    let id = api.call("POST", "/registries", login).await.is(201)["id"].take();
    api.call("PATCH", "/catalog/microservices/Router", json!({"registryId": id})).await.is(204);
    api.provision(json!({"key": api.invite("a").await["key"], "engine": "docker"})).await.is(200);
    assert!(!json!(api.plan("a").await).to_string().contains("canary"));
}

#[tokio::test]
async fn a_node_too_old_for_a_part_of_its_plan_is_named() {
    let api = Api::with_fleet().await;
    api.apply(&orders("a", "{readOnlyRootFilesystem: true}")).await.is(200);
    let node = api.join("a").await;
    node.call(&api, "PUT", "/live", json!({})).await.is(204);
    let _poll = node.poll(&api, api.plan("a").await.version, 300);
    let problems = api.get("/problems?agent=a").await;
    has(&problems["problems"][0], json!({"kind": "agentTooOld", "agent": "a"}));
}

#[tokio::test]
async fn a_certificate_cannot_be_ordered_for_longer_than_its_authority_lives() {
    let api = Api::start().await;
    let yaml = |months| {
        format!(
            "kind: CertificateAuthority\nmetadata: {{name: own}}\nspec: {{type: self-signed, expiration: 24}}\n---\n\
             kind: Certificate\nmetadata: {{name: site}}\n\
             spec: {{hosts: site.example, expiration: {months}, ca: {{secretName: own}}}}"
        )
    };
    api.apply(&yaml(365)).await.refuses(400, &["expiration", "in months"]);
    api.apply(&yaml(24)).await.is(200);
}
