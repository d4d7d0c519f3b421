//! The configs, certificates and bridges that ioFog's documentation works through.

use selvedge_model::fleet::Fleet;
use selvedge_plan::{Scope, certificates, router_container};
use serde_json::json;

use crate::{apply, bridges, change, config, planner, plans};

const INTERIOR: &str = "routerMode: interior, edgeRouterPort: 45671, interRouterPort: 55671";

fn hub_and_plant() -> Fleet {
    apply(
        &Fleet::default(),
        "Agent {name: hub} {host: 203.0.113.1}
         Agent {name: plant-a} {archId: 1, host: 203.0.113.10, routerMode: edge}",
    )
}

#[test]
fn an_edge_gets_its_whole_config_from_a_name_and_a_host() {
    let profile = |name: &str| {
        let file = |file| format!("/etc/skupper-router-certs/{name}/{file}");
        json!({"name": name, "caCertFile": file("ca.crt"), "certFile": file("tls.crt"), "privateKeyFile": file("tls.key")})
    };
    let expected = json!({
        "metadata": {"id": "plant-a-uuid", "mode": "edge", "helloMaxAgeSeconds": "3"},
        "siteConfig": {"name": "plant-a-uuid", "namespace": "iofog", "platform": "edgelet", "version": "iofog"},
        "addresses": {"mc": {"prefix": "mc", "distribution": "multicast"}},
        "logConfig": {"ROUTER_CORE": {"module": "ROUTER_CORE", "enable": "error+"}},
        "sslProfiles": {
            "system-default": {"name": "system-default", "caCertFile": "/etc/pki/tls/certs/ca-bundle.crt"},
            "router-site-server-plant-a": profile("router-site-server-plant-a"),
            "router-local-server-plant-a": profile("router-local-server-plant-a"),
            "router-local-agent-plant-a": profile("router-local-agent-plant-a"),
        },
        "listeners": {
            "plant-a-uuid-amqp": {"name": "plant-a-uuid-amqp", "host": "127.0.0.1", "port": 5672, "role": "normal"},
            "plant-a-uuid-amqps": {
                "name": "plant-a-uuid-amqps", "host": "0.0.0.0", "port": 5671, "role": "normal",
                "authenticatePeer": true, "saslMechanisms": "EXTERNAL", "sslProfile": "router-local-server-plant-a",
            },
        },
        "connectors": {
            "default-router": {
                "name": "default-router", "role": "edge", "host": "203.0.113.1", "port": "45671",
                "sslProfile": "router-site-server-plant-a",
            },
        },
        "bridges": {"tcpListeners": {}, "tcpConnectors": {}},
    });
    assert_eq!(config(&hub_and_plant(), "plant-a"), expected);
}

#[test]
fn an_interior_adds_two_listeners_and_dials_the_inter_router_port() {
    let fleet = apply(&hub_and_plant(), &format!("Agent {{name: plant-a}} {{{INTERIOR}}}"));
    let config = config(&fleet, "plant-a");
    for (role, port) in [("edge", 45671), ("inter-router", 55671)] {
        let name = format!("plant-a-uuid-{role}");
        let expected = json!({
            "name": name, "host": "0.0.0.0", "port": port, "role": role, "authenticatePeer": true,
            "saslMechanisms": "EXTERNAL", "sslProfile": "router-site-server-plant-a",
        });
        assert_eq!(config["listeners"][&name], expected);
    }
    let connector = &config["connectors"]["default-router"];
    assert_eq!((&connector["role"], &connector["port"]), (&json!("inter-router"), &json!("55671")));
}

#[test]
fn connectors_follow_their_upstreams_host_and_port() {
    let fleet = apply(
        &hub_and_plant(),
        &format!(
            "Agent {{name: relay}} {{host: old.example, {INTERIOR}}}
             Agent {{name: plant-a}} {{upstreamRouters: [relay]}}"
        ),
    );
    let fleet = apply(&fleet, "Agent {name: relay} {host: new.example, edgeRouterPort: 443}");
    let expected = json!({"relay-uuid": {
        "name": "relay-uuid", "role": "edge", "host": "new.example", "port": "443",
        "sslProfile": "router-site-server-plant-a",
    }});
    assert_eq!(config(&fleet, "plant-a")["connectors"], expected);
}

