//! The catalog of images, and the registries that images come from.

use axum::Json;
use axum::http::StatusCode;
use selvedge_model::documents::Documents;
use selvedge_model::fleet::{
    CatalogItem, CatalogItemInput, Image, Registry, RegistryInput, WorkloadChange,
};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::workload_json::{creating, overlaid, read, replacing, write};
use super::{Answer, Refusal, Routes};
use crate::app::Shared;
use crate::http::extract::{Body, Name};
use crate::state::State;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_catalog, create_catalog_item))
        .routes(routes!(get_catalog_item, patch_catalog_item, delete_catalog_item))
        .routes(routes!(list_registries, create_registry))
        .routes(routes!(get_registry, patch_registry, delete_registry))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Catalog {
    catalog_items: Vec<CatalogItemObject>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct CatalogItemObject {
    id: u64,
    name: String,
    description: String,
    category: String,
    registry_id: u64,
    images: Vec<Image>,
}

#[derive(Serialize, ToSchema)]
pub struct Registries {
    pub registries: Vec<RegistryObject>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RegistryObject {
    id: u64,
    name: String,
    url: String,
    /// Whether it is used without a login.
    is_public: bool,
    username: String,
    user_email: String,
    /// Only a node that pulls from it is told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct CreatedId {
    id: u64,
}

type Created = (StatusCode, Json<CreatedId>);

/// Every catalog item, in order of id.
#[utoipa::path(get, path = "/catalog/microservices", tag = "workloads", responses((status = 200, body = Catalog)))]
async fn list_catalog(app: Shared) -> Json<Catalog> {
    let mut catalog_items: Vec<_> =
        app.state().fleet.catalog().map(CatalogItemObject::from).collect();
    catalog_items.sort_by_key(|item| item.id);
    Json(Catalog { catalog_items })
}

/// Adds a catalog item. Ids count from 6, and none is given twice.
#[utoipa::path(post, path = "/catalog/microservices", tag = "workloads", request_body = CatalogItemInput,
    responses((status = 201, body = CreatedId)))]
async fn create_catalog_item(app: Shared, Body(body): Body<Value>) -> Answer<Created> {
    let input: CatalogItemInput = read(body)?;
    let (name, change) = (input.name.clone(), WorkloadChange::PutCatalogItem(input));
    let state = write(&app, Documents::default(), |state| creating(state, change)).await?;
    Ok((StatusCode::CREATED, Json(CreatedId { id: item(&state, name.trim())?.id })))
}

/// One catalog item, by id or name.
#[utoipa::path(get, path = "/catalog/microservices/{id}", tag = "workloads", params(("id" = String, Path)),
    responses((status = 200, body = CatalogItemObject)))]
async fn get_catalog_item(app: Shared, Name(id): Name) -> Answer<Json<CatalogItemObject>> {
    Ok(Json(item(&app.state(), &id)?.into()))
}

/// Changes the fields that are given; of `Router`, only the images and the registry.
#[utoipa::path(patch, path = "/catalog/microservices/{id}", tag = "workloads", params(("id" = String, Path)),
    request_body = CatalogItemInput, responses((status = 204)))]
async fn patch_catalog_item(
    app: Shared,
    Name(id): Name,
    Body(patch): Body<Value>,
) -> Answer<StatusCode> {
    write(&app, Documents::default(), move |state| {
        let stored = item(state, &id)?;
        let input = read(overlaid(CatalogItemInput::from(stored), patch)?)?;
        replacing(state, &stored.name, WorkloadChange::PutCatalogItem(input))
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Deletes a catalog item. 409 while a microservice uses it.
#[utoipa::path(delete, path = "/catalog/microservices/{id}", tag = "workloads", params(("id" = String, Path)),
    responses((status = 204)))]
async fn delete_catalog_item(app: Shared, Name(id): Name) -> Answer<StatusCode> {
    write(&app, Documents::default(), move |state| {
        Ok(WorkloadChange::DeleteCatalogItem(item(state, &id)?.name.clone()))
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Every registry, in order of id, without passwords.
#[utoipa::path(get, path = "/registries", tag = "workloads", responses((status = 200, body = Registries)))]
async fn list_registries(app: Shared) -> Json<Registries> {
    let mut registries: Vec<_> = app.state().fleet.registries().map(RegistryObject::from).collect();
    registries.sort_by_key(|registry| registry.id);
    Json(Registries { registries })
}

/// Adds a registry. Ids count from 3.
#[utoipa::path(post, path = "/registries", tag = "workloads", request_body = RegistryInput,
    responses((status = 201, body = CreatedId)))]
async fn create_registry(app: Shared, Body(body): Body<Value>) -> Answer<Created> {
    let input = RegistryInput { id: None, ..read(body)? };
    let (name, change) = (input.name_in(&app.state().fleet), WorkloadChange::PutRegistry(input));
    let state = write(&app, Documents::default(), |state| creating(state, change)).await?;
    Ok((StatusCode::CREATED, Json(CreatedId { id: registry(&state, &name)?.id })))
}

/// One registry, by id or name, without its password.
#[utoipa::path(get, path = "/registries/{id}", tag = "workloads", params(("id" = String, Path)),
    responses((status = 200, body = RegistryObject)))]
async fn get_registry(app: Shared, Name(id): Name) -> Answer<Json<RegistryObject>> {
    Ok(Json(registry(&app.state(), &id)?.into()))
}

/// Changes the fields that are given.
#[utoipa::path(patch, path = "/registries/{id}", tag = "workloads", params(("id" = String, Path)),
    request_body = RegistryInput, responses((status = 204)))]
async fn patch_registry(
    app: Shared,
    Name(id): Name,
    Body(patch): Body<Value>,
) -> Answer<StatusCode> {
    write(&app, Documents::default(), move |state| {
        let stored = registry(state, &id)?;
        let mut current = serde_json::json!(RegistryInput::from(stored));
        if !patch["userEmail"].is_null() {
            current["email"].take();
        }
        let input = RegistryInput { id: Some(stored.id), ..read(overlaid(current, patch)?)? };
        Ok(WorkloadChange::PutRegistry(input))
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Deletes a registry. 409 while a microservice or a catalog item uses it.
#[utoipa::path(delete, path = "/registries/{id}", tag = "workloads", params(("id" = String, Path)),
    responses((status = 204)))]
async fn delete_registry(app: Shared, Name(id): Name) -> Answer<StatusCode> {
    write(&app, Documents::default(), move |state| {
        Ok(WorkloadChange::DeleteRegistry(registry(state, &id)?.name.clone()))
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

fn item<'a>(state: &'a State, reference: &str) -> Answer<&'a CatalogItem> {
    state.fleet.catalog_item(reference).ok_or_else(|| Refusal::no_such("catalog item", reference))
}

fn registry<'a>(state: &'a State, reference: &str) -> Answer<&'a Registry> {
    state.fleet.registry(reference).ok_or_else(|| Refusal::no_such("registry", reference))
}

impl From<&CatalogItem> for CatalogItemObject {
    fn from(item: &CatalogItem) -> Self {
        let CatalogItem { id, name, description, category, images, registry, .. } = item.clone();
        Self { id, name, description, category, registry_id: registry, images }
    }
}

impl From<&Registry> for RegistryObject {
    fn from(registry: &Registry) -> Self {
        let Registry { id, name, url, username, email, .. } = registry.clone();
        let is_public = username.is_empty();
        Self { id, name, url, is_public, username, user_email: email, password: None }
    }
}
