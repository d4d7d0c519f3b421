//! Users and their roles, and what a viewer, an agent and a workload are kept from.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::access::{log_in, profile};
use crate::harness::{Api, Reply, WEB, credentials, each, eventually, files, has, send};
use crate::openapi::operations;

pub const PASSWORD: &str = "correct horse battery";
/// In every value that a viewer must not see.
const CANARY: &str = "canary";

const SHOP: &str = r#"
kind: Secret
metadata: {name: db}
spec: {type: Opaque}
data: {pin: canary-secret}
---
kind: VolumeMount
metadata: {name: keys}
spec: {secretName: db}
---
kind: ConfigMap
metadata: {name: db}
data: {pin: canary-map}
---
kind: ApplicationTemplate
metadata: {name: shop}
spec:
  variables: [{key: pin, defaultValue: canary-default}]
  application: {microservices: [{name: till, container: {commands: [canary-template]}}]}
---
kind: Registry
metadata: {name: own}
spec: {url: images.example, username: shop, password: canary-registry}
---
kind: TFRTenant
metadata: {name: acme}
spec: {}
---
kind: TFRCluster
metadata: {name: main}
spec: {ingress: {hosts: ["*"]}}
---
kind: Grant
metadata: {name: main}
spec: {users: [otto], role: viewer}
---
kind: Certificate
metadata: {name: lone}
spec: {hosts: lone.example}
---
kind: Application
metadata: {name: shop}
spec:
  microservices:
  - name: till
    agent: {name: a}
    images: {registry: own, auto: "till:1"}
    config: {key: canary-config}
    container:
      commands: ["--password=canary-command"]
      env: [{key: PLAIN, value: canary-env}, {key: PIN, valueFromSecret: db/pin}]
      volumes: [{hostDestination: keys, containerDestination: /keys, type: volumeMount}]
"#;

pub async fn add_user(api: &Api, name: &str, role: &str) {
    let user = json!({"name": name, "role": role, "password": PASSWORD});
    api.call("POST", "/users", user).await.is(201);
}

/// A user who has logged in.
pub struct Person<'a> {
    pub api: &'a Api,
    pub token: String,
}

impl<'a> Person<'a> {
    pub async fn new(api: &'a Api, name: &str, role: &str) -> Self {
        add_user(api, name, role).await;
        let login = json!({"email": name, "password": PASSWORD});
        let issued = send(api.anonymous("POST", "/user/token").json(&login)).await.is(201);
        Self { api, token: issued["token"].as_str().unwrap().into() }
    }

    pub async fn call(&self, method: &str, path: &str, body: Value) -> Reply {
        send(self.api.anonymous(method, path).bearer_auth(&self.token).json(&body)).await
    }

    pub async fn ask(&self, path: &str) -> Reply {
        send(self.api.anonymous("GET", path).bearer_auth(&self.token)).await
    }

    pub async fn apply(&self, yaml: &str) -> Reply {
        self.call("POST", "/apply", files(yaml)).await
    }

    pub async fn apply_in(&self, tenant: &str, yaml: &str, dry_run: bool) -> Reply {
        self.call(
            "POST",
            "/apply",
            json!({"files": files(yaml)["files"], "tenant": tenant, "dryRun": dry_run}),
        )
        .await
    }

    pub async fn connect(&self, service: &str) -> Reply {
        self.call("POST", "/connect", json!({"service": service, "instance": 1})).await
    }
}

/// Documents, one on each line as `KIND METADATA | SPEC`.
pub fn yaml(lines: &str) -> String {
    let document = |line: &str| {
        let (kind, rest) = line.trim().split_once(' ').unwrap();
        let (metadata, spec) = rest.split_once(" | ").unwrap();
        format!("---\nkind: {kind}\nmetadata: {{name: {metadata}}}\nspec: {{{spec}}}\n")
    };
    lines.lines().filter(|line| !line.trim().is_empty()).map(document).collect()
}

