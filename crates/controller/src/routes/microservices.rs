//! Users' microservices, as JSON and as uploaded YAML.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use selvedge_model::documents::Documents;
use selvedge_model::fleet::{ContainerSpec, Kind, Microservice, MicroserviceInput, WorkloadChange};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::microservice_object::MicroserviceObject;
use super::system::{ApplicationQuery, unknown_application};
use super::workload_json::{creating, overlaid, read, replacing, uploaded, write};
use super::{Answer, Refusal, Routes};
use crate::app::{App, Shared};
use crate::http::extract::{Body, Name, Query, Upload};
use crate::state::State;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_microservices, create_microservice))
        .routes(routes!(get_microservice, patch_microservice, delete_microservice))
        .routes(routes!(create_microservice_from_yaml))
        .routes(routes!(patch_microservice_from_yaml))
        .routes(routes!(start_microservice))
        .routes(routes!(stop_microservice))
        .routes(routes!(rebuild_microservice))
}

#[derive(Serialize, ToSchema)]
struct MicroserviceList {
    microservices: Vec<MicroserviceObject>,
}

#[derive(Serialize, ToSchema)]
struct CreatedMicroservice {
    uuid: String,
    name: String,
}

/// The form of an upload.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes the form in the OpenAPI document")]
struct MicroserviceForm {
    #[schema(format = Binary)]
    microservice: String,
}

type Created = (StatusCode, Json<CreatedMicroservice>);

/// Every microservice but the routers, or those of one application.
#[utoipa::path(get, path = "/microservices", tag = "workloads", params(ApplicationQuery),
    responses((status = 200, body = MicroserviceList)))]
async fn list_microservices(
    app: Shared,
    Query(query): Query<ApplicationQuery>,
) -> Answer<Json<MicroserviceList>> {
    app.read(move |app, state| {
        let object = |microservice| MicroserviceObject::new(app, state, microservice);
        let microservices = match query.application.filter(|name| !name.is_empty()) {
            Some(name) if state.fleet.application(&name).is_none() => {
                return Err(unknown_application(&name));
            }
            Some(name) => state.fleet.microservices_of(&name).map(object).collect(),
            None => state.fleet.microservices().map(object).collect(),
        };
        Ok(Json(MicroserviceList { microservices }))
    })
    .await
}

/// Adds a microservice to an application.
#[utoipa::path(post, path = "/microservices", tag = "workloads", request_body = MicroserviceInput,
    responses((status = 201, body = CreatedMicroservice)))]
async fn create_microservice(app: Shared, Body(body): Body<Value>) -> Answer<Created> {
    create(&app, put(body)?, Documents::default()).await
}

/// Adds the microservice of one YAML document.
#[utoipa::path(post, path = "/microservices/yaml", tag = "workloads",
    request_body(content = MicroserviceForm, content_type = "multipart/form-data"),
    responses((status = 201, body = CreatedMicroservice)))]
async fn create_microservice_from_yaml(app: Shared, upload: Upload) -> Answer<Created> {
    let (change, documents) = uploaded(&app, upload, "microservice", Kind::Microservice).await?;
    create(&app, change, documents).await
}

/// One microservice, with its status. Here and below, `APPLICATION%2FNAME` may stand for the uuid.
#[utoipa::path(get, path = "/microservices/{uuid}", tag = "workloads", params(("uuid" = String, Path)),
    responses((status = 200, body = MicroserviceObject)))]
async fn get_microservice(app: Shared, Name(uuid): Name) -> Answer<Json<MicroserviceObject>> {
    app.read(move |app, state| Ok(Json(MicroserviceObject::new(app, state, find(state, &uuid)?))))
        .await
}

/// Changes the fields that are given. Another agent moves it, and its Services' connectors.
#[utoipa::path(patch, path = "/microservices/{uuid}", tag = "workloads", params(("uuid" = String, Path)),
    request_body = MicroserviceInput, responses((status = 204)))]