#[test]
fn certificates_have_their_names_authorities_and_hosts() {
    let fleet = apply(&hub_and_plant(), "Agent {name: bare} {routerMode: none}");
    let wanted = |agent| -> Vec<String> {
        let all = certificates(&fleet, fleet.agents.find(agent).unwrap());
        all.iter()
            .map(|c| format!("{} {} {}", c.name, c.authority.name(), c.hosts.join(",")))
            .collect()
    };
    let local = "default-router-local-ca localhost,127.0.0.1,host.docker.internal,\
                 host.containers.internal,iofog,service.local";
    let bridge = "router.default.svc.bridge.local";
    assert_eq!(
        wanted("plant-a"),
        [
            "router-site-server-plant-a router-site-ca 203.0.113.10".into(),
            format!("router-local-server-plant-a {local},203.0.113.10,{bridge}"),
            format!("router-local-agent-plant-a {local},203.0.113.10,{bridge}"),
        ]
    );
    let on_hub = format!(
        "router-local-server-hub {local},203.0.113.1,{bridge},router.iofog.svc.cluster.local"
    );
    assert_eq!(wanted("hub")[1], on_hub);
    assert_eq!(wanted("bare"), [format!("router-local-agent-bare {local},{bridge}")]);
    assert_eq!(plans(&fleet)["bare"].router, None);
}

#[test]
fn the_router_microservice_publishes_link_ports_and_mounts_certificates() {
    let fleet = apply(
        &hub_and_plant(),
        "Service {name: web} {type: agent, resource: plant-a, targetPort: 80}",
    );
    let of = |agent| router_container(fleet.agents.find(agent).unwrap());
    let ports = |agent| of(agent).ports.iter().map(|port| port.external).collect::<Vec<_>>();
    assert_eq!((ports("hub"), of("hub").host_network_mode), (vec![5671, 45671, 55671], true));
    assert_eq!((ports("plant-a"), of("plant-a").host_network_mode), (vec![5671], false));

    let router = json!(of("plant-a"));

    assert_eq!(router["capAdd"], json!(["NET_RAW"]));
    assert_eq!(router["env"][3], json!({"key": "SKUPPER_SITE_ID", "value": "plant-a-uuid"}));
    let mount = json!({
        "hostDestination": "router-site-server-plant-a", "accessMode": "ro", "type": "volumeMount",
        "containerDestination": "/etc/skupper-router-certs/router-site-server-plant-a",
    });
    assert_eq!(router["volumeMappings"][0], mount);
}

#[test]
fn a_service_is_a_connector_at_the_backend_and_listeners_elsewhere() {
    let fleet = apply(
        &hub_and_plant(),
        "Agent {name: tagged, tags: ['service.iofog.org/tag: shop']} {host: t.example}
         Agent {name: greedy, tags: ['service.iofog.org/tag: all']} {host: g.example}
         Agent {name: other, tags: ['service.iofog.org/tag: a=b']} {host: o.example}
         Service {name: checkout, tags: [shop, a=b]} {type: agent, resource: plant-a, targetPort: 8080}",
    );
    let listener = json!({
        "tcpListeners": {"checkout-listener": {"name": "checkout-listener", "port": "10024", "address": "checkout"}},
        "tcpConnectors": {},
    });
    let mut on_the_hub = listener.clone();
    let entry = &mut on_the_hub["tcpListeners"]["checkout-listener"];
    (entry["host"], entry["reach"]) = (json!("127.0.0.1"), json!("workloads"));
    assert_eq!(config(&fleet, "hub")["bridges"], on_the_hub);
    for node in ["tagged", "greedy"] {
        assert_eq!(config(&fleet, node)["bridges"], listener, "{node}");
    }
    let connector = json!({
        "tcpListeners": {},
        "tcpConnectors": {"checkout-connector": {
            "name": "checkout-connector", "host": "edgelet.default.svc.bridge.local", "port": "8080",
            "address": "checkout", "processId": "plant-a-uuid-local-8080",
        }},
    });
    assert_eq!(config(&fleet, "plant-a")["bridges"], connector);
    assert_eq!(bridges(&fleet, "other"), [""; 0]);

    let moved =
        apply(&fleet, "Service {name: checkout} {type: agent, resource: other, targetPort: 8080}");
    assert_eq!(bridges(&moved, "other"), ["checkout-connector"]);
    assert_eq!([bridges(&moved, "plant-a"), bridges(&moved, "tagged")].concat(), [""; 0]);
}

