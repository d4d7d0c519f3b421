//! The little that the gateway knows of gRPC: how to tell a call, and how to refuse one.

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{Body, Response};
use crate::routing::Refusal;

const MEDIA_TYPE: &str = "application/grpc";
const ESCAPED: AsciiSet = CONTROLS.add(b'%');

/// gRPC-Web is not: it is plain HTTP.
pub fn is_call<B>(request: &Request<B>) -> bool {
    let media_type = request.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    let suffix = media_type.and_then(|it| it.strip_prefix(MEDIA_TYPE.as_bytes()));
    matches!(suffix, Some([] | [b'+' | b';', ..]))
}

/// A gRPC client shows its user neither another status than 200 nor a body.
pub fn refuse(refusal: Refusal) -> Response {
    let code: u16 = match refusal.status() {
        StatusCode::REQUEST_TIMEOUT => 4,
        StatusCode::FORBIDDEN => 7,
        StatusCode::TOO_MANY_REQUESTS => 8,
        StatusCode::NOT_FOUND => 12,
        // Not UNAVAILABLE, on which clients call again: the backend may have run this one.
        StatusCode::BAD_GATEWAY => 13,
        StatusCode::SERVICE_UNAVAILABLE => 14,
        StatusCode::UNAUTHORIZED => 16,
        _ => 3,
    };
    let message = format!("{}: {refusal}", refusal.name());
    let message = utf8_percent_encode(&message, &ESCAPED).to_string();
    let mut response = Response::new(Body::Own(None));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
    headers.insert("grpc-status", code.into());
    if let Ok(message) = HeaderValue::try_from(message) {
        headers.insert("grpc-message", message);
    }
    response
}
