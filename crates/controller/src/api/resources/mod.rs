//! The REST routes of every kind of object, written once.

mod agent;
mod filter;
mod grant;
pub mod handlers;
mod service;
pub mod supplies;
mod tenancy;
mod workloads;

use axum::http::StatusCode;
use axum::routing::{delete, get, patch, post, put};
use selvedge_model::api::{ApplyResponse, UserRole};
use selvedge_model::error::{Error, ObjectRef, listed};
use selvedge_model::fleet::Fleet;
use selvedge_model::ids::namespace_of;
use selvedge_model::kind::{AnyObject, Object};
use selvedge_model::kinds::{self, IOFOG_API_VERSION, Kind};
use selvedge_model::values;
use serde::Serialize;
use serde_json::{Map, Value, json};
use utoipa::{PartialSchema, ToSchema};

use super::{Answer, Api, Refusal};
use crate::core::accounts::rights::Rights;
use crate::core::state::State;
use crate::health::presence::Presence;

pub fn routes() -> Api {
    let of = |kind: &Kind| match kind {
        Kind::Tenant => routes_of::<kinds::Tenant>(),
        Kind::Agent => routes_of::<kinds::Agent>(),
        Kind::Secret => routes_of::<kinds::Secret>(),
        Kind::ConfigMap => routes_of::<kinds::ConfigMap>(),
        Kind::ApplicationTemplate => routes_of::<kinds::ApplicationTemplate>(),
        Kind::Registry => routes_of::<kinds::Registry>(),
        Kind::VolumeMount => routes_of::<kinds::VolumeMount>(),
        Kind::CatalogItem => routes_of::<kinds::CatalogItem>(),
        Kind::Application => routes_of::<kinds::Application>(),
        Kind::Microservice => routes_of::<kinds::Microservice>(),
        Kind::Service => routes_of::<kinds::Service>(),
        Kind::Cluster => routes_of::<kinds::Cluster>(),
        Kind::Grant => routes_of::<kinds::Grant>(),
        Kind::CertificateAuthority | Kind::Certificate => Api::default(),
    };
    Kind::ALL.iter().map(of).collect()
}

/// A kind, as the REST API shows it: its spec, with its status beside it.
pub trait Resource: Object {
    const STYLE: Style = Style::USUAL;
    /// The read-only fields. Viewers see them all.
    type Status: Serialize + ToSchema;

    fn status(&self, view: View<'_>) -> Self::Status;
    /// What the route of all lists, in order. `application` is from the query.
    fn listed<'a>(fleet: &'a Fleet, _application: Option<&str>) -> Answer<Vec<&'a Self>> {
        Ok(Self::table(fleet).values().collect())
    }
    /// The controller's own objects of this kind, which nobody declares: that of this name, or all.
    fn managed(_view: View<'_>, _name: Option<&str>) -> Vec<Value> {
        Vec::new()
    }
    fn missing(name: &str) -> Refusal {
        Error::not_found(Self::KIND.named(name)).into()
    }
    /// For a name that stands for something which is not declared.
    fn check_deletion_of(_name: &str) -> Answer<()> {
        Ok(())
    }
    /// For what reading the spec would refuse without naming the field, or let pass.
    fn check_body(_body: &Value, _is_new: bool) -> Result<(), Error> {
        Ok(())
    }
}

/// Where ioFog's routes differ from each other.
#[derive(Clone, Copy)]
pub struct Style {
    /// The name of the path's parameter.
    pub parameter: &'static str,
    pub put: bool,
    pub patch: bool,
    pub created: StatusCode,
    /// With 204, this and the next have no body.
    pub updated: StatusCode,
    pub deleted: StatusCode,
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub state: &'a State,
    pub presence: &'a Presence,
    pub rights: &'a Rights,
    pub occasion: Occasion,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Listed,
    Read,
    Created,
    Updated,
}

impl Style {
    const USUAL: Self = Self {
        parameter: "name",
        put: false,
        patch: true,
        created: StatusCode::CREATED,
        updated: StatusCode::NO_CONTENT,
        deleted: StatusCode::NO_CONTENT,
    };
}

impl View<'_> {
    pub fn object<K: Resource>(self, object: &K) -> Value {
        side_by_side(self.spec(object), object.status(self))
    }

    pub fn sees(self, object: &dyn AnyObject) -> bool {
        self.rights.sees(&self.state.fleet, object)
    }

    pub fn manages(self, object: &dyn AnyObject) -> bool {
        self.rights.over(&self.state.fleet, object) == UserRole::Admin
    }

    fn spec<K: Resource>(self, object: &K) -> K::Spec {
        let spec = object.view(&self.state.fleet);
        let has_data = matches!(K::KIND, Kind::Secret | Kind::ConfigMap);
        let shows_all = self.manages(object) && (!has_data || self.occasion == Occasion::Read);
        if shows_all { spec } else { K::for_viewer(spec) }
    }
}

fn side_by_side(spec: impl Serialize, status: impl Serialize) -> Value {
    let fields = |value| if let Value::Object(fields) = value { fields } else { Map::new() };
    let mut object = fields(json!(spec));
    object.extend(fields(json!(status)));
    object.into()
}

