use selvedge_model::error::ErrorKind;
use selvedge_model::fleet::Environment;
use selvedge_model::kinds::Kind;
use serde_json::json;

use crate::{Controller, assert_error, assert_has, assert_invalid, assert_warns, merged};

#[test]
fn a_service_reads_back_with_its_port() {
    let mut controller = Controller::small();
    controller.publish("web", json!({"bridgePort": 7, "servicePort": 80})).unwrap();
    let expected = json!({
        "resource": controller.uuid("a"), "defaultBridge": "default-router", "bridgePort": 10024,
        "servicePort": 10024,
    });
    assert_has(&controller.service("web"), expected);
}

#[test]
fn bad_fields_are_refused_by_name() {
    let expose = |entries| json!({"expose": entries});
    for (fields, part) in [
        (json!({"name": "Web"}), "not a DNS label"),
        (json!({"name": "nats"}), "name: is reserved"),
        (json!({"name": "taken"}), "already exists"),
        (json!({"type": null}), "type: is required"),
        (json!({"type": "k8s"}), "needs a Kubernetes control plane"),
        (json!({"type": "microservice", "resource": "x/y"}), "no microservice \"x/y\""),
        (json!({"resource": "z"}), "resource: no agent is named"),
        (json!({"resource": "bare"}), "bare has routerMode none"),
        (json!({"targetPort": null}), "targetPort: is required"),
        (json!({"targetPort": 0}), "targetPort: 0 is not a port"),
        (json!({"targetHost": "plc:502"}), "targetHost"),
        (json!({"protocol": "sctp"}), "protocol: \"sctp\" is not one of tcp, udp"),
        (json!({"k8sType": "Ingress"}), "k8sType"),
        (json!({"defaultBridge": "b"}), "b is not an interior"),
        (json!({"type": "external", "defaultBridge": "hub"}), "must be default-router"),
        (json!({"type": "external", "targetHost": "x"}), "is for type agent"),
        (expose(json!([{"port": 80}])), "expose[0].agent: is required"),
        (expose(json!([{"agent": "b", "address": "b.example", "port": 1}])), "not an IP address"),
        (expose(json!([{"agent": "bare", "port": 1}])), "needs a router"),
        (expose(json!([{"agent": "hub", "port": 45671}])), "also the edgeRouterPort"),
        (expose(json!([{"agent": "hub", "port": 10024}])), "bridgePort of Service \"taken\""),
        (expose(json!([{"agent": "a", "port": 8080}])), "would dial its own listener"),
        (
            expose(json!([{"agent": "b", "port": 1}, {"agent": "b", "address": "::", "port": 1}])),
            "port 1 on b is also",
        ),
    ] {
        let mut controller = Controller::small();
        controller.create("bare", json!({"routerMode": "none"})).unwrap();
        controller.publish("taken", json!({})).unwrap();
        assert_invalid(controller.publish("web", fields), part);
    }
}

#[test]
fn a_service_needs_a_hub() {
    let external = json!({"type": "external", "resource": "db.example"});
    assert_invalid(Controller::default().publish("db", external), "no default router");
}

#[test]
fn an_update_is_partial_and_leaves_type_and_bridge_alone() {
    let mut controller = Controller::small();
    controller.create_interior("relay", json!({})).unwrap();
    let fields = json!({"defaultBridge": "relay", "tags": ["ops"], "targetHost": "plc.lan"});
    controller.publish("web", fields).unwrap();
    let moved = json!({"resource": "b", "type": "agent", "defaultBridgePort": "relay"});
    controller.patch_service("web", moved).unwrap();
    let expected = json!({
        "resource": controller.uuid("b"), "defaultBridge": controller.uuid("relay"),
        "tags": ["ops"], "targetHost": "plc.lan", "bridgePort": 10024,
    });
    assert_has(&controller.service("web"), expected);

    for (fields, part) in [
        (json!({"type": "external"}), "type: cannot be changed"),
        (json!({"defaultBridgePort": "default-router"}), "defaultBridge: cannot be changed"),
        (json!({"name": "other"}), "cannot be renamed"),
        (json!({"name": null}), "name: is required"),
    ] {
        assert_invalid(controller.patch_service("web", fields), part);
    }
    assert_error(controller.patch_service("gone", json!({})), ErrorKind::NotFound, "gone");
}

#[test]
fn a_bridge_must_be_on_the_backends_island() {
    let mut controller = Controller::small();
    controller.create_interior("east", json!({})).unwrap();
    controller.create_interior("west", json!({"upstreamRouters": ["east"]})).unwrap();
    controller.publish("web", json!({"defaultBridge": "west"})).unwrap();
    let cut = json!({"upstreamRouters": ["west"]});
    assert_invalid(controller.patch("east", cut.clone()), "no chain of interior links");

    controller.remove(Kind::Service, "web").unwrap();
    assert_warns(controller.patch("east", cut), "joins it to the default router");
    assert_invalid(controller.publish("web", json!({"defaultBridge": "west"})), "no chain");
}

#[test]
fn fresh_ports_come_first_and_the_longest_freed_next() {
    let environment = Environment { bridge_ports: 45669..=45674, ..Environment::default() };
    let mut controller = Controller::in_environment(environment);
    controller.create("hub", json!({"messagingPort": 45672})).unwrap();
    controller.create("a", json!({})).unwrap();
    let mut step = |delete: &[&str], create: &str| {
        for name in delete {
            controller.remove(Kind::Service, name).unwrap();
        }
        controller
            .publish(create, json!({}))
            .map(|_| controller.service(create)["bridgePort"].clone())
    };
    assert_eq!(step(&[], "s1").unwrap(), 45669);
    assert_eq!(step(&[], "s2").unwrap(), 45670);
    assert_eq!(step(&["s2", "s1"], "s3").unwrap(), 45673);
    assert_eq!(step(&[], "s4").unwrap(), 45674);
    assert_eq!(step(&[], "s5").unwrap(), 45670);
    assert_eq!(step(&[], "s6").unwrap(), 45669);
    assert!(step(&[], "s7").unwrap_err().message.contains("every bridge port"));
}

