//! `ApplicationTemplate`, and `{{ }}` in the documents of workloads.

use selvedge_model::api::Action;
use selvedge_model::documents::export;
use selvedge_model::error::Error;
use selvedge_model::kinds::{Application, ApplicationTemplate, Kind};
use serde_json::{Value, json};

use crate::tenants::with_tenants;
use crate::{Controller, Outcome, assert_has, assert_invalid, assert_warns, rows, warnings};

const STATION: &str = r#"apiVersion: iofog.org/v3
kind: ApplicationTemplate
metadata: {name: station}
spec:
  variables:
    - {key: node-name, description: Where it runs}
    - {key: port, defaultValue: 8080}
    - {key: release, defaultValue: 1.10}
    - {key: on-host, defaultValue: false}
    - {key: mode, defaultValue: ro}
    - {key: words, defaultValue: [--fast, 2]}
  application:
    microservices:
      - name: gauge
        agent: {name: "{{node-name}}"}
        images: {auto: "gauge:{{ release }}"}
        config: {port: "{{ port }}"}
        container:
          hostNetworkMode: "{{ on-host }}"
          commands: "{{ words }}"
          env: [{key: NAME, value: "{{ self.name | upcase }}"}, {key: KEPT, value: 2.50}]
          ports: [{internal: 80, external: "{{ port }}"}]
          volumes: [{hostDestination: /srv, containerDestination: /d, accessMode: "{{ mode }}"}]
"#;

fn from_station(name: &str, variables: &str) -> String {
    format!(
        "---\napiVersion: iofog.org/v3\nkind: Application\nmetadata: {{name: {name}}}\n\
         spec: {{template: {{name: station, variables: {variables}}}}}\n"
    )
}

fn stored(controller: &Controller, key: &str) -> Value {
    json!(controller.fleet.microservices.get(key).unwrap())
}

/// An application on `a` whose one variable has `text` as its value.
fn application(tenant: &str, text: &str) -> String {
    let env = json!([{"key": "A", "value": text}]);
    let one =
        json!({"name": "one", "agent": "a", "images": {"auto": "x"}, "container": {"env": env}});
    let spec = json!({"tenant": tenant, "microservices": [one]});
    format!("apiVersion: iofog.org/v3\nkind: Application\nmetadata: {{name: app}}\nspec: {spec}\n")
}

/// The same, by way of a template.
fn through_template(
    controller: &mut Controller,
    tenant: &str,
    text: &str,
) -> Result<String, Error> {
    let yaml = application(tenant, text);
    let spec: Value = serde_json::from_str(yaml.split_once("spec: ").unwrap().1).unwrap();
    let body = json!({"microservices": spec["microservices"]});
    controller
        .put::<ApplicationTemplate>(json!({"name": "t", "tenant": tenant, "application": body}))?;
    let variables = json!([{"key": "given", "value": "{{ self.name }}"}]);
    let template = json!({"name": "t", "variables": variables});
    controller
        .put::<Application>(json!({"name": "app", "tenant": tenant, "template": template}))?;
    Ok(value_of_a(controller, tenant))
}

fn value_of_a(controller: &Controller, tenant: &str) -> String {
    let key = if tenant == "default" { "app/one".into() } else { format!("app/one@{tenant}") };
    controller.fleet.microservices.get(&key).unwrap().container.env[0].value.clone()
}

#[track_caller]
fn assert_refused(result: Result<String, Error>, part: &str) {
    assert_invalid(result.map(|_| Outcome { changes: Vec::new(), warnings: Vec::new() }), part);
}

