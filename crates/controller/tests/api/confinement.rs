//! Roles in one tenant: what they see by every route, and that no field takes them outside.

use selvedge_model::api::{LogQuery, Operation};
use serde_json::{Value, json};

use crate::connections::sighting;
use crate::harness::{Api, Reply, each, has};
use crate::openapi::operations;
use crate::roles::{Person, holds_a_secret, paths, yaml};

/// In the name of everything that is neither acme's nor the hub.
const FOREIGN: &str = "zed";

const FLEET: &str = r#"
    Agent hub, tags: [zed-tag] | host: hub.example
    TFRTenant acme | extraAllowedNamespaces: []
    TFRTenant zedco | extraAllowedNamespaces: [default]
    TFRCluster main | ingress: {hosts: ["*"]}
    Agent mill | host: 192.0.2.1, tenant: acme
    Agent zed-mill | host: 192.0.2.2, tenant: zedco
    Agent zed-office, tags: ["service.iofog.org/tag: all"] | host: 192.0.2.3
    Agent zed-relay | host: 192.0.2.4, config: {routerConfig: {routerMode: interior, edgeRouterPort: 45671, interRouterPort: 55671}}
    Service ssh | tenant: acme, type: agent, resource: mill, targetPort: 22
    Service zed-ssh | tenant: zedco, type: agent, resource: zed-mill, targetPort: 22
    Service zed-erp, tags: [zed-erp] | type: agent, resource: zed-office, targetPort: 80
    Secret key | tenant: acme, type: Opaque, data: {pin: canary}
    Secret zed-key | tenant: zedco, type: Opaque, data: {pin: zed}
    Secret zed-own | type: Opaque, data: {pin: zed}
    VolumeMount files | tenant: acme, secretName: key
    VolumeMount zed-files | secretName: zed-own
    Registry images | tenant: acme, url: images.example, username: a, password: canary
    Registry zed-images | url: zed.example, username: zed, password: zed
    CatalogItem zed-item | amd64: zed.example/item, registry: zed-images
    Application shop | tenant: acme, microservices: [{name: till, agent: {name: mill}, images: {auto: till}}]
    Application zed-shop | tenant: zedco, microservices: [{name: zed-till, agent: {name: zed-mill}, images: {auto: zed}}]
    Grant admins | tenant: acme, users: [ada], role: admin
    Grant viewers | tenant: acme, users: [vera], role: viewer
    Grant zed-admins | tenant: zedco, users: [zed], role: admin
    Grant zed-all | tenant: "*", users: [zed], connect: {services: ["*"]}
"#;

/// Applied by themselves, since the record of a change names only its first objects.
const SUPPLIES: &str = r#"
    ConfigMap key | tenant: acme, data: {pin: canary}
    ConfigMap zed-key | tenant: zedco, data: {pin: zed}
    ConfigMap zed-own | data: {pin: zed}
    ApplicationTemplate shop | tenant: acme, application: {microservices: [{name: canary}]}
    ApplicationTemplate zed-shop | tenant: zedco, application: {microservices: []}
    ApplicationTemplate zed-own | application: {microservices: []}
"#;

async fn fleet() -> Api {
    let api = Api::start().await;
    api.apply(&yaml(FLEET)).await.is(200);
    api.apply(&yaml(SUPPLIES)).await.is(200);
    api
}

/// All that is declared, and who may join.
async fn declared(api: &Api) -> Value {
    let changes = api.get("/audit?limit=1").await;
    json!([changes["entries"][0]["revision"]])
}

fn with_name_hidden(reply: &Reply, name: &str) -> (u16, String) {
    (reply.status, reply.body.to_string().replace(name, "NAME"))
}

