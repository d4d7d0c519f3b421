use serde_json::{Value, json};

use super::*;
use crate::ids::TenantName;

fn cluster(spec: Value) -> ClusterSpec {
    serde_json::from_value(spec).unwrap()
}

fn fields(problems: Vec<Invalid>) -> Vec<String> {
    problems.into_iter().map(|problem| problem.field).collect()
}

#[test]
fn an_empty_cluster_is_valid_and_runs_on_system_agents() {
    let spec = cluster(json!({}));
    assert_eq!(spec.validate("main"), []);
    assert_eq!(spec.ingress.ports().collect::<Vec<_>>(), [80]);
    assert!(spec.runs_on("hub", "1", true) && !spec.runs_on("edge", "2", false));
    let mut by_uuid = spec.clone();
    by_uuid.ingress.agents = vec!["2".into()];
    assert!(!by_uuid.runs_on("hub", "1", true) && by_uuid.runs_on("edge", "2", false));
    assert_eq!(cluster(serde_json::to_value(&spec).unwrap()), spec);
}

#[test]
fn tls_ends_plain_service_unless_that_is_asked_for() {
    let (both, secure) = (&[("HTTP", 80), ("HTTPS", 443)][..], &[("HTTPS", 443)][..]);
    for (field, mode, listeners) in [
        ("", PlainHttp::Redirect, both),
        ("plainHttp: serve", PlainHttp::Serve, both),
        ("plainHttp: off", PlainHttp::Off, secure),
        ("plainHttp: false", PlainHttp::Off, secure),
    ] {
        let yaml = format!("ingress: {{tls: {{secretName: s}}, {field}}}");
        let ingress = cluster(serde_saphyr::from_str(&yaml).unwrap()).ingress;
        assert_eq!(ingress.plain_http(), mode);
        assert_eq!(ingress.listeners().collect::<Vec<_>>(), listeners);
        assert_eq!(ingress.ports().count(), listeners.len());
    }
}

#[test]
fn setting_one_name_keeps_the_default_of_the_other() {
    let routing = cluster(json!({"routing": {"cookieNames": {"namespace": "org"}}})).routing;
    assert_eq!(routing.cookie_name(Identifier::Namespace), "org");
    assert_eq!(routing.cookie_name(Identifier::RobotId), "tfRobotId");
}

#[test]
fn each_mistake_in_a_cluster_names_its_field() {
    let rules = |rules: Value| json!({"routing": {"rules": rules}});
    let acme = |hosts: &[&str], acme| json!({"ingress": {"hosts": hosts, "tls": {"acme": acme}}});
    let guarded = json!({"rules": [{"pathPrefix": "/", "target": "web", "login": true}]});
    let login = |ingress| json!({"ingress": ingress, "routing": guarded});
    let headers = |name: &str| json!({"routing": {"headerNames": {"robotId": name}}});
    let balanced = |secret: &str, ingress: Value| {
        let balancer = json!({"clbId": "lb-1", "certificateSecret": secret});
        json!({"clusterType": "tke", "tkeClusterConfig": balancer, "ingress": ingress})
    };
    let certificate = "tkeClusterConfig.certificateSecret";
    for (spec, field) in [
        (json!({"clusterType": "tke"}), "tkeClusterConfig.clbId"),
        (balanced("front", json!({})), "ingress.hosts"),
        (balanced("", json!({"hosts": ["a.example"]})), certificate),
        (
            balanced("front", json!({"hosts": ["a.example"], "tls": {"secretName": "a"}})),
            certificate,
        ),
        (json!({"nodePortConfig": {"httpPort": 80}}), "nodePortConfig.httpPort"),
        (json!({"ingress": {"hosts": []}}), "ingress.hosts"),
        (json!({"ingress": {"hosts": ["*", "a.example:80"]}}), "ingress.hosts[1]"),
        (json!({"ingress": {"hosts": ["{tenant}.{tenant}.example"]}}), "ingress.hosts[0]"),
        (json!({"ingress": {"port": 0}}), "ingress.port"),
        (acme(&["*"], json!({})), "ingress.hosts"),
        (acme(&["a.example", "192.0.2.1"], json!({})), "ingress.hosts"),
        (acme(&["a.example"], json!({"directory": "http://ca"})), "ingress.tls.acme.directory"),
        (acme(&["a.example"], json!({"email": "ops"})), "ingress.tls.acme.email"),
        (login(json!({"hosts": ["a.example"]})), "routing.rules[0].login"),
        (login(json!({"hosts": ["*.example"], "trustedProxies": 1})), "routing.rules[0].login"),
        (json!({"ingress": {"plainHttp": "redirect"}}), "ingress.plainHttp"),
        (json!({"ingress": {"plainHttp": "off"}}), "ingress.plainHttp"),
        (json!({"ingress": {"tls": {}}}), "ingress.tls.secretName"),
        (json!({"ingress": {"tls": {"secretName": "s", "port": 80}}}), "ingress.tls.port"),
        (json!({"ingress": {"cors": {"origins": ["http://a/"]}}}), "ingress.cors.origins[0]"),
        (json!({"ingress": {"tenantLimits": {"burst": 5}}}), "ingress.tenantLimits.burst"),
        (json!({"ingress": {"tenantLimits": {"streams": 5}}}), "ingress.tenantLimits"),
        (json!({"routing": {"queryNames": {"robotId": "a b"}}}), "routing.queryNames.robotId"),
        (headers("X_Real_IP"), "routing.headerNames.robotId"),
        (headers("x_tf_namespace"), "routing.headerNames.robotId"),
        (rules(json!([])), "routing.rules"),
        (rules(json!([{"pathPrefix": "api", "target": "a"}])), "routing.rules[0].pathPrefix"),
        (rules(json!([{"pathPrefix": "/", "target": "a.other"}])), "routing.rules[0].target"),
        (
            rules(
                json!([{"pathPrefix": "/a", "target": "a"}, {"pathPrefix": "/a/", "target": "b"}]),
            ),
            "routing.rules[1].pathPrefix",
        ),
    ] {
        assert_eq!(fields(cluster(spec).validate("main")), [format!("spec.{field}")]);
    }
}

