//! `ApplicationTemplate`: microservices with `{{ }}` in their values, for applications to fill in.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::application::read_microservices;
use super::secret::secret_name;
use super::{IOFOG_API_VERSION, Kind, Microservice, MicroserviceSpec, declared_name, owned_name};
use crate::documents::{Document, Remark, pruned, read_value};
use crate::error::{Error, ObjectRef, Warning, quoted, suggestion};
use crate::fleet::{Draft, Fleet};
use crate::ids::TenantName;
use crate::kind::{About, History, Object, only};
use crate::template::{self, Syntax, Variables};
use crate::values;

/// Of its microservices and its variables together, as JSON.
const MAX_BYTES: usize = 1 << 20;
/// As in a file. JSON bodies may nest deeper than a stored row can be read.
const MAX_DEPTH: usize = 32;
const MAX_HINTS: usize = 20;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ApplicationTemplate {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<TenantName>,
    pub description: String,
    pub variables: Vec<TemplateVariable>,
    /// As YAML has them.
    pub microservices: Value,
    pub history: History,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ApplicationTemplateSpec {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    pub description: String,
    pub variables: Vec<TemplateVariable>,
    pub application: TemplateBody,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct TemplateBody {
    /// As in an `Application`'s document, in JSON too. Any value may hold `{{ }}`.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub microservices: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TemplateVariable {
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// Of any type. Without one, an application must give the variable.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub default_value: Value,
    /// Of any type. It goes before `defaultValue`.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub value: Value,
}

/// An application's use of a template.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct TemplateUse {
    /// An `ApplicationTemplate` of the same tenant.
    pub name: String,
    /// A list of `key` and `value`. In YAML it may also be a mapping.
    #[schema(value_type = Value)]
    pub variables: Vec<TemplateVariable>,
}

impl Object for ApplicationTemplate {
    const ABOUT: About = About {
        words: &["ApplicationTemplate"],
        nicknames: &["template"],
        api_version: IOFOG_API_VERSION,
        table: "application-template",
        sealed: true,
        limit: 10_000,
        routes: ("/applicationTemplate", "/applicationTemplates", Some("applicationTemplates")),
        columns: &[
            ("NAME", "/name"),
            ("VARIABLES", "/keys"),
            ("TENANT", "/tenant"),
            ("DESCRIPTION", "/description"),
        ],
        ignored: Microservice::ABOUT.ignored,
    };
    type Spec = ApplicationTemplateSpec;

    fn name(&self) -> String {
        owned_name(&self.name, self.tenant())
    }

    fn tenant(&self) -> Option<&TenantName> {
        self.tenant.as_ref()
    }

    fn history(&mut self) -> &mut History {
        &mut self.history
    }

    fn declared_name(spec: &ApplicationTemplateSpec) -> String {
        declared_name(&spec.name, &spec.tenant)
    }

    fn tenant_field(spec: &mut ApplicationTemplateSpec) -> Option<&mut Option<String>> {
        Some(&mut spec.tenant)
    }

    fn build(
        spec: ApplicationTemplateSpec,
        _: Option<&Self>,
        _: &mut Draft<'_>,
    ) -> Result<Self, Error> {
        values::text("description", &spec.description)?;
        check_variables("variables", &spec.variables)?;
        let whole = json!(spec);
        if whole.to_string().len() > MAX_BYTES || depth(&whole) > MAX_DEPTH {
            let message = format!("may hold {} MiB, and nest {MAX_DEPTH} deep", MAX_BYTES >> 20);
            return Err(Error::invalid("application", message));
        }
        // An application of no microservices would delete those that it has.
        if spec.application.microservices.is_null() {
            return Err(Error::invalid("application.microservices", "is required"));
        }
        let body = json!(spec.application);
        let read = |document: &Document<'_>| {
            document.defer("spec.microservices", Syntax::Template);
            read_microservices(document, "spec")
        };
        template::check(&body)
            .and_then(|()| read_value(Kind::Application, &body, read))
            .map_err(|it| Error::invalid(format!("application.{}", it.path), it.message))?;
        Ok(Self {
            name: secret_name(&spec.name)?.into(),
            tenant: values::tenant(&spec.tenant)?,
            description: spec.description,
            variables: spec.variables,
            microservices: spec.application.microservices,
            history: History::default(),
        })
    }

    fn spec(&self, _: &Fleet) -> ApplicationTemplateSpec {
        let Self { name, tenant, description, variables, microservices, .. } = self.clone();
        ApplicationTemplateSpec {
            name,
            tenant: tenant.map(|name| name.to_string()),
            description,
            variables,
            application: TemplateBody { microservices },
        }
    }

    fn for_viewer(view: ApplicationTemplateSpec) -> ApplicationTemplateSpec {
        only!(ApplicationTemplateSpec from view: name, tenant, description)
    }

    fn read(document: &Document<'_>) -> Result<ApplicationTemplateSpec, Remark> {
        document
            .understand("spec", &["name", "tenant", "description", "variables", "application"])?;
        document.understand("spec.application", &["name", "description"])?;
        let microservices = document.value("spec.application.microservices");
        document.defer("spec.application.microservices", Syntax::Template);
        read_microservices(document, "spec.application")?;
        Ok(ApplicationTemplateSpec {
            name: document.name.into(),
            tenant: document.read("spec.tenant")?,
            description: document.read("spec.description")?,
            variables: read_variables(document, "spec.variables")?,
            application: TemplateBody { microservices },
        })
    }

    fn write(&self, fleet: &Fleet) -> Result<Value, Error> {
        Ok(pruned(json!(self.spec(fleet))))
    }
}

