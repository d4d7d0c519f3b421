//! Rows as the database's format 1 has them.

use selvedge_model::fleet::Fleet;
use selvedge_model::kinds::Kind;
use serde_json::json;

use crate::documents::FLEET;
use crate::{Controller, assert_has, rows};

fn migrated(edit: impl Fn(&str) -> String) -> Controller {
    let mut fleet = Fleet::default();
    for line in include_str!("rows.txt").lines().map(edit) {
        let [table, key, json] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        fleet.load(table, key, Some(json)).unwrap().unwrap();
    }
    fleet.migrate_to_format_2();
    Controller { fleet, ids: 100, ..Controller::default() }
}

#[test]
fn they_hold_what_the_same_declarations_give_today_with_open_ports_spelt_out() {
    let mut controller = Controller::default();
    controller.apply(FLEET).unwrap();
    controller.create("bare", json!({"routerMode": "none"})).unwrap();
    let expose = json!([{"agent": "default-router", "address": "0.0.0.0"}]);
    let db = json!({"type": "external", "resource": "db.example", "expose": expose});
    controller.publish("db", db).unwrap();
    controller.publish("gone", json!({"resource": "hub"})).unwrap();
    controller.remove(Kind::Service, "gone").unwrap();
    assert_eq!(rows(&migrated(str::to_owned).fleet), rows(&controller.fleet));
}

#[test]
fn the_next_apply_closes_the_port_and_no_port_is_given_twice() {
    let mut controller = migrated(str::to_owned);
    let yaml = "kind: Service\nmetadata: {name: db}\n\
                spec: {type: external, resource: db.example, targetPort: 8080}";
    controller.apply(yaml).unwrap();
    assert_has(&controller.service("db"), json!({"expose": [], "bridgePort": 10025}));
    controller.publish("new", json!({"resource": "hub"})).unwrap();
    assert_eq!(controller.service("new")["bridgePort"], 10027);
}

#[test]
fn a_namespace_that_is_no_tenant_loses_its_leave() {
    let controller = migrated(|row| row.replace(r#"["default"]"#, r#"["gone","default"]"#));
    let allowed = &controller.fleet.tenants.get("acme").unwrap().spec.extra_allowed_namespaces;
    assert_eq!(*allowed, ["default".into()]);
}
