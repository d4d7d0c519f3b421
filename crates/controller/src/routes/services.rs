//! Services, as JSON and as uploaded YAML.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use selvedge_model::api::ServiceLive;
use selvedge_model::documents::Documents;
use selvedge_model::fleet::{Change, RouterRef, Service, ServiceInput, ServiceView};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::apply::{Report, parse};
use super::{Answer, Refusal, Routes, change, with_context};
use crate::app::{App, Shared, Written};
use crate::http::extract::{Body, Name, Upload};
use crate::kubernetes::provision::ProvisioningStatus;
use crate::live;
use crate::state::State;

/// The name of the route for uploads, which a Service may have too.
const YAML: &str = "yaml";

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_services, create_service))
        .routes(routes!(get_service, patch_service, delete_service))
        .routes(routes!(create_service_from_yaml))
        .routes(routes!(patch_service_from_yaml))
        .routes(routes!(reconcile_service))
        .route(
            "/services/yaml",
            axum::routing::get(|app| get_service(app, Name(YAML.into())))
                .patch(|app, body| patch_service(app, Name(YAML.into()), body))
                .delete(|app| delete_service(app, Name(YAML.into()))),
        )
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ServiceObject {
    #[serde(flatten)]
    declared: ServiceView,
    /// `pending` in the answer to a create, as ioFog's clients expect. `ready` means that the plans
    /// are written, and on Kubernetes the cluster's objects; `live` tells what the nodes have made
    /// of them. Only on Kubernetes can it stay `pending`, or be `failed`.
    provisioning_status: ProvisioningStatus,
    provisioning_error: Option<String>,
    live: ServiceLive,
}

/// The form of an upload.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes the form in the OpenAPI document")]
struct ServiceForm {
    #[schema(format = Binary)]
    service: String,
}

/// Every Service, in order of address.
#[utoipa::path(get, path = "/services", tag = "services", responses((status = 200, body = [ServiceObject])))]
async fn list_services(app: Shared) -> Answer<Json<Vec<ServiceObject>>> {
    app.read(|app, state| {
        Ok(Json(state.fleet.services().map(|service| object(app, state, service)).collect()))
    })
    .await
}

/// Publishes a Service and gives it a bridge port.
#[utoipa::path(post, path = "/services", tag = "services", request_body = ServiceInput,
    responses((status = 201, body = ServiceObject)))]
async fn create_service(
    app: Shared,
    Body(input): Body<ServiceInput>,
) -> Answer<(StatusCode, Json<ServiceObject>)> {
    let address = input.address();
    created(&app, &change(&app, Change::CreateService(input)).await?.after, address.as_str())
}

/// One Service.
#[utoipa::path(get, path = "/services/{service}", tag = "services",
    params(("service" = String, Path, description = "NAME, or NAME.TENANT")),
    responses((status = 200, body = ServiceObject)))]
async fn get_service(app: Shared, Name(address): Name) -> Answer<Json<ServiceObject>> {
    find(&app, &app.state(), &address).map(Json)
}

/// Changes the fields that are given. The body must repeat `name`.
#[utoipa::path(patch, path = "/services/{service}", tag = "services",
    params(("service" = String, Path, description = "NAME, or NAME.TENANT")),
    request_body = ServiceInput, responses((status = 204)))]
async fn patch_service(
    app: Shared,
    Name(address): Name,
    Body(input): Body<ServiceInput>,
) -> Answer<StatusCode> {
    change(&app, Change::PatchService(address.into(), input)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Deletes a Service, with its listeners and its connector.
#[utoipa::path(delete, path = "/services/{service}", tag = "services",
    params(("service" = String, Path, description = "NAME, or NAME.TENANT")), responses((status = 204)))]
async fn delete_service(app: Shared, Name(address): Name) -> Answer<StatusCode> {
    change(&app, Change::DeleteService(address.into())).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Publishes the Service of one YAML document.
#[utoipa::path(post, path = "/services/yaml", tag = "services",
    request_body(content = ServiceForm, content_type = "multipart/form-data"),
    responses((status = 201, body = ServiceObject)))]
async fn create_service_from_yaml(
    app: Shared,
    upload: Upload,
) -> Answer<(StatusCode, Json<ServiceObject>)> {
    let documents = parse(&app, vec![upload.file("service").await?]).await?;
    let input = documents.only_service()?;
    let address = input.address();
    let written = change_by_file(&app, documents, Change::CreateService(input)).await?;
    created(&app, &written.after, address.as_str())
}

/// Replaces a Service with one YAML document. Options that it leaves out, such as tags, are cleared.
#[utoipa::path(patch, path = "/services/yaml/{service}", tag = "services",
    params(("service" = String, Path, description = "NAME, or NAME.TENANT")),
    request_body(content = ServiceForm, content_type = "multipart/form-data"), responses((status = 204)))]
async fn patch_service_from_yaml(
    app: Shared,
    Name(address): Name,
    upload: Upload,
) -> Answer<StatusCode> {
    let documents = parse(&app, vec![upload.file("service").await?]).await?;
    let input = documents.only_service()?.with_absent_options_cleared();
    change_by_file(&app, documents, Change::PatchService(address.into(), input)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Returns the Service. One that has failed on Kubernetes is `pending` again.
#[utoipa::path(post, path = "/services/{service}/reconcile", tag = "services",
    params(("service" = String, Path, description = "NAME, or NAME.TENANT")),
    responses((status = 200, body = ServiceObject)))]
async fn reconcile_service(app: Shared, Name(address): Name) -> Answer<Json<ServiceObject>> {
    if find(&app, &app.state(), &address)?.provisioning_status == ProvisioningStatus::Failed {
        let failed = address.clone();
        app.write(move |state| Ok(state.provisions.remove(&failed))).await?;
    }
    get_service(app, Name(address)).await
}

/// A refusal names the file and line.
async fn change_by_file(
    app: &Arc<App>,
    documents: Documents,
    change: Change,
) -> Answer<Written<()>> {
    app.write(move |state| {
        let outcome = with_context(|context| state.fleet.change(vec![change], context));
        Report::adopt(state, outcome.map_err(|error| documents.locate(error))?).log();
        Ok(())
    })
    .await
}

fn created(app: &App, state: &State, address: &str) -> Answer<(StatusCode, Json<ServiceObject>)> {
    let object = ServiceObject {
        provisioning_status: ProvisioningStatus::Pending,
        ..find(app, state, address)?
    };
    Ok((StatusCode::CREATED, Json(object)))
}

fn find(app: &App, state: &State, address: &str) -> Answer<ServiceObject> {
    let service =
        state.fleet.service(address).ok_or_else(|| Refusal::no_such("Service", address))?;
    Ok(object(app, state, service))
}

fn object(app: &App, state: &State, service: &Service) -> ServiceObject {
    let mut object = ServiceObject {
        declared: state.fleet.service_view(service),
        provisioning_status: ProvisioningStatus::Ready,
        provisioning_error: None,
        live: live::service(state, &app.presence, service),
    };
    if state.fleet.environment().kubernetes {
        let provision = state.provision(service);
        (object.provisioning_status, object.provisioning_error) =
            (provision.status, provision.error);
        if service.bridge == RouterRef::Default {
            object.declared.service_endpoint = provision.endpoint;
        }
    }
    object
}
