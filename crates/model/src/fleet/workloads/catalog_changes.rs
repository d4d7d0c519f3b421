//! Storing and deleting catalog items and registries.

use std::collections::BTreeSet;

use super::container::each;
use super::{
    CatalogItem, CatalogItemInput, Image, LOCAL_REGISTRY, NameOrId, REMOTE_REGISTRY,
    ROUTER_CATALOG_ID, Registry, RegistryInput, remove, store, take_id,
};
use crate::fleet::change::Draft;
use crate::fleet::values::{self, required};
use crate::fleet::{Arch, Error, ErrorKind, History, quoted};

const MAX_CATALOG_ITEMS: usize = 4096;
const MAX_REGISTRIES: usize = 256;
const MAX_PASSWORD_BYTES: usize = 64 * 1024;
const BUILT_IN: &str = "it is built in, and cannot be deleted";

impl Draft<'_> {
    pub(super) fn put_catalog_item(&mut self, input: &CatalogItemInput) -> Result<(), Error> {
        let name = checked_name(&input.name)?;
        values::text("description", &input.description)?;
        values::text("category", &input.category)?;
        let images = checked_images(&input.images)?;
        let registry = self.registry_id(&input.registry_id)?;
        let tables = &mut self.fleet.workloads;
        let item = match tables.catalog.get(name) {
            Some(old) if old.id == ROUTER_CATALOG_ID => {
                CatalogItem { images, registry, ..CatalogItem::clone(old) }
            }
            _ if input.category == "SYSTEM" => {
                return Err(Error::invalid("category", "SYSTEM is reserved; choose another"));
            }
            old => CatalogItem {
                id: old.map_or_else(|| take_id(&mut tables.next_ids.catalog_item), |old| old.id),
                name: name.into(),
                description: input.description.clone(),
                category: input.category.clone(),
                images,
                registry,
                history: old.map_or(History::starting(self.now), |old| old.history),
            },
        };
        store(&mut tables.catalog, name, item, MAX_CATALOG_ITEMS)
    }

    pub(super) fn delete_catalog_item(&mut self, name: &str) -> Result<(), Error> {
        if self.fleet.catalog_item(name).is_some_and(|item| item.id == ROUTER_CATALOG_ID) {
            return Err(Error::new(ErrorKind::Validation, BUILT_IN));
        }
        remove(&mut self.fleet.workloads.catalog, name)
    }

    pub(super) fn put_registry(&mut self, input: &RegistryInput) -> Result<(), Error> {
        let url = required("url", Some(input.url.trim()).filter(|url| !url.is_empty()))?;
        if url.contains(|c: char| c == '@' || !c.is_ascii_graphic()) {
            let message =
                "write it as HOST or HOST:PORT, and give a login as username and password";
            return Err(Error::invalid("url", message));
        }
        for (field, text) in [("url", url), ("username", &input.username), ("email", &input.email)]
        {
            values::text(field, text)?;
        }
        let name = input.name_in(&self.fleet);
        let (username, tables) = (input.username.trim(), &mut self.fleet.workloads);
        let old = tables.registries.get(checked_name(&name)?);
        if old.is_some_and(|old| old.id == LOCAL_REGISTRY) {
            return Err(Error::invalid("name", "the local registry cannot be changed"));
        }
        // A password is never carried over to another server.
        let same_login = old.filter(|old| old.url == url && old.username == username);
        let password = input.password.clone().filter(|password| !password.0.is_empty());
        let password = password.or(same_login.map(|old| old.password.clone())).unwrap_or_default();
        if password.0.len() > MAX_PASSWORD_BYTES {
            let message = format!("is over {} KiB", MAX_PASSWORD_BYTES >> 10);
            return Err(Error::invalid("password", message));
        }
        if !username.is_empty() && password.0.is_empty() {
            return Err(Error::invalid("password", "is required with a new username or url"));
        }
        let registry = Registry {
            id: old.map_or_else(|| take_id(&mut tables.next_ids.registry), |old| old.id),
            name: name.clone(),
            url: url.into(),
            username: username.into(),
            password,
            email: input.email.trim().into(),
            history: old.map_or(History::starting(self.now), |old| old.history),
        };
        store(&mut tables.registries, &name, registry, MAX_REGISTRIES)
    }

    pub(super) fn delete_registry(&mut self, name: &str) -> Result<(), Error> {
        if self.fleet.registry(name).is_some_and(|registry| registry.id <= LOCAL_REGISTRY) {
            return Err(Error::new(ErrorKind::Validation, BUILT_IN));
        }
        remove(&mut self.fleet.workloads.registries, name)
    }

    pub(super) fn registry_id(&self, given: &Option<NameOrId>) -> Result<u64, Error> {
        let Some(reference) = NameOrId::given(given) else { return Ok(REMOTE_REGISTRY) };
        self.fleet.registry(&reference).map(|registry| registry.id).ok_or_else(|| {
            let message = format!(
                "there is no registry {}; use remote, local, or a Registry's name or id",
                quoted(&reference)
            );
            Error::invalid("registryId", message)
        })
    }
}

/// In order of architecture, without the blanks that clients send for those that have no image.
pub(super) fn checked_images(given: &[Image]) -> Result<Vec<Image>, Error> {
    let mut images = given.to_vec();
    images.retain(|image| !image.container_image.trim().is_empty());
    let mut seen = BTreeSet::new();
    each("images", &mut images, |image| {
        if Arch::from_id(image.arch_id.into()).is_none() || !seen.insert(image.arch_id) {
            return Err(Error::invalid("archId", "must be from 0 to 4, each at most once"));
        }
        image.container_image = image.container_image.trim().into();
        let name = &image.container_image;
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/:@[]".contains(&byte);
        if !name.bytes().all(is_allowed) || name.contains("//") || name.contains("..") {
            let message = format!("{} is not an image's name, such as acme/web:1.2", quoted(name));
            return Err(Error::invalid("containerImage", message));
        }
        values::text("containerImage", name)
    })?;
    images.sort_by_key(|image| image.arch_id);
    let message = "name an image for at least one architecture";
    if images.is_empty() { Err(Error::invalid("images", message)) } else { Ok(images) }
}

fn checked_name(typed: &str) -> Result<&str, Error> {
    let name = required("name", Some(typed.trim()).filter(|name| !name.is_empty()))?;
    if name.parse::<u64>().is_ok() || name.contains(char::is_control) {
        return Err(Error::invalid("name", "must be one line, and not a number, which is an id"));
    }
    values::text("name", name).map(|()| name)
}