#[test]
fn a_tag_cannot_bring_a_listener_to_a_port_in_use() {
    let mut controller = Controller::small();
    controller.publish("one", json!({"tags": ["ops"]})).unwrap();
    controller.publish("two", json!({"expose": [{"agent": "b", "port": 10024}]})).unwrap();
    let tags = json!({"tags": ["service.iofog.org/tag: ops"]});
    assert_invalid(controller.patch("b", tags), "port 10024 on b");
}

#[test]
fn a_port_clashes_only_within_its_protocol() {
    let mut controller = Controller::small();
    let on =
        |protocol, port| json!({"protocol": protocol, "expose": [{"agent": "b", "port": port}]});
    controller.publish("dns-tcp", on("tcp", 53)).unwrap();
    controller.publish("dns", on("UDP", 53)).unwrap();
    assert_has(&controller.service("dns"), json!({"protocol": "udp", "bridgePort": 10025}));
    assert_invalid(controller.publish("again", on("udp", 53)), "UDP port 53 on b");
    controller.publish("beside-amqp", on("udp", 5671)).unwrap();
    let on_hub =
        |protocol| json!({"protocol": protocol, "expose": [{"agent": "hub", "port": 10025}]});
    assert_invalid(controller.publish("on-its-bridge-port", on_hub("udp")), "UDP port 10025");
    controller.publish("on-its-bridge-port", on_hub("tcp")).unwrap();
}

#[test]
fn a_node_keeps_the_router_that_its_services_use() {
    let mut controller = Controller::small();
    controller.create_interior("relay", json!({})).unwrap();
    controller.publish("web", json!({"defaultBridge": "relay"})).unwrap();
    assert_invalid(controller.patch("a", json!({"routerMode": "none"})), "its router: web;");
    assert_invalid(controller.patch("relay", json!({"routerMode": "edge"})), "its router: web;");
}

#[test]
fn deleting_an_agent_leaves_no_service_naming_it() {
    let mut controller = Controller::small();
    controller.create_interior("relay", json!({})).unwrap();
    controller.publish("backed", json!({"resource": "relay"})).unwrap();
    let uses = json!({"expose": [{"agent": "relay", "port": 80}]});
    controller.publish("bridged", merged(uses, json!({"defaultBridge": "relay"}))).unwrap();

    let refusal = "would also delete Service \"backed\"; delete those first";
    assert_error(controller.delete("relay"), ErrorKind::Conflict, refusal);
    controller.cascade = true;
    assert_warns(controller.delete("relay"), "Service \"backed\": deleted with Agent \"relay\"");
    assert!(controller.fleet.services.get("backed").is_none());
    let expected = json!({"defaultBridge": "default-router", "expose": []});
    assert_has(&controller.service("bridged"), expected);
}

#[test]
fn an_external_service_cannot_dial_its_own_port_on_the_hub() {
    let mut controller = Controller::small();
    let host = controller.agent("hub")["host"].clone();
    let external = json!({"type": "external", "resource": host, "targetPort": 10024});
    controller.publish("loop", external).unwrap();
    assert_eq!(controller.service("loop")["bridgePort"], 10025);
    assert_invalid(
        controller.patch_service("loop", json!({"targetPort": 10025})),
        "its own listener",
    );
}

#[test]
fn a_backends_tls_is_checked_and_keeps_its_secret() {
    use selvedge_model::kinds::Secret;
    let mut controller = Controller::small();
    let secret = |pem: &str| json!({"name": "ca", "data": {"ca.crt": pem}});
    let pem = |length| {
        format!("-----BEGIN CERTIFICATE-----{}-----END CERTIFICATE-----", "A".repeat(length))
    };
    controller.put::<Secret>(secret(&pem(4))).unwrap();
    let https = |tls| json!({"appProtocol": "https", "backendTls": tls});
    for (fields, part) in [
        (json!({"appProtocol": "grpc"}), "is not one of http, h2c, https"),
        (json!({"appProtocol": "h2c", "protocol": "udp"}), "is for TCP Services"),
        (json!({"backendTls": {"caSecret": "ca"}}), "needs `appProtocol: https`"),
        (https(json!({"caSecret": ""})), "backendTls.caSecret"),
        (https(json!({"caSecret": "ca@acme"})), "backendTls.caSecret"),
        (https(json!({"caSecret": "cb"})), "no Secret is named"),
        (https(json!({"serverName": "https://hmi"})), "backendTls.serverName"),
    ] {
        assert_invalid(controller.publish("hmi", fields), part);
    }
    controller.publish("hmi", https(json!({"caSecret": "ca"}))).unwrap();
    assert_has(&controller.service("hmi"), https(json!({"caSecret": "ca"})));
    for unusable in ["no certificate".into(), pem(17_000)] {
        assert_invalid(controller.put::<Secret>(secret(&unusable)), "needs a ca.crt");
    }
    assert!(controller.remove(Kind::Secret, "ca").is_err());
    let plain = json!({"name": "hmi", "appProtocol": "http", "backendTls": null});
    controller.patch_service("hmi", plain).unwrap();
    controller.remove(Kind::Secret, "ca").unwrap();
}