#[tokio::test]
async fn every_route_shows_each_role_its_own_tenant_and_no_sign_of_any_other() {
    let api = fleet().await;
    let zed = Person::new(&api, "zed", "member").await;
    zed.connect("zed-ssh.zedco").await.is(200);
    let people = [("admin", "ada"), ("viewer", "vera"), ("member", "milo")];
    let mut callers = Vec::new();
    for (role, name) in people {
        let person = Person::new(&api, name, "member").await;
        person.connect("zed-ssh.zedco").await.is(403);
        callers.push((role, person));
    }
    let uuids = api.get("/microservices").await;
    let [till, zed_till] = each(&uuids["microservices"], "uuid")[..] else { panic!("{uuids}") };
    let own = ["mill", "ssh", "key", "files", "images", "shop", "acme", "admins", till, "1"];
    let foreign = "zed-mill zed-office zed-relay zed-ssh.zedco zed-erp zed-key@zedco zed-own zed-files \
                   zed-images zed-item zed-shop@zedco zedco zed-admins zed-admins@zedco zed-all \
                   router-site-server-zed-mill system-zed-mill";
    let (document, before) = (api.get("/openapi.json").await, declared(&api).await);

    for (method, route, operation) in operations(&document) {
        let Some(need) = operation["security"][0]["user"][0].as_str() else { continue };
        for (role, person) in &callers {
            let rank = |role| ["member", "viewer", "admin"].iter().position(|it| *it == role);
            let is_open = need == "member"
                || (operation["x-selvedge-in-tenant"] == true && rank(*role) >= rank(need));
            let only_looks = method == "GET" && !route.ends_with("provisioning-key");
            if !is_open {
                let path = &paths(route, &own)[0];
                assert_eq!(
                    person.call(&method, path, json!({})).await.status,
                    403,
                    "{role}: {method} {path}"
                );
            } else if only_looks {
                let mut was_answered = false;
                for path in paths(route, &own) {
                    let reply = person.ask(&path).await;
                    assert!(
                        !reply.body.to_string().contains(FOREIGN),
                        "{role}: {path}: {}",
                        reply.body
                    );
                    assert!(
                        *role == "admin" || !holds_a_secret(&reply.body),
                        "{path}: {}",
                        reply.body
                    );
                    was_answered |= reply.status == 200;
                }
                assert!(was_answered, "{role}: {route}: add an object that this route can show");
            }
            // Another's object gets the very answer that one which does not exist does.
            let names = foreign.split_whitespace().chain([zed_till, "hub"]);
            for name in names.filter(|_| is_open && route.contains('{')) {
                let absent =
                    name.replace("hub", "zed").replace(FOREIGN, "nil").replace(zed_till, "nil");
                let body = json!({"name": "x", "data": {}, "fogUuids": []});
                let real = person.call(&method, &paths(route, &[name])[0], body.clone()).await;
                let none = person.call(&method, &paths(route, &[&absent])[0], body).await;
                assert!(real.status >= 400, "{role}: {method} {route} {name}: {}", real.body);
                assert_eq!(
                    with_name_hidden(&real, name),
                    with_name_hidden(&none, &absent),
                    "{role}: {method} {route}"
                );
            }
        }
    }
    for (_, person) in &callers[..2] {
        for query in [
            "/services?tenant=",
            "/connections?tenant=",
            "/export?kind=Service&tenant=",
            "/problems?agent=",
            "/audit?object=",
        ] {
            let ask =
                async |name| with_name_hidden(&person.ask(&format!("{query}{name}")).await, name);
            assert_eq!(ask("zedco").await, ask("nilco").await, "{query}");
            assert_eq!(ask("zed-mill").await, ask("nil-mill").await, "{query}");
        }
        for (service, from) in
            [("zed-ssh.zedco", "mill"), ("ssh.acme", "zed-mill"), ("ssh.acme", "hub")]
        {
            person.call("POST", "/trace", json!({"service": service, "from": from})).await.is(404);
        }
        let trace = person
            .call("POST", "/trace", json!({"service": "ssh.acme", "from": "mill"}))
            .await
            .is(200);
        assert!(!trace.to_string().contains(FOREIGN), "{trace}");
        assert_eq!(each(&person.ask("/map").await.is(200)["nodes"], "name"), ["hub", "mill"]);
        assert_eq!(each(&person.ask("/iofog-list").await.is(200)["fogs"], "name"), ["mill"]);
        let changes = person.ask("/audit?object=svc/ssh").await.is(200)["entries"].take();
        assert!(
            changes.to_string().contains("Service/ssh.acme created")
                && changes[0]["source"].is_null(),
            "{changes}"
        );
    }
    assert_eq!(declared(&api).await, before);
    // The search does find what the fleet's admin is shown.
    for path in ["/map", "/problems", "/audit", "/connections", "/services", "/grants"] {
        assert!(api.get(path).await.to_string().contains(FOREIGN), "{path}");
    }
}

