//! What nodes run: applications, their microservices, and the images and files that those use.

mod application;
mod application_changes;
mod catalog;
mod catalog_changes;
mod checks;
mod container;
mod input;
mod mounts;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use application::{Application, Microservice, SYSTEM_PREFIX, SecretUse, microservice_key};
pub use catalog::{
    CatalogItem, Image, LOCAL_REGISTRY, REMOTE_REGISTRY, ROUTER_CATALOG_ID, Registry, image_for,
};
pub use container::{
    AccessMode, ContainerSpec, EnvironmentVariable, HostEntry, MountType, PortMapping, Protocol,
    VolumeMapping,
};
pub use input::{
    ApplicationInput, CatalogItemInput, MicroserviceInput, NameOrId, RegistryInput,
    VolumeMountInput,
};
pub use mounts::VolumeMount;

use super::change::Draft;
use super::{Error, Fleet, Kind, ObjectRef};
use crate::ids::NodeId;

/// Each table is keyed by the name that messages and documents use.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Workloads {
    pub applications: BTreeMap<String, Arc<Application>>,
    pub microservices: BTreeMap<String, Arc<Microservice>>,
    pub catalog: BTreeMap<String, Arc<CatalogItem>>,
    pub registries: BTreeMap<String, Arc<Registry>>,
    pub volume_mounts: BTreeMap<String, Arc<VolumeMount>>,
    pub next_ids: NextIds,
}

/// An id is never given twice: files hard-code them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NextIds {
    application: u64,
    catalog_item: u64,
    registry: u64,
}

impl Default for NextIds {
    /// ioFog's own catalog items take the first five ids, and its users' files count on that.
    fn default() -> Self {
        Self { application: 1, catalog_item: 6, registry: 3 }
    }
}

impl Default for Workloads {
    /// The built-in objects are stored only once changed, so until then they follow the release.
    fn default() -> Self {
        let router = CatalogItem::router();
        let registries = Registry::built_in().map(|one| (one.name.clone(), Arc::new(one)));
        Self {
            applications: BTreeMap::new(),
            microservices: BTreeMap::new(),
            catalog: [(router.name.clone(), Arc::new(router))].into(),
            registries: registries.into(),
            volume_mounts: BTreeMap::new(),
            next_ids: NextIds::default(),
        }
    }
}

/// A `Put` creates the object or replaces it whole. Objects are named as the fleet keys them.
#[derive(Clone, Debug)]
pub enum WorkloadChange {
    PutApplication(ApplicationInput),
    DeleteApplication(String),
    PutMicroservice(Box<MicroserviceInput>),
    SetStopped(String, bool),
    Rebuild(String),
    DeleteMicroservice(String),
    PutCatalogItem(CatalogItemInput),
    DeleteCatalogItem(String),
    PutRegistry(RegistryInput),
    DeleteRegistry(String),
    PutVolumeMount(VolumeMountInput),
    /// Links the mount to these agents, or with `false` unlinks it.
    LinkVolumeMount(String, Vec<String>, bool),
    DeleteVolumeMount(String),
}

impl WorkloadChange {
    /// Each kind comes after those that it refers to. Absent for a deletion.
    pub(super) fn order(&self) -> Option<u8> {
        match self {
            Self::PutRegistry(_) | Self::PutVolumeMount(_) => Some(0),
            Self::PutCatalogItem(_) | Self::LinkVolumeMount(..) => Some(1),
            Self::PutApplication(_) => Some(2),
            Self::PutMicroservice(_) | Self::SetStopped(..) | Self::Rebuild(_) => Some(3),
            _ => None,
        }
    }

