//! Applications, from the files that declare them to the plans and the status of their nodes.

use selvedge_model::workload::{FileContent, VolumeSource, Workload};
use serde_json::{Value, json};

use crate::harness::{Api, each, files, has};

const OLD_KEYS: &str = include_str!("fixtures/old-keys.yaml");

pub const CHECKOUT: &str = "
apiVersion: iofog.org/v3
kind: Service
metadata: {name: checkout, tags: [web]}
spec: {type: microservice, resource: orders/checkout, targetPort: 8080}
";

/// The application `orders`, whose one microservice starts on line 7.
pub fn orders(node: &str, container: &str) -> String {
    format!(
        "apiVersion: iofog.org/v3\nkind: Application\nmetadata:\n  name: orders\nspec:\n  microservices:\n    \
         - name: checkout\n      agent: {{name: {node}}}\n      \
         images: {{amd64: example/checkout:1, arm64: example/checkout-arm:1}}\n      \
         container: {container}\n"
    )
}

fn document(kind: &str, name: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: iofog.org/v3\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {spec}\n"
    )
}

async fn workloads(api: &Api, node: &str) -> Vec<Workload> {
    api.plan(node).await.workloads.workloads
}

async fn connector(api: &Api, node: &str) -> Value {
    json!(api.plan(node).await.router)["bridges"]["tcpConnectors"]["checkout-connector"].take()
}

#[tokio::test]
async fn a_connector_follows_its_microservice_through_every_placement() {
    let api = Api::with_fleet().await;
    api.apply(&format!("{CHECKOUT}---\n{}", orders("b", "{}"))).await.is(200);
    let uuid = api.get("/microservices/orders%2Fcheckout").await["uuid"].take();
    has(&api.get("/services/checkout").await, json!({"resource": uuid, "bridgePort": 10024}));

    for (node, container, host, port) in [
        ("b", "{}", "orders.checkout", "8080"),
        ("a", "{hostNetworkMode: true}", "edgelet.default.svc.bridge.local", "8080"),
        ("hub", "{}", "orders.checkout", "8080"),
        ("hub", "{ports: [{internal: 80, external: 8080}]}", "orders.checkout", "80"),
        ("hub", "{hostNetworkMode: true}", "127.0.0.1", "8080"),
        ("a", "{}", "orders.checkout", "8080"),
    ] {
        let answer = api.apply(&orders(node, container)).await.is(200);
        assert_eq!(answer["warnings"], json!([]));
        has(&connector(&api, node).await, json!({"host": host, "port": port, "processId": uuid}));
        for other in ["a", "b", "hub"].into_iter().filter(|other| *other != node) {
            assert_eq!(connector(&api, other).await, Value::Null);
            assert_eq!(workloads(&api, other).await, []);
        }
    }
    let named = api.plan("a").await.workloads.services;
    assert_eq!(
        named.iter().map(|one| (one.target_port, one.bridge_port)).collect::<Vec<_>>(),
        [(8080, 10024)]
    );
    api.call("PATCH", "/iofog/a", json!({"routerMode": "none"})).await.refuses(400, &["checkout"]);
}

#[tokio::test]
async fn a_service_goes_with_its_microservice_however_that_goes() {
    let api = Api::with_fleet().await;
    for (method, path, body) in [
        ("DELETE", "/microservices/orders%2Fcheckout", json!({})),
        ("PUT", "/application/orders", json!({"microservices": []})),
        ("DELETE", "/application/orders", json!({})),
        ("DELETE", "/iofog/b", json!({})),
    ] {
        api.apply(&format!("{CHECKOUT}---\n{}", orders("b", "{}"))).await.is(200);
        assert!(api.call(method, path, body).await.status < 300, "{method} {path}");
        assert_eq!(api.get("/services").await, json!([]));
        assert_eq!(api.get("/microservices").await["microservices"], json!([]));
    }
}