async fn patch_microservice(
    app: Shared,
    Name(uuid): Name,
    Body(patch): Body<Value>,
) -> Answer<StatusCode> {
    write(&app, Documents::default(), move |state| {
        let stored = find(state, &uuid)?;
        let mut current = json!(MicroserviceInput::from(stored));
        let rivals =
            [("commands", "cmd"), ("volumes", "volumeMappings"), ("images", "catalogItemId")];
        for (given, displaced) in rivals {
            if !patch[given].is_null() {
                current[displaced].take();
            }
        }
        replacing(state, &stored.key(), put(overlaid(current, patch)?)?)
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Replaces a microservice with one YAML document.
#[utoipa::path(patch, path = "/microservices/yaml/{uuid}", tag = "workloads", params(("uuid" = String, Path)),
    request_body(content = MicroserviceForm, content_type = "multipart/form-data"), responses((status = 204)))]
async fn patch_microservice_from_yaml(
    app: Shared,
    Name(uuid): Name,
    upload: Upload,
) -> Answer<StatusCode> {
    let (change, documents) = uploaded(&app, upload, "microservice", Kind::Microservice).await?;
    write(&app, documents, move |state| replacing(state, &find(state, &uuid)?.key(), change))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Lets a stopped microservice run, while its application is activated.
#[utoipa::path(patch, path = "/microservices/{uuid}/start", tag = "workloads", params(("uuid" = String, Path)),
    responses((status = 204)))]
async fn start_microservice(app: Shared, Name(uuid): Name) -> Answer<StatusCode> {
    act(&app, uuid, |key| WorkloadChange::SetStopped(key, false)).await
}

/// Stops a microservice until it is started. Applying its document does not start it.
#[utoipa::path(patch, path = "/microservices/{uuid}/stop", tag = "workloads", params(("uuid" = String, Path)),
    responses((status = 204)))]
async fn stop_microservice(app: Shared, Name(uuid): Name) -> Answer<StatusCode> {
    act(&app, uuid, |key| WorkloadChange::SetStopped(key, true)).await
}

/// Pulls the image again and replaces the container.
#[utoipa::path(patch, path = "/microservices/{uuid}/rebuild", tag = "workloads", params(("uuid" = String, Path)),
    responses((status = 204)))]
async fn rebuild_microservice(app: Shared, Name(uuid): Name) -> Answer<StatusCode> {
    act(&app, uuid, WorkloadChange::Rebuild).await
}

/// Deletes a microservice, and the Services that publish it.
#[utoipa::path(delete, path = "/microservices/{uuid}", tag = "workloads", params(("uuid" = String, Path)),
    responses((status = 204)))]
async fn delete_microservice(app: Shared, Name(uuid): Name) -> Answer<StatusCode> {
    act(&app, uuid, WorkloadChange::DeleteMicroservice).await
}

/// Read as part of a microservice, these fields would be refused without their names.
pub fn check_container(microservice: &Value) -> Answer<()> {
    read::<ContainerSpec>(microservice.clone()).map(drop)
}

fn put(body: Value) -> Answer<WorkloadChange> {
    check_container(&body)?;
    read(body).map(WorkloadChange::PutMicroservice)
}

async fn create(app: &Arc<App>, change: WorkloadChange, documents: Documents) -> Answer<Created> {
    let key = change.object(&app.state().fleet).name;
    let state = write(app, documents, |state| creating(state, change)).await?;
    let Microservice { uuid, name, .. } = find(&state, &key)?.clone();
    Ok((StatusCode::CREATED, Json(CreatedMicroservice { uuid, name })))
}

async fn act(
    app: &Arc<App>,
    uuid: String,
    change: fn(String) -> WorkloadChange,
) -> Answer<StatusCode> {
    write(app, Documents::default(), move |state| Ok(change(find(state, &uuid)?.key()))).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn find<'a>(state: &'a State, reference: &str) -> Answer<&'a Microservice> {
    state.fleet.microservice(reference).ok_or_else(|| Refusal::no_such("microservice", reference))
}
