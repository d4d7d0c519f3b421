use selvedge_model::fleet::Fleet;
use selvedge_model::ids::Address;
use selvedge_model::policy::Denial;

use crate::{apply, bridges, plans};

fn two_tenants() -> Fleet {
    apply(
        &Fleet::default(),
        "Agent {name: hub} {host: hub.example}
         Agent {name: door} {host: door.example}
         Agent {name: a, tags: ['service.iofog.org/tag: all']} {host: a.example, tenant: acme}
         Agent {name: g, tags: ['service.iofog.org/tag: all', 'service.iofog.org/tag: ntp']} {host: g.example, tenant: globex}
         TFRTenant {name: acme} {}
         TFRTenant {name: globex} {}
         Service {name: tfrobot-http} {tenant: acme, type: agent, resource: a, targetPort: 80}
         Service {name: redis} {tenant: globex, type: agent, resource: g, targetPort: 6379}
         Service {name: ntp, tags: [ntp]} {type: external, resource: ntp.example, targetPort: 123}",
    )
}

#[test]
fn listeners_stay_within_the_allowed_namespaces() {
    let fleet = two_tenants();
    let own = ["tfrobot-http.acme-listener", "tfrobot-http.acme-connector"];
    assert_eq!(bridges(&fleet, "a"), own);
    assert_eq!(
        bridges(&fleet, "g"),
        ["ntp-listener", "redis.globex-listener", "redis.globex-connector"]
    );
    assert_eq!(bridges(&fleet, "hub"), ["ntp-listener", "ntp-connector"]);

    let opened =
        apply(&fleet, "TFRTenant {name: globex} {extraAllowedNamespaces: [acme, default]}");
    assert_eq!(bridges(&opened, "a"), ["redis.globex-listener", own[0], own[1]]);
    assert_eq!(bridges(&opened, "hub"), ["ntp-listener", "redis.globex-listener", "ntp-connector"]);
    assert_eq!(bridges(&opened, "g"), bridges(&fleet, "g"));
}

#[test]
fn a_tenants_node_learns_nothing_of_another_tenant() {
    let fleet = two_tenants();
    let plan = serde_json::to_string(&plans(&fleet)["a"]).unwrap();
    for foreign in ["globex", "g-uuid", "door", "ntp"] {
        assert!(!plan.contains(foreign), "{foreign} is in {plan}");
    }
    let grown = apply(&fleet, "Agent {name: g2} {host: g2.example, tenant: globex}");
    assert_eq!(plans(&grown)["a"], plans(&fleet)["a"]);
}

#[test]
fn a_gateway_node_may_dial_its_targets_and_no_more() {
    let fleet = apply(
        &two_tenants(),
        "Secret {name: site} {type: tls, data: {tls.crt: c2l0ZQ==, tls.key: a2V5}}
         TFRCluster {name: main} {ingress: {agents: [door], tls: {secretName: site}}}
         Service {name: tfrobot-http} {tenant: globex, type: agent, resource: g, targetPort: 80, private: true}",
    );
    let plans = plans(&fleet);
    let (door, gateway) = (&plans["door"], plans["door"].gateway.as_ref().unwrap());
    assert!(gateway.tenants["acme"].targets.contains("tfrobot-http"));
    assert!(gateway.tenants["globex"].targets.is_empty());
    assert_eq!(gateway.credentials.as_ref().unwrap().certificate, "site");
    assert_eq!(plans["hub"].gateway, None);

    let target = "tfrobot-http.acme".into();
    let stamp = door.policy.may_dial(&door.node, &target).unwrap();
    assert_eq!(plans["a"].policy.may_accept(&plans["a"].node, &target, &stamp), Ok(()));
    for other in ["redis.globex", "tfrobot-http.globex"] {
        assert!(plans["hub"].policy.may_dial(&door.node, &other.into()).is_err(), "{other}");
    }
}

