use selvedge_model::documents::export;
use selvedge_model::fleet::HubPod;
use selvedge_model::kinds::{Cluster, Tenant};

use super::*;

/// Two hub pods, and the edge `a`.
fn cluster() -> Controller {
    let environment = Environment { kubernetes: true, ..Environment::default() };
    let mut controller = Controller::in_environment(environment);
    let router = merged(json!({}), json!({"host": "hub.example"}));
    controller.fleet.declare_first_hub_pod(jiff::Timestamp::UNIX_EPOCH);
    controller.change(|draft| draft.put_hub_pod(HubPod::Standby, &router)).unwrap();
    controller.create("a", json!({})).unwrap();
    controller
}

fn fronted(fields: Value) -> Value {
    merged(json!({"servicePort": 80, "k8sType": "ClusterIP"}), fields)
}

fn kubernetes_name(controller: &Controller, address: &str) -> Option<String> {
    controller.fleet.kubernetes_name(controller.fleet.services.get(address).unwrap())
}

#[test]
fn the_first_agent_is_an_edge_and_system_agents_are_refused() {
    let mut controller = cluster();
    let edge = json!({"isSystem": false, "routerMode": "edge", "upstreamRouters": HubPod::ALL.map(HubPod::node)});
    assert_has(&controller.agent("a"), edge);
    for field in ["isSystem", "standby"] {
        assert_invalid(controller.create_interior("b", json!({field: true})), "no system agents");
    }
    controller.create_interior("b", json!({})).unwrap();
    assert_invalid(controller.patch("b", json!({"standby": true})), "no system agents");
}

#[test]
fn the_hubs_pods_are_the_charts_to_change() {
    let mut controller = cluster();
    for hub in HubPod::ALL.map(HubPod::node) {
        assert_invalid(controller.patch(hub, json!({"host": "a.example"})), "chart's values");
        assert_invalid(
            controller.change(|it| it.delete(&Kind::Agent.named(hub))),
            "chart's values",
        );
        assert_invalid(controller.change(|it| it.promote(hub)), "needs no promotion");
    }
    let exported = export(&controller.fleet, Kind::Agent, None, None, &|_| true).unwrap();
    controller.apply(&exported).unwrap();
}

#[test]
fn an_edge_that_names_the_default_router_dials_each_pod_that_there_is() {
    let mut controller = cluster();
    controller.create("b", json!({"upstreamRouters": ["default-router"]})).unwrap();
    assert_has(&controller.agent("b"), json!({"upstreamRouters": HubPod::ALL.map(HubPod::node)}));
    let removed = controller.change(|draft| {
        draft.remove_standby_pod();
        Ok(())
    });
    removed.unwrap();
    assert_has(&controller.agent("b"), json!({"upstreamRouters": ["default-router"]}));
    assert_invalid(controller.create(HubPod::Standby.node(), json!({})), "reserved");
}

#[test]
fn a_service_in_front_of_the_hub_needs_a_port_a_type_and_a_usable_name() {
    let mut controller = cluster();
    assert_invalid(controller.publish("web", json!({"k8sType": "NodePort"})), "servicePort");
    assert_invalid(controller.publish("web", json!({"servicePort": 80})), "k8sType");
    assert_invalid(controller.publish("1st", fronted(json!({}))), "starts with a letter");
    let own = json!({"type": "external", "resource": "web.iofog", "targetPort": 80});
    assert_invalid(controller.publish("web", fronted(own)), "its own Kubernetes Service");

    controller.publish("web", fronted(json!({}))).unwrap();
    controller.patch_service("web", json!({"targetPort": 81})).unwrap();
    assert_has(&controller.service("web"), json!({"servicePort": 80, "bridgePort": 10024}));
    let exported = export(&controller.fleet, Kind::Service, None, None, &|_| true).unwrap();
    controller.apply(&exported).unwrap();
    assert_has(&controller.service("web"), json!({"servicePort": 80}));
}

#[test]
fn only_an_open_hub_listener_gets_a_kubernetes_service() {
    let mut controller = cluster();
    controller.create_interior("b", json!({})).unwrap();
    for (name, fields) in [
        ("inner", json!({"type": "k8s", "resource": "db.shop"})),
        ("hidden", json!({"private": true})),
        ("elsewhere", json!({"defaultBridge": "b"})),
    ] {
        controller.publish(name, fields).unwrap();
        assert_eq!(kubernetes_name(&controller, name), None);
    }
    let bridged = json!({"type": "k8s", "resource": "db", "defaultBridge": "b"});
    assert_invalid(controller.publish("db", bridged), "must be default-router for type k8s");

    let allowing =
        |namespaces: Value| json!({"name": "acme", "spec": {"extraAllowedNamespaces": namespaces}});
    controller.put::<Tenant>(allowing(json!([]))).unwrap();
    controller.publish("web", json!({"tenant": "acme"})).unwrap();
    assert_eq!(kubernetes_name(&controller, "web.acme"), None);
    controller.put::<Tenant>(allowing(json!(["default"]))).unwrap();
    assert_eq!(kubernetes_name(&controller, "web.acme").unwrap(), "web--acme");
    assert_invalid(controller.publish("web--acme", fronted(json!({}))), "like that of web.acme");
}

#[test]
fn nothing_takes_the_port_of_a_pods_probes() {
    let mut controller = cluster();
    let gateway = |port: u16| json!({"name": "main", "spec": {"ingress": {"port": port}}});
    assert_invalid(controller.put::<Cluster>(gateway(9090)), "is also the metrics port");
    controller.put::<Cluster>(gateway(9091)).unwrap();
}

#[test]
fn tls_to_a_backend_is_refused_where_no_gateway_would_speak_it() {
    let fields = fronted(json!({"appProtocol": "https"}));
    assert_invalid(cluster().publish("hmi", fields), "Istio's gateway would neither");
}
