//! Input at a stated limit is taken, and input past it is refused with the limit's value.

use selvedge_model::documents::{Documents, MAX_BYTES, Reading};
use serde_json::json;

use crate::{Controller, assert_invalid};

/// A tenant, with `extra` where any YAML is ignored.
fn tenant(name: &str, extra: &str) -> String {
    format!(
        "apiVersion: selvedge.dev/v1\nkind: TFRTenant\nmetadata:\n  name: {name}\n  \
         annotations: {extra}\n"
    )
}

fn apply(extra: &str) -> Result<crate::Outcome, crate::Error> {
    Controller::default().apply(&tenant("t", extra))
}

#[test]
fn size_and_nesting() {
    assert_invalid(Controller::default().apply(&" ".repeat(MAX_BYTES + 1)), "32 MiB at most");
    let nested = |depth: usize| format!("{}{}", "[".repeat(depth - 2), "]".repeat(depth - 2));
    apply(&nested(32)).unwrap();
    assert_invalid(apply(&nested(33)), "f.yaml:5: values may nest 32 deep at most");
    assert_invalid(apply(&nested(100_000)), "f.yaml:5: values may nest 32 deep at most");
}

#[test]
fn aliases_cannot_multiply_within_a_file_or_across_files() {
    let mut levels = vec!["&a0 [x, x, x, x, x, x, x, x, x]".to_owned()];
    for level in 1..12 {
        levels.push(format!("&a{level} [{}]", vec![format!("*a{}", level - 1); 9].join(", ")));
    }
    apply(&format!("[{}]", levels[..3].join(", "))).unwrap();
    assert_invalid(apply(&format!("[{}]", levels.join(", "))), "anchors may hold 50000 values");

    let forty_mebibytes = format!("[&a {}{}]", "x".repeat(64 << 10), ", *a".repeat(640));
    let files = ["a", "b"].map(|name| (name, tenant(name, &forty_mebibytes)));
    assert!(Documents::parse(files[..1].to_vec(), Reading::default()).is_ok());
    let refusal = Documents::parse(files, Reading::default()).err().unwrap().to_string();
    assert!(refusal.starts_with("b:") && refusal.contains("64 MiB of text"), "{refusal}");
}

#[test]
fn counts_and_lengths_within_one_object() {
    let mut controller = Controller::small();
    let words = |count: usize| (0..count).map(|n| format!("w{n}")).collect::<Vec<_>>();
    controller.patch("a", json!({"tags": words(1024), "description": "x".repeat(4096)})).unwrap();
    for (fields, part) in [
        (json!({"tags": words(1025)}), "tags: has more than 1024 entries"),
        (json!({"upstreamRouters": words(1025)}), "upstreamRouters: has more than 1024 entries"),
        (json!({"description": "x".repeat(4097)}), "description: is longer than 4096 bytes"),
    ] {
        assert_invalid(controller.patch("a", fields), part);
    }
    let expose = vec![json!({"agent": "b", "port": 80}); 1025];
    assert_invalid(controller.publish("s", json!({"expose": expose})), "more than 1024 entries");
    assert_invalid(controller.publish("s", json!({"tags": words(1025)})), "more than 1024 entries");

    let spec = json!({"extraAllowedNamespaces": words(1025)});
    assert_invalid(controller.apply(&format!("{}spec: {spec}", tenant("t", "{}"))), "1024");
    let microservice = |container| {
        let one = json!({"name": "m", "agent": {"name": "a"}, "images": {"x86": "i"}, "container": container});
        let spec = json!({"microservices": [one]});
        format!(
            "apiVersion: iofog.org/v3\nkind: Application\nmetadata: {{name: app}}\nspec: {spec}"
        )
    };
    controller.apply(&microservice(json!({"commands": words(1024)}))).unwrap();
    assert_invalid(controller.apply(&microservice(json!({"commands": words(1025)}))), "1024");
    let long = json!({"commands": ["x".repeat((128 << 10) + 1)]});
    assert_invalid(controller.apply(&microservice(long)), "128 KiB at most");
}
