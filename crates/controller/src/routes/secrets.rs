//! Secrets: those that users store, and the controller's own certificates, which are read-only.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use jiff::Timestamp;
use selvedge_model::documents::{Documents, SecretDocument};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::apply::parse;
use super::{Answer, Refusal, Routes, check_same_name};
use crate::app::{App, Shared};
use crate::auth::hash;
use crate::http::extract::{Body, Name, Upload};
use crate::reconcile::certificates::API_AUTHORITY;
use crate::state::State;
use crate::state::records::SecretType;
use crate::state::secrets::{CA, CERTIFICATE, Data, encode, encode_credentials};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_secrets, create_secret))
        .routes(routes!(get_secret, patch_secret, delete_secret))
        .routes(routes!(create_secret_from_yaml))
        .routes(routes!(patch_secret_from_yaml))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SecretInput {
    /// Needed to create.
    name: Option<String>,
    /// Needed to create. It never changes.
    #[serde(rename = "type")]
    #[schema(value_type = Option<SecretType>)]
    kind: Option<String>,
    /// For `tls`: `tls.crt`, `tls.key` and optionally `ca.crt`, each PEM or its base64.
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    data: Data,
}

/// The form of an upload.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes the form in the OpenAPI document")]
struct SecretForm {
    #[schema(format = Binary)]
    secret: String,
}

#[derive(Serialize, ToSchema)]
struct SecretObject {
    id: u64,
    name: String,
    #[serde(rename = "type")]
    kind: SecretType,
    /// Only when one secret is read. An authority's lacks `tls.key`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    data: Option<Data>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    updated_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
struct Secrets {
    secrets: Vec<SecretObject>,
}

#[derive(Serialize, ToSchema)]
struct Deleted {}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Intent {
    Create,
    Update,
}

/// Every secret, without its data.
#[utoipa::path(get, path = "/secrets", tag = "secrets", responses((status = 200, body = Secrets)))]
async fn list_secrets(app: Shared) -> Answer<Json<Secrets>> {
    app.read(|_, state| {
        let authorities =
            state.authorities.iter().map(|(name, _)| name).filter(|name| *name != API_AUTHORITY);
        let leaves = state.leaves.iter().map(|(name, _)| name);
        let stored = state.secrets.iter().map(|(name, _)| name);
        let secrets = stored.chain(authorities).chain(leaves).map(|name| summary(state, name));
        Ok(Json(Secrets { secrets: secrets.collect::<Answer<_>>()? }))
    })
    .await
}

/// Stores a secret. A `tls` one must hold a certificate and the key that belongs to it.
#[utoipa::path(post, path = "/secrets", tag = "secrets", request_body = SecretInput,
    responses((status = 201, body = SecretObject)))]
async fn create_secret(
    app: Shared,
    Body(input): Body<SecretInput>,
) -> Answer<(StatusCode, Json<SecretObject>)> {
    let name = input.name.ok_or_else(|| Refusal::invalid("name: is required"))?;
    let kind = input.kind.ok_or_else(|| Refusal::invalid("type: is required"))?;
    let secret = SecretDocument { name, secret_type: Some(kind), data: input.data };
    Ok((StatusCode::CREATED, store(&app, Intent::Create, secret, Documents::default()).await?))
}

/// One secret, with its data.
#[utoipa::path(get, path = "/secrets/{name}", tag = "secrets", params(("name" = String, Path)),
    responses((status = 200, body = SecretObject)))]
async fn get_secret(app: Shared, Name(name): Name) -> Answer<Json<SecretObject>> {
    let state = app.state();
    Ok(Json(SecretObject { data: data(&state, &name), ..summary(&state, &name)? }))
}

/// Replaces a secret's data. Gateways and workloads that use it take it up at once.
#[utoipa::path(patch, path = "/secrets/{name}", tag = "secrets", params(("name" = String, Path)),
    request_body = SecretInput, responses((status = 200, body = SecretObject)))]
async fn patch_secret(
    app: Shared,
    Name(name): Name,
    Body(input): Body<SecretInput>,
) -> Answer<Json<SecretObject>> {
    check_same_name(&name, input.name.as_deref())?;
    let secret = SecretDocument { name, secret_type: input.kind, data: input.data };
    store(&app, Intent::Update, secret, Documents::default()).await
}

