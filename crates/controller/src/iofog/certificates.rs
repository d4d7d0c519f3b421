//! Reading authorities and certificates. The mix of snake_case and camelCase is ioFog's.

use axum::Json;
use jiff::Timestamp;
use selvedge_model::node_plan::Credentials;
use selvedge_model::tenancy::{ACME_SECRET_PREFIX, acme_secret};
use selvedge_pki::CertificateInfo;
use selvedge_plan::Facts;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Answer, Refusal, Routes};
use crate::api::app::Shared;
use crate::api::http::extract::{Name, Query};
use crate::core::reconcile::certificates::{API_AUTHORITY, is_controllers};
use crate::core::state::State;

const SECONDS_PER_DAY: i64 = 24 * 3600;
const DEFAULT_EXPIRING_DAYS: u32 = 30;
const API_CERTIFICATE: &str = "controller-api";

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_authorities))
        .routes(routes!(get_authority))
        .routes(routes!(list_certificates))
        .routes(routes!(list_expiring))
        .routes(routes!(get_certificate))
}

#[derive(Serialize, ToSchema)]
struct Authorities {
    cas: Vec<Expiry>,
}

#[derive(Serialize, ToSchema)]
struct Expiring {
    certificates: Vec<Expiry>,
}

#[derive(Serialize, ToSchema)]
struct Certificates {
    certificates: Vec<Certificate>,
}

#[derive(Serialize, ToSchema)]
pub struct Expiry {
    name: String,
    subject: String,
    hosts: String,
    is_ca: bool,
    valid_from: String,
    valid_to: String,
    days_remaining: i64,
    is_expired: bool,
    ca_name: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    name: String,
    subject: String,
    /// Separated by commas.
    hosts: String,
    #[serde(rename = "isCA")]
    is_ca: bool,
    valid_from: String,
    valid_to: String,
    days_remaining: i64,
    is_expired: bool,
    ca_name: Option<String>,
    serial_number: String,
    /// The agent that holds it, if it is a node's.
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<String>,
    /// When a node's is issued again.
    #[serde(skip_serializing_if = "Option::is_none")]
    renews_at: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct CertificateDetail {
    #[serde(flatten)]
    summary: Certificate,
    /// The authority above it, if any.
    certificate_chain: Vec<Certificate>,
    data: Pem,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Pem {
    certificate: String,
    /// An authority's key never leaves the controller.
    #[serde(skip_serializing_if = "Option::is_none")]
    private_key: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ExpiringQuery {
    /// 30 if absent.
    days: Option<u32>,
}

/// The fabric's authorities, and those of users.
#[utoipa::path(get, path = "/certificates/ca", tag = "secrets", responses((status = 200, body = Authorities)))]
async fn list_authorities(app: Shared) -> Answer<Json<Authorities>> {
    let cas = authorities(&app.state())
        .map(|authority| authority.map(Expiry::from))
        .collect::<Answer<_>>()?;
    Ok(Json(Authorities { cas }))
}

/// One authority, without its key.
#[utoipa::path(get, path = "/certificates/ca/{name}", tag = "secrets", params(("name" = String, Path)),
    responses((status = 200, body = CertificateDetail)))]
async fn get_authority(app: Shared, Name(name): Name) -> Answer<Json<CertificateDetail>> {
    authority_detail(&app.state(), &name, "authority").map(Json)
}

/// The authorities, then the certificates of nodes and of users.
#[utoipa::path(get, path = "/certificates", tag = "secrets", responses((status = 200, body = Certificates)))]
async fn list_certificates(app: Shared) -> Answer<Json<Certificates>> {
    app.read(|_, state| {
        Ok(Json(Certificates {
            certificates: authorities(state).chain(leaves(state)).collect::<Answer<_>>()?,
        }))
    })
    .await
}

/// The certificates and authorities that end within some days, the API's own included.
#[utoipa::path(get, path = "/certificates/expiring", tag = "secrets", params(ExpiringQuery),
    responses((status = 200, body = Expiring)))]
async fn list_expiring(app: Shared, Query(query): Query<ExpiringQuery>) -> Answer<Json<Expiring>> {
    let days = i64::from(query.days.unwrap_or(DEFAULT_EXPIRING_DAYS));
    app.read(move |app, state| {
        let own_authority = app.api_tls.is_generated().then_some(API_AUTHORITY);
        let served = app.api_tls.served();
        let own =
            served.map(|served| Certificate::read(API_CERTIFICATE, &served.chain, own_authority));
        let of_api = own_authority.map(|name| find(state, name)).into_iter().chain(own);
        let all =
            authorities(state).chain(leaves(state)).chain(of_api).collect::<Answer<Vec<_>>>()?;
        let ending = all.into_iter().filter(|one| one.is_expired || one.days_remaining < days);
        Ok(Json(Expiring { certificates: ending.map(Expiry::from).collect() }))
    })
    .await
}

