//! The patches that make Istio's gateway route as the native one does.
//!
//! The routing script names one of Istio's own clusters in a private header, which the route
//! follows. The tenants are listed in the route's metadata and not in the script: a changed script
//! drains every connection, and a changed route none.

use std::cmp::Reverse;

use selvedge_gateway::routing::Refusal;
use selvedge_gateway::{CONNECTION_SCHEMES, PATH_DECODINGS};
use selvedge_model::tenancy::{
    ClusterSpec, ClusterType, HTTPS_PORT, HostPattern, Identifier, PlainHttp, ROBOT_PLACEHOLDER,
    Routing,
};
use serde_json::{Map, Value, json};

pub const ROUTE_NAME: &str = "selvedge-tenants";
pub const CLUSTER_HEADER: &str = "x-selvedge-cluster";
pub const LUA_FILTER: &str = "envoy.filters.http.lua";
/// In the route's metadata beside the tenants' names, none of which has a slash.
const OWN_ROUTE: &str = "selvedge.dev/route";
/// Where the routing script leaves its kind of target, for Envoy's own answers, and the peer.
const NOTES: &str = "selvedge";
const CONNECTION_MANAGER: &str = "envoy.filters.network.http_connection_manager";
const TYPES: &str = "type.googleapis.com/envoy.extensions";
const IDENTIFIERS: [Identifier; 2] = [Identifier::Namespace, Identifier::RobotId];

/// A refusal that the native gateway has no need of.
const CONNECTION_LOGIN: &str = "connection_login";
const SCRIPT_REFUSALS: [Refusal; 9] = [
    Refusal::UnknownHost,
    Refusal::HttpsRequired,
    Refusal::MalformedPath,
    Refusal::MissingNamespace,
    Refusal::MalformedNamespace,
    Refusal::NoRoute,
    Refusal::MissingRobotId,
    Refusal::MalformedRobotId,
    Refusal::UnknownTenant,
];

/// Of `envoy-filter-cookie`.
pub fn extraction(spec: &ClusterSpec) -> Vec<Value> {
    let routing = &spec.routing;
    let sources = IDENTIFIERS.map(|identifier| {
        json!({
            "query": routing.query_name(identifier),
            "cookie": routing.cookie_name(identifier),
            "header": header_name(routing, identifier),
        })
    });
    let settings = json!({"own_route": OWN_ROUTE, "sources": sources});
    vec![script_patch("selvedge.extraction", &settings, include_str!("extraction.lua"))]
}

/// Of `lua-dynamic-routing`. They are one object, so that no gateway ever has the route that
/// follows the header without the patch that removes a client's copy of it.
pub fn routing(spec: &ClusterSpec, tenants: &[&str]) -> Vec<Value> {
    let script = include_str!("routing.lua");
    vec![
        connection_patch(spec),
        script_patch("selvedge.routing", &routing_settings(spec), script),
        route_patch(tenants),
    ]
}

/// In the format of Envoy's headers. Istio's merge skips a 0, so a gateway that is to trust no proxy
/// keeps the mesh's number of them, and only the routing script knows better.
pub fn client_address(spec: &ClusterSpec) -> String {
    match trusted_proxies(spec) {
        0 => format!("%DYNAMIC_METADATA({NOTES}:peer)%"),
        _ => "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%".into(),
    }
}

/// A balancer that ends TLS is one.
fn trusted_proxies(spec: &ClusterSpec) -> u8 {
    spec.ingress.trusted_proxies.max(spec.balancer_certificate().is_some().into())
}

/// The header in which a trusted proxy tells the client's scheme.
fn scheme_header(spec: &ClusterSpec) -> Option<&'static str> {
    let standard = (trusted_proxies(spec) > 0).then_some("x-forwarded-proto");
    // It is the one that Tencent documents.
    spec.balancer_certificate().map(|_| "x-client-proto").or(standard)
}

