//! Refuses the keys of a query or a body that the OpenAPI document does not give its route. A slip
//! such as `dry_run` must not be taken for a key that was left out.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use selvedge_model::api::PREFIX;
use selvedge_model::schema::{check_key, check_keys, check_nulls};
use serde_json::Value;

use super::extract::{PUBLIC_BODY_LIMIT, route_of};
use super::refusal::Refusal;

/// Marks an operation that passes over unknown keys, as ioFog's do, unless they look like slips.
pub const LENIENT: &str = "x-ignores-unknown-keys";

/// The operation that a request is for.
#[derive(Clone)]
pub struct Operation {
    document: Arc<Value>,
    path: String,
    method: String,
}

impl Operation {
    pub fn check_body(&self, body: &Value) -> Result<(), Refusal> {
        let schema = &self.get()["requestBody"]["content"]["application/json"]["schema"];
        check_keys(body, "", schema, &self.document, self.is_lenient())?;
        Ok(if self.is_lenient() { Ok(()) } else { check_nulls(body, "") }?)
    }

    fn get(&self) -> &Value {
        &self.document["paths"][&self.path][&self.method]
    }

    fn is_lenient(&self) -> bool {
        self.get()[LENIENT] == true
    }

    fn check_all<'a>(
        &self,
        mut keys: impl Iterator<Item = &'a String>,
        known: &[&str],
    ) -> Result<(), Refusal> {
        Ok(keys.try_for_each(|key| check_key("", key, known, self.is_lenient()))?)
    }
}

pub async fn check(
    State(document): State<Arc<Value>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let (mut parts, mut body) = request.into_parts();
    let method = parts.method.as_str().replace("HEAD", "GET").to_lowercase();
    // Only POST uploads there. The other methods are about a Service of that name.
    let route = match route_of(&parts) {
        "/services/yaml" if method != "post" => "/services/{service}",
        route => route,
    };
    let operation = Operation { document, path: format!("{PREFIX}{route}"), method };
    let parameters = operation.get()["parameters"].as_array().into_iter().flatten();
    let known: Vec<_> =
        parameters.filter(|it| it["in"] == "query").filter_map(|it| it["name"].as_str()).collect();
    let query = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
    operation
        .check_all(query.map(|(key, _)| key.into_owned()).collect::<Vec<_>>().iter(), &known)?;
    if !parts.method.is_safe() && operation.get()["requestBody"].is_null() {
        let bytes = super::extract::in_time(axum::body::to_bytes(body, PUBLIC_BODY_LIMIT)).await?;
        let bytes = bytes.map_err(|_| Refusal::invalid("this route takes no body"))?;
        let unasked: serde_json::Map<_, _> = serde_json::from_slice(&bytes).unwrap_or_default();
        operation.check_all(unasked.keys(), &[])?;
        body = bytes.into();
    }
    parts.extensions.insert(operation);
    Ok(next.run(Request::from_parts(parts, body)).await)
}