/// Deletes a secret. 409 while a cluster, a microservice or a volume mount uses it.
#[utoipa::path(delete, path = "/secrets/{name}", tag = "secrets", params(("name" = String, Path)),
    responses((status = 200, body = Deleted)))]
async fn delete_secret(app: Shared, Name(name): Name) -> Answer<Json<Deleted>> {
    app.write(move |state| Ok(state.delete_secret(&name)?)).await?;
    Ok(Json(Deleted {}))
}

/// Stores the secret of one YAML document.
#[utoipa::path(post, path = "/secrets/yaml", tag = "secrets",
    request_body(content = SecretForm, content_type = "multipart/form-data"),
    responses((status = 201, body = SecretObject)))]
async fn create_secret_from_yaml(
    app: Shared,
    upload: Upload,
) -> Answer<(StatusCode, Json<SecretObject>)> {
    let (secret, documents) = uploaded(&app, upload).await?;
    Ok((StatusCode::CREATED, store(&app, Intent::Create, secret, documents).await?))
}

/// Replaces a secret's data with that of one YAML document.
#[utoipa::path(patch, path = "/secrets/yaml/{name}", tag = "secrets", params(("name" = String, Path)),
    request_body(content = SecretForm, content_type = "multipart/form-data"),
    responses((status = 200, body = SecretObject)))]
async fn patch_secret_from_yaml(
    app: Shared,
    Name(name): Name,
    upload: Upload,
) -> Answer<Json<SecretObject>> {
    let (secret, documents) = uploaded(&app, upload).await?;
    check_same_name(&name, Some(&secret.name))?;
    store(&app, Intent::Update, secret, documents).await
}

async fn uploaded(app: &Arc<App>, upload: Upload) -> Answer<(SecretDocument, Documents)> {
    let documents = parse(app, vec![upload.file("secret").await?]).await?;
    let only = documents.secrets().next().filter(|_| documents.objects().count() == 1).cloned();
    let secret =
        only.ok_or_else(|| Refusal::invalid("kind: expected one document, of kind Secret"))?;
    Ok((secret, documents))
}

/// A refusal names the line, if the secret came from `documents`.
async fn store(
    app: &Arc<App>,
    intent: Intent,
    secret: SecretDocument,
    documents: Documents,
) -> Answer<Json<SecretObject>> {
    let written = app.write(move |state| {
        match (intent, summary(state, &secret.name)) {
            (Intent::Create, Ok(_)) => {
                return Err(Refusal::conflict(format!("the secret {:?} exists", secret.name)));
            }
            (Intent::Update, Err(missing)) => return Err(missing),
            _ => state.apply_secret(&secret).map_err(|error| documents.locate(error))?,
        };
        summary(state, &secret.name)
    });
    Ok(Json(written.await?.value))
}

fn summary(state: &State, name: &str) -> Answer<SecretObject> {
    let (id, kind, created_at, updated_at) = if let Some(secret) = state.secrets.get(name) {
        (secret.id, secret.kind, secret.created_at, secret.updated_at)
    } else if let Some(leaf) = state.leaves.get(name) {
        (managed_id(name), SecretType::Tls, leaf.created_at, leaf.issued_at)
    } else {
        let authority =
            state.authorities.get(name).ok_or_else(|| Refusal::no_such("secret", name))?;
        (managed_id(name), SecretType::Tls, authority.created_at, authority.created_at)
    };
    Ok(SecretObject { id, name: name.into(), kind, data: None, created_at, updated_at })
}

fn data(state: &State, name: &str) -> Option<Data> {
    if let Some(leaf) = state.leaves.get(name) {
        return state.credentials(leaf).as_ref().map(encode_credentials);
    }
    if let Some(authority) = state.authorities.get(name) {
        return Some(encode(&[
            (CA, &authority.trusted_roots().collect::<String>()),
            (CERTIFICATE, &authority.certificate),
        ]));
    }
    state.secrets.get(name).map(|secret| secret.data.clone())
}

/// Stable, far above the ids of stored secrets, and exact as a JavaScript number.
fn managed_id(name: &str) -> u64 {
    1 << 48 | u64::from_str_radix(&hash(name)[..12], 16).unwrap_or_default()
}