fn routing_settings(spec: &ClusterSpec) -> Value {
    let hosts = HostPattern::in_order(&spec.ingress.hosts).into_iter().map(|host| match host {
        HostPattern::Exact(name) => json!({"exact": name}),
        HostPattern::Tenant { before, after } => json!({"before": before, "after": after}),
        HostPattern::Under(parent) => json!({"ending": parent}),
        HostPattern::Any => json!({"ending": ""}),
    });
    let mut rules: Vec<_> = spec.routing.rules.iter().collect();
    rules.sort_by_key(|rule| Reverse(rule.stem().len()));
    let rules = rules.into_iter().map(|rule| {
        let target: Vec<_> = rule.target.split(ROBOT_PLACEHOLDER).collect();
        json!({
            "stem": rule.stem(),
            "needs_robot": rule.needs_robot(),
            "target": target,
            "port": rule.port,
        })
    });
    let refusals = SCRIPT_REFUSALS.map(|refusal| {
        let answer = json!({"status": refusal.status().as_str(), "body": refusal.body()});
        (refusal.name().to_owned(), answer)
    });
    let mut refusals = Map::from_iter(refusals);
    let message = "this gateway shares its backend connections, so it cannot pass on an NTLM or \
                   Negotiate login; use another scheme";
    let body = json!({"code": 501, "error": CONNECTION_LOGIN, "message": message});
    refusals.insert(CONNECTION_LOGIN.into(), json!({"status": "501", "body": format!("{body}\n")}));
    let [namespace, robot] = IDENTIFIERS.map(|identifier| header_name(&spec.routing, identifier));
    let defaults = IDENTIFIERS.map(|identifier| header_name(&Routing::default(), identifier));
    // True for the names that Envoy writes itself, of which only the twins are to be removed.
    let mut reserved = Map::new();
    for name in ["x-real-ip", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto"] {
        reserved.insert(name.into(), true.into());
    }
    for name in
        defaults.iter().chain([&namespace, &robot, &"forwarded".into(), &"x-selvedge-user".into()])
    {
        reserved.insert(name.replace(['_', '.'], "-"), false.into());
    }
    json!({
        "own_route": OWN_ROUTE,
        "notes": NOTES,
        "cluster_header": CLUSTER_HEADER,
        "namespace_header": namespace,
        "namespace_cookie": spec.routing.cookie_name(Identifier::Namespace),
        "robot_header": robot,
        "path_decodings": PATH_DECODINGS,
        "connection_schemes": CONNECTION_SCHEMES,
        "https_ports": https_ports(spec),
        "scheme_header": scheme_header(spec),
        "reserved": reserved,
        "hosts": hosts.collect::<Value>(),
        "rules": rules.collect::<Value>(),
        "refusals": refusals,
    })
}

/// The port to redirect to, by the one that the client dialled. Istio's own `httpsRedirect` knows
/// only 443, and its 301 turns a POST into a GET.
fn https_ports(spec: &ClusterSpec) -> Option<Value> {
    let ingress = &spec.ingress;
    if spec.balancer_certificate().is_some() && ingress.plain_http != Some(PlainHttp::Serve) {
        return Some(json!({"other": HTTPS_PORT}));
    }
    let tls = ingress.tls.as_ref().filter(|_| ingress.plain_http() != PlainHttp::Serve)?;
    // A client that dialled port 80 and arrived at another came through a mapping of ports.
    let unnamed = if ingress.port == 80 { tls.port } else { HTTPS_PORT };
    let mut ports = json!({"none": unnamed, "other": tls.port});
    if spec.cluster_type.is_some_and(|kind| kind != ClusterType::Tke) {
        let on_nodes = spec.node_port_config.clone().unwrap_or_default();
        ports[on_nodes.http_port.to_string()] = on_nodes.https_port.into();
    }
    Some(ports)
}

fn header_name(routing: &Routing, identifier: Identifier) -> String {
    routing.header_name(identifier).to_ascii_lowercase()
}

