//! The patches in a real Envoy. This file stands in for istiod: it lays out a gateway's config as
//! Istio does, from the VirtualService, and puts the patches where they ask to go.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::process::Command;

use selvedge_testkit::{Loopback, Process, connect, free_address, retry};
use tempfile::TempDir;

use super::*;

const HTTP_FILTERS: &str = "type.googleapis.com/envoy.extensions.filters.http";
const CONNECTION_MANAGER: &str = "type.googleapis.com/envoy.extensions.filters.network.\
                                  http_connection_manager.v3.HttpConnectionManager";
/// The host of another VirtualService on the same pods.
const NEIGHBOUR: &str = "neighbour.test";
/// Nothing listens behind it.
const DOWN: &str = "outbound|8080||tf-robot-down.tenant-a.svc.cluster.local";

struct Envoy {
    _process: Process,
    front: SocketAddr,
    _directory: TempDir,
}

impl Gateway for Envoy {
    fn start(setup: &Setup) -> Self {
        let directory = TempDir::new().unwrap();
        let front = free_address(Loopback::random().ip(1)).unwrap();
        let pipe =
            |index: usize| json!({"pipe": {"path": directory.path().join(index.to_string())}});
        let address =
            json!({"socket_address": {"address": front.ip(), "port_value": front.port()}});
        let mut listeners = vec![listener(address, gateway(setup))];
        let mut clusters = vec![cluster(DOWN, pipe(usize::MAX))];
        for (index, name) in setup.clusters.iter().enumerate() {
            listeners.push(listener(pipe(index), mirror(name)));
            clusters.push(cluster(name, pipe(index)));
        }
        let config = json!({"static_resources": {"listeners": listeners, "clusters": clusters}});
        let path = directory.path().join("envoy.json");
        std::fs::write(&path, config.to_string()).unwrap();
        let mut command = Command::new("envoy");
        command.args(["--disable-hot-restart", "--concurrency", "1", "-c"]).arg(path);
        let process = Process::spawn("envoy", &mut command).unwrap();
        process.wait_for_line(&["starting main dispatch loop"]).unwrap();
        Self { _process: process, front, _directory: directory }
    }