    pub fn object(&self, fleet: &Fleet) -> ObjectRef {
        match self {
            Self::PutApplication(input) => Kind::Application.named(input.name.trim()),
            Self::DeleteApplication(name) => Kind::Application.named(name),
            Self::PutMicroservice(input) => Kind::Microservice.named(input.key()),
            Self::SetStopped(key, _) | Self::Rebuild(key) | Self::DeleteMicroservice(key) => {
                Kind::Microservice.named(key)
            }
            Self::PutCatalogItem(input) => Kind::CatalogItem.named(input.name.trim()),
            Self::DeleteCatalogItem(name) => Kind::CatalogItem.named(name),
            Self::PutRegistry(input) => Kind::Registry.named(input.name_in(fleet)),
            Self::DeleteRegistry(name) => Kind::Registry.named(name),
            Self::PutVolumeMount(input) => Kind::VolumeMount.named(input.name.trim()),
            Self::LinkVolumeMount(name, ..) | Self::DeleteVolumeMount(name) => {
                Kind::VolumeMount.named(name)
            }
        }
    }

    /// The change that deletes `object`, if it is of one of these kinds and exists.
    pub fn deleting(object: &ObjectRef, fleet: &Fleet) -> Option<Self> {
        let name = object.name.as_str();
        Some(match object.kind {
            Kind::Application => Self::DeleteApplication(fleet.application(name)?.name.clone()),
            Kind::Microservice => Self::DeleteMicroservice(fleet.microservice(name)?.key()),
            Kind::CatalogItem => Self::DeleteCatalogItem(fleet.catalog_item(name)?.name.clone()),
            Kind::Registry => Self::DeleteRegistry(fleet.registry(name)?.name.clone()),
            Kind::VolumeMount => Self::DeleteVolumeMount(fleet.volume_mount(name)?.name.clone()),
            _ => return None,
        })
    }
}

type NewId<'a> = &'a mut dyn FnMut() -> NodeId;

impl Draft<'_> {
    pub fn change_workloads(
        &mut self,
        change: &WorkloadChange,
        new_id: NewId<'_>,
    ) -> Result<(), Error> {
        let tables = &mut self.fleet.workloads;
        match change {
            WorkloadChange::PutApplication(input) => self.put_application(input, new_id),
            WorkloadChange::DeleteApplication(name) => remove(&mut tables.applications, name),
            WorkloadChange::PutMicroservice(input) => self.put_microservice(input, new_id),
            WorkloadChange::SetStopped(key, stopped) => {
                edit(&mut tables.microservices, key).map(|found| found.stopped = *stopped)
            }
            WorkloadChange::Rebuild(key) => edit(&mut tables.microservices, key).map(|found| {
                found.rebuilds += 1;
                found.rebuild_asked_at = Some(self.now);
            }),
            WorkloadChange::DeleteMicroservice(key) => remove(&mut tables.microservices, key),
            WorkloadChange::PutCatalogItem(input) => self.put_catalog_item(input),
            WorkloadChange::DeleteCatalogItem(name) => self.delete_catalog_item(name),
            WorkloadChange::PutRegistry(input) => self.put_registry(input),
            WorkloadChange::DeleteRegistry(name) => self.delete_registry(name),
            WorkloadChange::PutVolumeMount(input) => self.put_volume_mount(input, new_id),
            WorkloadChange::LinkVolumeMount(name, agents, linked) => {
                self.link_volume_mount(name, agents, *linked)
            }
            WorkloadChange::DeleteVolumeMount(name) => remove(&mut tables.volume_mounts, name),
        }
    }
}

fn not_found() -> Error {
    Error::new(super::ErrorKind::NotFound, "not found")
}

fn remove<T>(table: &mut BTreeMap<String, Arc<T>>, key: &str) -> Result<(), Error> {
    table.remove(key).map(drop).ok_or_else(not_found)
}

fn edit<'a, T: Clone>(
    table: &'a mut BTreeMap<String, Arc<T>>,
    key: &str,
) -> Result<&'a mut T, Error> {
    table.get_mut(key).map(Arc::make_mut).ok_or_else(not_found)
}

fn store<T>(
    table: &mut BTreeMap<String, Arc<T>>,
    key: &str,
    object: T,
    limit: usize,
) -> Result<(), Error> {
    table.insert(key.into(), Arc::new(object));
    if table.len() > limit {
        return Err(Error::invalid(
            "name",
            format!("the limit of {limit} is reached; delete some"),
        ));
    }
    Ok(())
}

fn take_id(next: &mut u64) -> u64 {
    *next += 1;
    *next - 1
}