#[tokio::test]
async fn a_refusal_names_the_line_and_the_key_and_stores_nothing() {
    let api = Api::with_fleet().await;
    let port = |external| format!("{{ports: [{{internal: 80, external: {external}}}]}}");
    let twice = |protocol| {
        let port = format!("{{internal: 80, external: 81, protocol: {protocol}}}");
        format!("{{ports: [{port}, {port}]}}")
    };
    for (container, key, cause) in [
        (port(53), "ports[0].external", "reserved"),
        (port(5671), "ports[0].external", "messagingPort"),
        (port(70000), "ports[0].external", "65535"),
        (twice("tcp"), "external", "port 81 on a"),
        (twice("udp"), "ports[1].external", "UDP port 81"),
        (twice("sctp"), "protocol", "tcp, udp"),
        (
            "{env: [{key: A, valueFromSecret: db/pin}]}".into(),
            "env[0].valueFromSecret",
            "no Secret",
        ),
        (
            "{volumes: [{hostDestination: /x, containerDestination: /x, readOnly: true}]}".into(),
            "readOnly",
            "accessMode: ro",
        ),
        ("{env: [{key: A=B}]}".into(), "env[0].key", "without `=`"),
        (
            "{volumes: [{hostDestination: ./x, containerDestination: /x}]}".into(),
            "volumes[0]",
            "absolute",
        ),
        ("{extraHosts: [{name: db, address: '${Agents.hub}'}]}".into(), "address", "IP address"),
    ] {
        let words = ["fleet.yaml:10", "spec.microservices[0].container", key, cause];
        api.apply(&orders("a", &container)).await.refuses(400, &words);
    }
    api.apply(&orders("hob", "{}")).await.refuses(400, &["fleet.yaml:8", "agent.name", "hob"]);
    assert_eq!(api.get("/application").await["applications"], json!([]));
}

