//! Listing, reading, writing and deleting the objects of any kind.

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use selvedge_model::api::UserRole;
use selvedge_model::documents::Documents;
use selvedge_model::error::Error;
use selvedge_model::fleet::Draft;
use selvedge_model::kind::from_json;
use selvedge_model::kinds::{IOFOG_API_VERSION, Kind};
use selvedge_model::values;
use serde::{Deserialize, Serializer};
use serde_json::{Value, json};

use super::filter::Filters;
use super::{Occasion, Resource, View, check_only_one, check_owner};
use crate::api::app::{App, Shared};
use crate::api::auth::users::Caller;
use crate::api::http::extract::{Body, Name, Query};
use crate::api::routes::apply::respond;
use crate::api::{Answer, Refusal};
use crate::core::ledger::Mode;
use crate::core::state::State;

/// Who asks, and which objects the query chooses.
#[derive(Clone)]
pub struct Selection {
    pub caller: Caller,
    query: SelectionQuery,
    method: Method,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct SelectionQuery {
    tenant: Option<String>,
    application: Option<String>,
    cascade: bool,
}

impl<S: Send + Sync> FromRequestParts<S> for Selection {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let Query(query) = Query::from_request_parts(parts, state).await?;
        let caller =
            parts.extensions.get().cloned().ok_or_else(|| Refusal::internal("no caller"))?;
        Ok(Self { caller, query, method: parts.method.clone() })
    }
}

pub enum Input {
    Json(Value),
    File(Documents),
}

/// Each but the first has the name in the path.
pub enum Intent {
    Create,
    Put(String),
    Patch(String),
}

impl Selection {
    fn cascades<K: Resource>(&self) -> bool {
        self.query.cascade || K::ABOUT.api_version == IOFOG_API_VERSION
    }

    /// The query's, or the caller's only one. What is stored must name its tenant: anyone's admin can
    /// give the caller a role, and so could choose where a secret goes.
    pub fn tenant<K: Resource>(&self) -> Option<String> {
        let is_owned = K::tenant_field(&mut Default::default()).is_some();
        let may_imply = is_owned && (self.method.is_safe() || self.method == Method::DELETE);
        self.query.tenant.clone().or(self.caller.rights.implied_tenant().filter(|_| may_imply))
    }

    fn view<'a>(&'a self, app: &'a App, state: &'a State, occasion: Occasion) -> View<'a> {
        View { state, presence: &app.presence, rights: &self.caller.rights, occasion }
    }

    /// The name in the path, as the fleet knows it.
    fn name<K: Resource>(&self, name: &str) -> Answer<String> {
        Ok(K::KIND.name_in(name, values::tenant(&self.tenant::<K>())?.as_ref()))
    }

    /// That of an object which must exist, and be a user's.
    pub fn existing<K: Resource>(&self, state: &State, name: &str) -> Answer<String> {
        let object = K::KIND.named(self.name::<K>(name)?);
        state.check_unmanaged(&object)?;
        check_only_one(state, &object, &self.tenant::<K>())?;
        // An id needs no tenant beside it.
        let tenant = values::tenant(&self.tenant::<K>())?;
        let by_id = || state.fleet.find::<K>(name).filter(|it| it.tenant() == tenant.as_ref());
        let found = state.fleet.find::<K>(&object.name).or_else(by_id);
        let found = found
            .filter(|it| self.caller.rights.sees(&state.fleet, *it))
            .ok_or_else(|| K::missing(name))?;
        check_owner(state, &K::KIND.named(found.name()), &self.tenant::<K>()).map(|()| found.key())
    }

    fn spec<K: Resource>(&self, input: &Input, draft: &Draft<'_>) -> Result<K::Spec, Error> {
        let mut spec = match input {
            Input::Json(body) => from_json(body.clone())?,
            Input::File(documents) => documents.only::<K>(draft)?,
        };
        if let Some((own, given)) = K::tenant_field(&mut spec).zip(self.tenant::<K>().as_ref())
            && own.get_or_insert_with(|| given.clone()) != given
        {
            return Err(Error::invalid(
                "tenant",
                format!("is not {given}, the tenant that was asked for"),
            ));
        }
        Ok(spec)
    }
}

pub async fn list<K: Resource>(
    app: Shared,
    selection: Selection,
    Query(query): Query<Vec<(String, String)>>,
) -> Answer<Response> {
    let (filters, tenant) = (Filters::parse(query)?, values::tenant(&selection.tenant::<K>())?);
    app.read_as(&selection.caller.clone(), move |app, state| {
        if let Some(name) =
            tenant.as_ref().filter(|it| state.fleet.tenants.get(it.as_str()).is_none())
        {
            return Err(Refusal::no_such("tenant", name.as_str()));
        }
        let view = selection.view(app, state, Occasion::Listed);
        let application = values::present(&selection.query.application);
        let application = application.map(|it| Kind::Application.name_in(it, tenant.as_ref()));
        let mut declared = K::listed(&state.fleet, application.as_deref())?;
        declared.retain(|it| {
            view.sees(*it) && (selection.query.tenant.is_none() || it.tenant() == tenant.as_ref())
        });
        let managed = if tenant.is_none() { K::managed(view, None) } else { Vec::new() };
        let objects = declared.into_iter().map(|it| view.object(it)).chain(managed);
        // One at a time, because a large fleet's objects weigh several times what their text does.
        let key = K::ABOUT.routes.2;
        let mut text = key.map(|key| format!("{{\"{key}\":").into_bytes()).unwrap_or_default();
        let written = serde_json::Serializer::new(&mut text)
            .collect_seq(objects.filter(|it| filters.pass(it)));
        written.map_err(Refusal::internal)?;
        text.extend(key.map(|_| b'}'));
        Ok(([(CONTENT_TYPE, "application/json")], text).into_response())
    })
    .await
}

