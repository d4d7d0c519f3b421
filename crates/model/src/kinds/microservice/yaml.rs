//! A microservice in ioFog's YAML, which nests what the JSON has side by side.

use serde_json::{Value, json};

use super::{ContainerSpec, ImageKeys, Microservice, MicroserviceSpec, NameOrId, image_keys};
use crate::documents::{Document, Remark, join, pruned};
use crate::fleet::Fleet;
use crate::schema::{Definitions, object};

pub fn read(document: &Document<'_>, path: &str) -> Result<MicroserviceSpec, Remark> {
    let at = |key| join(path, key);
    let keys = &[
        "name",
        "application",
        "tenant",
        "agent",
        "images",
        "container",
        "config",
        "schedule",
        "rebuild",
    ];
    document.understand(path, keys)?;
    document.understand(&at("container"), &["annotations"])?;
    document.understand(&at("images"), &["catalogId", "catalogID"])?;
    let agent_name = match document.text(&at("agent")) {
        Some(name) => Some(name.into()),
        None => {
            document.understand(&at("agent"), &["name", "config"])?;
            document.read(&at("agent.name"))?
        }
    };
    for (key, message) in [
        ("agent.config", "is ignored; set these in the agent's own document"),
        (
            "config",
            "`config` is stored, but not handed to the container; use `env` or a VolumeMount",
        ),
        ("container.annotations", "is ignored: the container runs with the engine's default"),
    ] {
        if document.uses(&at(key)) {
            document.note(&at(key), message);
        }
    }
    if document
        .json(&at("container"))
        .is_some_and(|text| text.contains("{{") || text.contains("{%"))
    {
        let message = "`{{ }}` is passed on as it stands: Selvedge expands no templates";
        document.note(&at("container"), message);
    }
    let (images, registry_id) = document.read::<ImageKeys>(&at("images"))?.split();
    let catalog_item = document.read::<Option<String>>(&at("images.catalogId"))?;
    let catalog_item = catalog_item.or(document.read(&at("images.catalogID"))?);
    Ok(MicroserviceSpec {
        name: document.read(&at("name"))?,
        application: document.read(&at("application"))?,
        tenant: document.read(&at("tenant"))?,
        agent_name,
        iofog_uuid: None,
        images,
        catalog_item_id: catalog_item.map(NameOrId::Name),
        registry_id,
        config: document.json(&at("config")),
        annotations: document.json(&at("container.annotations")),
        schedule: document.read(&at("schedule"))?,
        rebuild: document.read::<Option<_>>(&at("rebuild"))?.unwrap_or(false),
        container: document.read(&at("container"))?,
    })
}

pub fn write(microservice: &Microservice, fleet: &Fleet) -> Value {
    let parsed = |text: &str| match serde_json::from_str(text) {
        Ok(Value::Object(fields)) => Value::Object(fields),
        _ => json!(text),
    };
    let mut container = json!(microservice.container);
    container["commands"] = container["cmd"].take();
    container["volumes"] = container["volumeMappings"].take();
    container["annotations"] = parsed(&microservice.annotations);
    pruned(json!({
        "name": microservice.name,
        "agent": {"name": fleet.name_of(&microservice.node)},
        "images": match microservice.catalog_item.and_then(|id| fleet.catalog_item(id)) {
            Some(item) => json!({"catalogId": item.name}),
            None => image_keys(fleet, &microservice.images, microservice.registry),
        },
        "container": pruned(container),
        "config": parsed(&microservice.config),
        "schedule": microservice.schedule,
    }))
}

pub fn schema(definitions: &mut Definitions) -> Value {
    let (text, container) = (json!({"type": "string"}), definitions.of::<ContainerSpec>());
    let [commands, volumes] =
        ["cmd", "volumeMappings"].map(|key| container["properties"][key].clone());
    let properties = json!({
        "name": text, "application": text, "tenant": text, "config": {},
        "agent": {"anyOf": [text, object(json!({}), json!({"name": text, "config": {}}))]},
        "images": object(definitions.of::<ImageKeys>(), json!({"catalogId": {}, "catalogID": {}, "registryId": {}})),
        "container": object(container, json!({"commands": commands, "volumes": volumes, "annotations": {}, "rootHostAccess": {"type": "boolean"}})),
        "schedule": {"type": "integer"},
        "rebuild": {"type": "boolean"},
    });
    object(json!({}), properties)
}