/// One certificate, with its key.
#[utoipa::path(get, path = "/certificates/{name}", tag = "secrets", params(("name" = String, Path)),
    responses((status = 200, body = CertificateDetail)))]
async fn get_certificate(app: Shared, Name(name): Name) -> Answer<Json<CertificateDetail>> {
    let state = app.state();
    let Some((pair, authority)) = leaf(&state, &name) else {
        return authority_detail(&state, &name, "certificate").map(Json);
    };
    Ok(Json(CertificateDetail {
        summary: find(&state, &name)?,
        certificate_chain: authority
            .map(|name| find(&state, name))
            .into_iter()
            .collect::<Answer<_>>()?,
        data: Pem { certificate: pair.certificate, private_key: Some(pair.key) },
    }))
}

/// An authority or a certificate.
pub fn find(state: &State, name: &str) -> Answer<Certificate> {
    match leaf(state, name) {
        Some((pair, authority)) => {
            let of_node = state.leaves.get(name);
            Ok(Certificate {
                node: of_node.map(|leaf| state.fleet.name_of(&leaf.node).into()),
                renews_at: of_node.map(|leaf| format!("{:.0}", leaf.renews_at())),
                ..Certificate::read(name, &pair.certificate, authority)?
            })
        }
        None => Ok(authority_detail(state, name, "certificate")?.summary),
    }
}

/// A node's, a host's or a user's certificate, with the name of its authority.
fn leaf<'a>(state: &'a State, name: &str) -> Option<(Credentials, Option<&'a str>)> {
    if let Some(leaf) = state.leaves.get(name) {
        return Some((state.credentials(name)?, Some(&leaf.authority)));
    }
    let authority = match name.strip_prefix(ACME_SECRET_PREFIX) {
        Some(host) => state.acme_held(host).map(|_| None)?,
        None => state.orders.get(name)?.authority.as_deref(),
    };
    Some((Credentials::from_data(&state.fleet.secrets.get(name)?.data).ok()?, authority))
}

fn authorities(state: &State) -> impl Iterator<Item = Answer<Certificate>> {
    let of_fabric = state.authorities.iter().filter(|(name, _)| !is_controllers(name));
    of_fabric.map(|(name, authority)| Certificate::read(name, &authority.certificate, None))
}

fn leaves(state: &State) -> impl Iterator<Item = Answer<Certificate>> {
    let names =
        state.leaves.iter().map(|(name, _)| name).chain(state.orders.iter().map(|(name, _)| name));
    let hosts = state.acme_hosts.iter().filter(|(host, _)| state.acme_held(host).is_some());
    names
        .map(|name| find(state, name))
        .chain(hosts.map(|(host, _)| find(state, &acme_secret(host))))
}

fn authority_detail(state: &State, name: &str, sought: &str) -> Answer<CertificateDetail> {
    let authority = state.authorities.get(name).ok_or_else(|| Refusal::no_such(sought, name))?;
    Ok(CertificateDetail {
        summary: Certificate::read(name, &authority.certificate, None)?,
        certificate_chain: Vec::new(),
        data: Pem { certificate: authority.certificate.clone(), private_key: None },
    })
}

impl Certificate {
    /// From the certificate itself, so that the answer cannot disagree with it.
    fn read(name: &str, pem: &str, authority: Option<&str>) -> Answer<Self> {
        let info = CertificateInfo::from_pem(pem).map_err(Refusal::internal)?;
        let time = |seconds| Timestamp::from_second(seconds).map_err(Refusal::internal);
        let remaining = info.validity.until - Timestamp::now().as_second();
        Ok(Self {
            name: name.into(),
            subject: info.common_name,
            hosts: info.hosts.join(","),
            is_ca: info.is_authority,
            valid_from: time(info.validity.from)?.to_string(),
            valid_to: time(info.validity.until)?.to_string(),
            days_remaining: remaining.max(0) / SECONDS_PER_DAY,
            is_expired: remaining < 0,
            ca_name: authority.map(String::from),
            serial_number: info.serial,
            node: None,
            renews_at: None,
        })
    }
}

impl From<Certificate> for Expiry {
    fn from(certificate: Certificate) -> Self {
        let Certificate { name, subject, hosts, is_ca, valid_from, valid_to, .. } = certificate;
        let Certificate { days_remaining, is_expired, ca_name, .. } = certificate;
        Self {
            name,
            subject,
            hosts,
            is_ca,
            valid_from,
            valid_to,
            days_remaining,
            is_expired,
            ca_name,
        }
    }
}
