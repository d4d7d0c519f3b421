//! Tenants' own objects: their names are per tenant, and nothing refers across.

use selvedge_model::api::Action;
use selvedge_model::documents::{Documents, export};
use selvedge_model::error::Error;
use selvedge_model::kinds::{Application, Kind, Registry, Secret, VolumeMount};
use serde_json::{Value, json};

use crate::tenants::with_tenants;
use crate::{Controller, Outcome, assert_invalid, assert_warns, merged, rows};

/// What two customers might both write.
const SHOP: &str = "
kind: Secret
metadata: {name: db-login}
data: {password: of-NODE}
---
kind: VolumeMount
metadata: {name: login}
spec: {secretName: db-login}
---
kind: Registry
metadata: {name: images}
spec: {url: images.example, username: shop, password: of-NODE}
---
kind: Application
metadata: {name: shop}
spec:
  microservices:
    - name: db
      agent: {name: NODE}
      images: {amd64: db, registry: images}
      container:
        env: [{key: PASSWORD, valueFromSecret: db-login/password}]
        volumes: [{type: volumeMount, hostDestination: login, containerDestination: /login}]
---
kind: Service
metadata: {name: db}
spec: {type: microservice, resource: shop/db, targetPort: 5432}
";

/// `a` is acme's node, `g` globex's and `b` nobody's.
fn two_shops() -> Controller {
    let mut controller = with_tenants();
    controller.create("g", json!({"tenant": "globex"})).unwrap();
    for (tenant, node) in [("acme", "a"), ("globex", "g")] {
        let outcome = apply_as(&mut controller, tenant, &SHOP.replace("NODE", node)).unwrap();
        assert!(outcome.changes.iter().all(|change| change.action == Action::Created));
    }
    controller.reading.tenant = None;
    controller
}

fn apply_as(controller: &mut Controller, tenant: &str, yaml: &str) -> Result<Outcome, Error> {
    controller.reading.tenant = Some(tenant.into());
    controller.apply(yaml)
}

fn application(tenant: &str, node: &str, fields: Value) -> Value {
    let one = json!({"name": "m", "agentName": node, "images": [{"containerImage": "i"}]});
    let name = format!("app-{tenant}");
    json!({"name": name, "tenant": tenant, "microservices": [merged::<Value>(one, fields)]})
}

#[test]
fn one_file_makes_separate_objects_for_each_tenant_and_deletes_only_its_own() {
    let mut controller = two_shops();
    let password = |key| &controller.fleet.secrets.get(key).unwrap().data["password"];
    assert_eq!([password("db-login@acme"), password("db-login@globex")], ["of-a", "of-g"]);

    let globex = |controller: &Controller| {
        let own = rows(&controller.fleet).into_iter().filter(|row| row.contains("globex"));
        own.collect::<Vec<_>>()
    };
    let before = globex(&controller);
    controller.reading.tenant = Some("acme".into());
    let deleted = controller.with_file(&SHOP.replace("NODE", "a"), Documents::delete).unwrap();
    assert_eq!(deleted.changes.len(), 6);
    assert_eq!(globex(&controller), before);
}

#[test]
fn nothing_refers_across_tenants() {
    let mut controller = two_shops();
    controller.put::<Secret>(json!({"name": "root", "data": {"password": "x"}})).unwrap();
    controller.put::<Registry>(json!({"name": "ours", "url": "ours.example"})).unwrap();
    let theirs = controller.fleet.registries.find("images@globex").unwrap().id;
    let secret =
        |name| json!({"env": [{"key": "A", "valueFromSecret": format!("{name}/password")}]});
    for (tenant, node, fields, part) in [
        ("acme", "a", secret("root"), "no Secret is named"),
        ("acme", "a", secret("db-login@globex"), "no Secret is named"),
        ("default", "b", secret("db-login@globex"), "no Secret is named"),
        ("acme", "a", json!({"registryId": "ours"}), "there is no registry"),
        ("acme", "a", json!({"registryId": "images@globex"}), "there is no registry"),
        ("acme", "a", json!({"registryId": theirs}), "there is no registry"),
        ("acme", "g", json!({}), "g is not a node of tenant acme"),
        ("acme", "hub", json!({}), "hub is not a node of tenant acme"),
    ] {
        assert_invalid(controller.put::<Application>(application(tenant, node, fields)), part);
    }
    let mount = json!({"name": "stolen", "secretName": "db-login@acme"});
    assert_invalid(controller.put::<VolumeMount>(mount), "no Secret is named");
    let backend = json!({"tenant": "acme", "type": "microservice", "resource": "shop/db@globex"});
    assert_invalid(controller.publish("stolen", backend), "there is no microservice");
}

