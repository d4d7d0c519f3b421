//! Every answer other than success.

use std::fmt::Display;

use axum::Json;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use selvedge_model::api::{ErrorBody, UserRole};
use selvedge_model::error::{Error as Refused, ErrorKind};

use crate::core::Error;

#[derive(Debug, thiserror::Error)]
#[error("{}", body.message)]
pub struct Refusal {
    status: StatusCode,
    body: Box<ErrorBody>,
    retry_after_seconds: u64,
}

impl Refusal {
    fn new(status: StatusCode, name: &str, message: impl Display) -> Self {
        let body =
            ErrorBody { name: name.into(), message: message.to_string(), ..Default::default() };
        Self { status, body: Box::new(body), retry_after_seconds: 5 }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "ValidationError", message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "NotFoundError", message)
    }

    /// `what` is a kind of object, such as `agent`.
    pub fn no_such(what: &str, name: &str) -> Self {
        Self::not_found(format!("there is no {what} {name:?}"))
    }

    pub fn conflict(message: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, "ConflictError", message)
    }

    pub fn forbidden(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "ForbiddenError", message)
    }

    /// With `in_fleet`, the caller's role in some tenants is not enough.
    pub fn needs(role: UserRole, in_fleet: bool) -> Self {
        let role = if role == UserRole::Admin { "admin" } else { "viewer" };
        let place = if in_fleet { " in the whole fleet" } else { "" };
        Self::forbidden(format!(
            "this needs the role {role}{place}; `selvedge whoami` shows what you may do"
        ))
    }

    pub fn unauthenticated(message: &str) -> Self {
        let mut refusal = Self::new(StatusCode::UNAUTHORIZED, "AuthenticationError", message);
        refusal.body.error = Some(format!("Unauthorized: {message}"));
        refusal
    }

    /// An agent's credentials are bad. Never for a passing fault: ioFog's agents give up on 401.
    pub fn agent(code: &str, message: impl Display) -> Self {
        let mut refusal = Self::new(StatusCode::UNAUTHORIZED, "AuthenticationError", message);
        refusal.body.error = Some("Unauthorized".into());
        refusal.body.retryable = Some(false);
        refusal.with_code(code)
    }

    /// A passing fault: the same request may work later.
    pub fn busy(message: impl Display) -> Self {
        let mut refusal =
            Self::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailableError", message);
        refusal.body.error = Some("ServiceUnavailable".into());
        refusal.body.retryable = Some(true);
        refusal.with_code("CONTROLLER_UNAVAILABLE")
    }

    pub fn internal(cause: impl Display) -> Self {
        tracing::error!(%cause, "a request failed inside the controller");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", cause)
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn with_code(mut self, code: &str) -> Self {
        self.body.code = Some(code.into());
        self
    }
}

impl From<Refused> for Refusal {
    fn from(error: Refused) -> Self {
        match error.kind {
            ErrorKind::Validation => Self::invalid(error),
            ErrorKind::NotFound => Self::not_found(error),
            ErrorKind::Conflict => Self::conflict(error),
            ErrorKind::Forbidden => Self::forbidden(error),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(error) => error.into(),
            Error::WrongLogin => {
                Self::new(StatusCode::UNAUTHORIZED, "InvalidCredentialsError", error)
            }
            Error::Throttled(retry_after_seconds) => {
                let refusal =
                    Self::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequestsError", error);
                Self { retry_after_seconds, ..refusal }
            }
            Error::Unauthenticated(message) => Self::unauthenticated(message),
            Error::Busy(message) => Self::busy(message),
            Error::Internal(cause) => Self::internal(cause),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.body)).into_response();
        let headers = response.headers_mut();
        match self.status {
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
                headers.insert(RETRY_AFTER, self.retry_after_seconds.into())
            }
            StatusCode::UNAUTHORIZED => {
                headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            _ => None,
        };
        response
    }
}
