//! Finds, in the document that an object came from, the line of the field that a message names.

use std::sync::Arc;

use super::tree::{Yaml, join};
use crate::error::Location;

/// Where an agent's fields may be. The first to give a field decides it.
pub const AGENT_LAYERS: [&str; 6] = [
    "spec.config.routerConfig",
    "spec.config.natsConfig",
    "spec.config",
    "spec.routerConfig",
    "spec.natsConfig",
    "spec",
];

pub struct Source {
    pub file: Arc<str>,
    pub root: Yaml,
    pub is_agent_config: bool,
    /// `metadata.namespace`.
    pub namespace: Option<String>,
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
            "registryId" => &["registry", "registryId"],
            _ => &[field],
        };
        let parents = ["metadata"].into_iter().chain(AGENT_LAYERS).chain([""]);
        parents.flat_map(|parent| spellings.iter().map(move |key| join(parent, key))).find_map(
            |path| {
                let line = self.root.at(&path)?.line;
                Some((path, line))
            },
        )
    }

    /// The path of a field of the microservice at `base`, and the line of as much of it as exists.
    pub fn place_in_microservice(&self, base: &str, field: Option<&str>) -> (String, u64) {
        let path = match field {
            Some("name") if base == "spec" => "metadata.name".into(),
            field => join(base, &field.map(microservice_path).unwrap_or_default()),
        };
        let ends = path.rmatch_indices(['.', '[']).map(|(end, _)| end);
        let nearest =
            [path.len()].into_iter().chain(ends).find_map(|end| self.root.at(&path[..end]));
        let line = nearest.unwrap_or(&self.root).line;
        (path, line)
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

/// Where, in a microservice's YAML, a field of its JSON is.
fn microservice_path(field: &str) -> String {
    let (head, rest) = field.split_at(field.find(['.', '[']).unwrap_or(field.len()));
    match head {
        "name" | "tenant" | "application" | "config" | "schedule" => field.into(),
        "agent" | "container" | "rebuild" => field.into(),
        "agentName" => "agent.name".into(),
        "images" => "images".into(),
        "catalogItemId" => "images.catalogId".into(),
        "registryId" => "images.registry".into(),
        "cmd" => format!("container.commands{rest}"),
        "volumeMappings" => format!("container.volumes{rest}"),
        _ => format!("container.{field}"),
    }
}
