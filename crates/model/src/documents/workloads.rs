//! Reads the documents of applications, microservices, catalog items, registries and mounts.

use serde::Deserialize;

use super::reader::read;
use super::tree::{Node, Remark, Value, join};
use crate::fleet::{
    ApplicationInput, Arch, CatalogItemInput, Image, MicroserviceInput, NameOrId, RegistryInput,
    VolumeMountInput,
};

/// Notes that one line for a whole apply is enough for.
pub const SAID_ONCE: [&str; 5] = [NO_NATS, NO_ROUTES, NO_CONFIG, NO_ACCOUNT, NO_TEMPLATES];

const NO_NATS: &str = "NATS access is ignored: Selvedge runs no NATS";
const NO_ROUTES: &str = "message routes are ignored; connect microservices with a Service";
const NO_CONFIG: &str = "is stored, but not handed to the container; use `env` or a VolumeMount";
const NO_ACCOUNT: &str = "service accounts are ignored: the agent has no local API for workloads";
const NO_TEMPLATES: &str = "`{{ }}` is passed on as it stands: Selvedge expands no templates";
const NOT_APPLIED: &str = "is ignored: the container runs with the engine's default";

type Unused = (&'static [&'static str], &'static str);

const UNUSED_IN_APPLICATION: [Unused; 2] = [(&["natsConfig"], NO_NATS), (&["routes"], NO_ROUTES)];
const UNUSED_IN_MICROSERVICE: [Unused; 4] = [
    (&["natsConfig"], NO_NATS),
    (&["routes", "msRoutes", "pubTags", "subTags"], NO_ROUTES),
    (&["config"], NO_CONFIG),
    (&["serviceAccount"], NO_ACCOUNT),
];
const UNUSED_IN_CONTAINER: [Unused; 1] = [(
    &[
        "annotations",
        "cdiDevices",
        "cpuSetCpus",
        "healthCheck",
        "ipcMode",
        "pidMode",
        "platform",
        "runtime",
    ],
    NOT_APPLIED,
)];
const UNUSED_IN_REGISTRY: [Unused; 1] = [(
    &["certificate", "requiresCert", "ca", "insecure"],
    "is ignored: each node's engine decides which registries it trusts",
)];

/// The keys of `images`, and of a catalog item's `spec`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ImageKeys {
    auto: Option<String>,
    amd64: Option<String>,
    x86: Option<String>,
    arm64: Option<String>,
    riscv64: Option<String>,
    arm: Option<String>,
    #[serde(alias = "registryId")]
    registry: Option<String>,
}

impl ImageKeys {
    fn split(self) -> (Vec<Image>, Option<NameOrId>) {
        // Beside `x86`, `arm` has its old meaning of 64 bits.
        let (arm64, arm) = match self.arm64 {
            None if self.x86.is_some() => (self.arm, None),
            arm64 => (arm64, self.arm),
        };
        let names = [self.auto, self.amd64.or(self.x86), arm64, self.riscv64, arm];
        let images = Arch::ALL
            .into_iter()
            .zip(names)
            .filter_map(|(arch, name)| Some(Image { arch_id: arch.id(), container_image: name? }));
        (images.collect(), self.registry.map(NameOrId::Name))
    }
}

pub fn application(
    root: &Node,
    name: &str,
    notes: &mut Vec<Remark>,
) -> Result<ApplicationInput, Remark> {
    let keys =
        &["id", "name", "description", "isActivated", "isSystem", "microservices", "template"];
    section(root, "spec", keys, &UNUSED_IN_APPLICATION, notes)?;
    if root.given("spec.template").is_some_and(says_something) {
        let message = "Selvedge has no application templates; list the microservices";
        return Err(Remark::at(root, "spec.template", message));
    }
    let listed = root.given("spec.microservices").map(|node| match &node.value {
        Value::List(items) => (0..items.len())
            .map(|index| microservice(root, &format!("spec.microservices[{index}]"), notes))
            .collect(),
        _ => Err(Remark::at(root, "spec.microservices", "expected a list; start each with `- `")),
    });
    Ok(ApplicationInput {
        name: name.into(),
        description: Some(read(root, "spec.description")?),
        is_activated: Some(read::<Option<_>>(root, "spec.isActivated")?.unwrap_or(true)),
        microservices: listed.transpose()?,
    })
}

/// `name` is `APPLICATION/NAME`, or a bare name beside `spec.application`.
pub fn lone_microservice(
    root: &Node,
    name: &str,
    notes: &mut Vec<Remark>,
) -> Result<MicroserviceInput, Remark> {
    let mut input = microservice(root, "spec", notes)?;
    input.name = name.into();
    if let Some((application, name)) = name.split_once('/') {
        if !["", application].contains(&input.application.trim()) {
            let message = "differs from the application in metadata.name";
            return Err(Remark::at(root, "spec.application", message));
        }
        (input.application, input.name) = (application.into(), name.into());
    }
    Ok(input)
}

