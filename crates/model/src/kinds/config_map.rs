//! `ConfigMap`: settings that workloads take as variables or as files.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::secret::{check_files, secret_name};
use super::{IOFOG_API_VERSION, declared_name, owned_name};
use crate::documents::{Document, Remark, pruned};
use crate::error::Error;
use crate::fleet::{Draft, Fleet};
use crate::ids::TenantName;
use crate::kind::{About, History, Object, only};
use crate::values::{self, required};
use crate::workload::FileContent;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfigMap {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<TenantName>,
    pub immutable: bool,
    pub data: BTreeMap<String, String>,
    pub history: History,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ConfigMapSpec {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// Once it is true, the map can only be deleted.
    pub immutable: Option<bool>,
    /// Text, by key. It is shown only when one map is read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<BTreeMap<String, String>>,
}

/// The keys that Kubernetes' config maps have beside `metadata`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TopLevel {
    immutable: Option<bool>,
    data: Option<BTreeMap<String, String>>,
}

impl Object for ConfigMap {
    const ABOUT: About = About {
        words: &["ConfigMap"],
        nicknames: &["cm"],
        api_version: IOFOG_API_VERSION,
        table: "config-map",
        sealed: true,
        limit: 10_000,
        routes: ("/configmaps", "/configmaps", Some("configMaps")),
        columns: &[
            ("NAME", "/name"),
            ("KEYS", "/keys"),
            ("IMMUTABLE", "/immutable"),
            ("TENANT", "/tenant"),
        ],
        ignored: &[(
            &["useVault"],
            "is ignored: it is kept, encrypted, in the controller's database",
        )],
    };
    type Spec = ConfigMapSpec;

    fn name(&self) -> String {
        owned_name(&self.name, self.tenant())
    }

    fn tenant(&self) -> Option<&TenantName> {
        self.tenant.as_ref()
    }

    fn history(&mut self) -> &mut History {
        &mut self.history
    }

    fn declared_name(spec: &ConfigMapSpec) -> String {
        declared_name(&spec.name, &spec.tenant)
    }

    fn tenant_field(spec: &mut ConfigMapSpec) -> Option<&mut Option<String>> {
        Some(&mut spec.tenant)
    }

    fn build(spec: ConfigMapSpec, old: Option<&Self>, _: &mut Draft<'_>) -> Result<Self, Error> {
        // Leaving it out must not empty a map that is in use.
        let data = if old.is_some() {
            required("data", spec.data)?
        } else {
            spec.data.unwrap_or_default()
        };
        check_files(&data)?;
        let fixed = old.filter(|old| old.immutable);
        if fixed.is_some_and(|old| old.data != data || spec.immutable == Some(false)) {
            let message = "the map is immutable; declare one of another name, or delete it first";
            return Err(Error::invalid("data", message));
        }
        Ok(Self {
            name: secret_name(&spec.name)?.into(),
            tenant: values::tenant(&spec.tenant)?,
            immutable: spec.immutable.unwrap_or(fixed.is_some()),
            data,
            history: History::default(),
        })
    }

    fn spec(&self, _: &Fleet) -> ConfigMapSpec {
        ConfigMapSpec {
            name: self.name.clone(),
            tenant: self.tenant().map(ToString::to_string),
            immutable: Some(self.immutable),
            data: Some(self.data.clone()),
        }
    }

    /// People put passwords there too.
    fn for_viewer(view: ConfigMapSpec) -> ConfigMapSpec {
        only!(ConfigMapSpec from view: name, tenant, immutable)
    }

    fn read(document: &Document<'_>) -> Result<ConfigMapSpec, Remark> {
        let (top, spec): (TopLevel, ConfigMapSpec) = (document.read("")?, document.read("spec")?);
        let (immutable, data) = (spec.immutable.or(top.immutable), top.data.or(spec.data));
        Ok(ConfigMapSpec { name: document.name.into(), tenant: spec.tenant, immutable, data })
    }

    fn write(&self, fleet: &Fleet) -> Result<Value, Error> {
        let mut spec = pruned(json!(self.spec(fleet)));
        spec["data"] = json!(self.data);
        Ok(spec)
    }
}

impl ConfigMap {
    /// As a workload sees it.
    pub fn files(&self) -> BTreeMap<String, FileContent> {
        self.data
            .iter()
            .map(|(key, text)| (key.clone(), FileContent(text.clone().into())))
            .collect()
    }
}
