use selvedge_model::api::Action;
use selvedge_model::documents::{Documents, Reading, export};
use selvedge_model::fleet::Fleet;
use selvedge_model::kinds::{Kind, Secret};
use serde_json::json;

use crate::{Controller, assert_has, assert_invalid, assert_warns, rows, warnings};

/// Every reference points forwards.
pub const FLEET: &str = r#"apiVersion: iofog.org/v3
kind: Service
metadata:
  name: press
  tags: [line-1, "1.10"]
spec:
  tenant: acme
  type: agent
  resource: mill
  targetHost: 192.0.2.7
  targetPort: 502
  private: true
  expose:
    - {agent: mill, address: "::1", port: 1502}
---
apiVersion: datasance.com/v3
kind: AgentConfig
metadata: {name: hub, namespace: plant}
spec: {host: 192.0.2.1, arch: amd64, latitude: 48.5, description: "no: \"yes\" #1"}
---
apiVersion: iofog.org/v3
kind: Agent
metadata:
  name: mill
  tags: ["service.iofog.org/tag: line-1"]
spec:
  host: 192.0.2.3
  tenant: acme
  config:
    arch: arm64
    upstreamRouters: [relay]
---
apiVersion: iofog.org/v3
kind: AgentConfig
metadata: {name: relay}
spec:
  host: 192.0.2.2
  standby: true
  routerConfig: {routerMode: interior, edgeRouterPort: 443, interRouterPort: 55671}
---
apiVersion: selvedge.dev/v1
kind: TFRTenant
metadata: {name: acme}
spec: {extraAllowedNamespaces: [default]}
---
apiVersion: selvedge.dev/v1
kind: TFRCluster
metadata: {name: main}
spec:
  clusterType: kind
  ingress: {port: 8080, hosts: ["*", "{tenant}.example.com"]}
"#;

fn applied(yaml: &str) -> Controller {
    let mut controller = Controller::default();
    controller.apply(yaml).unwrap();
    controller
}

#[track_caller]
fn edited(from: &str, to: &str) -> String {
    assert!(FLEET.contains(from), "{from}");
    FLEET.replacen(from, to, 1)
}

fn exported(fleet: &Fleet) -> String {
    let kinds = [Kind::Agent, Kind::Service, Kind::Tenant, Kind::Cluster];
    kinds.map(|kind| export(fleet, kind, None, None, &|_| true).unwrap()).concat()
}

#[test]
fn references_may_point_forwards_and_applying_again_changes_nothing() {
    let mut controller = Controller::default();
    let first = controller.apply(FLEET).unwrap();
    let unmatched = r#"f.yaml:5: Service "press.acme": metadata.tags: no node has the tag "service.iofog.org/tag: 1.10""#;
    assert_eq!(warnings(&first), [unmatched]);
    let names: Vec<_> = first.changes.iter().map(|change| change.name.as_str()).collect();
    assert_eq!(names, ["press.acme", "hub", "mill", "relay", "acme", "main"]);
    assert_eq!(controller.agent("mill")["upstreamRouters"], json!([controller.uuid("relay")]));

    let before = controller.fleet.clone();
    let second = controller.apply(FLEET).unwrap();
    assert!(second.changes.iter().all(|change| change.action == Action::Unchanged));
    assert_eq!(controller.fleet.writes_since(&before).unwrap(), []);
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let clean = rows(&applied(FLEET).fleet);
    for variant in [
        format!("\u{feff}{FLEET}"),
        FLEET.replace('\n', "\r\n"),
        format!("# Werk Süd\n---\n---\n{}---\n# end\n", FLEET.replace("---\n", "---\n\n---\n")),
        FLEET.trim_end().into(),
        edited("targetPort: 502", "targetPort: \"502\""),
        edited("port: 8080", "port: '8080'"),
        edited("private: true", "private: Yes"),
        edited("private: true", "private: \"true\"\n  k8sType:\n  servicePort: ''"),
        edited("kind: Service", "kind: service"),
        edited("clusterType: kind", "clusterType: Kind\n  nodePortConfig: ~"),
        edited("routerMode: interior", "routerMode: INTERIOR"),
        edited("type: agent", "type: Agent"),
        edited("\"1.10\"", "1.10"),
        format!("# ünï\r\n{}", edited("\"1.10\"", "1.10")),
        edited(" [\"service.iofog.org/tag: line-1\"]", "\n    - service.iofog.org/tag: line-1"),
        edited("arch: arm64", "agentType: arm"),
        edited("arch: amd64", "archId: 1"),
        edited("kind: Agent\n", "kind: LocalAgent\n"),
        edited("{agent: mill,", "{<<: &on {agent: mill},"),
    ] {
        assert_eq!(rows(&applied(&variant).fleet), clean, "{variant}");
    }
}