async fn shop() -> Api {
    let api = Api::with_fleet().await;
    api.apply(&format!("{WEB}---{SHOP}")).await.is(200);
    api
}

/// Every text in `value`, and what it decodes to if it is base64.
fn texts(value: &Value) -> String {
    match value {
        Value::String(text) => {
            let decoded = BASE64_STANDARD.decode(text).unwrap_or_default();
            format!("{text}\n{}\n", String::from_utf8_lossy(&decoded))
        }
        Value::Array(items) => items.iter().map(texts).collect(),
        Value::Object(fields) => fields.values().map(texts).collect(),
        _ => String::new(),
    }
}

pub fn holds_a_secret(value: &Value) -> bool {
    let texts = texts(value);
    [CANARY, "PRIVATE KEY", "svt_", "selvedge1.", "$argon2"].iter().any(|word| texts.contains(word))
}

/// `route` with each of `names` in place of its parameters, and each query that it needs.
pub fn paths(route: &str, names: &[&str]) -> Vec<String> {
    let route = route.replace("{layer}", "router");
    if let Some((head, rest)) = route.split_once('{') {
        let tail = rest.split_once('}').unwrap().1;
        return names.iter().map(|name| format!("{head}{name}{tail}")).collect();
    }
    let kinds = "Agent Service TFRTenant TFRCluster Application Microservice Registry Secret Grant \
                 ConfigMap ApplicationTemplate";
    match route.as_str() {
        "/export" => kinds.split(' ').map(|kind| format!("/export?kind={kind}")).collect(),
        _ if route.ends_with("subgraph") => vec![format!("{route}?center=default-router")],
        _ => vec![route],
    }
}

#[tokio::test]
async fn a_viewer_reads_no_secret_and_changes_nothing_through_any_route() {
    let api = shop().await;
    add_user(&api, "vera", "viewer").await;
    let token =
        api.call("POST", "/tokens", json!({"role": "viewer"})).await.is(201)["token"].take();
    let session = log_in(&api, "vera", PASSWORD).await.is(200)["accessToken"].take();
    let uuid =
        async |path| api.get(path).await["microservices"][0]["uuid"].as_str().unwrap().to_owned();
    let (till, router) = (uuid("/microservices").await, uuid("/microservices/system").await);
    let objects = "1 a web db keys own acme main lone shop system-a Router default-router \
                   router-site-ca router-site-server-a";
    let names: Vec<_> = objects.split_whitespace().chain([&*till, &*router]).collect();
    let (document, changes) = (api.get("/openapi.json").await, api.get("/audit").await);

    for (method, route, operation) in operations(&document) {
        let Some(roles) = operation["security"][0].get("user") else { continue };
        let is_open = roles[0] != "admin";
        if is_open && method != "GET" {
            let harmless = "/user/logout /user/replace-login /user/change-password /connect /visit /trace /apply /delete";
            assert!(harmless.split(' ').any(|it| it == route), "{method} {route}");
            continue;
        }
        let mut was_answered = false;
        for path in paths(route, if is_open { &names } else { &names[..1] }) {
            for credential in [&token, &session] {
                let request =
                    api.anonymous(&method, &path).bearer_auth(credential.as_str().unwrap());
                let reply = send(request).await;
                assert!(is_open || reply.status == 403, "{method} {path}: {}", reply.status);
                assert!(!holds_a_secret(&reply.body), "{path}: {}", reply.body);
                was_answered |= reply.status == 200;
            }
        }
        assert_eq!(was_answered, is_open, "{route}: add an object that this route can show");
    }
    assert_eq!(api.get("/audit").await, changes);

    // The search does find what an admin is shown.
    for path in
        ["/secrets/db", "/secrets/router-site-server-a", "/certificates/lone", "/application"]
    {
        assert!(holds_a_secret(&api.get(path).await), "{path}");
    }
    let masked = api.anonymous("GET", "/microservices").bearer_auth(token.as_str().unwrap());
    assert_eq!(
        each(&send(masked).await.is(200)["microservices"][0]["env"], "key"),
        ["PLAIN", "PIN"]
    );
}

