//! The manual's YAML examples apply as they stand, in the order of their page.

use crate::{Controller, warnings};

#[test]
fn every_example_applies_without_a_warning() {
    for page in ["services.md", "reference-yaml.md"] {
        let path = format!("{}/../../docs/{page}", env!("CARGO_MANIFEST_DIR"));
        let text = std::fs::read_to_string(path).unwrap();
        let blocks = text.split("```yaml\n").skip(1);
        let examples: Vec<_> = blocks.filter_map(|rest| rest.split("```").next()).collect();
        assert!(examples.len() >= 3, "{page} has lost its examples");
        let mut controller = Controller::default();
        for example in examples {
            let outcome =
                controller.apply(example).unwrap_or_else(|error| panic!("{page}: {error}"));
            assert_eq!(warnings(&outcome), [""; 0], "{page}");
        }
    }
}
