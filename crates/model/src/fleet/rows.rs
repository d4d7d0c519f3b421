//! The fleet as the store keeps it: one JSON row for each object.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use serde::Serialize;

use super::difference::differing_keys;
use super::{
    Agent, Application, CatalogItem, Cluster, Environment, Fleet, Microservice, Registry, Service,
    Tenant, VolumeMount,
};

const AGENT: &str = "agent";
const SERVICE: &str = "service";
const TENANT: &str = "tenant";
const CLUSTER: &str = "cluster";
const DEFAULT_ROUTER: &str = "default-router";
const BRIDGE_PORTS: &str = "bridge-ports";
const APPLICATION: &str = "application";
const MICROSERVICE: &str = "microservice";
const CATALOG_ITEM: &str = "catalog-item";
const REGISTRY: &str = "registry";
const VOLUME_MOUNT: &str = "volume-mount";
const NEXT_IDS: &str = "next-ids";
/// The key of a kind that has one row at most.
const ONLY: &str = "-";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub kind: String,
    pub key: String,
    pub json: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowChange {
    pub kind: String,
    pub key: String,
    /// Absent if the row is to be deleted.
    pub json: Option<String>,
}

impl RowChange {
    /// Whether the row may hold a password, and so is to be stored encrypted.
    pub fn is_confidential(&self) -> bool {
        [MICROSERVICE, REGISTRY].contains(&self.kind.as_str())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RowError {
    #[error("the database holds objects of kind {0:?}, which only a newer release can read")]
    UnknownKind(String),
    #[error("the stored {kind} {key:?} is damaged; restore the database from a backup")]
    Damaged { kind: String, key: String, source: serde_json::Error },
}

impl Fleet {
    pub fn from_rows(
        environment: Environment,
        rows: impl IntoIterator<Item = Row>,
    ) -> Result<Self, RowError> {
        Fleet::new(environment).with_rows([], rows.into_iter().collect())
    }

    /// This fleet, after another controller has deleted the rows of these kinds and keys and then
    /// written `rows`. Other objects stay shared.
    pub fn with_rows(
        &self,
        deleted: impl IntoIterator<Item = (String, String)>,
        rows: Vec<Row>,
    ) -> Result<Self, RowError> {
        let mut fleet = self.clone();
        deleted.into_iter().for_each(|(kind, key)| fleet.unload(&kind, &key));
        // All of them first, since one agent may have taken the name that another gave up.
        rows.iter().for_each(|row| fleet.unload(&row.kind, &row.key));
        for Row { kind, key, json } in rows {
            match fleet.load(&kind, &json) {
                Ok(true) => {}
                Ok(false) => return Err(RowError::UnknownKind(kind)),
                Err(source) => return Err(RowError::Damaged { kind, key, source }),
            }
        }
        Ok(fleet)
    }

    /// The writes that turn the rows of `old` into those of this fleet.
    pub fn rows_changed_since(&self, old: &Fleet) -> Vec<RowChange> {
        let mut changes = Vec::new();
        changes.extend(table_changes(AGENT, &old.agents, &self.agents));
        changes.extend(table_changes(SERVICE, &old.services, &self.services));
        changes.extend(table_changes(TENANT, &old.tenants, &self.tenants));
        changes.extend(table_changes(CLUSTER, &old.clusters, &self.clusters));
        if self.default_router != old.default_router {
            changes.push(row(DEFAULT_ROUTER, ONLY, self.default_router.as_ref()));
        }
        if self.bridge_ports != old.bridge_ports {
            changes.push(row(BRIDGE_PORTS, ONLY, Some(&self.bridge_ports)));
        }
        let (old, new) = (&old.workloads, &self.workloads);
        changes.extend(table_changes(APPLICATION, &old.applications, &new.applications));
        changes.extend(table_changes(MICROSERVICE, &old.microservices, &new.microservices));
        changes.extend(table_changes(CATALOG_ITEM, &old.catalog, &new.catalog));
        changes.extend(table_changes(REGISTRY, &old.registries, &new.registries));
        changes.extend(table_changes(VOLUME_MOUNT, &old.volume_mounts, &new.volume_mounts));
        if new.next_ids != old.next_ids {
            changes.push(row(NEXT_IDS, ONLY, Some(&new.next_ids)));
        }
        changes
    }

    fn unload(&mut self, kind: &str, key: &str) {
        match kind {
            AGENT => {
                if let Some(agent) = self.agents.remove(key) {
                    self.agent_ids.remove(agent.name.as_str());
                }
            }
            SERVICE => drop(self.services.remove(key)),
            TENANT => drop(self.tenants.remove(key)),
            CLUSTER => drop(self.clusters.remove(key)),
            APPLICATION => drop(self.workloads.applications.remove(key)),
            MICROSERVICE => drop(self.workloads.microservices.remove(key)),
            CATALOG_ITEM => drop(self.workloads.catalog.remove(key)),
            REGISTRY => drop(self.workloads.registries.remove(key)),
            VOLUME_MOUNT => drop(self.workloads.volume_mounts.remove(key)),
            DEFAULT_ROUTER => self.default_router = None,
            // The rest are never deleted, and loading replaces them whole.
            _ => {}
        }
    }

    /// False if the kind is unknown.
    fn load(&mut self, kind: &str, json: &str) -> serde_json::Result<bool> {
        match kind {
            AGENT => {
                let agent: Agent = serde_json::from_str(json)?;
                self.agent_ids.insert(agent.name.as_str().into(), agent.uuid.clone());
                self.agents.insert(agent.uuid.clone(), Arc::new(agent));
            }
            SERVICE => {
                let service: Service = serde_json::from_str(json)?;
                self.services.insert(service.address(), Arc::new(service));
            }
            TENANT => {
                let tenant: Tenant = serde_json::from_str(json)?;
                self.tenants.insert(tenant.name.as_str().into(), Arc::new(tenant));
            }
            CLUSTER => {
                let cluster: Cluster = serde_json::from_str(json)?;
                self.clusters.insert(cluster.name.clone(), Arc::new(cluster));
            }
            APPLICATION => {
                let application: Application = serde_json::from_str(json)?;
                self.workloads.applications.insert(application.name.clone(), Arc::new(application));
            }
            MICROSERVICE => {
                let microservice: Microservice = serde_json::from_str(json)?;
                self.workloads.microservices.insert(microservice.key(), Arc::new(microservice));
            }
            CATALOG_ITEM => {
                let item: CatalogItem = serde_json::from_str(json)?;
                self.workloads.catalog.insert(item.name.clone(), Arc::new(item));
            }
            REGISTRY => {
                let registry: Registry = serde_json::from_str(json)?;
                self.workloads.registries.insert(registry.name.clone(), Arc::new(registry));
            }
            VOLUME_MOUNT => {
                let mount: VolumeMount = serde_json::from_str(json)?;
                self.workloads.volume_mounts.insert(mount.name.clone(), Arc::new(mount));
            }
            NEXT_IDS => self.workloads.next_ids = serde_json::from_str(json)?,
            DEFAULT_ROUTER => self.default_router = Some(serde_json::from_str(json)?),
            BRIDGE_PORTS => self.bridge_ports = serde_json::from_str(json)?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn table_changes<Key: Ord + Display, T: PartialEq + Serialize>(
    kind: &str,
    old: &BTreeMap<Key, Arc<T>>,
    new: &BTreeMap<Key, Arc<T>>,
) -> Vec<RowChange> {
    differing_keys(old, new).into_iter().map(|key| row(kind, key, new.get(key))).collect()
}

fn row(kind: &str, key: impl Display, object: Option<&impl Serialize>) -> RowChange {
    let json = object
        .map(|object| serde_json::to_string(object).expect("declared objects have only text keys"));
    RowChange { kind: kind.into(), key: key.to_string(), json }
}
