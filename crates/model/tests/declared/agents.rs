use selvedge_model::error::ErrorKind;
use serde_json::json;

use crate::{Controller, assert_error, assert_has, assert_invalid, assert_warns, interior, merged};

#[test]
fn the_first_agent_becomes_the_hub_whatever_it_asks_for() {
    for mode in [json!(null), json!("edge"), json!("none")] {
        let mut controller = Controller::default();
        controller.create("hub", json!({"routerMode": mode, "natsMode": "none"})).unwrap();
        let expected = json!({
            "isSystem": true, "isDefault": true, "routerMode": "interior", "natsMode": "server",
            "edgeRouterPort": 45671, "interRouterPort": 55671, "upstreamRouters": [],
        });
        assert_has(&controller.agent("hub"), expected);
        assert_eq!(controller.fleet.router_view().unwrap().host.unwrap(), "hub.example");
    }
}

#[test]
fn later_agents_are_edges_of_the_default_router() {
    let expected = json!({
        "isSystem": false, "routerMode": "edge", "natsMode": "leaf", "messagingPort": 5671,
        "edgeRouterPort": null, "networkRouter": null, "upstreamRouters": ["default-router"],
        "containerEngine": "edgelet", "statusFrequency": 10, "archId": 1,
    });
    assert_has(&Controller::small().agent("a"), expected);
}

#[test]
fn bad_fields_are_refused_by_name() {
    for (fields, part) in [
        (json!({"name": null}), "name: is required"),
        (json!({"name": "Plant_A"}), "name: \"Plant_A\" is not a DNS label"),
        (json!({"name": "a.b"}), "not a DNS label"),
        (json!({"name": "default-router"}), "name: is reserved"),
        (json!({"name": "a"}), "already exists"),
        (json!({"archId": null}), "archId: is required"),
        (json!({"archId": 5}), "archId: 5 is not"),
        (json!({"host": ""}), "host: is required"),
        (json!({"host": "https://c.example"}), "leave out any scheme"),
        (json!({"host": "0.0.0.0"}), "is no machine's address"),
        (json!({"host": "::ffff:0.0.0.0"}), "is no machine's address"),
        (json!({"tenant": ""}), "tenant: is empty"),
        (json!({"bridgeSubnet": "10.89.0.1/24"}), "bridgeSubnet"),
        (json!({"host": "10.0.1"}), "not an IP address or a host name"),
        (json!({"routerMode": "hub"}), "not one of edge, interior, none"),
        (json!({"routerMode": "interior"}), "edgeRouterPort: is required"),
        (json!({"routerMode": "interior", "edgeRouterPort": 1}), "interRouterPort: is required"),
        (json!({"messagingPort": 65536}), "messagingPort: 65536 is not a port"),
        (json!({"natsLeafPort": 0}), "natsLeafPort: 0 is not a port"),
        (json!({"cpuLimit": 401}), "cpuLimit"),
        (json!({"description": "x".repeat(5000)}), "description: is longer"),
        (json!({"tags": ["x\ny"]}), "tags[0]"),
        (json!({"isSystem": true}), "a system agent must be interior"),
        (json!({"standby": true}), "a standby must be interior"),
        (json!({"upstreamRouters": ["a"]}), "a is an edge"),
        (json!({"upstreamRouters": ["c"]}), "cannot name itself"),
        (merged(interior("c"), json!({"edgeRouterPort": 55671})), "port 55671 on c is also"),
        (merged(interior("c"), json!({"edgeRouterPort": 5672})), "plain AMQP port"),
    ] {
        assert_invalid(Controller::small().create("c", fields), part);
    }
}

#[test]
fn an_unknown_or_routerless_router_is_not_found() {
    let mut controller = Controller::small();
    controller.create("bare", json!({"routerMode": "none", "host": null})).unwrap();
    for (fields, part) in [
        (json!({"upstreamRouters": ["hubb"]}), "did you mean `hub`?"),
        (json!({"upstreamRouters": ["bare"]}), "bare runs no router"),
        (json!({"routerMode": "none", "networkRouter": "bare"}), "bare runs no router"),
    ] {
        assert_error(controller.create("c", fields.clone()), ErrorKind::NotFound, part);
        assert_error(controller.patch("b", fields), ErrorKind::NotFound, part);
    }
}

