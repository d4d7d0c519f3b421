//! Catalog items and registries, as they are stored.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::fleet::{Arch, Fleet, History, Kind, ObjectRef};
use crate::workload::Masked;

pub const ROUTER_CATALOG_ID: u64 = 1;
pub const REMOTE_REGISTRY: u64 = 1;
/// Its images are already on the node.
pub const LOCAL_REGISTRY: u64 = 2;

/// What the repository's Dockerfile builds.
const ROUTER_IMAGE: &str = concat!("selvedge:", env!("CARGO_PKG_VERSION"));
const DOCKER_HUB: [&str; 4] =
    ["registry.hub.docker.com", "docker.io", "index.docker.io", "registry-1.docker.io"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Image {
    /// 0 serves every architecture that has no image of its own.
    #[serde(alias = "fogTypeId")]
    pub arch_id: u8,
    pub container_image: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CatalogItem {
    pub id: u64,
    pub name: String,
    pub description: String,
    pub category: String,
    pub images: Vec<Image>,
    pub registry: u64,
    pub history: History,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Registry {
    pub id: u64,
    pub name: String,
    pub url: String,
    /// Empty means no login.
    pub username: String,
    pub password: Masked,
    pub email: String,
    pub history: History,
}

/// A node that has not yet said what it is takes the first image.
pub fn image_for(images: &[Image], arch: Arch) -> Option<&str> {
    let of = |arch: Arch| images.iter().find(|image| image.arch_id == arch.id());
    let first = images.first().filter(|_| arch == Arch::Auto);
    of(arch).or(of(Arch::Auto)).or(first).map(|image| image.container_image.as_str())
}

impl CatalogItem {
    pub(super) fn router() -> Self {
        Self {
            id: ROUTER_CATALOG_ID,
            name: "Router".into(),
            description: "The router of a node whose engine is docker or podman".into(),
            category: "SYSTEM".into(),
            images: vec![Image { arch_id: Arch::Auto.id(), container_image: ROUTER_IMAGE.into() }],
            registry: LOCAL_REGISTRY,
            history: History::starting(jiff::Timestamp::UNIX_EPOCH),
        }
    }

    pub fn reference(&self) -> ObjectRef {
        Kind::CatalogItem.named(&self.name)
    }
}

impl Registry {
    pub(super) fn built_in() -> [Self; 2] {
        let both =
            [(REMOTE_REGISTRY, "remote", DOCKER_HUB[0]), (LOCAL_REGISTRY, "local", "from_cache")];
        both.map(|(id, name, url)| Self {
            id,
            name: name.into(),
            url: url.into(),
            username: String::new(),
            password: Masked::default(),
            email: String::new(),
            history: History::starting(jiff::Timestamp::UNIX_EPOCH),
        })
    }

    pub fn reference(&self) -> ObjectRef {
        Kind::Registry.named(&self.name)
    }

    /// The URL without its scheme and API version: what the names of its images start with.
    pub fn prefix(&self) -> &str {
        let bare = self.url.split_once("://").map_or(self.url.as_str(), |(_, rest)| rest);
        let bare = bare.trim_end_matches('/');
        bare.strip_suffix("/v1").or(bare.strip_suffix("/v2")).unwrap_or(bare)
    }

    /// `HOST` or `HOST:PORT`.
    pub fn server(&self) -> &str {
        let server = self.prefix().split('/').next().unwrap_or_default();
        canonical_server(server)
    }

    /// An image that names no registry is in this one.
    pub fn full_name(&self, image: &str) -> String {
        let is_bare = named_server(image).is_none() && !image.is_empty();
        if is_bare && self.id != LOCAL_REGISTRY && !DOCKER_HUB.contains(&self.server()) {
            return format!("{}/{image}", self.prefix());
        }
        image.into()
    }

    /// Whether a pull of `image` goes to this registry, and so may be given its password.
    pub fn holds(&self, image: &str) -> bool {
        named_server(image)
            .is_none_or(|server| canonical_server(server).eq_ignore_ascii_case(self.server()))
    }
}

fn canonical_server(server: &str) -> &str {
    if DOCKER_HUB.contains(&server) { "docker.io" } else { server }
}

/// The engines' rule: a first part with a dot, a port or a capital, or `localhost`, is a host.
fn named_server(image: &str) -> Option<&str> {
    let (first, _) = image.split_once('/')?;
    let is_host = first.contains(|c: char| c == '.' || c == ':' || c.is_ascii_uppercase());
    (is_host || first == "localhost").then_some(first)
}

impl Fleet {
    /// In order of name.
    pub fn catalog(&self) -> impl Iterator<Item = &CatalogItem> {
        self.workloads.catalog.values().map(AsRef::as_ref)
    }

    /// By name or id.
    pub fn catalog_item(&self, reference: &str) -> Option<&CatalogItem> {
        match reference.parse() {
            Ok(id) => self.catalog_item_by_id(id),
            Err(_) => self.workloads.catalog.get(reference).map(AsRef::as_ref),
        }
    }

    pub fn catalog_item_by_id(&self, id: u64) -> Option<&CatalogItem> {
        self.catalog().find(|item| item.id == id)
    }

    /// In order of name.
    pub fn registries(&self) -> impl Iterator<Item = &Registry> {
        self.workloads.registries.values().map(AsRef::as_ref)
    }

    /// By name in any letter case, or by id.
    pub fn registry(&self, reference: &str) -> Option<&Registry> {
        match reference.parse() {
            Ok(id) => self.registry_by_id(id),
            Err(_) => self.registries().find(|one| one.name.eq_ignore_ascii_case(reference)),
        }
    }

    pub fn registry_by_id(&self, id: u64) -> Option<&Registry> {
        self.registries().find(|registry| registry.id == id)
    }
}