#[test]
fn an_older_node_finds_no_udp_service_and_no_backend_that_wants_a_proxy_header() {
    use selvedge_model::status::Feature::{ProxyProtocol, Udp};
    let fleet = apply(
        &hub_and_plant(),
        "Agent {name: office, tags: ['service.iofog.org/tag: dns']} {host: o.example}
         Agent {name: other} {host: t.example}
         Service {name: dns, tags: [dns]} {type: agent, resource: plant-a, targetPort: 53, protocol: udp}
         Service {name: web} {type: agent, resource: plant-a, targetPort: 80, proxyProtocol: true}",
    );
    for (node, features) in [
        ("hub", &[Udp, ProxyProtocol][..]),
        ("plant-a", &[Udp, ProxyProtocol]),
        ("office", &[Udp]),
        ("other", &[]),
    ] {
        let bridges = &config(&fleet, node)["bridges"];
        assert_eq!(bridges["tcpConnectors"], json!({}), "{node}");
        assert!(!bridges["tcpListeners"].to_string().contains("dns"), "{node}");
        let needed = crate::planner(&fleet).features(fleet.agents.find(node).unwrap());
        assert!(needed.iter().eq(features), "{node} needs {needed:?}");
    }
    assert_eq!(bridges(&fleet, "plant-a"), ["dns-connector/udp", "web-connector/proxy"]);

    let to_tcp = "kind: Service\nmetadata: {name: dns}\nspec: {type: agent, resource: plant-a, targetPort: 53}";
    let refusal = crate::apply_file(&fleet, to_tcp, Default::default()).err().unwrap();
    assert!(refusal.to_string().contains("protocol: cannot be changed"), "{refusal}");
}

#[test]
fn the_gateway_never_targets_a_udp_service() {
    let fleet = apply(
        &hub_and_plant(),
        "TFRTenant {name: acme} {}
         TFRCluster {name: main} {ingress: {port: 8080}}
         Service {name: tfrobot-http} {tenant: acme, type: agent, resource: plant-a, targetPort: 80, protocol: udp}",
    );
    let hub = &crate::plans(&fleet)["hub"];
    assert!(hub.gateway.as_ref().unwrap().tenants["acme"].targets.is_empty());
    assert!(hub.policy.may_dial(&hub.node, &"tfrobot-http.acme".into()).is_err());
}

#[test]
fn the_connectors_host_comes_from_the_backend() {
    for (spec, node, host) in [
        ("type: agent, resource: plant-a", "plant-a", "edgelet.default.svc.bridge.local"),
        ("type: agent, resource: hub", "hub", "127.0.0.1"),
        ("type: agent, resource: plant-a, targetHost: plc.lan", "plant-a", "plc.lan"),
        ("type: external, resource: db.example", "hub", "db.example"),
    ] {
        let fleet =
            apply(&hub_and_plant(), &format!("Service {{name: s}} {{{spec}, targetPort: 1}}"));
        assert_eq!(config(&fleet, node)["bridges"]["tcpConnectors"]["s-connector"]["host"], host);
    }
}

#[test]
fn a_named_bridge_takes_the_hub_listener() {
    let fleet = apply(
        &hub_and_plant(),
        &format!(
            "Agent {{name: relay}} {{host: r.example, {INTERIOR}}}
             Service {{name: s}} {{type: agent, resource: plant-a, targetPort: 1, defaultBridge: relay}}"
        ),
    );
    assert_eq!(bridges(&fleet, "relay"), ["s-listener"]);
    assert_eq!(bridges(&fleet, "hub"), [""; 0]);
}