impl TemplateUse {
    pub(super) fn read(document: &Document<'_>, path: &str) -> Result<Self, Remark> {
        document.understand(path, &["name", "description", "variables"])?;
        Ok(Self {
            name: document.read(&format!("{path}.name"))?,
            variables: read_variables(document, &format!("{path}.variables"))?,
        })
    }

    /// The microservices of the application `name`, as the template has them now.
    pub(super) fn expand(
        &self,
        name: &str,
        tenant: Option<&TenantName>,
        draft: &Draft<'_>,
    ) -> Result<Vec<MicroserviceSpec>, Error> {
        check_variables("template.variables", &self.variables)?;
        let template = draft.fleet.templates.get(&owned_name(self.name.trim(), tenant));
        let template = template.filter(|it| it.tenant() == tenant).ok_or_else(|| {
            let message =
                format!("no ApplicationTemplate is named {}; apply it too", quoted(&self.name));
            Error::invalid("template.name", message)
        })?;
        let refusal = |Remark { path, message, .. }| {
            let place = if path.is_empty() { path } else { format!(", at {path}") };
            Error::invalid("template", format!("in {}{place}: {message}", template.name))
        };
        let declared = json!(template.variables);
        let paid = draft.template_budget.spend_on(&declared);
        paid.map_err(|message| refusal(Remark { message, ..Remark::default() }))?;
        let value = |it: &TemplateVariable| {
            let given = [&it.value, &it.default_value].into_iter().find(|it| !it.is_null());
            Some((it.key.clone(), given?.clone()))
        };
        // A value that was left blank must not fall back on the default.
        let given =
            self.variables.iter().map(|it| value(it).unwrap_or((it.key.clone(), json!(null))));
        let variables: Variables =
            template.variables.iter().filter_map(value).chain(given).collect();

        let body = json!({"microservices": template.microservices});
        let expanded = draft.expansion(Syntax::Template, name, tenant, &variables).expand(&body);
        let read = |document: &Document<'_>| read_microservices(document, "spec");
        let listed = expanded.and_then(|it| read_value(Kind::Application, &it, read));
        let listed = listed.map_err(refusal)?.unwrap_or_default();
        self.warn_of_strangers(template, Kind::Application.named(owned_name(name, tenant)), draft);
        Ok(listed)
    }

    /// A misspelt variable would leave the default in force.
    fn warn_of_strangers(
        &self,
        template: &ApplicationTemplate,
        about: ObjectRef,
        draft: &Draft<'_>,
    ) {
        let declared: BTreeSet<_> = template.variables.iter().map(|it| it.key.as_str()).collect();
        if let Some(stranger) = self.variables.iter().find(|it| !declared.contains(&*it.key)) {
            // A hint costs more than the template does, and few warnings are shown.
            let is_early = draft.warnings.borrow().len() < MAX_HINTS;
            let hint = suggestion(&stranger.key, declared.into_iter().filter(|_| is_early));
            let message =
                format!("the template declares no variable {}{hint}", quoted(&stranger.key));
            let warning = Warning::new(about, Some("template.variables"), message);
            draft.warnings.borrow_mut().push(warning);
        }
    }
}

fn read_variables(document: &Document<'_>, path: &str) -> Result<Vec<TemplateVariable>, Remark> {
    if let Value::Object(given) = document.value(path) {
        let variable = |(key, value)| TemplateVariable { key, value, ..Default::default() };
        return Ok(given.into_iter().map(variable).collect());
    }
    let variable = |index| {
        let at = |key| format!("{path}[{index}].{key}");
        document.understand(&at(""), &["key", "description", "defaultValue", "value"])?;
        Ok(TemplateVariable {
            key: document.read(&at("key"))?,
            description: document.read(&at("description"))?,
            default_value: document.value(&at("defaultValue")),
            value: document.value(&at("value")),
        })
    };
    document.places(path)?.map(variable).collect()
}

fn check_variables(field: &str, variables: &[TemplateVariable]) -> Result<(), Error> {
    values::list(field, variables)?;
    let mut seen = BTreeSet::from(["", "self"]);
    for (index, TemplateVariable { key, .. }) in variables.iter().enumerate() {
        let field = format!("{field}[{index}].key");
        values::text(&field, key)?;
        if !seen.insert(key) {
            return Err(Error::invalid(field, "must be a name, given once, other than `self`"));
        }
    }
    Ok(())
}

fn depth(value: &Value) -> usize {
    let inner = match value {
        Value::Array(items) => items.iter().map(depth).max(),
        Value::Object(fields) => fields.values().map(depth).max(),
        _ => None,
    };
    inner.map_or(0, |deepest| deepest + 1)
}