pub async fn read<K: Resource>(
    app: Shared,
    Name(name): Name,
    selection: Selection,
) -> Answer<Json<Value>> {
    app.read_as(&selection.caller.clone(), move |app, state| {
        let view = selection.view(app, state, Occasion::Read);
        let (object, is_admin) = match K::managed(view, Some(&selection.name::<K>(&name)?)).pop() {
            Some(managed) => (managed, selection.caller.is_admin()),
            None => {
                let found = state.fleet.find::<K>(&selection.existing::<K>(state, &name)?);
                let found = found.ok_or_else(|| K::missing(&name))?;
                (view.object(found), view.manages(found))
            }
        };
        match is_admin || K::KIND != Kind::Secret {
            true => Ok(Json(object)),
            false => Err(Refusal::needs(UserRole::Admin, false)),
        }
    })
    .await
}

pub async fn create<K: Resource>(
    app: Shared,
    selection: Selection,
    Body(mut body): Body<Value>,
) -> Answer<Response> {
    K::check_body(&body, true)?;
    // It would name a registry to replace.
    body.as_object_mut().and_then(|fields| fields.remove("id"));
    write::<K>(app, selection, Intent::Create, Input::Json(body)).await
}

pub async fn put<K: Resource>(
    app: Shared,
    Name(name): Name,
    selection: Selection,
    Body(mut body): Body<Value>,
) -> Answer<Response> {
    K::check_body(&body, false)?;
    if body["name"].as_str().is_none_or(str::is_empty) {
        body["name"] = json!(name.split('@').next());
    }
    write::<K>(app, selection, Intent::Put(name), Input::Json(body)).await
}

pub async fn patch<K: Resource>(
    app: Shared,
    Name(name): Name,
    selection: Selection,
    Body(body): Body<Value>,
) -> Answer<Response> {
    K::check_body(&body, false)?;
    write::<K>(app, selection, Intent::Patch(name), Input::Json(body)).await
}

pub async fn delete<K: Resource>(
    app: Shared,
    Name(name): Name,
    selection: Selection,
) -> Answer<Response> {
    K::check_deletion_of(&name)?;
    let (cascade, caller) = (selection.cascades::<K>(), selection.caller.clone());
    let written = app.write_as(&caller, Mode::Commit, move |state| {
        let object = K::KIND.named(selection.existing::<K>(state, &name)?);
        Ok(state.delete(&[object], cascade)?)
    });
    match (written.await?, K::STYLE.deleted) {
        (_, status @ StatusCode::NO_CONTENT) => Ok(status.into_response()),
        (written, status) => Ok((status, respond(written).await?).into_response()),
    }
}

/// A refusal names the line, if the object came from a file.
pub async fn write<K: Resource>(
    app: Shared,
    selection: Selection,
    intent: Intent,
    input: Input,
) -> Answer<Response> {
    let (status, occasion) = match intent {
        Intent::Create => (K::STYLE.created, Occasion::Created),
        _ => (K::STYLE.updated, Occasion::Updated),
    };
    let caller = selection.caller.clone();
    let written = app.write_as(&caller, Mode::Commit, move |state| {
        let mut key = match &intent {
            Intent::Create => String::new(),
            Intent::Put(name) => selection.name::<K>(name)?,
            Intent::Patch(name) => selection.existing::<K>(state, name)?,
        };
        let outcome = state.change(selection.cascades::<K>(), |draft| {
            key = match (&intent, &input) {
                (Intent::Create, _) => draft.create::<K>(selection.spec::<K>(&input, draft)?),
                (Intent::Patch(_), Input::Json(patch)) => draft.patch::<K>(&key, patch.clone()),
                (Intent::Patch(_), _) => {
                    draft.replace::<K>(&key, selection.spec::<K>(&input, draft)?)
                }
                (Intent::Put(_), _) => match selection.spec::<K>(&input, draft)? {
                    spec if K::declared_name(&spec) == key => draft.put::<K>(spec),
                    _ => Err(Error::invalid("name", format!("differs from the path's {key:?}"))),
                },
            }?;
            Ok(())
        });
        let report = outcome.map_err(|error| {
            if let Input::File(file) = &input { file.locate(error) } else { error }
        })?;
        // These answers have no place for them.
        report.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(key)
    });
    let written = written.await?;
    if status == StatusCode::NO_CONTENT {
        return Ok(status.into_response());
    }
    let view =
        View { state: &written.after, presence: &app.presence, rights: &caller.rights, occasion };
    let object = written.after.fleet.find::<K>(&written.value).map(|object| view.object(object));
    Ok((status, Json(object.or_else(|| K::managed(view, Some(&written.value)).pop())))
        .into_response())
}
