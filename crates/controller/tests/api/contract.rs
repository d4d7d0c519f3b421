//! Holds every answer in these tests against the OpenAPI document.

use std::cell::RefCell;
use std::sync::LazyLock;

use boon::{Compiler, Schemas};
use selvedge_model::schema::check_keys;
use serde_json::{Value, json};

use crate::harness::Reply;

static DOCUMENT: LazyLock<Value> = LazyLock::new(selvedge_controller::openapi);

thread_local! {
    static COMPILED: RefCell<(Compiler, Schemas)> = {
        let mut compiler = Compiler::new();
        compiler.add_resource("urn:openapi", DOCUMENT.clone()).unwrap();
        RefCell::new((compiler, Schemas::new()))
    };
}

pub fn check(method: &str, path: &str, reply: &Reply) -> Result<(), String> {
    let method = method.to_lowercase();
    let segments = || path.trim_end_matches('/').split('/');
    let fits = |route: &&String| {
        route.split('/').count() == segments().count()
            && route
                .split('/')
                .zip(segments())
                .all(|(own, given)| own == given || own.starts_with('{'))
    };
    let routes = DOCUMENT["paths"].as_object().unwrap().keys().filter(fits);
    let routes = routes.filter(|route| DOCUMENT["paths"][route].get(&method).is_some());
    // A fixed word wins over a parameter, and sorts before it.
    let Some(route) = routes.min() else { return Ok(()) };
    let status = if reply.status < 400 { reply.status.to_string() } else { "default".into() };
    let pointer = format!("/paths/{}/{method}/responses/{status}", route.replace('/', "~1"));
    let response = DOCUMENT.pointer(&pointer).ok_or(format!("{status} is not documented"))?;
    let Some(schema) = response.pointer("/content/application~1json/schema") else {
        let is_json = reply.headers.get("content-type").is_some_and(|it| it == "application/json");
        return if is_json { Err("no JSON is documented".into()) } else { Ok(()) };
    };
    check_keys(&reply.body, "", schema, &DOCUMENT, false).map_err(|error| error.to_string())?;

    let pointer = pointer.replace('{', "%7B").replace('}', "%7D");
    let location = format!("urn:openapi#{pointer}/content/application~1json/schema");
    COMPILED.with_borrow_mut(|(compiler, schemas)| {
        let index = compiler.compile(&location, schemas).map_err(|error| format!("{error:#}"))?;
        schemas.validate(&reply.body, index).map_err(|error| format!("{error:#}"))
    })
}

#[test]
fn a_wrong_word_key_or_status_is_noticed() {
    let user = |status, body| {
        check("POST", "/api/v3/users", &Reply { status, headers: Default::default(), body })
    };
    assert_eq!(user(201, json!({"name": "ada", "role": "admin"})), Ok(()));
    assert!(user(201, json!({"name": "ada", "role": "Admin"})).is_err());
    assert!(user(201, json!({"name": "ada", "role": "admin", "hash": ""})).is_err());
    assert!(user(200, json!({"name": "ada", "role": "admin"})).is_err());
}