#[test]
fn tenants_and_the_namespaces_they_allow_are_labels() {
    let spec = |extra: &str| TenantSpec {
        extra_allowed_namespaces: vec![extra.into()],
        ..TenantSpec::default()
    };
    assert_eq!(spec("default").validate("tenant-a"), []);
    assert_eq!(fields(spec("*").validate("tenant-a")), ["spec.extraAllowedNamespaces[0]"]);
    for name in ["default", "Tenant", "a.b", ""] {
        assert_eq!(fields(spec("monitoring").validate(name)), ["metadata.name"]);
    }
}

#[test]
fn a_plan_holds_only_the_services_that_a_rule_can_choose() {
    let limits = json!({"requestsPerSecond": 5, "burst": 50, "connections": 7});
    let spec = cluster(json!({"ingress": {"tenantLimits": limits}}));
    let name = TenantName::from("a");
    let own = Limits { requests_per_second: Some(9), ..Limits::default() };
    let tenant = TenantSpec { limits: own, ..TenantSpec::default() };
    let services = ["tfrobot-http", "tf-robot-1", "tf-robot-", "redis"].map(|s| (&name, s));
    let planned = &GatewayPlan::new(&spec, [(&name, &tenant)], services, None).tenants["a"];
    assert!(planned.targets.iter().eq(["tf-robot-1", "tfrobot-http"]));
    assert_eq!(planned.limits, Limits { connections: Some(7), ..own });
}

#[test]
fn allowed_clients_are_networks_without_a_doubt() {
    let problems = |clients: Value| {
        let spec: TenantSpec = serde_json::from_value(json!({"allowedClients": clients})).unwrap();
        fields(spec.validate("a"))
    };
    assert_eq!(problems(json!(["192.0.2.0/24", "192.0.2.7", "2001:db8::/32"])), [""; 0]);
    assert_eq!(problems(json!([])), ["spec.allowedClients"]);
    for text in ["", "office", "192.0.2.7/2", "192.0.2.0/33", "::ffff:192.0.2.7"] {
        assert_eq!(problems(json!([text])), ["spec.allowedClients[0]"], "{text}");
    }
}

#[test]
fn a_release_without_guards_finds_no_guarded_service_in_its_plan() {
    let (names, open) = (["a", "b"].map(TenantName::from), TenantSpec::default());
    let closed = TenantSpec { allowed_clients: Some(vec!["192.0.2.7".into()]), ..open.clone() };
    let known = |login: bool| {
        let rules = json!([
            {"pathPrefix": "/", "target": "web"},
            {"pathPrefix": "/panel", "target": "panel", "login": login},
        ]);
        let services = names.iter().flat_map(|name| [(name, "web"), (name, "panel")]);
        let (spec, tenants) = (cluster(json!({"routing": {"rules": rules}})), [&open, &closed]);
        let plan = json!(GatewayPlan::new(&spec, names.iter().zip(tenants), services, None));
        // It routes to `targets` alone.
        ["a", "b"].map(|name| plan["tenants"][name]["targets"].clone())
    };
    assert_eq!(known(false), [json!(["panel", "web"]), Value::Null]);
    // On an open route too, it would pass sessions on to the backend.
    assert_eq!(known(true), [Value::Null, Value::Null]);
}