#[tokio::test]
async fn a_tenants_admin_has_templates_engine_options_and_flows_within_the_tenant() {
    let api = fleet().await;
    let ada = Person::new(&api, "ada", "member").await;
    let own = yaml(
        r#"ApplicationTemplate eye | application: {microservices: [{name: eye, agent: mill, images: {auto: x}, container: {runtime: nvidia, pidMode: host, commands: "{{ '' | findAgent | map: 'name' }}"}}]}
        Application eyes | template: {name: eye}"#,
    );
    ada.apply_in("acme", &own, false).await.is(200);
    let eye = api.get("/application/eyes@acme").await["microservices"][0].take();
    has(&eye, json!({"cmd": ["mill"], "runtime": "nvidia"}));

    assert_eq!(each(&ada.ask("/flow").await.is(200)["flows"], "name"), ["eyes", "shop"]);
    let theirs = api.get("/flow/2").await;
    assert_eq!(theirs["name"], "zed-shop@zedco");
    ada.ask("/flow/2").await.is(404);
    ada.call("PATCH", "/flow/2", json!({"isActivated": false})).await.is(404);
    ada.call("PATCH", "/flow/1", json!({"isActivated": false})).await.is(204);
    assert_eq!(api.get("/application/shop@acme").await["isActivated"], false);
    // iofogctl asks this for each application that it was shown.
    assert_eq!(api.get("/microservices?application=shop").await["microservices"], json!([]));
    ada.ask("/microservices?application=zed-shop").await.is(404);
}