fn script_patch(name: &str, settings: &Value, script: &str) -> Value {
    let shared = include_str!("identifiers.lua");
    let source = format!("local settings = {}\n\n{shared}\n{script}", lua(settings));
    let filter =
        json!({"name": CONNECTION_MANAGER, "subFilter": {"name": "envoy.filters.http.router"}});
    json!({
        "applyTo": "HTTP_FILTER",
        "match": {"context": "GATEWAY", "listener": {"filterChain": {"filter": filter}}},
        "patch": {"operation": "INSERT_BEFORE", "value": {
            "name": name,
            "typed_config": {
                "@type": format!("{TYPES}.filters.http.lua.v3.Lua"),
                "default_source_code": {"inline_string": source},
            },
        }},
    })
}

/// It names no port, because a listener that it missed would still have the route.
fn connection_patch(spec: &ClusterSpec) -> Value {
    // Only this runs before the route is first chosen, so it holds even if a script throws.
    let strip = json!({
        "name": "envoy.http.early_header_mutation.header_mutation",
        "typed_config": {
            "@type": format!("{TYPES}.http.early_header_mutation.header_mutation.v3.HeaderMutation"),
            "mutations": [{"remove": CLUSTER_HEADER}],
        },
    });
    let filter = json!({"name": CONNECTION_MANAGER});
    json!({
        "applyTo": "NETWORK_FILTER",
        "match": {"context": "GATEWAY", "listener": {"filterChain": {"filter": filter}}},
        "patch": {"operation": "MERGE", "value": {"typed_config": {
            "@type": format!("{TYPES}.filters.network.http_connection_manager.v3.HttpConnectionManager"),
            "early_header_mutation_extensions": [strip],
            "strip_trailing_host_dot": true,
            "xff_num_trusted_hops": trusted_proxies(spec),
            "local_reply_config": {"mappers": own_answers()},
        }}},
    })
}

/// Only Envoy knows which Services exist and answer. The first mapper that matches decides.
fn own_answers() -> [Value; 3] {
    let flagged = |flags: &[&str]| json!({"response_flag_filter": {"flags": flags}});
    let routed = |flags: &[&str], target: Value| {
        let noted = json!({"metadata_filter": {
            "matcher": {"filter": NOTES, "path": [{"key": "target"}], "value": target},
            "match_if_key_not_found": false,
        }});
        json!({"and_filter": {"filters": [flagged(flags), noted]}})
    };
    let answer = |filter: Value, refusal: Refusal| {
        json!({
            "filter": filter,
            "status_code": refusal.status().as_u16(),
            "body": {"inline_string": refusal.body()},
            "body_format_override": {
                "text_format_source": {"inline_string": "%LOCAL_REPLY_BODY%"},
                "content_type": "application/json",
            },
        })
    };
    let (robot, any) =
        (json!({"string_match": {"exact": "robot"}}), json!({"present_match": true}));
    // No cluster; no healthy endpoint; no connection; no route.
    [
        answer(routed(&["NC"], robot), Refusal::UnknownRobot),
        answer(routed(&["NC", "UH", "UF"], any), Refusal::BackendUnavailable),
        answer(flagged(&["NR"]), Refusal::UnknownHost),
    ]
}

fn route_patch(tenants: &[&str]) -> Value {
    let listed: Map<_, _> =
        tenants.iter().chain([&OWN_ROUTE]).map(|name| ((*name).to_owned(), true.into())).collect();
    json!({
        "applyTo": "HTTP_ROUTE",
        "match": {
            "context": "GATEWAY",
            "routeConfiguration": {"vhost": {"route": {"name": ROUTE_NAME}}},
        },
        "patch": {"operation": "MERGE", "value": {
            "route": {"cluster_header": CLUSTER_HEADER},
            "metadata": {"filter_metadata": {LUA_FILTER: listed}},
        }},
    })
}

/// A Lua expression in which every string stays a string.
fn lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(", "));
    match value {
        Value::Null => "nil".into(),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        Value::String(text) => lua_string(text),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(fields) => {
            let field =
                |(key, value): (&String, _)| format!("[{}] = {}", lua_string(key), lua(value));
            table(fields.iter().map(field).collect())
        }
    }
}

fn lua_string(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b' '..=b'~' if byte != b'\'' && byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\{byte:03}"),
    });
    format!("'{}'", escaped.collect::<String>())
}
