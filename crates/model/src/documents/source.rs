//! Finds, in the document that an object came from, the line of the field that a message names.

use std::sync::Arc;

use super::agent::LAYERS;
use super::tree::{Node, join};
use crate::fleet::Location;

pub struct Source {
    pub file: Arc<str>,
    pub root: Node,
    pub is_agent_config: bool,
}

impl Source {
    pub fn location(&self, line: u64) -> Location {
        Location { file: self.file.to_string(), line: Some(line) }
    }

    /// The path and line of a field that the document has.
    pub fn find(&self, field: &str) -> Option<(String, u64)> {
        let spellings: &[&str] = match field {
            "archId" => &["arch", "agentType", "archId", "fogTypeId", "fogType"],
            "defaultBridge" => &["defaultBridge", "defaultBridgePort"],
            _ => &[field],
        };
        let parents = ["metadata"].into_iter().chain(LAYERS).chain([""]);
        parents.flat_map(|parent| spellings.iter().map(move |key| join(parent, key))).find_map(
            |path| {
                let line = self.root.at(&path)?.line;
                Some((path, line))
            },
        )
    }

    /// Where a field that the document lacks would go.
    pub fn place_for(&self, field: &str) -> (String, u64) {
        if ["edgeRouterPort", "interRouterPort"].contains(&field)
            && let Some((path, line)) = self.find("routerMode")
        {
            return (path.replace("routerMode", field), line);
        }
        let mut ancestors = field.rmatch_indices(['.', '[']).map(|(end, _)| field.split_at(end));
        let beneath = ancestors.find_map(|(ancestor, rest)| {
            self.find(ancestor).map(|(path, line)| (format!("{path}{rest}"), line))
        });
        beneath.unwrap_or_else(|| {
            let path = join("spec", field.trim_start_matches("spec."));
            (path, self.root.at("spec").unwrap_or(&self.root).line)
        })
    }
}
