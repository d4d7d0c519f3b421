//! The manual's YAML examples.

use std::fs;
use std::path::Path;

use selvedge_model::documents::{Documents, Reading};
use serde_json::Value;

use crate::{Controller, warnings};

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs");

/// What a fragment that starts with `spec:` is part of.
const CLUSTER: &str = "apiVersion: selvedge.dev/v1\nkind: TFRCluster\nmetadata: {name: main}\n";

fn examples(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let blocks = text.split("```yaml\n").skip(1);
    blocks.filter_map(|rest| rest.split("```").next()).map(String::from).collect()
}

#[test]
fn the_reference_pages_apply_as_they_stand_without_a_warning() {
    for page in ["guides/services.md", "reference/yaml.md"] {
        let examples = examples(&Path::new(DOCS).join(page));
        assert!(examples.len() >= 3, "{page} has lost its examples");
        let mut controller = Controller::default();
        for example in examples {
            let outcome =
                controller.apply(&example).unwrap_or_else(|error| panic!("{page}: {error}"));
            assert_eq!(warnings(&outcome), [""; 0], "{page}");
        }
    }
}

#[test]
fn every_example_on_every_page_is_parsed() {
    let parts = ["guides", "reference", "internals"].map(|part| Path::new(DOCS).join(part));
    let pages = parts.iter().flat_map(|part| fs::read_dir(part).unwrap());
    let pages = pages.map(|entry| entry.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|ending| ending == "md"));
    let mut declarations = 0;
    for page in pages.chain([Path::new(DOCS).join("../README.md")]) {
        let name = page.display().to_string();
        for mut example in examples(&page) {
            if example.starts_with("spec:") {
                example.insert_str(0, CLUSTER);
            }
            if ["iofog.org/v3", "selvedge.dev/v1"].iter().any(|ours| example.contains(ours)) {
                Documents::parse([(&*name, &*example)], Reading::default())
                    .unwrap_or_else(|error| panic!("{error}"));
                declarations += 1;
            } else {
                // Another program's settings, such as Helm's or Prometheus's.
                let parsed = serde_saphyr::from_multiple::<Value>(&example);
                parsed.unwrap_or_else(|error| panic!("{name}: {error}"));
            }
        }
    }
    assert!(declarations >= 15, "the manual has lost its examples");
}