#[test]
fn a_standby_has_the_hubs_bridges_and_a_promotion_moves_no_link() {
    let fleet = apply(
        &hub_and_plant(),
        &format!(
            "Agent {{name: spare}} {{host: s.example, standby: true, {INTERIOR}}}
             Service {{name: db}} {{type: external, resource: db.example, targetPort: 1}}"
        ),
    );
    assert_eq!(bridges(&fleet, "spare"), ["db-listener", "db-connector"]);
    assert_eq!(bridges(&fleet, "hub"), bridges(&fleet, "spare"));

    let promoted = change(&fleet, &mut || unreachable!(), |draft| draft.promote("spare")).unwrap();
    let links = |fleet| {
        let mut links = Vec::new();
        for (name, plan) in plans(fleet) {
            links.extend(
                plan.router.unwrap().connectors.into_values().map(|c| format!("{name}>{}", c.host)),
            );
        }
        links.sort();
        links
    };
    assert_eq!(links(&fleet), ["plant-a>203.0.113.1", "plant-a>s.example", "spare>203.0.113.1"]);
    assert_eq!(links(&promoted), links(&fleet));
    assert_eq!(config(&promoted, "plant-a")["connectors"]["default-router"]["host"], "s.example");
}

#[test]
fn an_apply_tells_which_ports_it_opens_and_closes() {
    let before = hub_and_plant();
    let after = apply(
        &before,
        "Agent {name: plant-a, tags: ['service.iofog.org/tag: x']} {}
         Service {name: open, tags: [x]} {type: external, resource: db.example, targetPort: 1}
         Service {name: shut} {type: agent, resource: hub, targetPort: 1, private: true, expose: [{agent: plant-a, address: 0.0.0.0, port: 80}]}",
    );
    let list = |ports: Vec<selvedge_model::api::OpenedPort>| {
        let line = |p: selvedge_model::api::OpenedPort| {
            format!("{} {}:{} {} {}", p.agent, p.host, p.port, p.purpose, p.local_only)
        };
        ports.into_iter().map(line).collect::<Vec<_>>()
    };
    let expected = [
        "plant-a 203.0.113.10:80 Service shut false",
        "hub 127.0.0.1:10024 Service open true",
        "plant-a 127.0.0.1:10024 Service open true",
        "hub 127.0.0.1:10025 Service shut true",
    ];
    let effects = |from, to| planner(to).effects_since(&planner(from), &Scope::everything());
    assert_eq!(list(effects(&before, &after).opened), expected);
    assert_eq!(list(effects(&after, &before).closed), expected);
}

#[test]
fn only_expose_opens_a_port_of_an_interior() {
    let fleet = apply(
        &hub_and_plant(),
        &format!(
            "Agent {{name: spare}} {{host: s.example, standby: true, {INTERIOR}}}
             Agent {{name: relay, tags: ['service.iofog.org/tag: all']}} {{host: r.example, {INTERIOR}}}
             Service {{name: plain}} {{type: agent, resource: plant-a, targetPort: 1}}
             Service {{name: shut}} {{type: agent, resource: plant-a, targetPort: 1, private: true}}
             Service {{name: web}} {{type: agent, resource: plant-a, targetPort: 1, expose: [{{agent: default-router, address: 0.0.0.0}}]}}"
        ),
    );
    for (node, web) in [("hub", "0.0.0.0"), ("spare", "0.0.0.0"), ("relay", "127.0.0.1")] {
        let listeners = &config(&fleet, node)["bridges"]["tcpListeners"];
        let of = |name, field| listeners[format!("{name}-listener")][field].as_str().unwrap();
        assert_eq!(
            ["plain", "shut", "web"].map(|it| of(it, "host")),
            ["127.0.0.1", "127.0.0.1", web]
        );
        assert_eq!(["plain", "shut"].map(|it| of(it, "reach")), ["workloads", "node"]);
    }
}