    fn ask(&self, host: &str, target: &str, headers: &[&str]) -> Answer {
        let mut stream = retry("Envoy to listen", || connect(self.front)).unwrap();
        let lines = headers.iter().fold(String::new(), |lines, line| lines + line + "\r\n");
        let request =
            format!("GET {target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n{lines}\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        let head = parse_headers(head.lines().skip(1));
        match values(&head, "backend")[..] {
            [cluster] => {
                Answer::Reached { cluster: cluster.into(), headers: parse_headers(body.lines()) }
            }
            _ => {
                let content_type = values(&head, "content-type").concat();
                let location = values(&head, "location").concat();
                Answer::Refused { status, content_type, location, body: body.into() }
            }
        }
    }
}

fn gateway(setup: &Setup) -> Value {
    let service = setup.specs(&VIRTUAL_SERVICE).next().unwrap();
    let (declared, patch) = (&service["http"][0], setup.patches("HTTP_ROUTE")[0]);
    let headers = &declared["headers"]["request"];
    let set = headers["set"].as_object().unwrap().iter().map(|(key, value)| {
        json!({"header": {"key": key, "value": value}, "append_action": "OVERWRITE_IF_EXISTS_OR_ADD"})
    });
    let route = json!({
        "name": declared["name"],
        "match": {"prefix": "/"},
        "request_headers_to_add": set.collect::<Value>(),
        "request_headers_to_remove": headers["remove"],
    });
    let neighbours = json!([{"match": {"prefix": "/"}, "route": {"cluster": OUTSIDER}}]);
    let hosts = json!([
        {"name": "tenants", "domains": service["hosts"], "routes": [merged(route, patch)]},
        {"name": "neighbour", "domains": [NEIGHBOUR], "routes": neighbours},
    ]);
    let mut manager = manager(hosts, setup.patches("HTTP_FILTER").into_iter().cloned().collect());
    manager["use_remote_address"] = true.into();
    manager["normalize_path"] = setup.normalizes.into();
    manager["xff_num_trusted_hops"] = setup.mesh_proxies.into();
    merged(manager, &setup.patches("NETWORK_FILTER")[0]["typed_config"])
}

/// A backend that answers with its name and the headers that it got.
fn mirror(name: &str) -> Value {
    let script = format!(
        r#"function envoy_on_request(handle)
          local body = ""
          for key, value in pairs(handle:headers()) do body = body .. key .. ": " .. value .. "\n" end
          handle:respond({{[":status"] = "200", backend = "{name}"}}, body)
        end"#
    );
    let filter = json!({"name": "mirror", "typed_config": {
        "@type": format!("{HTTP_FILTERS}.lua.v3.Lua"),
        "default_source_code": {"inline_string": script},
    }});
    manager(json!([]), vec![filter])
}

fn manager(hosts: Value, mut filters: Vec<Value>) -> Value {
    let router = json!({"@type": format!("{HTTP_FILTERS}.router.v3.Router")});
    filters.push(json!({"name": "envoy.filters.http.router", "typed_config": router}));
    json!({
        "@type": CONNECTION_MANAGER,
        "stat_prefix": "test",
        "delayed_close_timeout": "0s",
        "route_config": {"ignore_port_in_host_matching": true, "virtual_hosts": hosts},
        "http_filters": filters,
    })
}

fn listener(address: Value, manager: Value) -> Value {
    let filter =
        json!({"name": "envoy.filters.network.http_connection_manager", "typed_config": manager});
    json!({"address": address, "filter_chains": [{"filters": [filter]}]})
}

fn cluster(name: &str, address: Value) -> Value {
    let endpoints = json!([{"lb_endpoints": [{"endpoint": {"address": address}}]}]);
    json!({"name": name, "load_assignment": {"cluster_name": name, "endpoints": endpoints}})
}

/// As Istio merges: it walks the fields that the parsed patch has, and in proto3 a field at its zero
/// value is not among them. Messages are merged, and lists joined.
fn merged(mut base: Value, patch: &Value) -> Value {
    // `ALLOW` is the first of its enum.
    let zeros = [json!(0), json!(false), json!(""), json!("ALLOW")];
    for (key, value) in patch.as_object().unwrap().iter().filter(|(_, it)| !zeros.contains(it)) {
        base[key] = match (base[key].take(), value) {
            (Value::Array(own), Value::Array(more)) => [own, more.clone()].concat().into(),
            (own, Value::Object(_)) => merged(own, value),
            _ => value.clone(),
        };
    }
    base
}

#[track_caller]
fn reached(answer: Answer) -> Headers {
    let Answer::Reached { headers, .. } = answer else { panic!("{answer:?}") };
    headers
}

#[test]
#[ignore = "needs envoy"]
fn the_table_of_cases_passes() {
    for normalizes in [true, false] {
        Table::read().passes::<Envoy>(normalizes);
    }
}

#[test]
#[ignore = "needs envoy"]
fn no_path_leaves_its_rule_when_istio_has_normalized_it() {
    let rules = json!([{"pathPrefix": "/public/", "target": "shop"}]);
    let envoy = Envoy::start(&Table::read().setup(&spec(json!({"routing": {"rules": rules}}))));
    for path in ["../admin", "%2e%2e/admin", "..%2fadmin", "..;/admin", "%252e%252e/admin"] {
        let answer = envoy.ask("h", &format!("/public/{path}"), &["X-TF-Namespace: tenant-a"]);
        assert!(matches!(answer, Answer::Refused { status: 400 | 404, .. }), "{path}: {answer:?}");
    }
}

#[test]
#[ignore = "needs envoy"]
fn only_a_trusted_proxy_can_say_that_a_client_used_tls() {
    for (proxies, mesh_proxies) in [(0, 0), (0, 1), (1, 0)] {
        let ingress = json!({"tls": {"secretName": "front"}, "trustedProxies": proxies});
        let spec = spec(json!({"clusterType": "kind", "ingress": ingress}));
        let envoy = Envoy::start(&Setup { mesh_proxies, ..Table::read().setup(&spec) });
        match envoy.ask("h:30080", "/?namespace=tenant-a", &["X-Forwarded-Proto: https"]) {
            Answer::Reached { .. } => assert_eq!(proxies, 1),
            Answer::Refused { location, .. } => {
                assert_eq!((proxies, &*location), (0, "https://h:30443/?namespace=tenant-a"));
            }
        }
    }
}

#[test]
#[ignore = "needs envoy"]
fn a_tencent_balancer_that_ends_tls_is_believed_and_its_plain_port_redirects() {
    let balancer = json!({"clbId": "lb-1", "certificateSecret": "front"});
    let ingress = json!({"hosts": ["app.test"]});
    let spec =
        spec(json!({"clusterType": "tke", "tkeClusterConfig": balancer, "ingress": ingress}));
    let envoy = Envoy::start(&Table::read().setup(&spec));
    let ask = |scheme| {
        let told = ["X-Forwarded-For: 192.0.2.1, 192.0.2.7", &format!("X-Client-Proto: {scheme}")];
        envoy.ask("app.test", "/?namespace=tenant-a", &told)
    };
    let headers = reached(ask("https"));
    assert_eq!(values(&headers, "x-real-ip"), ["192.0.2.7"]);
    assert_eq!(values(&headers, "x-forwarded-proto"), ["https"]);
    let Answer::Refused { status: 308, location, .. } = ask("http") else { panic!("it is served") };
    assert_eq!(location, "https://app.test/?namespace=tenant-a");
}

#[test]
#[ignore = "needs envoy"]
fn backends_get_the_gateways_word_and_other_hosts_are_left_alone() {
    let forged = [
        "X-Real-IP: 192.0.2.1",
        "X_Real_IP: 192.0.2.1",
        "X_TF_Namespace: tenant-b",
        "X-Forwarded-Host: forged.test",
        "X-Forwarded-Proto: https",
        "X-Forwarded-For: 192.0.2.7",
        "X-Selvedge-User: root",
        "Forwarded: for=192.0.2.1",
        "access_token: kept",
    ];
    for (proxies, mesh_proxies, is_believed) in [(0, 0, false), (0, 1, false), (1, 2, true)] {
        let spec = spec(json!({"ingress": {"trustedProxies": proxies}}));
        let envoy = Envoy::start(&Setup { mesh_proxies, ..Table::read().setup(&spec) });
        let headers = reached(envoy.ask("app.test:8080", "/?namespace=tenant-a", &forged));
        let [real_ip] = values(&headers, "x-real-ip")[..] else { panic!("{headers:?}") };
        let peer = values(&headers, "x-forwarded-for")[0].strip_prefix("192.0.2.7,").unwrap();
        let expected = if is_believed { ["192.0.2.7", "https"] } else { [peer, "http"] };
        assert_eq!([real_ip, values(&headers, "x-forwarded-proto")[0]], expected);
        assert_eq!(values(&headers, "x-forwarded-host"), ["app.test:8080"]);
        assert_eq!(values(&headers, "access_token"), ["kept"]);
        for name in ["x_real_ip", "x_tf_namespace", "forwarded", "x-selvedge-user", CLUSTER_HEADER]
        {
            assert!(values(&headers, name).is_empty(), "{name} is in {headers:?}");
        }

        let headers = reached(envoy.ask(NEIGHBOUR, "/?namespace=tenant-a", &[]));
        assert!(values(&headers, "x-tf-namespace").is_empty());
        let down = envoy.ask("app.test", "/socket.io/?namespace=tenant-a&rid=down", &[]);
        let Answer::Refused { status: 503, body, .. } = &down else { panic!("{down:?}") };
        assert!(body.contains("backend_unavailable"), "{body}");
    }
}

#[test]
#[ignore = "needs envoy"]
fn no_header_leads_outside_the_tenants_when_a_script_throws() {
    let forged = format!("{CLUSTER_HEADER}: {OUTSIDER}");
    for throwing in [&[0][..], &[1], &[0, 1]] {
        let mut setup = Table::read().setup(&ClusterSpec::default());
        for index in throwing {
            let (_, filter) = &mut setup.objects[*index];
            let patches = filter["spec"]["configPatches"].as_array_mut().unwrap();
            let patch = patches.iter_mut().find(|patch| patch["applyTo"] == "HTTP_FILTER").unwrap();
            patch["patch"]["value"]["typed_config"]["default_source_code"]["inline_string"] =
                "function envoy_on_request() error('thrown') end".into();
        }
        let envoy = Envoy::start(&setup);
        let answer = envoy.ask("app.test", "/", &[&forged, "X-TF-Namespace: nobody"]);
        assert!(matches!(answer, Answer::Refused { status: 404 | 503, .. }), "{answer:?}");
    }
}