#[tokio::test]
async fn a_tenants_admin_reaches_outside_by_no_field_of_any_kind() {
    let api = fleet().await;
    let login = json!({"username": "operator", "password": "zed"});
    api.call("PATCH", "/catalog/microservices/Router", json!({"registryId": "zed-images"}))
        .await
        .is(204);
    let (ada, before) = (Person::new(&api, "ada", "member").await, declared(&api).await);
    let interior = "routerMode: interior, edgeRouterPort: 45671, interRouterPort: 55671";
    let run = "agent: {name: mill}, images: {auto: x}";
    let attempts = format!(
        r#"
        Agent new | host: 192.0.2.9, tenant: zedco
        Agent new | host: 192.0.2.9, tenant: default
        Agent mill | host: 192.0.2.1, tenant: default
        Agent hub | host: 192.0.2.9
        Agent zed-mill | host: 192.0.2.9
        Agent zed-office | host: 192.0.2.9
        Agent new | host: hub.example
        Agent new | host: 192.0.2.4
        Agent new | host: 192.0.2.9, config: {{routerConfig: {{{interior}}}}}
        Agent new | host: 192.0.2.9, config: {{upstreamRouters: [zed-relay]}}
        Agent new | config: {{routerConfig: {{routerMode: none}}, networkRouter: zed-office}}
        Agent new | host: 192.0.2.9, config: {{containerEngine: docker}}
        Agent new, tags: ["service.iofog.org/tag: zed-erp"] | host: 192.0.2.9
        Service new | type: external, resource: db.example, targetPort: 1
        Service new | type: k8s, resource: db, targetPort: 1
        Service new | type: agent, resource: hub, targetPort: 1
        Service new | type: agent, resource: zed-office, targetPort: 1
        Service new | type: agent, resource: zed-mill, targetPort: 1
        Service new | type: microservice, resource: zed-shop/zed-till@zedco, targetPort: 1
        Service new | type: agent, resource: mill, targetPort: 1, tenant: default
        Service new.zedco | type: agent, resource: mill, targetPort: 1
        Service new | type: agent, resource: mill, targetPort: 1, defaultBridge: hub
        Service new | type: agent, resource: mill, targetPort: 1, k8sType: LoadBalancer
        Service new | type: agent, resource: mill, targetPort: 1, expose: [{{agent: default-router}}]
        Service new | type: agent, resource: mill, targetPort: 1, expose: [{{agent: zed-office}}]
        Microservice shop/new | agent: {{name: hub}}, images: {{auto: x}}
        Microservice shop/new | agent: {{name: zed-office}}, images: {{auto: x}}
        Microservice shop/new | agent: {{name: mill}}, images: {{auto: x, registry: zed-images}}
        Microservice shop/new | agent: {{name: mill}}, images: {{catalogId: 6}}
        Microservice shop/new | {run}, container: {{env: [{{key: A, valueFromSecret: zed-own/pin}}]}}
        Microservice shop/new | {run}, container: {{env: [{{key: A, valueFromSecret: zed-key@zedco/pin}}]}}
        Microservice shop/new | {run}, container: {{volumes: [{{hostDestination: zed-files, containerDestination: /a, type: volumeMount}}]}}
        Microservice shop/new | {run}, container: {{extraHosts: [{{name: a, address: "${{Agents.zed-office}}"}}]}}
        Microservice zed-shop/new | {run}
        Microservice shop/new | {run}, container: {{env: [{{key: A, valueFromConfigMap: zed-own/pin}}]}}
        Microservice shop/new | {run}, container: {{env: [{{key: A, valueFromConfigMap: zed-key@zedco/pin}}]}}
        Microservice shop/new | {run}, container: {{commands: ["{{{{ 'zed-mill' | findAgent | json }}}}"]}}
        Microservice shop/new | {run}, container: {{commands: ["{{{{ 'hub' | findAgent | json }}}}"]}}
        Microservice shop/new | {run}, container: {{commands: ["{{{{ 'zed-shop@zedco' | findApplication | json }}}}"]}}
        Application new | template: {{name: zed-own}}
        Application new | template: {{name: zed-shop@zedco}}
        ApplicationTemplate new | tenant: zedco, application: {{microservices: []}}
        ConfigMap zed-key | tenant: zedco, data: {{pin: zed}}
        VolumeMount new | configMapName: zed-own
        Application new | tenant: zedco
        Secret zed-key@zedco | type: Opaque, data: {{pin: zed}}
        Secret zed-key | tenant: zedco, type: Opaque, data: {{pin: zed}}
        VolumeMount new | secretName: zed-own
        VolumeMount new | secretName: zed-key@zedco
        VolumeMount new | secretName: router-site-server-hub
        Registry new | tenant: default, url: a.example
        CatalogItem new | amd64: x, registry: remote
        Grant new | users: [ada], tenant: "*", role: admin
        Grant new | users: [ada], tenant: zedco, role: admin
        Grant new | users: [ada], tenant: default, role: admin
        Grant new | users: [ada], connect: {{services: [zed-ssh.zedco]}}
        TFRTenant acme | extraAllowedNamespaces: [default]
        TFRTenant new | extraAllowedNamespaces: []
        TFRCluster main | ingress: {{hosts: [a.example]}}
        Certificate new | hosts: hub.example, ca: {{type: direct, secretName: router-site-ca}}
        CertificateAuthority new | type: self-signed, subject: new"#
    );
    for attempt in attempts.lines().skip(1) {
        assert!((400..500).contains(&ada.apply(&yaml(attempt)).await.status), "{attempt}");
        let reply = ada.apply_in("acme", &yaml(attempt), false).await;
        assert!((400..500).contains(&reply.status), "{attempt}: {}", reply.body);
        // It may only repeat what was typed.
        let message = reply.body["message"].as_str().unwrap();
        let mut words = message.split(|c: char| !c.is_alphanumeric() && c != '-');
        assert!(
            words.all(|word| !word.contains(FOREIGN) || attempt.contains(word)),
            "{attempt}: {message}"
        );
        assert!(
            !message.contains("unknown") && !message.contains("YAML"),
            "{attempt} is mistyped: {message}"
        );
    }
    for (method, path, body) in [
        ("PATCH", "/registries/1", login.clone()),
        ("PATCH", "/registries/1?tenant=default", login.clone()),
        (
            "POST",
            "/iofog?tenant=acme",
            json!({"name": "new", "archId": 1, "host": "192.0.2.9", "isSystem": true}),
        ),
        ("PATCH", "/iofog/mill", json!({"tenant": "zedco"})),
        ("POST", "/volumeMounts/files/link?tenant=acme", json!({"fogUuids": ["hub"]})),
        (
            "POST",
            "/grants",
            json!({"name": "new", "users": ["ada"], "tenant": "*", "role": "admin"}),
        ),
        (
            "POST",
            "/delete",
            json!({"objects": [{"kind": "TFRTenant", "name": "acme"}], "cascade": true}),
        ),
        (
            "POST",
            "/delete",
            json!({"objects": [{"kind": "CertificateAuthority", "name": "router-site-ca"}]}),
        ),
        (
            "POST",
            "/delete",
            json!({"objects": [{"kind": "Grant", "name": "zed-all"}], "tenant": "default"}),
        ),
    ] {
        assert!((400..500).contains(&ada.call(method, path, body).await.status), "{method} {path}");
    }
    assert_eq!(declared(&api).await, before);

    // With the operator's login on the usual registry, a plain image would bring its password.
    api.call("PATCH", "/registries/1", login).await.is(204);
    ada.apply_in("acme", &yaml(&format!("Microservice shop/new | {run}")), false)
        .await
        .refuses(409, &["outside"]);
}

