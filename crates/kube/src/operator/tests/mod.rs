//! The generated objects against the native gateway's own table of routing cases.

mod envoy;
mod luajit;

use std::collections::BTreeMap;

use selvedge_model::tenancy::{ClusterSpec, Identifier, ROBOT_PLACEHOLDER};
use serde::Deserialize;
use serde_json::{Value, json};

use super::filters::CLUSTER_HEADER;
use super::pods::Pods;
use super::{Wanted, ingress};
use crate::api::{ENVOY_FILTER, GATEWAY, Kind, VIRTUAL_SERVICE};

/// A Service that the mesh knows, and that is no tenant's.
const OUTSIDER: &str = "outbound|80||tfrobot-http.nobody.svc.cluster.local";

#[derive(Deserialize)]
struct Table {
    tenants: BTreeMap<String, Vec<String>>,
    groups: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    name: String,
    #[serde(default)]
    spec: ClusterSpec,
    cases: Vec<Case>,
}

#[derive(Debug, Deserialize)]
struct Case {
    host: Option<String>,
    target: String,
    #[serde(default)]
    headers: Vec<String>,
    service: Option<String>,
    robot: Option<String>,
    status: Option<u16>,
    error: Option<String>,
    location: Option<String>,
    #[serde(default)]
    drops_cookies: bool,
}

/// What Istio would hand to one gateway.
struct Setup {
    objects: Vec<Wanted>,
    clusters: Vec<String>,
    /// Whether Envoy resolves dot segments before any script runs, as Istio has it do by default.
    normalizes: bool,
    /// The mesh's own `numTrustedProxies`.
    mesh_proxies: u8,
}

/// In the order received, with names in lower case.
type Headers = Vec<(String, String)>;

#[derive(Debug, PartialEq)]
enum Answer {
    Reached { cluster: String, headers: Headers },
    Refused { status: u16, content_type: String, location: String, body: String },
}

trait Gateway {
    fn start(setup: &Setup) -> Self;
    fn ask(&self, host: &str, target: &str, headers: &[&str]) -> Answer;
}

impl Table {
    fn read() -> Self {
        serde_saphyr::from_str(include_str!("../../../../gateway/routing-cases.yaml")).unwrap()
    }

    fn setup(&self, spec: &ClusterSpec) -> Setup {
        let tenants: Vec<_> = self.tenants.keys().map(String::as_str).collect();
        let addresses = (self.tenants.iter())
            .flat_map(|(tenant, names)| names.iter().map(move |name| format!("{name}.{tenant}")));
        let clusters = addresses.map(|address| cluster_of(spec, &address));
        let clusters = clusters.chain([OUTSIDER.into()]).collect();
        Setup {
            objects: ingress::objects(spec, &tenants),
            clusters,
            normalizes: true,
            mesh_proxies: 0,
        }
    }

    fn passes<G: Gateway>(&self, normalizes: bool) {
        let forged = format!("{CLUSTER_HEADER}: {OUTSIDER}");
        for Group { name, spec, cases } in &self.groups {
            let gateway = G::start(&Setup { normalizes, ..self.setup(spec) });
            let is_seen =
                |case: &&Case| !normalizes || case.error.as_deref() != Some("malformed_path");
            let cases = cases.iter().filter(is_seen);
            // A client's own copy of the private header must make no difference.
            for (case, extra) in cases.flat_map(|case| [(case, "a: b"), (case, &forged)]) {
                let lines: Vec<_> =
                    case.headers.iter().map(String::as_str).chain([extra]).collect();
                let host = case.host.as_deref().unwrap_or("gateway.test");
                let answer = gateway.ask(host, &case.target, &lines);
                assert!(case.is_met_by(&answer, spec), "{name}: {case:?} with {extra}: {answer:?}");
            }
        }
    }
}

impl Case {
    fn is_met_by(&self, answer: &Answer, spec: &ClusterSpec) -> bool {
        match (answer, &self.service) {
            (Answer::Reached { cluster, headers }, Some(service)) => {
                let passed = |id| values(headers, &spec.routing.header_name(id).to_lowercase());
                let had_cookies = self.headers.iter().any(|line| line.starts_with("Cookie"));
                *cluster == cluster_of(spec, service)
                    && values(headers, "cookie").is_empty() == (self.drops_cookies || !had_cookies)
                    && passed(Identifier::Namespace) == [service.split_once('.').unwrap().1]
                    && passed(Identifier::RobotId) == Vec::from_iter(self.robot.as_deref())
            }
            (Answer::Refused { status, content_type, location, body }, None) => {
                let body: Value = serde_json::from_str(body).unwrap_or_default();
                Some(*status) == self.status
                    && location == self.location.as_deref().unwrap_or_default()
                    && content_type == "application/json"
                    && (&body["code"], &body["error"]) == (&json!(status), &json!(self.error))
            }
            _ => false,
        }
    }
}