#[tokio::test]
async fn an_agent_is_told_only_its_own_keys_and_secrets_whatever_it_asks() {
    let api = shop().await;
    let (a, b) = (api.join("a").await, api.join("b").await);
    let mut foreign = vec![CANARY.to_owned()];
    for other in ["a", "hub"] {
        foreign.extend(api.plan(other).await.credentials.into_values().map(|pem| pem.key));
    }
    let document = api.get("/openapi.json").await;
    let mut told = [String::new(), String::new()];
    for (method, route, operation) in operations(&document) {
        // An operation is found only by its random id, among the caller's own.
        let has_answer = method == "GET" && route != "/agent/operations/{id}";
        if has_answer && operation["security"][0].get("agent").is_some() {
            let path = format!("{}?wait=0&agent=a&uuid={}", &route["/agent".len()..], a.uuid);
            for (node, told) in [&a, &b].into_iter().zip(&mut told) {
                *told += &texts(&node.get(&api, &path).await);
            }
        }
    }
    assert!(foreign[..4].iter().all(|secret| told[0].contains(secret)));
    assert!(!foreign.iter().any(|secret| told[1].contains(secret)));

    let in_anothers_name = b.sign(&a.claims(0));
    send(api.anonymous("GET", "/agent/plan").bearer_auth(in_anothers_name)).await.is(401);
}

#[tokio::test]
async fn a_registrys_password_goes_only_to_nodes_that_pull_from_it() {
    let api = shop().await;
    let agent = |name, config| {
        format!(
            "kind: Agent\nmetadata: {{name: {name}}}\nspec: {{host: {name}.example, config: {config}}}\n---\n"
        )
    };
    let elsewhere = "kind: Microservice\nmetadata: {name: shop/guest}\n\
        spec: {agent: {name: b}, images: {registry: own, auto: other.example/guest}}\n";
    let more = [
        agent("docked", "{containerEngine: docker}"),
        agent("bare", "{containerEngine: docker, routerConfig: {routerMode: none}}"),
        elsewhere.into(),
    ];
    api.apply(&more.concat()).await.is(200);
    api.call("PATCH", "/catalog/microservices/Router", json!({"registryId": 3})).await.is(204);
    for (name, pulls) in
        [("a", true), ("docked", true), ("b", false), ("bare", false), ("hub", false)]
    {
        let node = api.join(name).await;
        // The join has said that its engine is edgelet.
        api.apply(&more.concat()).await.is(200);
        for path in ["/registries", "/plan"] {
            let told = node.get(&api, path).await.to_string();
            assert_eq!(told.contains("canary-registry"), pulls, "{name} {path}");
        }
    }
}

#[tokio::test]
async fn no_workload_or_gateway_can_be_given_a_routers_or_an_authoritys_key() {
    let api = shop().await;
    let b = api.join("b").await;
    let pem = credentials();
    for name in [
        "router-local-agent-a",
        "router-local-agent-hub",
        "router-local-server-hub",
        "router-site-server-hub",
        "router-site-ca",
        "default-router-local-ca",
        "controller-api-ca",
    ] {
        let thief = |container: String| {
            format!(
                "kind: Microservice\nmetadata: {{name: shop/thief}}\n\
                 spec: {{agent: {{name: a}}, images: {{auto: thief}}, container: {{{container}}}}}\n"
            )
        };
        for yaml in [
            format!("kind: VolumeMount\nmetadata: {{name: loot}}\nspec: {{secretName: {name}}}\n"),
            thief(format!("env: [{{key: KEY, valueFromSecret: {name}/tls.key}}]")),
            thief(format!(
                "volumes: [{{hostDestination: {name}, containerDestination: /k, type: volumeMount}}]"
            )),
            format!(
                "kind: TFRCluster\nmetadata: {{name: main}}\nspec: {{ingress: {{tls: {{secretName: {name}}}}}}}\n"
            ),
        ] {
            let reply = api.apply(&yaml).await;
            let status = reply.status;
            assert!([400, 404].contains(&status), "{yaml}");
            reply.refuses(status, &[name]);
        }
        let path = format!("/volumeMounts/{name}/link");
        let linked = api.call("POST", &path, json!({"fogUuids": [b.uuid]})).await;
        assert!([404, 409].contains(&linked.status), "{name}");
    }
    // Nor can a name be claimed before its node is declared.
    let data = json!({"tls.crt": pem.certificate, "tls.key": pem.key});
    let early = json!({"name": "router-local-agent-later", "type": "tls", "data": data});
    api.call("POST", "/secrets", early).await.refuses(400, &["reserved"]);
    let early = json!({"name": "router-site-server-later", "secretName": "db"});
    api.call("POST", "/volumeMounts", early).await.refuses(400, &["reserved"]);
}