fn microservice(
    root: &Node,
    path: &str,
    notes: &mut Vec<Remark>,
) -> Result<MicroserviceInput, Remark> {
    let at = |key| join(path, key);
    let keys = &[
        "name",
        "application",
        "agent",
        "images",
        "container",
        "schedule",
        "rebuild",
        "uuid",
        "status",
        "created",
        "flow",
    ];
    section(root, path, keys, &UNUSED_IN_MICROSERVICE, notes)?;
    section(root, &at("container"), &[], &UNUSED_IN_CONTAINER, notes)?;
    section(root, &at("images"), &["catalogId", "catalogID"], &[], notes)?;
    let agent_name = match root.given(&at("agent")).and_then(Node::text) {
        Some(name) => Some(name.into()),
        None => {
            let settings = (&["config"][..], "is ignored; set these in the agent's own document");
            section(root, &at("agent"), &["name"], &[settings], notes)?;
            read(root, &at("agent.name"))?
        }
    };
    if root.given(&at("container")).is_some_and(has_template) {
        notes.push(Remark::at(root, &at("container"), NO_TEMPLATES));
    }
    let (images, registry_id) = read::<ImageKeys>(root, &at("images"))?.split();
    let catalog_item = read::<Option<String>>(root, &at("images.catalogId"))?;
    let catalog_item = catalog_item.or(read(root, &at("images.catalogID"))?);
    Ok(MicroserviceInput {
        name: read(root, &at("name"))?,
        application: read(root, &at("application"))?,
        agent_name,
        iofog_uuid: None,
        images,
        catalog_item_id: catalog_item.map(NameOrId::Name),
        registry_id,
        config: root.given(&at("config")).map(json_text),
        annotations: root.given(&at("container.annotations")).map(json_text),
        schedule: read(root, &at("schedule"))?,
        rebuild: read::<Option<_>>(root, &at("rebuild"))?.unwrap_or(false),
        container: read(root, &at("container"))?,
    })
}

pub fn catalog_item(
    root: &Node,
    name: &str,
    notes: &mut Vec<Remark>,
) -> Result<CatalogItemInput, Remark> {
    section(root, "spec", &["id", "name", "description", "category", "configExample"], &[], notes)?;
    let (images, registry_id) = read::<ImageKeys>(root, "spec")?.split();
    Ok(CatalogItemInput {
        name: name.into(),
        description: read(root, "spec.description")?,
        category: read(root, "spec.category")?,
        images,
        registry_id,
    })
}

pub fn registry(root: &Node, name: &str, notes: &mut Vec<Remark>) -> Result<RegistryInput, Remark> {
    section(root, "spec", &["private", "isPublic"], &UNUSED_IN_REGISTRY, notes)?;
    Ok(RegistryInput { name: Some(name.into()), ..read(root, "spec")? })
}

pub fn volume_mount(root: &Node, name: &str) -> Result<VolumeMountInput, Remark> {
    Ok(VolumeMountInput { name: name.into(), ..read(root, "spec")? })
}

/// Where, in a microservice's YAML, a field of its JSON is.
pub fn microservice_path(field: &str) -> String {
    let (head, rest) = field.split_at(field.find(['.', '[']).unwrap_or(field.len()));
    match head {
        "name" | "application" | "config" | "schedule" => field.into(),
        "agentName" => "agent.name".into(),
        "images" => "images".into(),
        "catalogItemId" => "images.catalogId".into(),
        "registryId" => "images.registry".into(),
        "cmd" => format!("container.commands{rest}"),
        "volumeMappings" => format!("container.volumes{rest}"),
        _ => format!("container.{field}"),
    }
}

/// Declares the keys of the mapping at `path`, and notes those that ask for what is not done.
fn section(
    root: &Node,
    path: &str,
    keys: &'static [&'static str],
    unused: &[Unused],
    notes: &mut Vec<Remark>,
) -> Result<(), Remark> {
    let Some(node) = root.given(path) else { return Ok(()) };
    if !matches!(node.value, Value::Map(_)) {
        return Err(Remark::at(root, path, "expected keys and values; check the indentation"));
    }
    node.understand(keys);
    for &(keys, message) in unused {
        node.understand(keys);
        let given = keys.iter().filter(|key| node.given(key).is_some_and(says_something));
        notes.extend(given.map(|key| Remark::at(root, &join(path, key), message)));
    }
    Ok(())
}

/// Tools write out every key, with `false`, `''`, `[]` or `{}` for those that are not in use.
fn says_something(node: &Node) -> bool {
    match &node.value {
        Value::Null => false,
        Value::Text(text) => !["", "false", "{}"].contains(&text.as_str()),
        Value::List(items) => items.iter().any(says_something),
        Value::Map(map) => map.entries.iter().any(|(_, node)| says_something(node)),
    }
}

fn has_template(node: &Node) -> bool {
    match &node.value {
        Value::Null => false,
        Value::Text(text) => text.contains("{{") || text.contains("{%"),
        Value::List(items) => items.iter().any(has_template),
        Value::Map(map) => map.entries.iter().any(|(_, node)| has_template(node)),
    }
}

/// Text is JSON already.
fn json_text(node: &Node) -> String {
    node.text().map_or_else(|| node.to_json().to_string(), String::from)
}
