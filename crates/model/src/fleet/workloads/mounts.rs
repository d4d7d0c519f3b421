//! Volume mounts: secrets that microservices may mount as directories of files.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{NewId, VolumeMountInput, edit, store};
use crate::fleet::change::Draft;
use crate::fleet::values::{self, present, required};
use crate::fleet::{Error, ErrorKind, Fleet, History, Kind, ObjectRef};
use crate::ids::NodeId;

const MAX_VOLUME_MOUNTS: usize = 10_000;
/// Those of the nodes' own certificates.
const RESERVED_PREFIXES: [&str; 2] = ["router-site-", "router-local-"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeMount {
    pub uuid: String,
    pub name: String,
    pub secret: String,
    /// How often its files have changed.
    #[serde(default)]
    pub updates: u64,
    /// The nodes that it was linked to. A node whose microservice mounts it needs no link.
    pub linked: BTreeSet<NodeId>,
    pub history: History,
}

impl VolumeMount {
    pub fn reference(&self) -> ObjectRef {
        Kind::VolumeMount.named(&self.name)
    }
}

impl Fleet {
    pub fn volume_mounts(&self) -> impl Iterator<Item = &VolumeMount> {
        self.workloads.volume_mounts.values().map(AsRef::as_ref)
    }

    pub fn volume_mount(&self, name: &str) -> Option<&VolumeMount> {
        self.workloads.volume_mounts.get(name).map(AsRef::as_ref)
    }

    /// The mounts that each node is linked to, or that its microservices use.
    pub fn mounts_by_node(&self) -> BTreeMap<&NodeId, BTreeSet<&str>> {
        let linked = self
            .volume_mounts()
            .flat_map(|mount| mount.linked.iter().map(|node| (node, mount.name.as_str())));
        let used = self
            .microservices()
            .flat_map(|one| one.container.mounts().map(|(_, name)| (&one.node, name)));
        let mut mounts = BTreeMap::<_, BTreeSet<_>>::new();
        for (node, name) in linked.chain(used) {
            mounts.entry(node).or_default().insert(name);
        }
        mounts
    }

    /// Counts an update of every mount of this secret.
    pub fn note_secret_changed(&mut self, secret: &str) {
        let mounts = self.workloads.volume_mounts.values_mut();
        mounts
            .filter(|mount| mount.secret == secret)
            .for_each(|mount| Arc::make_mut(mount).updates += 1);
    }
}

impl Draft<'_> {
    pub(super) fn put_volume_mount(
        &mut self,
        input: &VolumeMountInput,
        new_id: NewId<'_>,
    ) -> Result<(), Error> {
        let name = input.name.trim();
        values::label("name", name)?;
        if name == "yaml" || RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            return Err(Error::invalid("name", "is reserved; choose another"));
        }
        if present(&input.config_map_name).is_some() {
            let message = "Selvedge has no config maps; use a Secret and secretName";
            return Err(Error::invalid("configMapName", message));
        }
        let secret: String = required("secretName", present(&input.secret_name))?.into();
        let mount = match self.fleet.volume_mount(name) {
            Some(old) => VolumeMount {
                updates: old.updates + u64::from(old.secret != secret),
                secret,
                ..old.clone()
            },
            None => VolumeMount {
                uuid: new_id().to_string(),
                name: name.into(),
                secret,
                updates: 0,
                linked: BTreeSet::new(),
                history: History::starting(self.now),
            },
        };
        store(&mut self.fleet.workloads.volume_mounts, name, mount, MAX_VOLUME_MOUNTS)
    }

    pub(super) fn link_volume_mount(
        &mut self,
        name: &str,
        agents: &[String],
        linked: bool,
    ) -> Result<(), Error> {
        for reference in agents {
            let id = self.agent_id("fogUuids", reference);
            let id = id.map_err(|error| Error { kind: ErrorKind::NotFound, ..error })?;
            let links = &mut edit(&mut self.fleet.workloads.volume_mounts, name)?.linked;
            if linked {
                links.insert(id);
            } else {
                links.remove(&id);
            }
        }
        Ok(())
    }
}