#[test]
fn a_file_cannot_name_another_tenant_than_the_one_that_is_meant() {
    let mut controller = two_shops();
    let secret = |metadata, spec| format!("kind: Secret\nmetadata: {metadata}\nspec: {spec}");
    let misplaced = secret("{name: s, namespace: acme}", "{}");
    assert_invalid(controller.apply(&misplaced), "write `tenant: acme` under spec");
    controller.apply(&secret("{name: s, namespace: iofog}", "{}")).unwrap();
    for (yaml, part) in [
        (secret("{name: s}", "{tenant: globex}"), "is not \"acme\""),
        ("kind: TFRTenant\nmetadata: {name: globex}".into(), "cannot belong to tenant acme"),
    ] {
        assert_invalid(apply_as(&mut controller, "acme", &yaml), part);
    }
    let node = "kind: Agent\nmetadata: {name: g}\nspec: {host: g.example}";
    assert_invalid(controller.with_file(node, Documents::delete), "in namespace globex, not acme");
}

#[test]
fn two_tenants_backends_cannot_share_a_nodes_bridge() {
    let mut controller = with_tenants();
    let one = |name| json!({"name": name, "agentName": "b", "images": [{"containerImage": "i"}]});
    let hosted = json!({"name": "hosted", "microservices": [one("first"), one("second")]});
    controller.put::<Application>(hosted).unwrap();
    let backend = |tenant, name| json!({"tenant": tenant, "type": "microservice", "resource": format!("hosted/{name}@default")});
    controller.publish("db", backend("acme", "first")).unwrap();
    assert_invalid(controller.publish("db", backend("globex", "second")), "not kept apart");
}

#[test]
fn a_tenants_export_holds_its_own_objects_and_applies_again() {
    let mut controller = two_shops();
    let (before, acme) = (rows(&controller.fleet), "acme".into());
    let kinds = [Kind::Agent, Kind::Service, Kind::Application, Kind::Registry, Kind::VolumeMount];
    let yaml =
        kinds.map(|it| export(&controller.fleet, it, None, Some(Some(&acme)), &|_| true).unwrap());
    let yaml = yaml.concat();
    assert!(!yaml.contains("globex") && !yaml.contains("of-a"), "{yaml}");
    assert_eq!(controller.apply(&yaml).unwrap().changes.len(), 5);
    assert_eq!(rows(&controller.fleet), before);
}

#[test]
fn a_deletion_takes_only_what_its_own_tenant_has() {
    let mut controller = two_shops();
    controller.put::<Secret>(json!({"name": "db-login", "data": {"password": "x"}})).unwrap();
    for (tenant, kind, name, spec, part) in [
        (None, "Secret", "db-login", "{tenant: Acme}", "spec.tenant"),
        (None, "Secret", "db-login@acme", "{}", "in namespace acme, not default"),
        (Some("globex"), "Service", "db.acme", "{type: agent}", "in namespace acme, not globex"),
    ] {
        controller.reading.tenant = tenant.map(String::from);
        let yaml = format!("kind: {kind}\nmetadata: {{name: {name}}}\nspec: {spec}");
        assert_invalid(controller.with_file(&yaml, Documents::delete), part);
    }
}

#[test]
fn the_operators_secrets_and_backends_reach_a_tenant_only_if_the_file_says_so() {
    let mut controller = with_tenants();
    let (workloads, service) = SHOP.rsplit_once("---").unwrap();
    let workloads = workloads.replace("NODE", "a");
    assert_invalid(controller.apply(&workloads), "would get the operator's secrets");
    apply_as(&mut controller, "default", &workloads).unwrap();
    assert_invalid(apply_as(&mut controller, "acme", service), "write shop/db@default");
    apply_as(&mut controller, "acme", &service.replace("shop/db", "shop/db@default")).unwrap();
    // A file from before the rule still applies to the Service that it made.
    assert_eq!(controller.apply(service).unwrap().changes[0].action, Action::Unchanged);

    let exported = |kind| export(&controller.fleet, kind, None, None, &|_| true).unwrap();
    assert!(exported(Kind::Service).contains("shop/db@default"));
    assert!(exported(Kind::Application).contains("tenant: default"));
}

#[test]
fn two_customers_choice_of_one_name_for_a_node_is_named() {
    let mut controller = two_shops();
    let node = |kind, name, tenant| {
        format!(
            "---\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{host: h, tenant: {tenant}}}\n"
        )
    };
    assert_invalid(controller.apply(&node("Agent", "a", "globex")), "choose another name");
    let both = node("Agent", "kiosk", "acme") + &node("AgentConfig", "kiosk", "globex");
    assert_invalid(controller.apply(&both), "is acme in the other document");
    controller.apply(&node("Agent", "kiosk", "acme")).unwrap();
    assert_warns(controller.apply(&node("Agent", "kiosk", "globex")), "taken from tenant acme");
}
