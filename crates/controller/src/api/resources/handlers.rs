//! Listing, reading, writing and deleting the objects of any kind.

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use selvedge_model::documents::Documents;
use selvedge_model::error::Error;
use selvedge_model::fleet::Draft;
use selvedge_model::kind::from_json;
use selvedge_model::kinds::IOFOG_API_VERSION;
use selvedge_model::values;
use serde::{Deserialize, Serializer};
use serde_json::{Value, json};

use super::filter::Filters;
use super::{Occasion, Resource, View, check_owner};
use crate::api::app::Shared;
use crate::api::auth::users::Caller;
use crate::api::http::extract::{Body, Name, Query};
use crate::api::routes::apply::respond;
use crate::api::{Answer, Refusal};
use crate::core::state::State;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Selection {
    pub tenant: Option<String>,
    application: Option<String>,
    cascade: bool,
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
        self.cascade || K::ABOUT.api_version == IOFOG_API_VERSION
    }

    /// The name in the path, as the fleet knows it.
    fn name<K: Resource>(&self, name: &str) -> Answer<String> {
        Ok(K::KIND.name_in(name, values::tenant(&self.tenant)?.as_ref()))
    }

    /// That of an object which must exist, and be a user's.
    pub fn existing<K: Resource>(&self, state: &State, name: &str) -> Answer<String> {
        let object = K::KIND.named(self.name::<K>(name)?);
        state.check_unmanaged(&object)?;
        let found = state.fleet.find::<K>(&object.name).ok_or_else(|| K::missing(name))?;
        check_owner(state, &object, &self.tenant).map(|()| found.key())
    }

    fn spec<K: Resource>(&self, input: &Input, draft: &Draft<'_>) -> Result<K::Spec, Error> {
        let mut spec = match input {
            Input::Json(body) => from_json(body.clone())?,
            Input::File(documents) => documents.only::<K>(draft)?,
        };
        if let Some((own, given)) = K::tenant_field(&mut spec).zip(self.tenant.as_ref())
            && own.get_or_insert_with(|| given.clone()) != given
        {
            return Err(Error::invalid("tenant", "differs from the query's"));
        }
        Ok(spec)
    }
}

pub async fn list<K: Resource>(
    app: Shared,
    caller: Extension<Caller>,
    Query(selection): Query<Selection>,
    Query(query): Query<Vec<(String, String)>>,
) -> Answer<Response> {
    let (filters, tenant) = (Filters::parse(query)?, values::tenant(&selection.tenant)?);
    app.read(move |app, state| {
        if let Some(name) =
            tenant.as_ref().filter(|it| state.fleet.tenants.get(it.as_str()).is_none())
        {
            return Err(Refusal::no_such("tenant", name.as_str()));
        }
        let view = View {
            state,
            presence: &app.presence,
            is_admin: caller.is_admin(),
            occasion: Occasion::Listed,
        };
        let application = values::present(&selection.application);
        let application = application
            .map(|it| selvedge_model::kinds::Kind::Application.name_in(it, tenant.as_ref()));
        let mut declared = K::listed(&state.fleet, application.as_deref())?;
        declared.retain(|it| selection.tenant.is_none() || it.tenant() == tenant.as_ref());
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
    caller: Extension<Caller>,
    Name(name): Name,
    Query(selection): Query<Selection>,
) -> Answer<Json<Value>> {
    app.read(move |app, state| {
        let view = View {
            state,
            presence: &app.presence,
            is_admin: caller.is_admin(),
            occasion: Occasion::Read,
        };
        if let Some(managed) = K::managed(view, Some(&selection.name::<K>(&name)?)).pop() {
            return Ok(Json(managed));
        }
        let found = state.fleet.find::<K>(&selection.existing::<K>(state, &name)?);
        Ok(Json(view.object(found.ok_or_else(|| K::missing(&name))?)))
    })
    .await
}

pub async fn create<K: Resource>(
    app: Shared,
    Query(selection): Query<Selection>,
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
    Query(selection): Query<Selection>,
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
    Query(selection): Query<Selection>,
    Body(body): Body<Value>,
) -> Answer<Response> {
    K::check_body(&body, false)?;
    write::<K>(app, selection, Intent::Patch(name), Input::Json(body)).await
}

pub async fn delete<K: Resource>(
    app: Shared,
    Name(name): Name,
    Query(selection): Query<Selection>,
) -> Answer<Response> {
    K::check_deletion_of(&name)?;
    let cascade = selection.cascades::<K>();
    let written = app.write(move |state| {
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
    let written = app.write(move |state| {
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
    let view = View { state: &written.after, presence: &app.presence, is_admin: true, occasion };
    let object = written.after.fleet.find::<K>(&written.value).map(|object| view.object(object));
    Ok((status, Json(object.or_else(|| K::managed(view, Some(&written.value)).pop())))
        .into_response())
}
