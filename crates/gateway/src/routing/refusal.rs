use http::StatusCode;
use serde_json::json;

/// Why the gateway answers a request itself. No refusal repeats anything that the client sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("send exactly one Host header, with a host name or address and an optional port")]
    MalformedHost,
    #[error("this gateway does not answer for this host name")]
    UnknownHost,
    #[error("this gateway serves only HTTPS; repeat the request there")]
    HttpsRequired,
    #[error("the path has a . or .. segment, or is encoded too many times; send it resolved")]
    MalformedPath,
    #[error(
        "the request names no tenant; send its namespace as a query parameter, cookie or header"
    )]
    MissingNamespace,
    #[error(
        "the namespace must be one value of at most 63 lower-case letters, digits and inner hyphens"
    )]
    MalformedNamespace,
    #[error("no routing rule covers this path")]
    NoRoute,
    #[error("this path needs a robot id; send it as a query parameter, cookie or header")]
    MissingRobotId,
    #[error(
        "the robot id must be one value of lower-case letters, digits and inner hyphens, short enough for a Service name"
    )]
    MalformedRobotId,
    #[error("no tenant has this namespace")]
    UnknownTenant,
    #[error("the tenant has no robot with this id")]
    UnknownRobot,
    #[error("the tenant does not allow clients from this address")]
    ClientNotAllowed,
    #[error(
        "this needs a sign-in; open it in a browser, or send `Authorization: Bearer` with a token from `selvedge token gateway URL`"
    )]
    LoginRequired,
    #[error("signing in or out goes on at another address")]
    SeeOther,
    #[error(
        "the sign-in has ended or was begun in another browser; allow cookies, and open the page again"
    )]
    SignInFailed,
    #[error("no Grant lets you reach this; ask an admin for one")]
    NoGrant,
    #[error("a page of another origin may not use your sign-in here")]
    CrossOrigin,
    #[error("this gateway is no forward proxy, and does not take CONNECT")]
    MethodNotAllowed,
    #[error("the tenant is over its request rate; try again shortly")]
    RateLimited,
    #[error("the tenant has too many open connections; try again shortly")]
    TooManyConnections,
    #[error("the tenant's service is not declared or cannot be reached; the request was not sent")]
    BackendUnavailable,
    #[error("the tenant's service gave no valid answer; it may have run the request")]
    BackendFailed,
    #[error(
        "the tenant's service speaks another protocol than its appProtocol, or than this request needs"
    )]
    BackendProtocol,
    #[error(
        "the tenant's service has a certificate or TLS settings that the gateway does not trust; the request was not sent"
    )]
    BackendTls,
    #[error("the request's body is malformed or was cut short")]
    MalformedBody,
    #[error("the rest of the request's body did not arrive in time")]
    BodyStalled,
}

impl Refusal {
    pub const ALL: [Self; 26] = [
        Self::MalformedHost,
        Self::UnknownHost,
        Self::HttpsRequired,
        Self::MalformedPath,
        Self::MissingNamespace,
        Self::MalformedNamespace,
        Self::NoRoute,
        Self::MissingRobotId,
        Self::MalformedRobotId,
        Self::UnknownTenant,
        Self::UnknownRobot,
        Self::ClientNotAllowed,
        Self::LoginRequired,
        Self::SeeOther,
        Self::SignInFailed,
        Self::NoGrant,
        Self::CrossOrigin,
        Self::MethodNotAllowed,
        Self::RateLimited,
        Self::TooManyConnections,
        Self::BackendUnavailable,
        Self::BackendFailed,
        Self::BackendProtocol,
        Self::BackendTls,
        Self::MalformedBody,
        Self::BodyStalled,
    ];

    pub fn status(self) -> StatusCode {
        self.answer().0
    }

    /// The `error` field of the JSON answer.
    pub fn name(self) -> &'static str {
        self.answer().1
    }

    /// The JSON answer, on one line.
    pub fn body(self) -> String {
        let (status, name) = self.answer();
        format!(
            "{}\n",
            json!({"code": status.as_u16(), "error": name, "message": self.to_string()})
        )
    }

    fn answer(self) -> (StatusCode, &'static str) {
        match self {
            Self::MalformedHost => (StatusCode::BAD_REQUEST, "malformed_host"),
            Self::UnknownHost => (StatusCode::NOT_FOUND, "unknown_host"),
            Self::HttpsRequired => (StatusCode::PERMANENT_REDIRECT, "https_required"),
            Self::MalformedPath => (StatusCode::BAD_REQUEST, "malformed_path"),
            Self::MissingNamespace => (StatusCode::UNAUTHORIZED, "missing_namespace"),
            Self::MalformedNamespace => (StatusCode::BAD_REQUEST, "malformed_namespace"),
            Self::NoRoute => (StatusCode::NOT_FOUND, "no_route"),
            Self::MissingRobotId => (StatusCode::BAD_REQUEST, "missing_robot_id"),
            Self::MalformedRobotId => (StatusCode::BAD_REQUEST, "malformed_robot_id"),
            Self::UnknownTenant => (StatusCode::NOT_FOUND, "unknown_tenant"),
            Self::UnknownRobot => (StatusCode::NOT_FOUND, "unknown_robot"),
            Self::ClientNotAllowed => (StatusCode::FORBIDDEN, "client_not_allowed"),
            Self::LoginRequired => (StatusCode::UNAUTHORIZED, "login_required"),
            Self::SeeOther => (StatusCode::SEE_OTHER, "see_other"),
            Self::SignInFailed => (StatusCode::BAD_REQUEST, "sign_in_failed"),
            Self::NoGrant => (StatusCode::FORBIDDEN, "no_grant"),
            Self::CrossOrigin => (StatusCode::FORBIDDEN, "cross_origin"),
            Self::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"),
            Self::RateLimited => (StatusCode::TOO_MANY_REQUESTS, "rate_limited"),
            Self::TooManyConnections => (StatusCode::TOO_MANY_REQUESTS, "too_many_connections"),
            Self::BackendUnavailable => (StatusCode::SERVICE_UNAVAILABLE, "backend_unavailable"),
            Self::BackendFailed => (StatusCode::BAD_GATEWAY, "backend_failed"),
            Self::BackendProtocol => (StatusCode::BAD_GATEWAY, "backend_protocol"),
            Self::BackendTls => (StatusCode::BAD_GATEWAY, "backend_tls"),
            Self::MalformedBody => (StatusCode::BAD_REQUEST, "malformed_body"),
            Self::BodyStalled => (StatusCode::REQUEST_TIMEOUT, "body_stalled"),
        }
    }
}