#[test]
fn routers_are_named_in_any_way_and_read_back_in_one() {
    let mut controller = Controller::small();
    controller.create_interior("relay", json!({})).unwrap();
    let (hub, relay) = (controller.uuid("hub"), controller.uuid("relay"));
    let given = json!({"upstreamRouters": ["relay", relay, "hub", hub, "default-router"]});
    controller.patch("a", given).unwrap();
    assert_eq!(controller.agent("a")["upstreamRouters"], json!([relay, "default-router"]));
    controller.patch("a", json!({"upstreamRouters": []})).unwrap();
    assert_eq!(controller.agent("a")["upstreamRouters"], json!(["default-router"]));

    for (given, read) in [("relay", &*relay), ("", "default-router"), (&*hub, "default-router")] {
        controller.patch("b", json!({"routerMode": "none", "networkRouter": given})).unwrap();
        assert_has(&controller.agent("b"), json!({"networkRouter": read, "upstreamRouters": []}));
    }
}

#[test]
fn an_update_changes_only_what_it_gives() {
    let mut controller = Controller::small();
    controller.create_interior("relay", json!({})).unwrap();
    let first = json!({
        "upstreamRouters": ["relay"], "tags": ["x"], "diskLimit": 50.0, "fogType": 2,
        "dockerUrl": "unix:///run/docker.sock", "host": "[2001:DB8::0:1]",
    });
    controller.patch("a", first).unwrap();
    controller.patch("a", json!({"name": "a", "archId": 0, "location": "Hall 2"})).unwrap();
    let expected = json!({
        "upstreamRouters": [controller.uuid("relay")], "tags": ["x"], "diskLimit": 50, "archId": 2,
        "containerEngineUrl": "unix:///run/docker.sock", "host": "2001:db8::1", "location": "Hall 2",
    });
    assert_has(&controller.agent("a"), expected);

    let repeated = controller.patch("a", json!({"location": "Hall 2"})).unwrap();
    assert_eq!(repeated.changes, []);
    assert_eq!(controller.fleet.agents.find("a").unwrap().history.generation, 3);
}

#[test]
fn what_cannot_change_is_refused() {
    let mut controller = Controller::small();
    assert_invalid(controller.patch("a", json!({"name": "z"})), "cannot be renamed");
    assert_invalid(controller.patch("a", json!({"isSystem": true})), "isSystem");
    assert_invalid(controller.patch("hub", json!({"natsMode": "leaf"})), "natsMode");
    assert_invalid(controller.patch("hub", json!({"routerMode": "edge"})), "link to it: a, b");
    let no_ports = json!({"routerMode": "interior", "host": "a.example"});
    assert_invalid(controller.patch("a", no_ports), "edgeRouterPort");
}

#[test]
fn an_interior_with_downstream_routers_cannot_become_an_edge() {
    let mut controller = Controller::small();
    controller.create_interior("relay", json!({})).unwrap();
    controller.patch("b", json!({"upstreamRouters": ["relay"]})).unwrap();
    let demotion = json!({"routerMode": "edge"});
    assert_invalid(controller.patch("relay", demotion.clone()), "these routers link to it: b;");
    controller.patch("b", json!({"upstreamRouters": []})).unwrap();
    controller.patch("relay", demotion).unwrap();
    assert_has(&controller.agent("relay"), json!({"routerMode": "edge", "edgeRouterPort": null}));
}

#[test]
fn the_users_of_a_router_that_goes_move_to_the_default_router() {
    for by_deletion in [true, false] {
        let mut controller = Controller::small();
        controller.create_interior("relay", json!({})).unwrap();
        controller.patch("a", json!({"upstreamRouters": ["default-router", "relay"]})).unwrap();
        controller.patch("b", json!({"routerMode": "none", "networkRouter": "relay"})).unwrap();
        let outcome = if by_deletion {
            controller.delete("relay")
        } else {
            controller.patch("relay", json!({"routerMode": "none"}))
        };
        assert_warns(outcome, "Agent \"a\": upstreamRouters");
        assert_eq!(controller.agent("a")["upstreamRouters"], json!(["default-router"]));
        assert_eq!(controller.agent("b")["networkRouter"], "default-router");
    }
}

