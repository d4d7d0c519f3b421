//! `VolumeMount`: a secret or a config map that microservices may mount as a directory of files.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{Agent, IOFOG_API_VERSION, Kind, declared_name, owned_name};
use crate::documents::{Document, Remark};
use crate::error::Error;
use crate::fleet::{Draft, Fleet};
use crate::ids::{NodeId, TenantName};
use crate::kind::{About, History, Object, Tie, Use, only, overlaid};
use crate::values::{self, present};
use crate::workload::FileContent;

/// Those of the nodes' own certificates.
const RESERVED_PREFIXES: [&str; 2] = ["router-site-", "router-local-"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeMount {
    pub uuid: String,
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<TenantName>,
    #[serde(flatten)]
    pub source: MountSource,
    /// How often its files have changed.
    #[serde(default)]
    pub updates: u64,
    /// The nodes that it was linked to. A node whose microservice mounts it needs no link.
    pub linked: BTreeSet<NodeId>,
    pub history: History,
}

/// The name of the object that has the files, within the mount's tenant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MountSource {
    Secret(String),
    ConfigMap(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeMountSpec {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    pub secret_name: Option<String>,
    /// In place of `secretName`.
    pub config_map_name: Option<String>,
}

impl Object for VolumeMount {
    const ABOUT: About = About {
        words: &["VolumeMount"],
        nicknames: &[],
        api_version: IOFOG_API_VERSION,
        table: "volume-mount",
        sealed: false,
        limit: 10_000,
        routes: ("/volumeMounts", "/volumeMounts", None),
        columns: &[
            ("NAME", "/name"),
            ("SECRET", "/secretName"),
            ("CONFIG-MAP", "/configMapName"),
            ("VERSION", "/version"),
            ("TENANT", "/tenant"),
        ],
        ignored: &[(&["uuid", "version"], "")],
    };
    type Spec = VolumeMountSpec;

    fn name(&self) -> String {
        owned_name(&self.name, self.tenant())
    }

    fn tenant(&self) -> Option<&TenantName> {
        self.tenant.as_ref()
    }

    fn history(&mut self) -> &mut History {
        &mut self.history
    }

    fn uses(&self) -> Vec<Use> {
        let linked = self.linked.iter().map(|id| Tie::Follows.on(Kind::Agent, id, "fogUuids"));
        let (kind, name, field) = match &self.source {
            MountSource::Secret(name) => (Kind::Secret, name, "secretName"),
            MountSource::ConfigMap(name) => (Kind::ConfigMap, name, "configMapName"),
        };
        linked.chain([Tie::Needs.on(kind, owned_name(name, self.tenant()), field)]).collect()
    }

    fn declared_name(spec: &VolumeMountSpec) -> String {
        declared_name(&spec.name, &spec.tenant)
    }

    fn tenant_field(spec: &mut VolumeMountSpec) -> Option<&mut Option<String>> {
        Some(&mut spec.tenant)
    }

    fn build(
        spec: VolumeMountSpec,
        old: Option<&Self>,
        draft: &mut Draft<'_>,
    ) -> Result<Self, Error> {
        let name = spec.name.trim();
        values::label("name", name)?;
        let is_own = RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let source = match (present(&spec.secret_name), present(&spec.config_map_name)) {
            (Some(name), None) => MountSource::Secret(name.into()),
            (None, Some(name)) => MountSource::ConfigMap(name.into()),
            _ => return Err(Error::invalid("secretName", "give either this or configMapName")),
        };
        Ok(Self {
            name: values::unreserved(name, is_own || name == "yaml")?.into(),
            tenant: values::tenant(&spec.tenant)?,
            source,
            uuid: old.map_or_else(|| draft.new_id().to_string(), |old| old.uuid.clone()),
            updates: old.map_or(0, |old| old.updates),
            linked: old.map(|old| old.linked.clone()).unwrap_or_default(),
            history: History::default(),
        })
    }

    /// A machine that changes hands loses its links.
    fn follow(&mut self, draft: &Draft<'_>) {
        self.linked.retain(|id| {
            let tenant = |fleet: &Fleet| fleet.agent(id).map(|agent| agent.tenant.clone());
            tenant(&draft.fleet)
                .is_some_and(|now| tenant(draft.before).is_none_or(|old| old == now))
        });
        let Some(old) = draft.before.volume_mounts.get(&self.key()) else { return };
        self.updates = old.updates + u64::from(old.files(draft.before) != self.files(&draft.fleet));
    }

    fn check(&self, draft: &Draft<'_>) -> Result<(), Error> {
        let mut nodes = self.linked.iter().filter_map(|id| draft.fleet.agent(id));
        nodes.try_for_each(|node| node.check_holds(self.tenant(), "fogUuids"))
    }

    fn spec(&self, _: &Fleet) -> VolumeMountSpec {
        let (secret_name, config_map_name) = match self.source.clone() {
            MountSource::Secret(name) => (Some(name), None),
            MountSource::ConfigMap(name) => (None, Some(name)),
        };
        VolumeMountSpec {
            name: self.name.clone(),
            tenant: self.tenant().map(ToString::to_string),
            secret_name,
            config_map_name,
        }
    }

    fn patched(&self, patch: Value, fleet: &Fleet) -> Result<VolumeMountSpec, Error> {
        let mut current = self.spec(fleet);
        let is_given = |key| patch[key].as_str().is_some_and(|name| !name.is_empty());
        if is_given("secretName") || is_given("configMapName") {
            (current.secret_name, current.config_map_name) = (None, None);
        }
        overlaid(json!(current), patch)
    }

    fn for_viewer(view: VolumeMountSpec) -> VolumeMountSpec {
        only!(VolumeMountSpec from view: name, tenant, secret_name, config_map_name)
    }

    fn read(document: &Document<'_>) -> Result<VolumeMountSpec, Remark> {
        Ok(VolumeMountSpec { name: document.name.into(), ..document.read("spec")? })
    }
}

impl VolumeMount {
    pub fn files(&self, fleet: &Fleet) -> BTreeMap<String, FileContent> {
        let key = |name| owned_name(name, self.tenant());
        let files = match &self.source {
            MountSource::Secret(name) => fleet.secrets.get(&key(name)).map(|it| it.files()),
            MountSource::ConfigMap(name) => fleet.config_maps.get(&key(name)).map(|it| it.files()),
        };
        files.unwrap_or_default()
    }
}

impl Fleet {
    /// Those that the node is linked to, or that its microservices use, in order of name.
    pub fn mounts_on(&self, agent: &Agent) -> Vec<&VolumeMount> {
        let linked = self.users::<VolumeMount>(Kind::Agent, agent.uuid.as_str()).map(Object::key);
        let used = self
            .microservices_on(agent)
            .flat_map(|one| one.container.mounts().map(|(_, name)| owned_name(name, one.tenant())));
        let keys: BTreeSet<_> = linked.chain(used).collect();
        keys.iter().filter_map(|key| self.volume_mounts.get(key)).collect()
    }
}
