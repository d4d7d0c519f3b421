//! `TFRTenant`: a customer, and the namespace of its objects.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::Kind;
use crate::documents::{Document, Remark};
use crate::error::Error;
use crate::fleet::{Draft, Fleet};
use crate::ids::{DEFAULT_NAMESPACE, TenantName};
use crate::kind::{About, History, Object, Tie, Use, only};
use crate::schema::Definitions;
use crate::tenancy::{API_VERSION, Invalid, TenantSpec};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tenant {
    pub name: String,
    pub spec: TenantSpec,
    pub history: History,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct TenantInput {
    /// Needed to create. In a PUT it may only repeat the path's.
    #[serde(default)]
    pub name: String,
    pub spec: TenantSpec,
}

impl Object for Tenant {
    const ABOUT: About = About {
        words: &["TFRTenant"],
        nicknames: &["tenant"],
        api_version: API_VERSION,
        table: "tenant",
        sealed: false,
        limit: 100_000,
        routes: ("/tenants", "/tenants", Some("tenants")),
        columns: &[("NAME", "/name"), ("ALSO-ALLOWS", "/spec/extraAllowedNamespaces")],
        ignored: &[],
    };
    type Spec = TenantInput;

    fn name(&self) -> String {
        self.name.clone()
    }

    fn tenant(&self) -> Option<&TenantName> {
        None
    }

    fn history(&mut self) -> &mut History {
        &mut self.history
    }

    /// A name that is not a tenant's would let in whoever takes it later.
    fn uses(&self) -> Vec<Use> {
        let allowed = self.spec.extra_allowed_namespaces.iter().enumerate();
        let used = allowed.map(|(index, name)| {
            let tie = if name.as_str() == DEFAULT_NAMESPACE { Tie::Mentions } else { Tie::Follows };
            tie.on(Kind::Tenant, name, format!("spec.extraAllowedNamespaces[{index}]"))
        });
        used.collect()
    }

    fn declared_name(input: &TenantInput) -> String {
        input.name.clone()
    }

    fn tenant_field(_: &mut TenantInput) -> Option<&mut Option<String>> {
        None
    }

    fn build(input: TenantInput, _: Option<&Self>, _: &mut Draft<'_>) -> Result<Self, Error> {
        refuse_first(input.spec.validate(&input.name))?;
        Ok(Self { name: input.name, spec: input.spec, history: History::default() })
    }

    fn follow(&mut self, draft: &Draft<'_>) {
        self.spec.extra_allowed_namespaces.retain(|name| !draft.deletes::<Tenant>(name.as_str()));
    }

    fn spec(&self, _: &Fleet) -> TenantInput {
        TenantInput { name: self.name(), spec: self.spec.clone() }
    }

    fn for_viewer(view: TenantInput) -> TenantInput {
        only!(TenantInput from view: name, spec)
    }

    fn read(document: &Document<'_>) -> Result<TenantInput, Remark> {
        Ok(TenantInput { name: document.name.into(), spec: document.read("spec")? })
    }

    fn write(&self, _: &Fleet) -> Result<Value, Error> {
        Ok(json!(self.spec))
    }

    fn schema(definitions: &mut Definitions) -> Value {
        definitions.of::<TenantSpec>()
    }
}

pub(super) fn refuse_first(problems: Vec<Invalid>) -> Result<(), Error> {
    let first = problems.into_iter().next();
    first.map_or(Ok(()), |Invalid { field, message }| Err(Error::invalid(field, message)))
}
