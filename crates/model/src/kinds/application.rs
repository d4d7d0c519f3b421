//! `Application`: microservices that are declared, started and stopped together.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::microservice::{MAX_NAME_BYTES, yaml};
use super::{
    IOFOG_API_VERSION, Kind, Microservice, MicroserviceSpec, TemplateUse, declared_name, owned_name,
};
use crate::documents::{Document, Remark, join, pruned, read_value};
use crate::error::Error;
use crate::fleet::{Draft, Fleet};
use crate::ids::TenantName;
use crate::kind::{About, History, Object, only};
use crate::schema::{Definitions, object};
use crate::template::{Syntax, Variables};
use crate::values;

/// Each agent's own application is this and the agent's name.
pub const SYSTEM_PREFIX: &str = "system-";
/// The routes of these names would hide such an application.
const RESERVED_NAMES: [&str; 2] = ["system", "yaml"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Application {
    pub id: u64,
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<TenantName>,
    pub description: String,
    pub activated: bool,
    pub history: History,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ApplicationSpec {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// Absent keeps it, as with the fields below.
    pub description: Option<String>,
    /// A new application is activated unless this is false.
    pub is_activated: Option<bool>,
    /// They match by name and keep their uuids. Those that are not listed are deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub microservices: Option<Vec<MicroserviceSpec>>,
    /// In place of `microservices`. It is expanded each time that this is applied, and not kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<TemplateUse>,
    /// The two fields above as its document has them, if they hold templates.
    #[serde(skip)]
    pub deferred: Option<Value>,
}

impl Object for Application {
    const ABOUT: About = About {
        words: &["Application"],
        nicknames: &["app"],
        api_version: IOFOG_API_VERSION,
        table: "application",
        sealed: false,
        limit: 100_000,
        routes: ("/application", "/application", Some("applications")),
        columns: &[
            ("NAME", "/name"),
            ("STATE", "/state"),
            ("RUNNING", "/running"),
            ("TENANT", "/tenant"),
        ],
        ignored: Microservice::ABOUT.ignored,
    };
    type Spec = ApplicationSpec;

    fn name(&self) -> String {
        owned_name(&self.name, self.tenant())
    }

    fn tenant(&self) -> Option<&TenantName> {
        self.tenant.as_ref()
    }

    fn history(&mut self) -> &mut History {
        &mut self.history
    }

    fn declared_name(spec: &ApplicationSpec) -> String {
        declared_name(&spec.name, &spec.tenant)
    }

    fn tenant_field(spec: &mut ApplicationSpec) -> Option<&mut Option<String>> {
        Some(&mut spec.tenant)
    }

    fn build(
        spec: ApplicationSpec,
        old: Option<&Self>,
        draft: &mut Draft<'_>,
    ) -> Result<Self, Error> {
        let name = values::dotted_name(&spec.name, MAX_NAME_BYTES)?;
        if name.starts_with(SYSTEM_PREFIX) || RESERVED_NAMES.contains(&name) {
            let message = format!(
                "`system`, `yaml` and names that start with `{SYSTEM_PREFIX}` are reserved; choose another"
            );
            return Err(Error::invalid("name", message));
        }
        let description = spec.description.or(old.map(|old| old.description.clone()));
        let application = Self {
            name: name.into(),
            tenant: values::tenant(&spec.tenant)?,
            description: description.unwrap_or_default(),
            activated: spec.is_activated.unwrap_or(old.is_none_or(|old| old.activated)),
            id: old.map_or_else(|| draft.take_id(|next| &mut next.application), |old| old.id),
            history: History::default(),
        };
        values::text("description", &application.description)?;
        let content = match &spec.deferred {
            Some(deferred) => application.expanded(deferred, draft)?,
            None => (spec.microservices, spec.template),
        };
        let listed = match content {
            (Some(listed), Some(_)) if !listed.is_empty() => {
                return Err(Error::invalid("template", "cannot stand beside microservices"));
            }
            (_, Some(template)) => Some(template.expand(name, application.tenant(), draft)?),
            (listed, None) => listed,
        };
        if let Some(listed) = listed {
            application.replace_microservices(listed, &spec.tenant, draft)?;
        }
        Ok(application)
    }

    fn spec(&self, _: &Fleet) -> ApplicationSpec {
        ApplicationSpec {
            name: self.name.clone(),
            tenant: self.tenant().map(ToString::to_string),
            description: Some(self.description.clone()),
            is_activated: Some(self.activated),
            ..ApplicationSpec::default()
        }
    }

    fn patched(&self, patch: Value, fleet: &Fleet) -> Result<ApplicationSpec, Error> {
        let patched: ApplicationSpec = crate::kind::overlaid(json!(self.spec(fleet)), patch)?;
        let name = if patched.name.is_empty() { self.name.clone() } else { patched.name };
        Ok(ApplicationSpec { name, microservices: None, template: None, ..patched })
    }

    fn for_viewer(view: ApplicationSpec) -> ApplicationSpec {
        only!(ApplicationSpec from view: name, tenant, description, is_activated)
    }

    fn read(document: &Document<'_>) -> Result<ApplicationSpec, Remark> {
        document.understand("spec", &["name", "tenant", "description", "isActivated"])?;
        let keys = ["microservices", "template"];
        let deferred = keys.map(|key| document.defer(&join("spec", key), Syntax::Document));
        let (microservices, template) = read_content(document)?;
        Ok(ApplicationSpec {
            name: document.name.into(),
            tenant: document.read("spec.tenant")?,
            description: Some(document.read("spec.description")?),
            is_activated: Some(document.read::<Option<_>>("spec.isActivated")?.unwrap_or(true)),
            microservices,
            template,
            deferred: deferred.contains(&true).then(|| {
                keys.map(|key| (key, document.value(&join("spec", key))))
                    .into_iter()
                    .filter(|it| !it.1.is_null())
                    .collect()
            }),
        })
    }

    fn write(&self, fleet: &Fleet) -> Result<Value, Error> {
        let tenant = self.tenant().map(TenantName::as_str);
        let tenant =
            tenant.or(fleet.microservices_of(self).find_map(|it| it.written_tenant(fleet)));
        let mut spec = pruned(json!({"tenant": tenant, "description": self.description}));
        spec["microservices"] =
            fleet.microservices_of(self).map(|it| yaml::write(it, fleet)).collect();
        if !self.activated {
            spec["isActivated"] = json!(false);
        }
        Ok(spec)
    }

    fn schema(definitions: &mut Definitions) -> Value {
        let listed = json!({"type": "array", "items": Microservice::schema(definitions)});
        object(definitions.of::<ApplicationSpec>(), json!({"microservices": listed}))
    }
}

/// What says which microservices it has: their list, or a template.
type Content = (Option<Vec<MicroserviceSpec>>, Option<TemplateUse>);

fn read_content(document: &Document<'_>) -> Result<Content, Remark> {
    document.understand("spec", &["template"])?;
    let template =
        document.uses("spec.template").then(|| TemplateUse::read(document, "spec.template"));
    Ok((read_microservices(document, "spec")?, template.transpose()?))
}

/// The list in the mapping at `path`, if it has one.
pub(super) fn read_microservices(
    document: &Document<'_>,
    path: &str,
) -> Result<Option<Vec<MicroserviceSpec>>, Remark> {
    document.understand(path, &["microservices"])?;
    let path = join(path, "microservices");
    let read =
        |length| (0..length).map(|at| yaml::read(document, &format!("{path}[{at}]"))).collect();
    document.length(&path)?.map(read).transpose()
}

impl Application {
    fn expanded(&self, deferred: &Value, draft: &Draft<'_>) -> Result<Content, Error> {
        let none = Variables::new();
        let filled =
            draft.expansion(Syntax::Document, &self.name, self.tenant(), &none).expand(deferred);
        let content = filled.and_then(|it| read_value(Kind::Application, &it, read_content));
        content.map_err(|it| Error::invalid(it.path, it.message))
    }

    fn replace_microservices(
        &self,
        listed: Vec<MicroserviceSpec>,
        tenant: &Option<String>,
        draft: &mut Draft<'_>,
    ) -> Result<(), Error> {
        for old in draft.before.microservices_of(self) {
            draft.fleet.microservices.remove(&old.key());
        }
        let mut seen = BTreeSet::new();
        for mut spec in listed {
            let named = values::tenant(&spec.tenant)?.filter(|_| spec.tenant.is_some());
            let differs = spec.tenant.is_some() && named != self.tenant;
            (spec.application, spec.tenant) =
                (self.name.clone(), tenant.clone().or(spec.tenant.filter(|_| !differs)));
            let object = Kind::Microservice.named(Microservice::declared_name(&spec));
            if differs {
                return Err(
                    Error::invalid("tenant", "differs from its application's").about(object)
                );
            } else if !seen.insert(object.clone()) {
                return Err(Error::invalid("name", "is listed twice").about(object));
            }
            draft.put::<Microservice>(spec)?;
        }
        Ok(())
    }
}