#[tokio::test]
async fn old_keys_and_any_way_of_saving_give_the_same_workload() {
    let api = Api::with_fleet().await;
    let answer = api.apply(OLD_KEYS).await.is(200);
    let warnings = answer["warnings"].to_string();
    assert_eq!(answer["warnings"].as_array().unwrap().len(), 2, "{warnings}");
    assert!(warnings.contains("no NATS") && warnings.contains("not handed to"), "{warnings}");
    let expected = json!({
        "image": "example/churn:3", "hostNetwork": true, "privileged": true, "user": null,
        "env": {"EMPTY": "", "SPEED": "1.50"}, "commands": ["--rounds", "12"],
        "ports": [{"internal": 80, "external": 8081, "udp": false}],
        "volumes": [{"source": {"bind": "/srv/milk"}, "target": "/data", "readOnly": true}],
    });
    has(&json!(workloads(&api, "a").await[0]), expected);
    let config = api.get("/microservices/dairy%2Fchurn").await["config"].take();
    assert_eq!(config, r#"{"fat":3.5,"label":"7","salted":true}"#);

    let from_windows = format!("\u{feff}{}", OLD_KEYS.replace('\n', "\r\n"));
    let exported = api.get("/export?kind=Application").await;
    let alone = api.get("/export?kind=Microservice").await;
    for yaml in [&from_windows, exported.as_str().unwrap(), alone.as_str().unwrap()] {
        assert_eq!(
            each(&api.apply(yaml).await.is(200)["changes"], "action"),
            ["unchanged"],
            "{yaml}"
        );
    }

    // The node says on joining that it is arm64.
    api.join("a").await;
    assert_eq!(workloads(&api, "a").await[0].image, "example/churn-arm:3");
}

#[tokio::test]
async fn a_config_map_and_engine_options_reach_the_plan() {
    let api = Api::with_fleet().await;
    let map = |unit: &str| json!({"name": "settings", "data": {"unit": unit}});
    api.call("POST", "/configmaps", map("mm")).await.is(201);
    let container = "{env: [{key: UNIT, valueFromConfigMap: settings/unit}], ipcMode: host, \
         cdiDevices: [example.com/gpu=all], devices: [/dev/a, {hostPath: /dev/b, permissions: r}], \
         volumes: [{hostDestination: files, containerDestination: /files, type: volumeMount}]}";
    let spec = format!(
        "{{microservices: [{{name: eye, agent: a, images: {{auto: x}}, container: {container}}}]}}"
    );
    let mount = document("VolumeMount", "files", "{configMapName: settings}");
    api.apply(&(mount + &document("Application", "site", &spec))).await.is(200);
    let node = api.join("a").await;
    let waiting = node.held_poll(&api).await;
    api.call("PATCH", "/configmaps/settings", map("cm")).await.is(200);
    waiting.await.unwrap().is(200);

    let eye = json!(workloads(&api, "a").await[0]);
    assert_eq!(eye["env"]["UNIT"], "cm");
    assert_eq!(eye["volumes"][0]["source"]["files"]["unit"], "Y20=");
    // An older node knows only this list, and would give every permission.
    assert_eq!(eye["devices"], json!(["/dev/a"]));
    has(&eye["options"], json!({"ipcMode": "host", "cdiDevices": ["example.com/gpu=all"]}));
    let mounts = node.get(&api, "/volumeMounts").await["volumeMounts"].take();
    has(mounts.as_array().unwrap().last().unwrap(), json!({"type": "configMap", "version": 2}));
    assert_eq!(
        api.get("/configmaps").await["configMaps"],
        json!([{"name": "settings", "immutable": false, "keys": ["unit"]}])
    );
}

#[tokio::test]
async fn secrets_and_logins_reach_only_the_node_that_uses_them_and_survive_a_restart() {
    let mut api = Api::with_fleet().await;
    let container = "{env: [{key: PIN, valueFromSecret: db/pin}], \
         volumes: [{hostDestination: keys, containerDestination: /keys, type: volumeMount}]}";
    let microservice = |name: &str, rest: &str| {
        document(
            "Microservice",
            &format!("shop/{name}"),
            &format!("{{agent: {{name: a}}, {rest}}}"),
        )
    };
    let yaml = [
        microservice("till", &format!("images: {{catalogId: 6}}, container: {container}")),
        microservice("guest", "images: {registry: own, auto: other.example/guest}"),
        document("Application", "shop", "{}"),
        document("CatalogItem", "till", "{auto: 'till:2', registry: own}"),
        document(
            "Registry",
            "own",
            "{url: 'https://images.example:5000/', username: me, password: sesame}",
        ),
        document("VolumeMount", "keys", "{secretName: db}"),
        document("Secret", "db", "{data: {pin: first}}"),
    ]
    .concat();
    api.apply(&yaml).await.is(200);
    api.call("PATCH", "/secrets/db", json!({"data": {"pin": "second"}})).await.is(200);
    assert_eq!(api.get("/volumeMounts/keys").await["version"], 2);
    let before = api.plan("a").await;
    api.restart().await;
    assert_eq!(api.plan("a").await, before);
    for entry in std::fs::read_dir(&api.options.data_dir).unwrap() {
        let bytes = std::fs::read(entry.unwrap().path()).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("sesame"));
    }

    let [guest, till] = &before.workloads.workloads[..] else { panic!("{before:?}") };
    assert_eq!(
        (&*till.image, &*till.registry.password.0),
        ("images.example:5000/till:2", "sesame")
    );
    assert_eq!((&*guest.image, &*guest.registry.password.0), ("other.example/guest", ""));
    assert_eq!(till.env["PIN"].0, "second");
    let content = [("pin".into(), FileContent(b"second".into()))].into();
    assert_eq!(till.volumes[0].source, VolumeSource::Files(content));
    for (name, is_told) in [("a", true), ("b", false)] {
        let node = api.join(name).await;
        for (path, secret) in
            [("/registries", "sesame"), ("/volumeMounts", "c2Vjb25k"), ("/microservices", "second")]
        {
            assert_eq!(
                node.get(&api, path).await.to_string().contains(secret),
                is_told,
                "{name} {path}"
            );
        }
    }
    let exported = api.get("/export?kind=Registry&name=own").await;
    assert!(!format!("{exported}{}", api.get("/registries").await).contains("sesame"));
    assert_eq!(
        each(&api.apply(exported.as_str().unwrap()).await.is(200)["changes"], "action"),
        ["unchanged"]
    );
    api.call("PATCH", "/registries/3", json!({"url": "thief.example"}))
        .await
        .refuses(400, &["password"]);

    for path in ["/secrets/db", "/volumeMounts/keys", "/catalog/microservices/6", "/registries/3"] {
        api.ask("DELETE", path).await.is(409);
    }
    api.call("PATCH", "/secrets/db", json!({"data": {}})).await.refuses(400, &["shop/till", "pin"]);
    api.call("POST", "/delete", files(&yaml)).await.is(200);
    let item = json!({"name": "till", "images": [{"archId": 1, "containerImage": "till:3"}]});
    assert_eq!(api.call("POST", "/catalog/microservices", item.clone()).await.is(201)["id"], 7);
    api.call("POST", "/catalog/microservices", item).await.is(409);
}

#[tokio::test]
async fn iofogs_agent_is_told_of_a_rebuild_once() {
    let api = Api::with_fleet().await;
    api.apply(&orders("a", "{commands: [serve]}")).await.is(200);
    let (node, path) = (api.join("a").await, "/microservices/orders%2Fcheckout");
    let is_to_rebuild = async || {
        let listed = node.get(&api, "/microservices").await;
        let mut all = listed["microservices"].as_array().unwrap().iter();
        all.find(|one| one["name"] == "checkout").unwrap()["rebuild"] == true
    };
    api.ask("PATCH", &format!("{path}/rebuild")).await.is(204);
    assert!(is_to_rebuild().await);
    crate::agent_protocol::take_flags(&api, &node).await;
    api.call("PATCH", path, json!({"config": "{\"level\": 2}"})).await.is(204);
    assert!(!is_to_rebuild().await);
}

