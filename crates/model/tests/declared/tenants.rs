use selvedge_model::error::{Error, ErrorKind};
use selvedge_model::kinds::{Cluster, Kind, Tenant};
use serde_json::{Value, json};

use crate::{Controller, Outcome, assert_error, assert_has, assert_invalid, assert_warns};

/// The edge `a` belongs to `acme`; `globex` has no node.
pub fn with_tenants() -> Controller {
    let mut controller = Controller::small();
    allow(&mut controller, "acme", &[]).unwrap();
    allow(&mut controller, "globex", &[]).unwrap();
    controller.patch("a", json!({"tenant": "acme"})).unwrap();
    controller
}

fn allow(controller: &mut Controller, tenant: &str, extra: &[&str]) -> Result<Outcome, Error> {
    controller.put::<Tenant>(json!({"name": tenant, "spec": {"extraAllowedNamespaces": extra}}))
}

fn gateway(controller: &mut Controller, name: &str, ingress: Value) -> Result<Outcome, Error> {
    controller.put::<Cluster>(json!({"name": name, "spec": {"ingress": ingress}}))
}

#[test]
fn every_tenant_can_have_its_own_service_of_one_name() {
    let mut controller = with_tenants();
    controller.publish("redis", json!({"tenant": "acme"})).unwrap();
    controller.publish("redis.globex", json!({"tenant": "globex", "resource": "b"})).unwrap();
    controller.publish("redis", json!({"resource": "b"})).unwrap();
    let expected = json!({"name": "redis", "tenant": "globex"});
    assert_has(&controller.service("redis.globex"), expected);
    controller.patch_service("redis.acme", json!({"name": "redis", "targetPort": 1})).unwrap();
    assert_invalid(
        controller.patch_service("redis", json!({"tenant": "acme"})),
        "cannot be changed",
    );
}

#[test]
fn tenants_stay_off_interiors_and_off_each_others_nodes() {
    let mut controller = with_tenants();
    assert_invalid(allow(&mut controller, "default", &[]), "metadata.name");
    assert_invalid(controller.patch("b", json!({"tenant": "acmee"})), "did you mean `acme`?");
    assert_invalid(controller.patch("hub", json!({"tenant": "acme"})), "cannot belong to one");
    assert_invalid(controller.publish("web", json!({})), "a belongs to tenant acme");
    assert_invalid(
        controller.publish("web", json!({"tenant": "globex"})),
        "belongs to tenant acme",
    );
    let through_a = json!({"routerMode": "none", "networkRouter": "a"});
    assert_invalid(controller.patch("b", through_a), "networkRouter");

    controller.publish("web", json!({"resource": "b"})).unwrap();
    assert_invalid(controller.patch("b", json!({"tenant": "acme"})), "outside tenant acme: web");
}

#[test]
fn a_tenants_node_is_never_made_the_hub() {
    let mut controller = Controller::default();
    allow(&mut controller, "acme", &[]).unwrap();
    assert_invalid(controller.create("a", json!({"tenant": "acme"})), "first declare a hub");

    let node = |name, extra| {
        format!("kind: Agent\nmetadata: {{name: {name}}}\nspec: {{host: x.example{extra}}}\n---\n")
    };
    controller.apply(&(node("a", ", tenant: acme") + &node("hub", ""))).unwrap();
    assert_has(&controller.agent("a"), json!({"routerMode": "edge", "isSystem": false}));
    assert_eq!(controller.agent("hub")["isDefault"], true);
}

#[test]
fn a_tenant_goes_with_its_objects_only_when_asked_to() {
    let mut controller = with_tenants();
    controller.publish("web", json!({"tenant": "acme"})).unwrap();
    let members = "would also delete Agent \"a\", Service \"web.acme\"";
    assert_error(controller.remove(Kind::Tenant, "acme"), ErrorKind::Conflict, members);
    controller.cascade = true;
    assert_eq!(controller.remove(Kind::Tenant, "acme").unwrap().changes.len(), 3);
    assert!(controller.fleet.tenants.get("acme").is_none());
}

#[test]
fn the_next_tenant_of_a_name_inherits_no_access() {
    let mut controller = with_tenants();
    assert_invalid(allow(&mut controller, "acme", &["later"]), "no TFRTenant is named \"later\"");
    allow(&mut controller, "acme", &["globex", "default"]).unwrap();
    controller.remove(Kind::Tenant, "globex").unwrap();
    allow(&mut controller, "globex", &[]).unwrap();
    let allowed = &controller.fleet.tenants.get("acme").unwrap().spec.extra_allowed_namespaces;
    assert_eq!(*allowed, ["default".into()]);
}

#[test]
fn exposing_needs_the_tenants_leave_which_can_always_be_withdrawn() {
    let mut controller = with_tenants();
    let fields = json!({"tenant": "acme", "expose": [{"agent": "b", "port": 80}]});
    assert_invalid(controller.publish("web", fields.clone()), "b is in namespace default");
    allow(&mut controller, "acme", &["default"]).unwrap();
    controller.publish("web", fields).unwrap();
    assert_warns(allow(&mut controller, "acme", &[]), "this listener is closed");
}

#[test]
fn a_gateway_needs_nodes_that_can_run_it() {
    let mut controller = with_tenants();
    for (ingress, part) in [
        (json!({"agents": ["z"]}), "spec.ingress.agents[0]: no Agent"),
        (json!({"agents": ["a"]}), "cannot belong to a tenant"),
        (json!({"port": 45671}), "spec.ingress.port: port 45671 on hub"),
    ] {
        assert_invalid(gateway(&mut controller, "main", ingress), part);
    }
    gateway(&mut controller, "main", json!({"agents": ["b"], "port": 10024})).unwrap();
    assert_invalid(gateway(&mut controller, "twin", json!({"agents": ["b"]})), "runs only one");
    assert_invalid(controller.patch("b", json!({"tenant": "acme"})), "it runs the gateway");
    assert_invalid(controller.patch("b", json!({"routerMode": "none"})), "needs a router");
    assert_error(controller.delete("b"), ErrorKind::Conflict, "it is used by TFRCluster");

    controller.publish("web", json!({"resource": "b"})).unwrap();
    assert_eq!(controller.service("web")["bridgePort"], 10025);
}