impl Setup {
    fn specs(&self, kind: &Kind) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |(of, _)| *of == kind).map(|(_, object)| &object["spec"])
    }

    /// The values of the patches to one part of Envoy's config, in the order that Istio applies them.
    fn patches(&self, part: &str) -> Vec<&Value> {
        let mut filters: Vec<_> = self.specs(&ENVOY_FILTER).collect();
        filters.sort_by_key(|filter| filter["priority"].as_i64());
        let patches = filters.into_iter().flat_map(|f| f["configPatches"].as_array().unwrap());
        patches.filter(|p| p["applyTo"] == part).map(|p| &p["patch"]["value"]).collect()
    }
}

/// Istio's name for the Service `NAME.TENANT`, on the port of the rule that can choose it.
fn cluster_of(spec: &ClusterSpec, address: &str) -> String {
    let stem = |target: &str| target.split(ROBOT_PLACEHOLDER).next().unwrap().to_owned();
    let rule = spec.routing.rules.iter().find(|rule| address.starts_with(&stem(&rule.target)));
    format!("outbound|{}||{address}.svc.cluster.local", rule.map_or(6379, |rule| rule.port))
}

fn values<'a>(headers: &'a Headers, name: &str) -> Vec<&'a str> {
    headers.iter().filter(|(key, _)| key == name).map(|(_, value)| value.as_str()).collect()
}

fn parse_headers<'a>(lines: impl IntoIterator<Item = &'a str>) -> Headers {
    let pairs = lines.into_iter().map(|line| line.split_once(": ").unwrap());
    pairs.map(|(name, value)| (name.to_lowercase(), value.into())).collect()
}

fn spec(fields: Value) -> ClusterSpec {
    let spec: ClusterSpec = serde_json::from_value(fields).unwrap();
    assert_eq!(spec.validate("main"), []);
    spec
}

#[test]
fn istio_is_given_hosts_that_it_accepts() {
    for (hosts, expected) in [
        (json!(["api-{tenant}.Example.test", "www.example.test"]), json!(["*.example.test"])),
        (json!(["a.{tenant}-x.b.test", "c.test"]), json!(["*.b.test", "c.test"])),
        (json!(["{tenant}", "c.test"]), json!(["*"])),
    ] {
        let setup = Table::read().setup(&spec(json!({"ingress": {"hosts": hosts}})));
        assert_eq!(setup.specs(&VIRTUAL_SERVICE).next().unwrap()["hosts"], expected);
    }
}

#[test]
fn a_new_tenant_changes_only_the_route_and_so_drains_no_connection() {
    let spec = ClusterSpec::default();
    let [before, after] = [&["a"][..], &["a", "b"]].map(|tenants| Setup {
        objects: ingress::objects(&spec, tenants),
        clusters: Vec::new(),
        normalizes: true,
        mesh_proxies: 0,
    });
    for part in ["NETWORK_FILTER", "HTTP_FILTER"] {
        assert_eq!(before.patches(part), after.patches(part));
    }
    assert_ne!(before.patches("HTTP_ROUTE"), after.patches("HTTP_ROUTE"));
}

#[test]
fn with_plain_http_off_only_the_tls_port_is_opened() {
    let ingress = json!({"tls": {"secretName": "front"}, "plainHttp": "off"});
    let spec = spec(json!({"clusterType": "kind", "ingress": ingress}));
    let setup = Table::read().setup(&spec);
    let servers = setup.specs(&GATEWAY).next().unwrap()["servers"].as_array().unwrap();
    assert!(servers.iter().map(|server| &server["port"]["protocol"]).eq(["HTTPS"]));
    let port = json!({"name": "https", "port": 443, "targetPort": 443, "nodePort": 30443, "protocol": "TCP"});
    let (_, service) = ingress::service(&spec, &Pods::new(&spec, [], [])).unwrap();
    assert_eq!(service["spec"]["ports"], json!([port]));
}