#[tokio::test]
async fn a_users_tokens_and_logins_follow_the_role_the_password_and_the_deletion() {
    let mut api = Api::start().await;
    let short = json!({"name": "ada", "role": "admin", "password": "short"});
    api.call("POST", "/users", short).await.refuses(400, &["password", "12"]);
    let odd = json!({"name": "(controller)", "role": "admin", "password": PASSWORD});
    api.call("POST", "/users", odd).await.refuses(400, &["name"]);
    // This name sorts before the first admin's.
    add_user(&api, "ada", "admin").await;
    api.call("POST", "/users", json!({"name": "Ada", "role": "viewer", "password": PASSWORD}))
        .await
        .is(409);
    api.restart().await;
    assert_eq!(each(&api.get("/users").await["users"], "name"), ["ada", "admin"]);
    assert_eq!(api.config.username.as_deref(), Some("admin"));

    let session = log_in(&api, "ada", PASSWORD).await.is(200)["accessToken"].take();
    let as_ada = |path, body| {
        send(api.anonymous("POST", path).bearer_auth(session.as_str().unwrap()).json(&body))
    };
    let login = as_ada("/user/token", json!({"email": "ada", "password": PASSWORD})).await.is(201)
        ["token"]
        .take();
    let made =
        as_ada("/tokens", json!({"name": "ci", "role": "admin"})).await.is(201)["token"].take();

    api.call("PATCH", "/users/ada", json!({"role": "viewer"})).await.is(204);
    for credential in [&session, &login, &made] {
        has(
            &profile(&api, credential).await.is(200),
            json!({"email": "ada", "groups": ["viewer"]}),
        );
    }
    let as_viewer = json!({"email": "ada", "password": PASSWORD});
    let as_viewer = as_ada("/user/token", as_viewer).await.is(201)["token"].take();
    api.call("PATCH", "/users/ada", json!({"role": "admin"})).await.is(204);
    has(&profile(&api, &as_viewer).await.is(200), json!({"groups": ["admin"]}));

    let change =
        |current| json!({"currentPassword": current, "newPassword": "another long password"});
    as_ada("/user/change-password", change("a guess")).await.is(401);
    as_ada("/user/change-password", change(PASSWORD)).await.is(204);
    for (credential, status) in [(&session, 401), (&login, 401), (&made, 200)] {
        profile(&api, credential).await.is(status);
    }

    api.ask("DELETE", "/users/ada").await.is(204);
    add_user(&api, "ada", "admin").await;
    for credential in [&session, &made] {
        profile(&api, credential).await.is(401);
    }
    api.ask("DELETE", "/users/admin").await.refuses(409, &["first admin"]);
    api.call("PATCH", "/users/admin", json!({"role": "viewer"}))
        .await
        .refuses(409, &["first admin"]);

    let brief =
        api.call("POST", "/tokens", json!({"expiresInSeconds": 1, "role": "admin"})).await.is(201);
    eventually(async || profile(&api, &brief["token"]).await.status == 401).await;
}
