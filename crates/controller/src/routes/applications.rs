//! Users' applications, as JSON and as uploaded YAML.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use selvedge_model::documents::Documents;
use selvedge_model::fleet::{Application, ApplicationInput, Kind, WorkloadChange};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::microservice_object::MicroserviceObject;
use super::microservices::check_container;
use super::system::{owner_of_application, unknown_application};
use super::workload_json::{creating, read, replacing, uploaded, write};
use super::{Answer, Refusal, Routes, check_same_name};
use crate::app::{App, Shared};
use crate::http::extract::{Body, Name, Upload};
use crate::state::State;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_applications, create_application))
        .routes(routes!(get_application, put_application, patch_application, delete_application))
        .routes(routes!(create_application_from_yaml))
        .routes(routes!(put_application_from_yaml))
}

#[derive(Serialize, ToSchema)]
struct ApplicationList {
    applications: Vec<ApplicationObject>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ApplicationObject {
    id: u64,
    name: String,
    description: String,
    is_activated: bool,
    is_system: bool,
    microservices: Vec<MicroserviceObject>,
}

#[derive(Serialize, ToSchema)]
struct CreatedApplication {
    id: u64,
    name: String,
}

/// The form of an upload.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes the form in the OpenAPI document")]
struct ApplicationForm {
    #[schema(format = Binary)]
    application: String,
}

type Created = (StatusCode, Json<CreatedApplication>);

/// Every application but the system ones, in order of name.
#[utoipa::path(get, path = "/application", tag = "workloads", responses((status = 200, body = ApplicationList)))]
async fn list_applications(app: Shared) -> Answer<Json<ApplicationList>> {
    app.read(|app, state| {
        let all = state.fleet.applications().map(|application| object(app, state, application));
        Ok(Json(ApplicationList { applications: all.collect() }))
    })
    .await
}

/// Declares an application and its microservices.
#[utoipa::path(post, path = "/application", tag = "workloads", request_body = ApplicationInput,
    responses((status = 201, body = CreatedApplication)))]
async fn create_application(app: Shared, Body(body): Body<Value>) -> Answer<Created> {
    create(&app, WorkloadChange::PutApplication(input(body)?), Documents::default()).await
}

/// Declares the application of one YAML document.
#[utoipa::path(post, path = "/application/yaml", tag = "workloads",
    request_body(content = ApplicationForm, content_type = "multipart/form-data"),
    responses((status = 201, body = CreatedApplication)))]
async fn create_application_from_yaml(app: Shared, upload: Upload) -> Answer<Created> {
    let (change, documents) = uploaded(&app, upload, "application", Kind::Application).await?;
    create(&app, change, documents).await
}

/// One application, with its microservices and their status.
#[utoipa::path(get, path = "/application/{name}", tag = "workloads", params(("name" = String, Path)),
    responses((status = 200, body = ApplicationObject)))]
async fn get_application(app: Shared, Name(name): Name) -> Answer<Json<ApplicationObject>> {
    let state = app.state();
    let application = state.fleet.application(&name).ok_or_else(|| unknown_application(&name))?;
    Ok(Json(object(&app, &state, application)))
}

/// Creates or changes an application. Listed microservices keep their uuids, and the others go.
#[utoipa::path(put, path = "/application/{name}", tag = "workloads", params(("name" = String, Path)),
    request_body = ApplicationInput, responses((status = 204)))]
async fn put_application(
    app: Shared,
    Name(name): Name,
    Body(body): Body<Value>,
) -> Answer<StatusCode> {
    let change = WorkloadChange::PutApplication(named(name, input(body)?)?);
    write(&app, Documents::default(), |_| Ok(change)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The same, from one YAML document.
#[utoipa::path(put, path = "/application/yaml/{name}", tag = "workloads", params(("name" = String, Path)),
    request_body(content = ApplicationForm, content_type = "multipart/form-data"), responses((status = 204)))]
async fn put_application_from_yaml(
    app: Shared,
    Name(name): Name,
    upload: Upload,
) -> Answer<StatusCode> {
    let (change, documents) = uploaded(&app, upload, "application", Kind::Application).await?;
    write(&app, documents, move |state| replacing(state, &name, change)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Starts or stops an application with `isActivated`, or changes its description.
#[utoipa::path(patch, path = "/application/{name}", tag = "workloads", params(("name" = String, Path)),
    request_body = ApplicationInput, responses((status = 204)))]
async fn patch_application(
    app: Shared,
    Name(name): Name,
    Body(body): Body<Value>,
) -> Answer<StatusCode> {
    let input = ApplicationInput { microservices: None, ..named(name, read(body)?)? };
    write(&app, Documents::default(), move |state| {
        require_users_own(state, &input.name).map(|()| WorkloadChange::PutApplication(input))
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Deletes an application, its microservices, and the Services that publish them.
#[utoipa::path(delete, path = "/application/{name}", tag = "workloads", params(("name" = String, Path)),
    responses((status = 204)))]
async fn delete_application(app: Shared, Name(name): Name) -> Answer<StatusCode> {
    write(&app, Documents::default(), move |state| {
        require_users_own(state, &name).map(|()| WorkloadChange::DeleteApplication(name))
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn create(app: &Arc<App>, change: WorkloadChange, documents: Documents) -> Answer<Created> {
    let name = change.object(&app.state().fleet).name;
    let state = write(app, documents, |state| creating(state, change)).await?;
    let id = state.fleet.application(&name).ok_or_else(|| unknown_application(&name))?.id;
    Ok((StatusCode::CREATED, Json(CreatedApplication { id, name })))
}

fn input(body: Value) -> Answer<ApplicationInput> {
    body["microservices"].as_array().into_iter().flatten().try_for_each(check_container)?;
    read(body)
}

fn named(name: String, input: ApplicationInput) -> Answer<ApplicationInput> {
    check_same_name(&name, Some(input.name.as_str()).filter(|name| !name.is_empty()))?;
    Ok(ApplicationInput { name, ..input })
}

fn require_users_own(state: &State, name: &str) -> Answer<()> {
    if owner_of_application(state, name).is_ok() {
        return Err(Refusal::invalid(format!(
            "{name} is a system application, which follows its agent"
        )));
    }
    state.fleet.application(name).map(drop).ok_or_else(|| unknown_application(name))
}

fn object(app: &App, state: &State, application: &Application) -> ApplicationObject {
    let microservices = state.fleet.microservices_of(&application.name);
    ApplicationObject {
        id: application.id,
        name: application.name.clone(),
        description: application.description.clone(),
        is_activated: application.activated,
        is_system: false,
        microservices: microservices.map(|one| MicroserviceObject::new(app, state, one)).collect(),
    }
}
