//! `CatalogItem`: images that several microservices share.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::microservice::{ImageKeys, checked_images, image_keys, shown_images};
use super::registry::unless_built_in;
use super::{IOFOG_API_VERSION, Image, Kind, LOCAL_REGISTRY, NameOrId};
use crate::documents::{Document, Remark, pruned};
use crate::error::Error;
use crate::fleet::{Draft, Fleet};
use crate::ids::TenantName;
use crate::kind::{About, History, Object, Tie, Use, only};
use crate::schema::{Definitions, object};
use crate::table::Term;
use crate::values;

pub const ROUTER_CATALOG_ID: u64 = 1;
/// What the repository's Dockerfile builds.
const ROUTER_IMAGE: &str = concat!("selvedge:", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CatalogItem {
    pub id: u64,
    pub name: String,
    pub description: String,
    pub category: String,
    pub images: Vec<Image>,
    pub registry: u64,
    pub history: History,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CatalogItemSpec {
    pub name: String,
    pub description: String,
    pub category: String,
    pub images: Vec<Image>,
    pub registry_id: Option<NameOrId>,
}

impl Object for CatalogItem {
    const ABOUT: About = About {
        words: &["CatalogItem"],
        nicknames: &["catalog"],
        api_version: IOFOG_API_VERSION,
        table: "catalog-item",
        sealed: false,
        limit: 4096,
        routes: ("/catalog/microservices", "/catalog/microservices", Some("catalogItems")),
        columns: &[
            ("ID", "/id"),
            ("NAME", "/name"),
            ("REGISTRY", "/registryId"),
            ("IMAGES", "/images"),
        ],
        ignored: &[(&["id", "configExample"], "")],
    };
    type Spec = CatalogItemSpec;

    fn name(&self) -> String {
        self.name.clone()
    }

    fn tenant(&self) -> Option<&TenantName> {
        None
    }

    fn history(&mut self) -> &mut History {
        &mut self.history
    }

    fn index(&self) -> Vec<Term> {
        vec![Term::Alias(self.id.to_string().into())]
    }

    fn uses(&self) -> Vec<Use> {
        vec![Tie::Needs.on(Kind::Registry, self.registry, "registryId")]
    }

    fn declared_name(spec: &CatalogItemSpec) -> String {
        spec.name.trim().into()
    }

    fn tenant_field(_: &mut CatalogItemSpec) -> Option<&mut Option<String>> {
        None
    }

    fn build(
        spec: CatalogItemSpec,
        old: Option<&Self>,
        draft: &mut Draft<'_>,
    ) -> Result<Self, Error> {
        let name = values::free_name(&spec.name)?.into();
        values::text("description", &spec.description)?;
        values::text("category", &spec.category)?;
        let images = checked_images(&spec.images)?;
        let registry = draft.fleet.registry_for(&spec.registry_id, None)?;
        match old {
            Some(old) if old.id == ROUTER_CATALOG_ID => {
                Ok(Self { images, registry, ..old.clone() })
            }
            _ if spec.category == "SYSTEM" => {
                Err(Error::invalid("category", "SYSTEM is reserved; choose another"))
            }
            _ => Ok(Self {
                id: old.map_or_else(|| draft.take_id(|next| &mut next.catalog_item), |old| old.id),
                name,
                description: spec.description,
                category: spec.category,
                images,
                registry,
                history: History::default(),
            }),
        }
    }

    fn check_deletion(&self) -> Result<(), Error> {
        unless_built_in(self.id == ROUTER_CATALOG_ID)
    }

    fn spec(&self, _: &Fleet) -> CatalogItemSpec {
        let Self { name, description, category, images, registry, .. } = self.clone();
        let registry_id = Some(NameOrId::Id(registry));
        CatalogItemSpec { name, description, category, images, registry_id }
    }

    fn view(&self, fleet: &Fleet) -> CatalogItemSpec {
        CatalogItemSpec { images: shown_images(self.images.clone(), None), ..self.spec(fleet) }
    }

    fn for_viewer(view: CatalogItemSpec) -> CatalogItemSpec {
        only!(CatalogItemSpec from view: name, description, category, images, registry_id)
    }

    fn read(document: &Document<'_>) -> Result<CatalogItemSpec, Remark> {
        document.understand("spec", &["name", "description", "category"])?;
        let (images, registry_id) = document.read::<ImageKeys>("spec")?.split();
        Ok(CatalogItemSpec {
            name: document.name.into(),
            description: document.read("spec.description")?,
            category: document.read("spec.category")?,
            images,
            registry_id,
        })
    }

    fn write(&self, fleet: &Fleet) -> Result<Value, Error> {
        let mut spec = image_keys(fleet, &self.images, self.registry);
        (spec["description"], spec["category"]) = (json!(self.description), json!(self.category));
        Ok(pruned(spec))
    }

    fn schema(definitions: &mut Definitions) -> Value {
        let text = json!({"type": "string"});
        object(definitions.of::<ImageKeys>(), json!({"description": text, "category": text}))
    }
}

impl CatalogItem {
    pub(crate) fn router() -> Self {
        Self {
            id: ROUTER_CATALOG_ID,
            name: "Router".into(),
            description: "The router of a node whose engine is docker or podman".into(),
            category: "SYSTEM".into(),
            images: vec![Image { container_image: ROUTER_IMAGE.into(), ..Image::default() }],
            registry: LOCAL_REGISTRY,
            history: History::default(),
        }
    }
}

impl Fleet {
    pub fn catalog_item(&self, id: u64) -> Option<&CatalogItem> {
        self.catalog.find(&id.to_string())
    }
}
