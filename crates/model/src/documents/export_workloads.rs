//! Workloads as documents. They refer to each other by name, since ids differ between controllers.

use serde_json::{Value, json};

use super::export::iofog_document;
use crate::fleet::{
    Arch, CatalogItem, Error, Fleet, Image, Kind, LOCAL_REGISTRY, Microservice, Registry,
};

/// The object of that kind and name or id, or every object of the kind.
pub fn documents(fleet: &Fleet, kind: Kind, name: Option<&str>) -> Result<Vec<String>, Error> {
    let specs: Vec<(String, Value)> = match kind {
        Kind::Application => chosen(name, |name| fleet.application(name), fleet.applications())
            .map(|application| {
                let listed = fleet.microservices_of(&application.name).map(|one| {
                    let mut spec = microservice(fleet, one);
                    spec["name"] = json!(one.name);
                    spec
                });
                let mut spec = pruned(json!({"description": application.description}));
                spec["microservices"] = listed.collect();
                if !application.activated {
                    spec["isActivated"] = json!(false);
                }
                (application.name.clone(), spec)
            })
            .collect(),
        Kind::Microservice => chosen(name, |name| fleet.microservice(name), fleet.microservices())
            .map(|one| (one.key(), microservice(fleet, one)))
            .collect(),
        Kind::CatalogItem => {
            let mut items: Vec<_> = fleet.catalog().collect();
            items.sort_by_key(|item| item.id);
            chosen(name, |name| fleet.catalog_item(name), items.into_iter())
                .map(|item| (item.name.clone(), catalog_item(fleet, item)))
                .collect()
        }
        Kind::Registry => chosen(name, |name| fleet.registry(name), fleet.registries())
            .filter(|registry| registry.id != LOCAL_REGISTRY)
            .map(|Registry { name, url, username, email, .. }| {
                (name.clone(), pruned(json!({"url": url, "username": username, "email": email})))
            })
            .collect(),
        _ => chosen(name, |name| fleet.volume_mount(name), fleet.volume_mounts())
            .map(|mount| (mount.name.clone(), json!({"secretName": mount.secret})))
            .collect(),
    };
    specs.iter().map(|(name, spec)| iofog_document(kind, name, spec)).collect()
}

fn chosen<'a, T: 'a>(
    name: Option<&str>,
    find: impl FnOnce(&str) -> Option<&'a T>,
    all: impl Iterator<Item = &'a T>,
) -> std::vec::IntoIter<&'a T> {
    let found: Vec<_> = name.map_or_else(|| all.collect(), |name| find(name).into_iter().collect());
    found.into_iter()
}

fn microservice(fleet: &Fleet, microservice: &Microservice) -> Value {
    let parsed = |text: &str| match serde_json::from_str(text) {
        Ok(Value::Object(fields)) => Value::Object(fields),
        _ => json!(text),
    };
    let mut container = json!(microservice.container);
    container["commands"] = container["cmd"].take();
    container["volumes"] = container["volumeMappings"].take();
    container["annotations"] = parsed(&microservice.annotations);
    let item = microservice.catalog_item.and_then(|id| fleet.catalog_item_by_id(id));
    let mut spec = pruned(json!({
        "agent": {"name": fleet.name_of(&microservice.node)},
        "images": match item {
            Some(item) => json!({"catalogId": item.name}),
            None => images(fleet, &microservice.images, microservice.registry),
        },
        "container": pruned(container),
        "config": parsed(&microservice.config),
    }));
    spec["schedule"] = json!(microservice.schedule);
    spec
}

fn catalog_item(fleet: &Fleet, item: &CatalogItem) -> Value {
    let mut spec = images(fleet, &item.images, item.registry);
    spec["description"] = json!(item.description);
    spec["category"] = json!(item.category);
    pruned(spec)
}

fn images(fleet: &Fleet, images: &[Image], registry: u64) -> Value {
    let mut keys = json!({"registry": fleet.registry_by_id(registry).map(|one| &one.name)});
    for image in images {
        let arch = Arch::from_id(image.arch_id.into()).unwrap_or(Arch::Auto);
        keys[arch.as_str()] = json!(image.container_image);
    }
    keys
}

/// Without the fields that are unset.
fn pruned(mut object: Value) -> Value {
    let unset = [Value::Null, json!(false), json!(""), json!([]), json!({})];
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !unset.contains(value));
    }
    object
}
