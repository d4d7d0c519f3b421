//! The gateway's own answers, and the origins whose pages may read them.

use http::header::{
    ACCEPT, ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS,
    ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, CACHE_CONTROL, CONTENT_TYPE,
    ORIGIN, RETRY_AFTER, VARY,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Version};

use super::hop_by_hop::tokens;
use super::{Body, Response, grpc};
use crate::routing::Refusal;

const ANY_ORIGIN: &str = "*";

pub struct Cors {
    origins: Vec<String>,
}

/// Who would read a refusal of one request.
pub struct Reader {
    origin: Option<HeaderValue>,
    form: Form,
}

enum Form {
    Json,
    Page,
    Grpc,
}

impl Reader {
    pub fn of<B>(request: &Request<B>) -> Self {
        let headers = request.headers();
        // A browser that will show the answer names HTML first. Java's client does too, and is
        // told apart by its pictures.
        let mut accepted = tokens(headers, &ACCEPT);
        let wants_page = accepted.next().is_some_and(|it| it.eq_ignore_ascii_case(b"text/html"))
            && accepted.next() != Some(b"image/gif");
        let form = if request.version() == Version::HTTP_2 && grpc::is_call(request) {
            Form::Grpc
        } else if wants_page {
            Form::Page
        } else {
            Form::Json
        };
        Self { origin: headers.get(ORIGIN).cloned(), form }
    }
}

/// No refusal repeats anything that the client sent.
fn page(refusal: Refusal) -> String {
    let mut message = refusal.to_string().replace('&', "&amp;").replace('<', "&lt;");
    message.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
    include_str!("page.html")
        .replace("{status}", &refusal.status().to_string())
        .replace("{name}", refusal.name())
        .replace("{message}", &message)
}

impl Cors {
    pub fn new(origins: Vec<String>) -> Self {
        Self { origins }
    }

    pub fn refuse(&self, refusal: Refusal, Reader { origin, form }: Reader) -> Response {
        let (media_type, body) = match form {
            Form::Json => ("application/json", refusal.body()),
            Form::Page => ("text/html; charset=utf-8", page(refusal)),
            Form::Grpc => return grpc::refuse(refusal),
        };
        let status = refusal.status();
        let mut response = Response::new(Body::Own(Some(body.into())));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.extend(origin.and_then(|origin| self.grant(&origin)).unwrap_or_default());
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
        // The same URL has another answer with other cookies.
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if status == StatusCode::TOO_MANY_REQUESTS {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }

    /// A preflight carries no cookie and no custom header, so it often cannot be routed. This
    /// answers it, if `request` is one and comes from a configured origin.
    pub fn preflight<B>(&self, request: &Request<B>) -> Option<Response> {
        let asked = request.headers();
        let method = asked.get(ACCESS_CONTROL_REQUEST_METHOD)?;
        if request.method() != Method::OPTIONS || Method::from_bytes(method.as_bytes()).is_err() {
            return None;
        }
        let mut headers = self.grant(asked.get(ORIGIN)?)?;
        headers.insert(ACCESS_CONTROL_ALLOW_METHODS, method.clone());
        let names: Vec<_> = tokens(asked, &ACCESS_CONTROL_REQUEST_HEADERS)
            .filter(|name| HeaderName::from_bytes(name).is_ok())
            .collect();
        if !names.is_empty() {
            let names = HeaderValue::from_bytes(&names.join(&b", "[..])).ok()?;
            headers.insert(ACCESS_CONTROL_ALLOW_HEADERS, names);
        }
        headers.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
        let mut response = Response::new(Body::Own(None));
        *response.status_mut() = StatusCode::NO_CONTENT;
        *response.headers_mut() = headers;
        Some(response)
    }

    /// Only an origin that is listed by name may send cookies.
    fn grant(&self, origin: &HeaderValue) -> Option<HeaderMap> {
        let lists =
            |wanted: &[u8]| self.origins.iter().any(|o| o.as_bytes().eq_ignore_ascii_case(wanted));
        let mut headers = HeaderMap::new();
        if origin != ANY_ORIGIN && lists(origin.as_bytes()) {
            headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
            headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        } else if lists(ANY_ORIGIN.as_bytes()) {
            headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static(ANY_ORIGIN));
        } else {
            return None;
        }
        headers.insert(VARY, HeaderValue::from_static("Origin"));
        Some(headers)
    }
}