#[test]
fn variables_fill_fields_of_any_type_and_applying_again_changes_nothing() {
    let mut controller = Controller::small();
    let yaml = from_station("north", "[{key: node-name, value: a}]")
        + &from_station("south", "{node-name: b, port: 9090, on-host: true}")
        + "---\n"
        + STATION;
    assert!(warnings(&controller.apply(&yaml).unwrap()).iter().all(|it| it.contains("`config`")));
    let (north, south) = (stored(&controller, "north/gauge"), stored(&controller, "south/gauge"));
    assert_has(&north, json!({"node": controller.uuid("a"), "config": r#"{"port":8080}"#}));
    assert_eq!(north["images"][0]["containerImage"], "gauge:1.10");
    let env = json!([{"key": "NAME", "value": "NORTH"}, {"key": "KEPT", "value": "2.50"}]);
    assert_has(
        &north["container"],
        json!({"env": env, "cmd": ["--fast", "2"], "hostNetworkMode": false}),
    );
    assert_eq!(south["container"]["ports"][0]["external"], 9090);
    assert_eq!(south["container"]["hostNetworkMode"], true);
    let again = controller.apply(&yaml).unwrap();
    assert!(again.changes.iter().all(|change| change.action == Action::Unchanged));

    // Only the applications that are applied take up a changed template.
    controller.apply(&STATION.replace("1.10", "2")).unwrap();
    assert_eq!(stored(&controller, "north/gauge"), north);
    controller.apply(&from_station("north", "{node-name: a}")).unwrap();
    assert_has(&stored(&controller, "north/gauge"), json!({"uuid": north["uuid"]}));
    assert_eq!(stored(&controller, "north/gauge")["images"][0]["containerImage"], "gauge:2");

    let before = rows(&controller.fleet);
    let yaml = export(&controller.fleet, Kind::ApplicationTemplate, None, None, &|_| true).unwrap();
    controller.apply(&yaml).unwrap();
    assert_eq!(rows(&controller.fleet), before);
}

#[test]
fn a_slip_in_a_template_or_its_variables_is_named() {
    let mut controller = Controller::small();
    for (from, to, part) in [
        (
            "hostNetworkMode",
            "hostNetworkMod",
            "f.yaml:19: ApplicationTemplate \"station\": spec.application.microservices[0].container.hostNetworkMod: unknown key",
        ),
        ("upcase", "upcas", "did you mean `upcase`"),
        (
            "{{ release }}",
            "{{.Tag}}",
            "f.yaml:16: ApplicationTemplate \"station\": spec.application.microservices[0].images.auto: expected a name",
        ),
        ("internal: 80", "internal: many", "expected a whole number"),
        ("key: mode", "key: port", "given once"),
    ] {
        assert_invalid(controller.apply(&STATION.replace(from, to)), part);
    }
    assert_invalid(controller.apply(&from_station("x", "{}")), "no ApplicationTemplate is named");
    controller.apply(STATION).unwrap();
    for (variables, part) in [
        ("{}", "microservices[0].agent.name: \"node-name\" has no value"),
        ("{node-name: a, port: }", "\"port\" has no value"),
        ("{node-name: a, mode: ''}", "accessMode: is empty"),
        ("{node-name: a, port: many}", "ports[0].external: expected a whole number"),
        ("{node-name: c}", "f.yaml:2: Microservice \"x/gauge\": agentName: no agent is named"),
    ] {
        assert_invalid(controller.apply(&from_station("x", variables)), part);
    }
    assert_warns(controller.apply(&from_station("x", "{node-name: a, prot: 1}")), "mean `port`?");
    let both = from_station("x", "{}").replace("spec: {", "spec: {microservices: [{name: a}], ");
    assert_invalid(controller.apply(&both), "cannot stand beside");
}

#[test]
fn a_document_reads_itself_and_its_tenants_nodes_and_applications() {
    let mut controller = Controller::small();
    controller.apply(&(STATION.to_owned() + &from_station("north", "{node-name: b}"))).unwrap();
    let gauge =
        "'north' | findApplication | map: 'microservices' | first | where: 'name', 'gauge' | first";
    for (text, expected) in [
        ("{{ self.metadata.name }}.{{ self.name }}", "app.app"),
        ("{{ self.spec.microservices[0].images['auto'] }}", "x"),
        ("{{ self.microservices.first.env | map: 'key' | join: '+' }}", "A"),
        ("{% assign it = '' | findAgent | first -%}\n {{ it.name }}:{{ it.host }}", "a:a.example"),
        ("{{ 'hub' | findAgent | map: 'host' }}:1", "hub.example:1"),
        (&format!("{{{{ {gauge} | findMicroserviceAgent | map: 'host' | first }}}}"), "b.example"),
        (
            &format!(
                "{{% assign g = {gauge} %}}{{{{ g.ports[0].external | plus: 1 | toString }}}}"
            ),
            "8081",
        ),
        ("{{ self.nothing | default: 'a,b' | split: ',' | last | prepend: '}}' }}", "}}b"),
        ("{{ self.name | replace: 'p', 'é' | append: 1.5 | size | minus: 1 }}", "5"),
        ("{% raw %}{{ self.name }}{% endraw %}", "{{ self.name }}"),
    ] {
        assert_eq!(warnings(&controller.apply(&application("default", text)).unwrap()), [""; 0]);
        assert_eq!(value_of_a(&controller, "default"), expected, "{text}");
    }
    let missing = application("default", "{{ self.microservices[0].env[0].value }}");
    assert_invalid(
        controller.apply(&missing),
        "f.yaml:4: Application \"app\": spec.microservices[0].container.env[0].value: ",
    );

    let one = "kind: Microservice\nmetadata: {name: app/two}\nspec:\n  images: {auto: x}\n  \
               agent: {name: \"{{ '' | findAgent | last | map: 'name' | first }}\"}\n  \
               container: {ports: [{internal: 80, external: \"{{ self.ports[0].internal }}\"}]}";
    controller.apply(one).unwrap();
    let two = stored(&controller, "app/two");
    assert_eq!(
        (&two["node"], &two["container"]["ports"][0]["external"]),
        (&json!(controller.uuid("b")), &json!(80))
    );
    assert_invalid(
        controller.apply(&one.replace("self.ports[0].internal", "self.no")),
        "f.yaml:6: ",
    );
}

#[test]
fn braces_that_are_meant_for_the_container_reach_it_and_survive_an_export() {
    let mut controller = Controller::small();
    for (text, is_doubtful) in [
        ("{{.State.Status}}", false),
        ("{{ $labels.instance }} is down", false),
        ("{% for x in y %}{{ states('sensor.a') }}{% endfor %}", false),
        ("{{", false),
        ("{{ value }}", true),
        ("{{ self.title() }}", true),
    ] {
        let said = warnings(&controller.apply(&application("default", text)).unwrap());
        assert_eq!((&*value_of_a(&controller, "default"), !said.is_empty()), (text, is_doubtful));
    }
    // JSON is never expanded, so this is also what an earlier release may have stored.
    for text in ["{{ self.name }}", "{% raw %}é{% endraw %}{", "{{ 'a' | findAgent }} "] {
        let one = json!({"name": "one", "agentName": "a", "images": [{"containerImage": "x"}], "cmd": [text]});
        controller.put::<Application>(json!({"name": "app", "microservices": [one]})).unwrap();
        let yaml = export(&controller.fleet, Kind::Application, None, None, &|_| true).unwrap();
        controller.apply(&yaml).unwrap();
        assert_eq!(stored(&controller, "app/one")["container"]["cmd"], json!([text]));
    }
}

#[test]
fn a_template_reads_no_file_and_no_secret() {
    let mut controller = Controller::small();
    let file = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml");
    for tag in ["include", "render", "layout"] {
        let text = format!("{{% {tag} '{}' %}}", file.display());
        assert_refused(through_template(&mut controller, "default", &text), "there is no tag");
    }
    controller
        .apply(
            "kind: Secret\nmetadata: {name: db}\ndata: {pin: canary}\n---
kind: Registry\nmetadata: {name: own}\nspec: {url: r.example, username: u, password: canary}\n---
kind: Application\nmetadata: {name: shop}\nspec:\n  microservices:
    - name: till
      agent: b
      images: {auto: till, registry: own}
      config: {pin: canary}
      container: {commands: [canary], env: [{key: A, value: canary}, {key: B, valueFromSecret: db/pin}]}",
        )
        .unwrap();
    for source in ["'shop' | findApplication", "'' | findAgent", "'hub' | findAgent", "self"] {
        let all =
            through_template(&mut controller, "default", &format!("{{{{ {source} | json }}}}"))
                .unwrap();
        assert!(all.contains("\"name\"") && !all.contains("canary"), "{all}");
    }
    for text in ["{{ 'db' | findSecret }}", "{{ secrets.db }}", "{{ env.PATH }}", "{{ PATH }}"] {
        assert!(through_template(&mut controller, "default", text).is_err(), "{text}");
    }
    // What is put in is not read again.
    assert_eq!(
        through_template(&mut controller, "default", "{{ given }}").unwrap(),
        "{{ self.name }}"
    );
}

#[test]
fn a_template_does_not_run_without_bound() {
    let mut controller = Controller::small();
    let thousand = format!("{{% assign a = '{}' %}}", "x".repeat(1000));
    let million = format!("{thousand}{{% assign a = a | replace: 'x', a %}}");
    for (text, part) in [
        ("{% for i in (1..999999999999) %}x{% endfor %}".to_owned(), "there is no tag"),
        (thousand.clone() + &"{% assign a = a | append: a %}".repeat(64), "128 MiB"),
        (million.clone() + "{{ a | replace: 'x', a }}", "128 MiB"),
        (
            thousand.clone() + "{% assign b = a | replace: 'x', a %}{{ a | split: '' | join: b }}",
            "128 MiB",
        ),
        (million.clone() + &"{{ a }}".repeat(1000), "128 MiB"),
        ("{{ given }}".repeat(10_001), "10000 words"),
        ("x".repeat(1 << 20), "may hold 1 MiB"),
    ] {
        assert_refused(through_template(&mut controller, "default", &text), part);
    }
    let deep = (0..100).fold(json!(1), |inner, _| json!([inner]));
    let template = json!({"name": "t", "variables": [{"key": "a", "defaultValue": deep}]});
    assert_invalid(controller.put::<ApplicationTemplate>(template), "32 deep");

    // The bound is on the apply, not on each use.
    let costly = million + &"{% assign b = a %}".repeat(50);
    controller.apply(&STATION.replace("{{ self.name | upcase }}", &(costly + "x"))).unwrap();
    let uses = |count| {
        (0..count)
            .map(|it| from_station(&format!("n{it}"), &format!("{{node-name: a, port: 100{it}}}")))
    };
    controller.apply(&uses(1).collect::<String>()).unwrap();
    assert_invalid(controller.apply(&uses(5).collect::<String>()), "128 MiB");
}

#[test]
fn a_template_sees_nothing_of_another_tenant() {
    let mut controller = with_tenants();
    controller.create("far", json!({"tenant": "globex"})).unwrap();
    for tenant in ["globex", "default"] {
        controller.put::<Application>(json!({"name": "shop", "tenant": tenant})).unwrap();
        let body = json!({"microservices": []});
        let template = json!({"name": "theirs", "tenant": tenant, "application": body});
        controller.put::<ApplicationTemplate>(template).unwrap();
    }
    let names = "{{ '' | findAgent | map: 'name' | join: ',' }}";
    assert_eq!(through_template(&mut controller, "acme", names).unwrap(), "a");
    let far = controller.uuid("far");
    let mut answer = |tenant, name: &str, filter: &str| {
        let text = format!("{{{{ '{name}' | {filter} | json }}}}");
        through_template(&mut controller, tenant, &text).unwrap_err().message.replace(name, "NAME")
    };
    for name in ["far", "hub", &far] {
        assert_eq!(answer("acme", name, "findAgent"), answer("acme", "nil", "findAgent"));
    }
    for (tenant, name) in [("acme", "shop"), ("acme", "shop@globex"), ("default", "shop@globex")] {
        assert_eq!(
            answer(tenant, name, "findApplication"),
            answer(tenant, "nil", "findApplication")
        );
    }
    assert_eq!(answer("default", "far", "findAgent"), answer("default", "nil", "findAgent"));
    for (tenant, name) in
        [("acme", "theirs"), ("acme", "theirs@globex"), ("default", "theirs@globex")]
    {
        let spec = json!({"name": "new", "tenant": tenant, "template": {"name": name}});
        assert_invalid(controller.put::<Application>(spec), "no ApplicationTemplate is named");
    }
}
