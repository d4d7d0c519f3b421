//! The JSON that declares applications, microservices, catalog items, registries and mounts.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{CatalogItem, ContainerSpec, Image, Microservice, Registry, microservice_key};
use crate::fleet::Fleet;
use crate::fleet::values::present;
use crate::workload::Masked;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "a name or an id")]
pub enum NameOrId {
    Id(u64),
    Name(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ApplicationInput {
    pub name: String,
    /// Absent keeps it, as with the other fields.
    pub description: Option<String>,
    /// A new application is activated unless this is false.
    pub is_activated: Option<bool>,
    /// They match by name and keep their uuids. Those that are not listed are deleted.
    pub microservices: Option<Vec<MicroserviceInput>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MicroserviceInput {
    pub name: String,
    pub application: String,
    /// It decides, if `iofogUuid` is given too.
    pub agent_name: Option<String>,
    pub iofog_uuid: Option<String>,
    pub images: Vec<Image>,
    /// It decides, if `images` are given too.
    pub catalog_item_id: Option<NameOrId>,
    /// 1 or `remote` if absent; 2 or `local` never pulls.
    pub registry_id: Option<NameOrId>,
    /// JSON inside a string. It is stored and echoed, as are `annotations` and `schedule`.
    pub config: Option<String>,
    pub annotations: Option<String>,
    /// From 0 to 100.
    pub schedule: Option<u8>,
    /// Pulls the image again and replaces the container.
    pub rebuild: bool,
    #[serde(flatten)]
    pub container: ContainerSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CatalogItemInput {
    pub name: String,
    pub description: String,
    pub category: String,
    pub images: Vec<Image>,
    pub registry_id: Option<NameOrId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RegistryInput {
    /// Names the registry to replace, if there is one with this id.
    pub id: Option<u64>,
    /// The URL if absent.
    pub name: Option<String>,
    pub url: String,
    pub username: String,
    /// Absent keeps the old one, unless the URL or the user changes.
    #[schema(value_type = Option<String>)]
    pub password: Option<Masked>,
    #[serde(alias = "userEmail")]
    pub email: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeMountInput {
    pub name: String,
    pub secret_name: Option<String>,
    /// Refused: there are no config maps.
    pub config_map_name: Option<String>,
}

impl NameOrId {
    /// Clients send 0 or an empty string for what they leave unset.
    pub fn given(reference: &Option<Self>) -> Option<String> {
        let text = match reference.as_ref()? {
            Self::Id(id) => id.to_string(),
            Self::Name(name) => name.trim().into(),
        };
        Some(text).filter(|text| !text.is_empty() && text != "0")
    }
}

impl MicroserviceInput {
    /// `APPLICATION/NAME`, whether or not those are valid.
    pub fn key(&self) -> String {
        microservice_key(self.application.trim(), self.name.trim())
    }
}

impl RegistryInput {
    /// The name of the registry that this creates or replaces.
    pub fn name_in(&self, fleet: &Fleet) -> String {
        let typed = present(&self.name).unwrap_or(self.url.trim());
        let known = self.id.and_then(|id| fleet.registry_by_id(id));
        let named = || fleet.registries().find(|one| one.name.eq_ignore_ascii_case(typed));
        known.or_else(named).map_or(typed, |registry| &registry.name).into()
    }
}

impl From<&Microservice> for MicroserviceInput {
    fn from(stored: &Microservice) -> Self {
        Self {
            name: stored.name.clone(),
            application: stored.application.clone(),
            agent_name: None,
            iofog_uuid: Some(stored.node.to_string()),
            images: stored.images.clone(),
            catalog_item_id: stored.catalog_item.map(NameOrId::Id),
            registry_id: Some(NameOrId::Id(stored.registry)),
            config: Some(stored.config.clone()),
            annotations: Some(stored.annotations.clone()),
            schedule: Some(stored.schedule),
            rebuild: false,
            container: stored.container.clone(),
        }
    }
}

impl From<&CatalogItem> for CatalogItemInput {
    fn from(stored: &CatalogItem) -> Self {
        Self {
            name: stored.name.clone(),
            description: stored.description.clone(),
            category: stored.category.clone(),
            images: stored.images.clone(),
            registry_id: Some(NameOrId::Id(stored.registry)),
        }
    }
}

impl From<&Registry> for RegistryInput {
    fn from(stored: &Registry) -> Self {
        Self {
            id: Some(stored.id),
            name: Some(stored.name.clone()),
            url: stored.url.clone(),
            username: stored.username.clone(),
            password: None,
            email: stored.email.clone(),
        }
    }
}
