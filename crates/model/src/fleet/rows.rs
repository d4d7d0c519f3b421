//! The fleet as the store keeps it: one JSON row for each object.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use serde::Serialize;

use super::change::differ;
use super::{Agent, Cluster, Environment, Fleet, Service, Tenant};

const AGENT: &str = "agent";
const SERVICE: &str = "service";
const TENANT: &str = "tenant";
const CLUSTER: &str = "cluster";
const DEFAULT_ROUTER: &str = "default-router";
const BRIDGE_PORTS: &str = "bridge-ports";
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
        let mut fleet = Fleet::new(environment);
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
        changes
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
    let deleted = old.keys().filter(|key| !new.contains_key(key));
    let written = new.keys().filter(|key| differ(old.get(key), new.get(key)));
    deleted.chain(written).map(|key| row(kind, key, new.get(key))).collect()
}

fn row(kind: &str, key: impl Display, object: Option<&impl Serialize>) -> RowChange {
    let json = object
        .map(|object| serde_json::to_string(object).expect("declared objects have only text keys"));
    RowChange { kind: kind.into(), key: key.to_string(), json }
}