#[test]
fn errors_name_file_line_and_field() {
    for (from, to, start) in [
        ("502\n", "many\n", "f.yaml:11: spec.targetPort: expected a whole number, found \"many\""),
        ("502\n", "70000\n", "f.yaml:11: Service \"press.acme\": spec.targetPort: 70000 is not"),
        (
            "  targetPort: 502\n",
            "",
            "f.yaml:6: Service \"press.acme\": spec.targetPort: is required",
        ),
        ("[relay]", "[hub, rely]", "f.yaml:31: Agent \"mill\": spec.config.upstreamRouters[1]: no"),
        ("[relay]", "relay", "f.yaml:31: spec.config.upstreamRouters: expected a list"),
        ("arm64", "sparc", "f.yaml:30: spec.config.arch: \"sparc\" is not one of"),
        ("name: hub", "name: Hub", "f.yaml:18: Agent \"Hub\": metadata.name:"),
        (
            "edgeRouterPort: 443, ",
            "",
            "f.yaml:39: Agent \"relay\": spec.routerConfig.edgeRouterPort",
        ),
        ("port: 8080", "port: 443", "f.yaml:51: TFRCluster \"main\": spec.ingress.port: port 443"),
        ("port: 8080", "port: 99999", "f.yaml:51: spec.ingress.port: expected a whole number from"),
        ("kind: Service", "kind: Servce", "f.yaml:2: kind: \"Servce\" is not one of"),
        ("iofog.org/v3", "v1", "f.yaml:1: apiVersion: \"v1\" is not one of"),
        ("  name: press\n", "", "f.yaml:3: metadata.name: is required"),
        (
            "name: relay",
            "name: hub",
            "f.yaml:35: Agent \"hub\": metadata.name: is also declared at",
        ),
        ("  type: agent\n", "  type: agent\n  type: external\n", "f.yaml:9: invalid YAML"),
        ("  type: agent\n", "\ttype: agent\n", "f.yaml:7: invalid YAML"),
    ] {
        let error = Controller::default().apply(&edited(from, to)).unwrap_err().to_string();
        assert!(error.starts_with(start), "expected {start:?}, got {error:?}");
    }
    let pasted = edited("type: agent", "type:\u{a0}agent");
    assert_invalid(Controller::default().apply(&pasted), "line 8 has a no-break space");
    assert_invalid(Controller::default().apply("# nothing\n"), "f.yaml: there is no document");
}

#[test]
fn an_unknown_key_is_refused_with_the_nearest_known_one() {
    let expected = "f.yaml:12: Service \"press.acme\": spec.privat: unknown key; \
                    did you mean `private`?";
    for (from, to, part) in [
        ("private", "privat", expected),
        ("private", "Private", "did you mean `private`?"),
        ("tenant: acme\n  type", "tennant: acme\n  type", "did you mean `tenant`?"),
        ("address:", "protocol:", "for all of its listeners"),
        ("name: press", "name: press\n  tenant: acme", "it goes under `spec`"),
        ("upstreamRouters", "upstream_routers", "`upstreamRouters`?"),
        ("address:", "adress:", "spec.expose[0].adress"),
        ("hosts:", "host:", "spec.ingress.host: unknown key; did you mean `hosts`?"),
        ("targetPort", "targetport", "did you mean `targetPort`?"),
    ] {
        assert_invalid(Controller::default().apply(&edited(from, to)), part);
    }
    let reading = Reading { lenient: true, ..Reading::default() };
    let outcome =
        Controller { reading, ..Controller::default() }.apply(&edited("private", "privat"));
    assert_warns(outcome, "spec.privat: ignored: unknown key");
}

#[test]
fn a_blank_that_would_open_something_is_refused() {
    for (from, to) in [
        ("tenant: acme\n  type", "tenant: ''\n  type"),
        ("tenant: acme\n  config", "tenant:\n  config"),
        ("private: true", "private:"),
        ("port: 8080", "port: 8080, tls: ~"),
    ] {
        assert_invalid(Controller::default().apply(&edited(from, to)), "is empty");
    }
}

#[test]
fn old_keys_are_read_and_what_is_not_done_is_said_once() {
    let node = |name: &str| {
        format!(
            "apiVersion: datasance.com/v3
kind: Agent
metadata: {{name: {name}}}
spec:
  host: 192.0.2.9
  ssh: {{user: ops, keyFile: ~/.ssh/ops}}
  config:
    agentType: x86
    dockerPruningFrequency: 2
    networkRouter: ''
    natsConfig: {{natsMode: leaf, natsLeafPort: 7422}}
    routerConfig: {{routerMode: edge, edgeRouterPort: 56721, sslProfile: null}}
---
"
        )
    };
    let mut controller = Controller::small();
    let said = warnings(&controller.apply(&(node("one") + &node("two"))).unwrap());
    assert!(said.len() == 2 && said[0].contains("SSH") && said[1].contains("NATS"), "{said:#?}");
    let expected =
        json!({"archId": 1, "pruningFrequency": 2, "natsLeafPort": 7422, "edgeRouterPort": null});
    assert_has(&controller.agent("two"), expected);

    let mut controller = Controller::default();
    assert_warns(controller.apply(&node("one")), "the first agent is the hub");
    assert_eq!(controller.apply(&node("one")).unwrap().changes[0].action, Action::Unchanged);
}

