//! Request bodies, paths and queries, refused in the API's own error format.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, MatchedPath, Multipart, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use selvedge_model::api::{PREFIX, SourceFile};
use serde::de::DeserializeOwned;

use super::keys::Operation;
use super::refusal::Refusal;
use crate::core::audit::Author;

/// For routes that need no credentials.
pub const PUBLIC_BODY_LIMIT: usize = 16 * 1024;
pub const BODY_LIMIT: usize = 2 * 1024 * 1024;
/// For what grows with the fleet: applied files, and a hub's status.
pub const FLEET_BODY_LIMIT: usize = 32 * 1024 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

/// A JSON body of any declared content type. An empty one reads as `{}`.
pub struct Body<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let operation = request.extensions().get::<Operation>().cloned();
        let bytes = in_time(Bytes::from_request(request, state)).await?;
        let bytes = bytes.map_err(|rejection| unread(rejection.status(), rejection.body_text()))?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let json = if json.trim_ascii().is_empty() { b"{}" } else { json };
        let invalid =
            |error: &dyn std::fmt::Display| Refusal::invalid(format!("invalid JSON body: {error}"));
        if let Some(operation) = operation {
            let body: serde_json::Value =
                serde_json::from_slice(json).map_err(|error| invalid(&error))?;
            if !body.is_object() {
                return Err(invalid(&"expected an object"));
            }
            operation.check_body(&body)?;
            return Ok(Self(selvedge_model::kind::from_json(body)?));
        }
        let mut reader = serde_json::Deserializer::from_slice(json);
        let value =
            serde_path_to_error::deserialize(&mut reader).map_err(|error| invalid(&error))?;
        reader.end().map_err(|error| invalid(&error))?;
        Ok(Self(value))
    }
}

/// A `multipart/form-data` body that holds a YAML file.
pub struct Upload(Multipart);

impl<S: Send + Sync> FromRequest<S> for Upload {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let multipart = Multipart::from_request(request, state).await;
        multipart.map(Self).map_err(|_| Refusal::invalid("send the file as multipart/form-data"))
    }
}

impl Upload {
    pub async fn file(mut self, field: &str) -> Result<SourceFile, Refusal> {
        let failed = |error: axum::extract::multipart::MultipartError| {
            unread(error.status(), error.body_text())
        };
        in_time(async {
            while let Some(part) = self.0.next_field().await.map_err(failed)? {
                if part.name() == Some(field) {
                    let name = part.file_name().unwrap_or(field).to_owned();
                    return match String::from_utf8(part.bytes().await.map_err(failed)?.into()) {
                        Ok(text) => Ok(SourceFile { name, text }),
                        Err(_) => {
                            Err(Refusal::invalid(format!("{name} is not UTF-8; save it as UTF-8")))
                        }
                    };
                }
            }
            Err(Refusal::invalid(format!("the form has no field `{field}`")))
        })
        .await?
    }
}

/// The route's one path parameter.
pub struct Name(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| Refusal::invalid(rejection.body_text()))
    }
}

/// The far end of the request's connection. Headers that name another are not believed.
#[derive(Clone, Copy)]
pub struct Source(pub IpAddr);

impl Source {
    /// A request that came through no listener was made on this machine.
    pub fn of(parts: &Parts) -> Self {
        parts.extensions.get().copied().unwrap_or(Self(Ipv4Addr::LOCALHOST.into()))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Source {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Ok(Self::of(parts))
    }
}

pub struct Query<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query
            .map(|query| Self(query.0))
            .map_err(|rejection| Refusal::invalid(rejection.body_text()))
    }
}

pub(super) async fn in_time<T>(read: impl Future<Output = T>) -> Result<T, Refusal> {
    tokio::time::timeout(BODY_TIMEOUT, read).await.map_err(|_| {
        let message = format!("the body did not arrive within {} s", BODY_TIMEOUT.as_secs());
        Refusal::invalid(message).with_status(StatusCode::REQUEST_TIMEOUT)
    })
}

fn unread(status: StatusCode, cause: String) -> Refusal {
    if status != StatusCode::PAYLOAD_TOO_LARGE {
        return Refusal::invalid(cause);
    }
    Refusal::invalid(format!(
        "the body is too large: the limit is {} MiB for applied files, {} KiB without credentials, \
         and {} MiB otherwise",
        FLEET_BODY_LIMIT >> 20,
        PUBLIC_BODY_LIMIT >> 10,
        BODY_LIMIT >> 20,
    ))
    .with_status(status)
}

/// The pattern that the request matched, such as `/iofog/{agent}`.
pub fn route_of(parts: &Parts) -> &str {
    let matched = parts.extensions.get::<MatchedPath>().map_or("", MatchedPath::as_str);
    matched.strip_prefix(PREFIX).unwrap_or(matched)
}

/// Of a request whose caller is not known yet.
pub fn author_of(parts: &Parts) -> Author {
    Author::of_request(&format!("{} {}", parts.method, route_of(parts)), Source::of(parts).0)
}

impl<S: Send + Sync> FromRequestParts<S> for Author {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Ok(author_of(parts))
    }
}