#[tokio::test]
async fn a_patch_keeps_what_it_leaves_out_and_status_follows_the_nodes_report() {
    let api = Api::with_fleet().await;
    api.apply(&orders("a", "{commands: [serve], env: [{key: A, value: b}]}")).await.is(200);
    let path = "/microservices/orders%2Fcheckout";
    has(
        &api.get(path).await["status"],
        json!({"status": "QUEUED", "errorMessage": "a has not joined"}),
    );
    api.call("PATCH", path, json!({"commands": ["idle"], "env": null})).await.is(204);
    api.call("PATCH", path, json!({"name": "other"})).await.is(400);
    api.call("PATCH", path, json!({"ports": [{"internal": "x"}]}))
        .await
        .refuses(400, &["ports[0].internal"]);
    for (action, expected) in [
        ("stop", json!({"stopped": true, "commands": ["idle"], "env": {"A": "b"}})),
        ("rebuild", json!({"stopped": true, "rebuild": 1})),
        ("start", json!({"stopped": false, "rebuild": 1})),
    ] {
        api.ask("PATCH", &format!("{path}/{action}")).await.is(204);
        has(&json!(workloads(&api, "a").await[0]), expected);
    }
    api.call("PATCH", "/application/orders", json!({"isActivated": false})).await.is(204);
    let workload = workloads(&api, "a").await.remove(0);
    assert!(workload.stopped);

    let report = json!({"workloads": [{"id": workload.id, "state": "FAILED", "error": "exit 3", "restarts": 2}]});
    api.join("a").await.call(&api, "PUT", "/live", report).await.is(204);
    has(
        &api.get(path).await["status"],
        json!({"status": "FAILED", "errorMessage": "exit 3", "restarts": 2}),
    );
}

#[tokio::test]
async fn the_engine_docker_puts_the_router_in_a_container_unless_the_node_runs_the_gateway() {
    let api = Api::with_fleet().await;
    assert_eq!(api.plan("hub").await.workloads.router, None);
    let engines = ["hub", "a"]
        .map(|name| document("Agent", name, "{containerEngine: docker, host: h.example}"));
    api.apply(&(engines.concat() + &document("CatalogItem", "Router", "{auto: 'own/router:2'}")))
        .await
        .is(200);
    for (node, host_network, ports) in [("hub", true, 3), ("a", false, 1)] {
        let router = api.plan(node).await.workloads.router.unwrap();
        assert_eq!((router.ports.len(), router.volumes.len()), (ports, 3));
        has(
            &json!(router),
            json!({"image": "own/router:2", "hostNetwork": host_network, "capAdd": ["NET_RAW"]}),
        );
    }
    api.ask("DELETE", "/catalog/microservices/1").await.refuses(400, &["built in"]);
    let answer =
        api.apply(&document("TFRCluster", "main", "{ingress: {port: 8080}}")).await.is(200);
    assert!(answer["warnings"].to_string().contains("stays inside the agent"), "{answer}");
    assert_eq!(api.plan("hub").await.workloads.router, None);
}

#[tokio::test]
async fn a_linked_volume_mount_reaches_its_node_until_it_is_unlinked() {
    let api = Api::with_fleet().await;
    let mount = json!({"name": "keys", "secretName": "db"});
    api.call("POST", "/volumeMounts", mount.clone()).await.refuses(400, &["no Secret"]);
    api.apply(&document("Secret", "db", "{data: {pin: first}}")).await.is(200);
    api.call("POST", "/volumeMounts", mount).await.is(200);
    let node = api.join("a").await;
    let links = json!({"fogUuids": [node.uuid]});
    for (method, count) in [("POST", 4), ("DELETE", 3)] {
        let seen = node.get(&api, "/config/changes").await;
        node.call(&api, "PATCH", "/config/changes", seen).await.is(200);
        api.call(method, "/volumeMounts/keys/link", links.clone()).await.is(200);
        assert_eq!(node.get(&api, "/config/changes").await["volumeMounts"], true);
        assert_eq!(
            each(&node.get(&api, "/volumeMounts").await["volumeMounts"], "name").len(),
            count
        );
        assert_eq!(api.get("/volumeMounts/keys/link").await == links, method == "POST");
    }
    api.ask("DELETE", "/volumeMounts/router-site-server-a").await.is(409);
    api.ask("DELETE", "/volumeMounts/keys").await.is(202);
}