/// Asked for a second time, a bare name that several Grants have would mean another.
fn check_only_one(state: &State, object: &ObjectRef, tenant: &Option<String>) -> Answer<()> {
    let namesakes = state.fleet.grants_named(&object.name);
    if object.kind != Kind::Grant || tenant.is_some() || namesakes.len() < 2 {
        return Ok(());
    }
    let tenants = listed(namesakes.iter().map(|it| namespace_of(it.tenant())));
    Err(Refusal::conflict(format!("{object}: choose one with `--tenant` (`?tenant=`): {tenants}")))
}

/// With `tenant` given, an object of another is not found, whatever it is named by.
pub fn check_owner(state: &State, object: &ObjectRef, tenant: &Option<String>) -> Answer<()> {
    check_only_one(state, object, tenant)?;
    let found = object.kind.objects().and_then(|it| it.find(&state.fleet, &object.name));
    let (owner, wanted) = (found.and_then(|it| it.owner()), values::tenant(tenant)?);
    if tenant.is_none()
        || owner == wanted.as_ref()
        || (found.is_none() && object.name.contains(['@', '.']))
    {
        return Ok(());
    }
    Err(Refusal::not_found(format!(
        "{object}: not found in namespace {}",
        namespace_of(wanted.as_ref())
    )))
}

/// What the OpenAPI document says of one of the kind's operations. 204 has no body.
pub fn operation<K: Resource>(
    verb: &str,
    summary: String,
    path: &str,
    status: StatusCode,
    answer: &Value,
) -> Value {
    let parameter = |name, place| json!({"name": name, "in": place, "required": place == "path", "schema": {"type": "string"}});
    let mut parameters =
        Vec::from_iter(path.contains('{').then(|| parameter(K::STYLE.parameter, "path")));
    parameters
        .extend(K::tenant_field(&mut Default::default()).map(|_| parameter("tenant", "query")));
    parameters.extend(
        (verb == "list" && K::KIND == Kind::Microservice)
            .then(|| parameter("application", "query")),
    );
    parameters.extend(
        (verb == "delete" && K::KIND == Kind::Tenant).then(|| parameter("cascade", "query")),
    );
    let mut response = json!({"description": status.canonical_reason()});
    if status != StatusCode::NO_CONTENT {
        response["content"] = json!({"application/json": {"schema": answer}});
    }
    json!({
        "tags": [K::KIND.as_str()], "operationId": format!("{verb}_{}", K::ABOUT.table.replace('-', "_")),
        "summary": summary, "parameters": parameters, "responses": {status.as_str(): response},
    })
}

pub fn object_schema<K: Resource>(api: &mut Api) -> Value {
    json!({"allOf": [api.schema::<K::Spec>(), api.schema::<K::Status>()]})
}

fn routes_of<K: Resource>() -> Api {
    let ((base, all, key), style, kind) = (K::ABOUT.routes, K::STYLE, K::KIND);
    let (mut api, one) = (Api::default(), format!("{base}/{{{}}}", style.parameter));
    let (object, change) = (object_schema::<K>(&mut api), api.schema::<ApplyResponse>());
    let list = json!({"type": "array", "items": object});
    let list = key.map_or(
        list.clone(),
        |key| json!({"type": "object", "properties": {key: list}, "required": [key]}),
    );
    // An object that was read can be sent back.
    let status = json!(K::Status::schema());
    let read_only = status["properties"].as_object().into_iter().flatten();
    let read_only: Map<_, _> =
        read_only.map(|(key, _)| (key.clone(), json!({"readOnly": true}))).collect();
    let input = json!({"allOf": [api.schema::<K::Spec>(), {"properties": read_only}]});
    let mut add = |method, verb, summary, path: &str, handler, status, answer: &Value| {
        let mut operation = operation::<K>(verb, summary, path, status, answer);
        if ["post", "put", "patch"].contains(&method) {
            operation["requestBody"] =
                json!({"required": true, "content": {"application/json": {"schema": input}}});
        }
        api.add(method, path, handler, operation);
    };
    add(
        "get",
        "list",
        format!("Every {kind}."),
        all,
        get(handlers::list::<K>),
        StatusCode::OK,
        &list,
    );
    add(
        "post",
        "create",
        format!("Creates one {kind}."),
        base,
        post(handlers::create::<K>),
        style.created,
        &object,
    );
    add(
        "get",
        "get",
        format!("One {kind}."),
        &one,
        get(handlers::read::<K>),
        StatusCode::OK,
        &object,
    );
    if style.put {
        let summary = format!("Creates the {kind}, or replaces it.");
        add("put", "put", summary, &one, put(handlers::put::<K>), style.updated, &object);
    }
    if style.patch {
        let summary = format!("Changes the fields of the {kind} that are given.");
        add("patch", "patch", summary, &one, patch(handlers::patch::<K>), style.updated, &object);
    }
    let is_iofogs = K::ABOUT.api_version == IOFOG_API_VERSION;
    let summary =
        format!("Deletes the {kind}{}.", if is_iofogs { ", and what depends on it" } else { "" });
    add("delete", "delete", summary, &one, delete(handlers::delete::<K>), style.deleted, &change);
    if is_iofogs { api.lenient() } else { api }
}
