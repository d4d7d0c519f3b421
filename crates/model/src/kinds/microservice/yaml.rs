//! A microservice in ioFog's YAML, which nests what the JSON has side by side.

use serde_json::{Value, json};

use super::{ContainerSpec, ImageKeys, Microservice, MicroserviceSpec, NameOrId, image_keys};
use crate::documents::{Document, Remark, join, pruned, read_value};
use crate::error::Error;
use crate::fleet::{Draft, Fleet};
use crate::kinds::Kind;
use crate::schema::{Definitions, object};
use crate::template::{self, Syntax, Variables};
use crate::values;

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
        "template",
    ];
    document.understand(path, keys)?;
    document.understand(&at("container"), &["annotations", "catalogItem"])?;
    document.understand(&at("images"), &["catalogId", "catalogID"])?;
    let agent_name = name_at(document, &at("agent"), &["name", "config"])?;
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
    if document.uses(&at("template")) {
        let message =
            "is ignored: Selvedge has no MicroserviceTemplate; use an ApplicationTemplate";
        if !document.uses(&at("images")) {
            return Err(document.remark(&at("template"), message));
        }
        document.note(&at("template"), message);
    }
    for index in document.places(&at("container.extraHosts"))? {
        // What ioFog's controller made of the address, as its tools print it.
        document.understand(&join(path, &format!("container.extraHosts[{index}]")), &["value"])?;
    }
    let (images, registry_id) = document.read::<ImageKeys>(&at("images"))?.split();
    let catalog_item = document.read::<Option<String>>(&at("images.catalogId"))?;
    let catalog_item = catalog_item.or(document.read(&at("images.catalogID"))?);
    let catalog_item = catalog_item.or(name_at(document, &at("container.catalogItem"), &["name"])?);
    Ok(MicroserviceSpec {
        name: document.read(&at("name"))?,
        application: name_at(document, &at("application"), &["name"])?.unwrap_or_default(),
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
        deferred: None,
    })
}

/// `spec` with the values that its document's templates stand for.
pub fn expanded(spec: MicroserviceSpec, draft: &Draft<'_>) -> Result<MicroserviceSpec, Error> {
    let MicroserviceSpec { name, application, tenant, deferred: Some(deferred), .. } = spec else {
        return Ok(spec);
    };
    let (owner, none) = (values::tenant(&tenant)?, Variables::new());
    let filled = draft.expansion(Syntax::Document, &name, owner.as_ref(), &none).expand(&deferred);
    let filled = filled.and_then(|it| read_value(Kind::Microservice, &it, |it| read(it, "spec")));
    let filled = filled.map_err(|it| Error::invalid(it.path, it.message))?;
    Ok(MicroserviceSpec { name, application, tenant, ..filled })
}

/// A name, or a mapping of `keys` that has it under `name`.
fn name_at(
    document: &Document<'_>,
    path: &str,
    keys: &'static [&'static str],
) -> Result<Option<String>, Remark> {
    match document.text(path) {
        Some(name) => Ok(Some(name.into())),
        None => document.understand(path, keys).and_then(|()| document.read(&join(path, "name"))),
    }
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
    let mut written = pruned(json!({
        "name": microservice.name,
        "agent": {"name": fleet.name_of(&microservice.node)},
        "images": match microservice.catalog_item.and_then(|id| fleet.catalog_item(id)) {
            Some(item) => json!({"catalogId": item.name}),
            None => image_keys(fleet, &microservice.images, microservice.registry),
        },
        "container": pruned(container),
        "config": parsed(&microservice.config),
        "schedule": microservice.schedule,
    }));
    template::escape(&mut written);
    written
}

pub fn schema(definitions: &mut Definitions) -> Value {
    let (text, container) = (json!({"type": "string"}), definitions.of::<ContainerSpec>());
    let [commands, volumes] =
        ["cmd", "volumeMappings"].map(|key| container["properties"][key].clone());
    let named = json!({"anyOf": [text, object(json!({}), json!({"name": text}))]});
    let mut devices = container["properties"]["devices"].clone();
    devices["items"] = json!({"anyOf": [devices["items"], text]});
    let properties = json!({
        "name": text, "application": named, "tenant": text, "config": {},
        "agent": {"anyOf": [text, object(json!({}), json!({"name": text, "config": {}}))]},
        "images": object(definitions.of::<ImageKeys>(), json!({"catalogId": {}, "catalogID": {}, "registryId": {}})),
        "container": object(container, json!({"commands": commands, "volumes": volumes, "devices": devices, "catalogItem": named, "annotations": {}, "rootHostAccess": {"type": "boolean"}})),
        "schedule": {"type": "integer"},
        "rebuild": {"type": "boolean"},
    });
    object(json!({}), properties)
}
