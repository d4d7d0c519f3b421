//! `VolumeMount`: a secret that microservices may mount as a directory of files.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Agent, IOFOG_API_VERSION, Kind, declared_name, owned_name};
use crate::documents::{Document, Remark};
use crate::error::Error;
use crate::fleet::{Draft, Fleet};
use crate::ids::{NodeId, TenantName};
use crate::kind::{About, History, Object, Tie, Use, only};
use crate::values::{self, present, required};

/// Those of the nodes' own certificates.
const RESERVED_PREFIXES: [&str; 2] = ["router-site-", "router-local-"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeMount {
    pub uuid: String,
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<TenantName>,
    pub secret: String,
    /// How often its files have changed.
    #[serde(default)]
    pub updates: u64,
    /// The nodes that it was linked to. A node whose microservice mounts it needs no link.
    pub linked: BTreeSet<NodeId>,
    pub history: History,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeMountSpec {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    pub secret_name: Option<String>,
    /// Refused: there are no config maps.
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
        linked.chain([Tie::Needs.on(Kind::Secret, self.secret_key(), "secretName")]).collect()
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
        if present(&spec.config_map_name).is_some() {
            let message = "Selvedge has no config maps; use a Secret and secretName";
            return Err(Error::invalid("configMapName", message));
        }
        Ok(Self {
            name: values::unreserved(name, is_own || name == "yaml")?.into(),
            tenant: values::tenant(&spec.tenant)?,
            secret: required("secretName", present(&spec.secret_name))?.into(),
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
        let (before, now) = (draft.before.secrets.get(&old.secret_key()), &draft.fleet.secrets);
        self.updates = old.updates + u64::from(before != now.get(&self.secret_key()));
    }

    fn check(&self, draft: &Draft<'_>) -> Result<(), Error> {
        let mut nodes = self.linked.iter().filter_map(|id| draft.fleet.agent(id));
        nodes.try_for_each(|node| node.check_holds(self.tenant(), "fogUuids"))
    }

    fn spec(&self, _: &Fleet) -> VolumeMountSpec {
        VolumeMountSpec {
            name: self.name.clone(),
            tenant: self.tenant().map(ToString::to_string),
            secret_name: Some(self.secret.clone()),
            config_map_name: None,
        }
    }

    fn for_viewer(view: VolumeMountSpec) -> VolumeMountSpec {
        only!(VolumeMountSpec from view: name, tenant, secret_name)
    }

    fn read(document: &Document<'_>) -> Result<VolumeMountSpec, Remark> {
        Ok(VolumeMountSpec { name: document.name.into(), ..document.read("spec")? })
    }
}

impl VolumeMount {
    pub fn secret_key(&self) -> String {
        owned_name(&self.secret, self.tenant())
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