#[tokio::test]
async fn a_tenants_admin_manages_its_own_and_a_viewer_only_tries() {
    let api = fleet().await;
    let (ada, vera) =
        (Person::new(&api, "ada", "member").await, Person::new(&api, "vera", "member").await);
    let plain = yaml(
        r#"Agent press, tags: ["service.iofog.org/tag: plc"] | host: 192.0.2.9
        Service plc, tags: [plc, zed-er] | type: agent, resource: mill, targetPort: 502, expose: [{agent: press, port: 502}]
        Grant crew | groups: [crew], connect: {tags: [plc]}"#,
    );
    let secret = yaml("Secret key | type: Opaque, data: {pin: canary}");
    vera.apply_in("acme", &plain, false).await.refuses(403, &["admin"]);
    vera.apply_in("acme", &secret, true).await.refuses(403, &["Secret"]);
    let tried = vera.apply_in("acme", &plain, true).await.is(200);
    // Another tenant's admin could have given her the only role that she has.
    ada.apply(&secret).await.refuses(403, &["--tenant acme"]);
    ada.call("POST", "/secrets", json!({"name": "a", "type": "Opaque", "data": {}})).await.is(403);
    api.ask("GET", "/iofog/press").await.is(404);

    let done = ada.apply_in("acme", &(plain + &secret), false).await.is(200);
    assert_eq!(each(&done["changes"], "name"), ["press", "plc.acme", "crew@acme", "key@acme"]);
    for answer in [tried, done] {
        assert!(!answer.to_string().contains("zed-erp"), "{answer}");
    }
    has(&api.get("/iofog/press").await, json!({"tenant": "acme"}));

    let invite = ada.ask("/iofog/press/provisioning-key").await.is(201);
    api.provision(json!({"key": invite["key"]})).await.is(200);
    ada.call("POST", "/iofog/press/revoke", json!({})).await.is(200);
    ada.call("DELETE", "/services/plc", json!({})).await.is(204);
    // An invite is only as good as its maker's role.
    let invite = ada.ask("/iofog/press/provisioning-key").await.is(201);
    api.ask("DELETE", "/grants/admins").await.is(204);
    api.provision(json!({"key": invite["key"]})).await.refuses(400, &["lost its rights"]);
    ada.ask("/services").await.is(403);
}

#[tokio::test]
async fn the_admin_of_what_has_no_tenant_leaves_hubs_and_tenants_alone() {
    let api = fleet().await;
    let on_hub = "Application edge | microservices: [{name: a, agent: {name: hub}, images: {auto: a}, \
                  container: {env: [{key: A, valueFromSecret: zed-own/pin}]}}]";
    api.apply(&yaml(&format!("Grant own | users: [otto], role: admin\n{on_hub}"))).await.is(200);
    let (otto, before) = (Person::new(&api, "otto", "member").await, declared(&api).await);
    for attempt in [
        "Agent hub | host: 192.0.2.9",
        "Agent new | host: 192.0.2.9, standby: true, config: {routerConfig: {routerMode: interior, edgeRouterPort: 1, interRouterPort: 2}}",
        "Service new | type: agent, resource: hub, targetPort: 1",
        "Service new | type: agent, resource: zed-office, targetPort: 1, expose: [{agent: default-router}]",
        "Microservice edge/b | agent: {name: hub}, images: {auto: b}",
        "Microservice edge/b | agent: {name: mill}, images: {auto: b}",
        "Secret zed-own | type: Opaque, data: {pin: other}",
        "Registry zed-images | url: other.example",
        "Grant new | users: [otto], tenant: \"*\", role: admin",
    ] {
        let reply = otto.apply(&yaml(attempt)).await;
        assert!((400..500).contains(&reply.status), "{attempt}: {}", reply.body);
    }
    for path in [
        "/iofog/hub",
        "/iofog/hub/provisioning-key",
        "/secrets/router-site-server-hub",
        "/grants/zed-all",
    ] {
        otto.ask(path).await.is(404);
    }
    assert_eq!(declared(&api).await, before);
    otto.apply(&yaml("Service new | type: agent, resource: zed-office, targetPort: 1"))
        .await
        .is(200);
}

