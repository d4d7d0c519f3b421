//! Which of the engine's volumes a container gets.
//!
//! Their names follow from the node and the owner, so no two share one by chance, and a new
//! container finds its predecessor's. Volumes with other names stay with whoever has them.

use std::collections::{BTreeMap, BTreeSet};

use selvedge_model::ids::{NodeId, namespace_of};
use selvedge_model::workload::Workload;
use serde::{Deserialize, Serialize};

use super::decide::Found;
use super::names::{self, hash};

/// The volumes of this node whose names do not say so.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Adopted {
    pub node: String,
    /// Those that go by the very name that a microservice declares.
    pub named: BTreeSet<String>,
    /// Those that the engine named, by workload and by the path that its image declares.
    pub anonymous: BTreeMap<String, BTreeMap<String, String>>,
}

impl Adopted {
    pub fn note(&mut self, node: &NodeId, container: &Found) {
        for (target, name) in
            container.volumes.iter().filter(|(_, it)| !it.starts_with(&names::network(node)))
        {
            if name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                let own = self.anonymous.entry(container.workload.clone()).or_default();
                own.entry(target.clone()).or_insert_with(|| name.clone());
            } else {
                self.named.insert(name.clone());
            }
        }
    }

    /// For a path that the image declares as a `VOLUME`.
    pub fn anonymous(&self, node: &NodeId, workload: &str, target: &str) -> String {
        let adopted = self.anonymous.get(workload).and_then(|own| own.get(target)).cloned();
        adopted.unwrap_or_else(|| format!("{}.{}", of_workload(node, workload), &hash(target)[..8]))
    }
}

pub fn scoped(node: &NodeId, workload: &Workload, name: &str) -> String {
    format!("{}.{}.{name}", names::network(node), namespace_of(workload.tenant.as_ref()))
}

/// How the names of all of the node's anonymous volumes begin.
pub fn of_node(node: &NodeId) -> String {
    format!("{}_", names::network(node))
}

pub fn of_workload(node: &NodeId, workload: &str) -> String {
    format!("{}{}", of_node(node), &hash(workload)[..16])
}