#[test]
fn an_agent_config_and_its_agent_make_one_node() {
    let agent =
        "kind: Agent\nmetadata: {name: c}\nspec: {host: ssh.example, config: {arch: arm}}\n";
    let config = "kind: AgentConfig\nmetadata: {name: c}\nspec: {host: c.example}\n";
    for yaml in [format!("{agent}---\n{config}"), format!("{config}---\n{agent}")] {
        assert_has(&applied(&yaml).agent("c"), json!({"host": "c.example", "archId": 4}));
    }
}

#[test]
fn a_document_clears_what_it_omits_unless_it_is_a_node_that_is_deployed() {
    let mut controller = applied(FLEET);
    let yaml = "kind: Service
metadata: {name: press}
spec: {tenant: acme, type: agent, resource: mill, targetPort: 502}
---
kind: AgentConfig
metadata: {name: mill}
spec: {location: Hall 2}
";
    controller.reading.partial_nodes = true;
    controller.apply(yaml).unwrap();
    let cleared = json!({"tags": [], "private": false, "expose": [], "targetHost": null});
    assert_has(&controller.service("press.acme"), cleared);
    let kept = json!({"tags": ["service.iofog.org/tag: line-1"], "tenant": "acme", "archId": 2});
    assert_has(&controller.agent("mill"), kept);

    controller.apply("kind: Agent\nmetadata:\n  name: mill\n  tags:\n").unwrap();
    assert_eq!(controller.agent("mill")["tags"], json!([]));

    let mut controller = applied(FLEET);
    controller.apply("kind: Agent\nmetadata: {name: mill}\nspec: {host: m.example}").unwrap();
    let whole = json!({"tags": [], "tenant": null, "host": "m.example"});
    assert_has(&controller.agent("mill"), whole);
}

#[test]
fn an_export_applies_again_here_and_elsewhere() {
    let mut controller = applied(FLEET);
    controller
        .create("bare", json!({"routerMode": "none", "host": null, "location": "007"}))
        .unwrap();
    let (before, yaml) = (controller.fleet.clone(), exported(&controller.fleet));
    assert_eq!(warnings(&controller.apply(&yaml).unwrap()), [""; 0]);
    assert_eq!(rows(&controller.fleet), rows(&before));
    assert_eq!(exported(&applied(&yaml).fleet), yaml);
    assert!(export(&before, Kind::Service, Some("press"), None, &|_| true).is_err());
}

#[test]
fn a_file_deletes_its_objects_together() {
    let mut controller = applied(FLEET);
    let outcome = controller.with_file(FLEET, Documents::delete).unwrap();
    assert_eq!(outcome.changes.iter().filter(|change| change.action == Action::Deleted).count(), 6);
    assert_warns(controller.with_file(FLEET, Documents::delete), "not found");
}

#[test]
fn a_secret_is_handed_over_and_never_quoted() {
    let yaml =
        "kind: Secret\nmetadata: {name: site}\nspec: {type: tls}\ndata: {tls.key: hunter2}\n";
    let documents = Documents::parse([("f.yaml", yaml)], Reading::default()).unwrap();
    let secret = documents.specs::<Secret>().next().unwrap().clone();
    assert_eq!(
        (secret.kind.as_deref(), &*secret.data.unwrap()["tls.key"]),
        (Some("tls"), "hunter2")
    );
    for broken in ["data: hunter2", "data: {tls.key: hunter2", "data: {tls.key: [hunter2]}"] {
        let yaml = yaml.replace("data: {tls.key: hunter2}", broken);
        let error = Documents::parse([("f.yaml", yaml)], Reading::default()).err().unwrap();
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}

#[test]
fn ten_thousand_agents_fit_in_one_apply() {
    let node = |number| {
        format!(
            "---\napiVersion: iofog.org/v3\nkind: AgentConfig\nmetadata: {{name: n{number}}}\n\
             spec: {{host: n{number}.example, colour: red}}\n"
        )
    };
    let mut controller = Controller::default();
    controller.reading.lenient = true;
    let outcome = controller.apply(&(0..10_000).map(node).collect::<String>()).unwrap();
    assert_eq!(controller.fleet.agents().count(), 10_000);
    assert_eq!(warnings(&outcome).last().unwrap(), "9800 more warnings are not shown");
}

#[test]
fn a_file_that_is_cut_short_or_has_a_capital_names_the_key() {
    let cluster = "kind: TFRCluster\nmetadata: {name: main}\nspec:";
    for (yaml, part) in [
        (cluster.to_owned(), "spec: is empty"),
        (format!("{cluster}\n  ingress:"), "spec.ingress: is empty"),
        (format!("{cluster}\n  routing:"), "spec.routing: is empty"),
        (format!("{cluster} {{ingress: {{agents: []}}}}"), "agents: is empty"),
        (format!("{cluster} {{ingress: {{tenantLimits: {{connections: }}}}}}"), "is empty"),
        (cluster.replace("kind", "Kind"), "did you mean `kind`"),
        (cluster.replace("metadata", "Metadata"), "did you mean `metadata`"),
        (cluster.replace("name", "Name"), "did you mean `name`"),
    ] {
        crate::assert_invalid(crate::Controller::small().apply(&yaml), part);
    }
}