#[test]
fn the_default_router_can_go_only_after_a_promotion_or_last_of_all() {
    let mut controller = Controller::small();
    assert_error(controller.delete("hub"), ErrorKind::Conflict, "promote another");
    assert_invalid(controller.promote("a"), "only a system agent");

    controller.create_interior("spare", json!({"standby": true})).unwrap();
    let both = json!(["default-router", controller.uuid("spare")]);
    assert_eq!(controller.agent("a")["upstreamRouters"], both);
    controller.promote("spare").unwrap();
    controller.delete("hub").unwrap();
    assert_has(&controller.agent("spare"), json!({"isDefault": true, "upstreamRouters": []}));
    assert_eq!(controller.agent("a")["upstreamRouters"], json!(["default-router"]));

    for name in ["a", "b", "spare"] {
        controller.delete(name).unwrap();
    }
    assert_eq!(controller.fleet.router_view(), None);
    assert_error(controller.delete("a"), ErrorKind::NotFound, "not found");
}

#[test]
fn putting_the_router_moves_the_hub_or_registers_one() {
    let fields = json!({"host": "lb.example", "edgeRouterPort": 443, "interRouterPort": 0});
    let router = merged(json!({}), fields);
    let expected = json!({"host": "lb.example", "edgeRouterPort": 443, "interRouterPort": 55671});
    let mut controller = Controller::small();
    controller.change(|draft| draft.put_router(&router)).unwrap();
    assert_has(&controller.agent("hub"), expected.clone());

    let mut controller = Controller::default();
    controller.create("hub", json!({"messagingPort": 0})).unwrap();
    for (given, kept) in [(json!(null), 0), (json!(0), 0), (json!(5771), 5771)] {
        let router = merged(json!({"host": "lb.example"}), json!({"messagingPort": given}));
        controller.change(|draft| draft.put_router(&router)).unwrap();
        assert_eq!(controller.agent("hub")["messagingPort"], kept);
    }

    let mut controller = Controller::default();
    controller.change(|draft| draft.put_router(&router)).unwrap();
    controller.create("first", json!({})).unwrap();
    assert_has(&json!(controller.fleet.router_view()), expected);
    let first =
        json!({"isSystem": true, "isDefault": false, "upstreamRouters": ["default-router"]});
    assert_has(&controller.agent("first"), first);
}

#[test]
fn tags_that_nearly_distribute_give_a_warning() {
    let mut controller = Controller::small();
    controller.publish("web", json!({"tags": ["ops"]})).unwrap();
    for tag in ["service.iofog.org/tag:ops", "service.iofog.org/tags: ops", "ops"] {
        assert_warns(controller.patch("b", json!({"tags": [tag]})), "selects no Service");
    }
    let right = json!({"tags": ["service.iofog.org/tag: ops", "rack: 4"]});
    assert_eq!(controller.patch("b", right.clone()).unwrap().warnings, []);
    assert_warns(controller.patch_service("web", right), "an agent's form");
}

#[test]
fn a_promoted_standby_that_named_the_default_router_keeps_its_link_to_the_old_one() {
    let mut controller = Controller::small();
    let standby = json!({"standby": true, "upstreamRouters": ["default-router"]});
    controller.create_interior("spare", standby).unwrap();
    controller.promote("spare").unwrap();
    assert_eq!(controller.agent("spare")["upstreamRouters"], json!([controller.uuid("hub")]));
}

#[test]
fn a_name_cannot_pass_for_a_uuid() {
    let name = "0b0e8f0c-3a53-4c5e-9d55-6f1d0c1b7a42";
    assert_invalid(Controller::small().create(name, json!({})), "uuid");
}