#[tokio::test]
async fn a_tenants_admin_can_use_up_neither_the_bridge_ports_nor_the_hubs_plans() {
    let api = fleet().await;
    let ada = Person::new(&api, "ada", "member").await;
    let list = |item: &dyn Fn(usize) -> String| (0..1000).map(item).collect::<Vec<_>>().join(", ");
    let service = |n: usize| {
        let ports = list(&|at| format!("{{agent: mill, port: {}}}", 20_000 + 1000 * n + at));
        format!("Service s{n} | type: agent, resource: mill, targetPort: 1, expose: [{ports}]\n")
    };
    ada.apply_in("acme", &yaml(&(0..6).map(service).collect::<String>()), false)
        .await
        .refuses(403, &["5551 ports"]);
    let grant =
        |n| format!("Grant g{n} | role: viewer, groups: [{}]\n", list(&|at| format!("g{at:0250}")));
    ada.apply_in("acme", &yaml(&(0..17).map(grant).collect::<String>()), false)
        .await
        .refuses(403, &["bytes"]);
}

#[tokio::test]
async fn the_operators_workloads_and_others_nodes_do_not_show_through_a_tenants_own() {
    let api = fleet().await;
    let more = "TFRTenant acme | extraAllowedNamespaces: [default]
        Application zed-probe | microservices: [{name: a, agent: {name: mill}, images: {auto: a}}]";
    api.apply(&yaml(more)).await.is(200);
    let (ada, zed) =
        (Person::new(&api, "ada", "member").await, Person::new(&api, "zed", "member").await);
    let probe = api.get("/microservices/zed-probe%2Fa").await["uuid"].take();
    let failing = json!({"workloads": [{"id": probe, "state": "FAILED", "error": "zed-image"}]});
    api.join("mill").await.call(&api, "PUT", "/live", failing).await.is(204);
    let now = jiff::Timestamp::now();
    let report =
        json!({"now": now, "sightings": [sighting(1, "ssh.acme", None, now)], "dropped": 0});
    api.join("zed-office").await.call(&api, "POST", "/connections", report).await.is(204);
    api.ask("DELETE", "/grants/zed-all").await.is(204);
    zed.connect("zed-plan.acme").await.is(403);
    for path in ["/iofog/mill", "/connections"] {
        assert!(api.get(path).await.to_string().contains(FOREIGN), "{path}");
        assert!(!ada.ask(path).await.is(200).to_string().contains(FOREIGN), "{path}");
    }
    assert_eq!(each(&ada.ask("/connections").await.is(200)["connections"], "from"), [""]);
}

#[tokio::test]
async fn no_admin_by_grant_operates_where_another_owner_is_in_reach() {
    let api = Api::with_fleet().await;
    let fleet = "TFRTenant acme | extraAllowedNamespaces: []
        Agent mill | host: mill, tenant: acme
        Grant ops | users: [bob], role: admin
        Grant admins | tenant: acme, users: [ada], role: admin
        Application ops | microservices: [{name: probe, agent: {name: mill}, images: {auto: probe}}]";
    api.call("POST", "/apply", crate::harness::files(&yaml(fleet))).await.is(200);
    let logs = json!(Operation::Logs(LogQuery::default()));
    for (user, key, name) in [("bob", "microservice", "ops/probe"), ("ada", "agent", "mill")] {
        let mut request = json!({"operation": logs});
        request[key] = name.into();
        Person::new(&api, user, "member").await.call("POST", "/operations", request).await.is(403);
    }
}
