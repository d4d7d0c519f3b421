//! Adding, renewing and deleting authorities and certificates.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use selvedge_model::documents::Documents;
use selvedge_model::kinds::{AuthorityDocument, CertificateDocument, Issuance};
use selvedge_model::tenancy::ACME_SECRET_PREFIX;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::certificates::{Expiry, find};
use super::{Answer, Refusal, Routes};
use crate::api::app::{App, Shared};
use crate::api::http::extract::{Body, Name, Upload};
use crate::api::routes::apply::parse;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_authority))
        .routes(routes!(delete_authority))
        .routes(routes!(create_certificate))
        .routes(routes!(delete_certificate))
        .routes(routes!(create_certificate_from_yaml))
        .routes(routes!(renew_certificate))
}

#[derive(Serialize, ToSchema)]
struct Issued {
    #[serde(flatten)]
    certificate: Expiry,
    /// An authority's, as it was asked for.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    renewed: bool,
}

#[derive(Serialize, ToSchema)]
struct Removed {}

/// The form of an upload.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes the form in the OpenAPI document")]
struct CertificateForm {
    #[schema(format = Binary)]
    certificate: String,
}

type Created = (StatusCode, Json<Issued>);

/// Makes an authority, or takes one from a `tls` secret.
#[utoipa::path(post, path = "/certificates/ca", tag = "secrets", request_body = AuthorityDocument,
    responses((status = 201, body = Issued)))]
async fn create_authority(app: Shared, Body(input): Body<AuthorityDocument>) -> Answer<Created> {
    create(&app, Issuance::Authority(input), Documents::default()).await
}

/// Issues a certificate into a `tls` secret of the same name.
#[utoipa::path(post, path = "/certificates", tag = "secrets", request_body = CertificateDocument,
    responses((status = 201, body = Issued)))]
async fn create_certificate(
    app: Shared,
    Body(input): Body<CertificateDocument>,
) -> Answer<Created> {
    create(&app, Issuance::Certificate(input), Documents::default()).await
}

/// Either of those, from one `Certificate` or `CertificateAuthority` document.
#[utoipa::path(post, path = "/certificates/yaml", tag = "secrets",
    request_body(content = CertificateForm, content_type = "multipart/form-data"),
    responses((status = 201, body = Issued)))]
async fn create_certificate_from_yaml(app: Shared, upload: Upload) -> Answer<Created> {
    let documents =
        parse(&app, vec![upload.file("certificate").await?], Default::default()).await?;
    let only = documents.issuances().next().filter(|_| documents.objects().count() == 1).cloned();
    let message = "kind: expected one document, of kind Certificate or CertificateAuthority";
    create(&app, only.ok_or_else(|| Refusal::invalid(message))?, documents).await
}

/// Issues a certificate again, with a new key unless a node's connections rest on the old one. For
/// an authority, starts a rollover.
#[utoipa::path(post, path = "/certificates/{name}/renew", tag = "secrets", params(("name" = String, Path)),
    responses((status = 200, body = Issued), (status = 202, body = Object, description = "It comes from ACME, and is being ordered")))]
async fn renew_certificate(app: Shared, Name(name): Name) -> Answer<Response> {
    let written =
        app.write(move |state| Ok(state.renew_certificate(&name).map(|()| name)?)).await?;
    app.renewal_wanted.notify_one();
    if written.value.starts_with(ACME_SECRET_PREFIX) {
        return Ok((StatusCode::ACCEPTED, Json(serde_json::json!({}))).into_response());
    }
    let certificate = find(&written.after, &written.value)?.into();
    Ok(Json(Issued { certificate, source: None, renewed: true }).into_response())
}

/// Deletes an authority. 409 while certificates that it issued exist.
#[utoipa::path(delete, path = "/certificates/ca/{name}", tag = "secrets", params(("name" = String, Path)),
    responses((status = 200, body = Removed)))]
async fn delete_authority(app: Shared, Name(name): Name) -> Answer<Json<Removed>> {
    app.write(move |state| Ok(state.delete_authority(&name)?)).await?;
    Ok(Json(Removed {}))
}

/// Deletes a certificate and its secret. 409 for a node's, and while something uses it.
#[utoipa::path(delete, path = "/certificates/{name}", tag = "secrets", params(("name" = String, Path)),
    responses((status = 200, body = Removed)))]
async fn delete_certificate(app: Shared, Name(name): Name) -> Answer<Json<Removed>> {
    app.write(move |state| Ok(state.delete_certificate(&name)?)).await?;
    Ok(Json(Removed {}))
}

async fn create(app: &Arc<App>, issuance: Issuance, documents: Documents) -> Answer<Created> {
    let written = app.write(move |state| {
        let object = issuance.object();
        if find(state, &object.name).is_ok() {
            return Err(Refusal::conflict(format!("{object} already exists")));
        }
        state.apply_issuance(&issuance).map_err(|error| documents.locate(error))?;
        let source = match issuance {
            Issuance::Authority(authority) => authority.source,
            Issuance::Certificate(_) => None,
        };
        Ok(Issued { certificate: find(state, &object.name)?.into(), source, renewed: false })
    });
    Ok((StatusCode::CREATED, Json(written.await?.value)))
}
