//! The controller's top-level modules import each other one way.

use std::fs;
use std::path::Path;

/// Each may use only those before it.
const ORDER: &str =
    "options core health acme api iofog kubernetes replica client_files directory start restore";

fn text_of(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| text_of(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path.with_extension("rs")).unwrap(),
    }
}

#[test]
fn no_module_uses_a_later_one_and_only_the_api_knows_of_http() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let modules: Vec<_> = ORDER.split(' ').collect();
    assert_eq!(fs::read_dir(&source).unwrap().count(), modules.len() + 1, "ORDER lacks a module");
    for (place, module) in modules.iter().enumerate() {
        let text = text_of(&source.join(module));
        for later in &modules[place + 1..] {
            assert!(!text.contains(&format!("crate::{later}")), "{module} uses {later}");
        }
        assert!(place > 3 || !(text.contains("axum") || text.contains("crate::{")), "{module}");
    }
}