#[test]
fn an_edge_speaks_amqp_only_for_the_tenants_of_its_own_clients() {
    let guest = "Agent {name: guest} {routerMode: none, networkRouter: door, tenant: acme}";
    let plans = plans(&apply(&two_tenants(), guest));
    for (node, allowed) in
        [("a", &["acme"][..]), ("g", &["globex"]), ("door", &["acme", "default"])]
    {
        for namespace in ["acme", "globex", "default"] {
            let (id, address) = (&plans[node].node, Address::amqp(namespace, "q"));
            let verdict =
                if allowed.contains(&namespace) { Ok(()) } else { Err(Denial::OtherTenant) };
            for judge in [&plans["hub"].policy, &plans[node].policy] {
                assert_eq!(judge.may_serve(id, &address), verdict, "{node} {namespace}");
                assert_eq!(judge.may_dial(id, &address).map(drop), verdict, "{node} {namespace}");
            }
        }
    }

    let connect = |router: &str, key: &str| {
        plans[router].policy.may_connect(&plans[router].node, &plans["guest"].node, &key.into())
    };
    assert_eq!(connect("door", "guest"), Ok(Some("acme".into())));
    assert_eq!(connect("hub", "guest"), Ok(Some("acme".into())));
    assert_eq!(connect("a", "guest"), Err(Denial::NotClient));
    assert_eq!(connect("door", "an earlier key"), Err(Denial::RetiredKey));
}

#[test]
fn a_tag_gives_a_tenants_node_the_operators_service_only_by_its_name() {
    let fleet = apply(
        &two_tenants(),
        "Agent {name: a, tags: ['service.iofog.org/tag: db']} {}
         Service {name: billing, tags: [db]} {type: agent, resource: door, targetPort: 1, private: true}",
    );
    assert_eq!(bridges(&fleet, "a"), ["tfrobot-http.acme-connector"]);
    let verdict = plans(&fleet)["hub"].policy.may_dial(&"a-uuid".into(), &"billing".into());
    assert_eq!(verdict, Err(Denial::NoListener));
}

#[test]
fn the_operators_registry_login_stays_out_of_a_tenants_workload() {
    let one = "microservices: [{name: m, agent: {name: NODE}, images: {auto: web}}]";
    let lines = format!(
        "Agent {{name: hub}} {{host: hub.example}}
        TFRTenant {{name: acme}} {{}}
        Agent {{name: mill}} {{host: mill.example, tenant: acme}}
        Registry {{name: remote}} {{url: docker.io, username: ours, password: our-password}}
        Application {{name: app}} {{{}}}
        Application {{name: app}} {{tenant: acme, {}}}",
        one.replace("NODE", "hub"),
        one.replace("NODE", "mill")
    );
    let plans = crate::plans(&crate::apply(&Default::default(), &lines));
    let login = |node: &str| &plans[node].workloads.workloads[0].registry.password.0;
    assert_eq!([login("hub"), login("mill")], ["our-password", ""]);
}

#[test]
fn a_gateway_gets_a_backends_certificates_without_keys_and_an_older_one_no_target() {
    let pem = |body| format!("-----BEGIN CERTIFICATE-----{body}-----END CERTIFICATE-----");
    let secret = |body| {
        format!("Secret {{name: ca}} {{tenant: acme, data: {{ca.crt: '{} hush'}}}}", pem(body))
    };
    let before = apply(
        &apply(&two_tenants(), &secret("one")),
        "TFRCluster {name: main} {ingress: {agents: [door]}}
         Service {name: tfrobot-http} {tenant: acme, type: agent, resource: a, targetHost: hmi.lan, targetPort: 443, appProtocol: https, backendTls: {caSecret: ca}}",
    );
    let after = apply(&before, &secret("two"));
    let mut gateway = plans(&after).remove("door").unwrap().gateway.unwrap();
    let acme = gateway.tenants.remove("acme").unwrap();
    assert!(acme.targets.is_empty());
    let backend = &acme.backends["tfrobot-http"];
    assert_eq!(backend.server_name, "hmi.lan");
    assert_eq!(acme.authorities[backend.authority.as_ref().unwrap()].trim(), pem("two"));

    let scope = selvedge_plan::Scope::between(&before, &after, Default::default());
    assert!(scope.part(&"door-uuid".into()).unwrap().tenants.contains("acme"));
}
