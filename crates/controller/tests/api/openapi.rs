//! The OpenAPI document, and through it a check of every route's credentials.

use serde_json::Value;

use crate::harness::{Api, send};

const PUBLIC: [&str; 10] = [
    "/agent/provision",
    "/architectures",
    "/live",
    "/sso",
    "/sso/begin",
    "/sso/finish",
    "/status",
    "/user/login",
    "/user/refresh",
    "/user/token",
];

pub fn operations(document: &Value) -> impl Iterator<Item = (String, &str, &Value)> {
    document["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
        let path = path.strip_prefix("/api/v3").unwrap();
        item.as_object()
            .unwrap()
            .iter()
            .map(move |(method, operation)| (method.to_uppercase(), path, operation))
    })
}

fn references(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(fields) => {
            let own = fields.get("$ref").and_then(Value::as_str);
            fields.values().flat_map(references).chain(own).collect()
        }
        Value::Array(items) => items.iter().flat_map(references).collect(),
        _ => Vec::new(),
    }
}

#[tokio::test]
async fn the_document_is_whole() {
    let api = Api::start().await;
    let document = send(api.anonymous("GET", "/openapi.json")).await.is(200);
    assert!(document["openapi"].as_str().unwrap().starts_with("3."));
    let dangling: Vec<_> = references(&document)
        .into_iter()
        .filter(|to| document.pointer(&to[1..]).is_none())
        .collect();
    assert_eq!(dangling, [""; 0]);

    let mut ids = std::collections::BTreeSet::new();
    for (method, path, operation) in operations(&document) {
        assert!(ids.insert(operation["operationId"].as_str().unwrap()), "{method} {path}");
        assert!(operation["summary"].is_string(), "{method} {path}");
    }
    assert!(ids.contains("create_service") && ids.contains("poll_plan"));
}

#[tokio::test]
async fn every_route_but_the_public_ones_refuses_strangers_and_the_wrong_kind_of_caller() {
    let api = Api::with_fleet().await;
    let node = api.join("a").await;
    let document = api.get("/openapi.json").await;
    for (method, path, operation) in operations(&document) {
        assert_eq!(operation["security"].is_null(), PUBLIC.contains(&path), "{method} {path}");
        if PUBLIC.contains(&path) {
            continue;
        }
        let path = path.replace(['{', '}'], "");
        let other_kind = match operation["security"][0].get("agent") {
            Some(_) => api.config.token.clone(),
            None => node.sign(&node.claims(0)),
        };
        for request in
            [api.anonymous(&method, &path), api.anonymous(&method, &path).bearer_auth(other_kind)]
        {
            assert_eq!(send(request).await.status, 401, "{method} {path}");
        }
    }
    for method in ["GET", "PATCH", "DELETE"] {
        send(api.anonymous(method, "/services/yaml")).await.is(401);
    }
}
