//! One object, as a YAML file in a form.

use axum::routing::{MethodFilter, get, on, post};
use selvedge_model::documents::Reading;
use selvedge_model::kinds::{
    Application, ApplicationTemplate, ConfigMap, Microservice, Secret, Service, VolumeMount,
};
use serde_json::json;

use super::{Answer, Api};
use crate::api::app::Shared;
use crate::api::http::extract::{Name, Upload};
use crate::api::resources::handlers::{self, Input, Intent, Selection};
use crate::api::resources::{Resource, object_schema, operation};
use crate::api::routes::apply::parse;

pub fn routes() -> Api {
    let mut api = Api::from_iter([
        routes_of::<Application>("application"),
        routes_of::<ApplicationTemplate>("template"),
        routes_of::<ConfigMap>("configMap"),
        routes_of::<Microservice>("microservice"),
        routes_of::<Secret>("secret"),
        routes_of::<Service>("service"),
        routes_of::<VolumeMount>("volumeMount"),
    ]);
    // A Service may have the name of the route.
    let name = || Name("yaml".into());
    let named_yaml = get(move |app, query| handlers::read::<Service>(app, name(), query))
        .patch(move |app, query, body| handlers::patch::<Service>(app, name(), query, body))
        .delete(move |app, query| handlers::delete::<Service>(app, name(), query));
    api.router = api.router.route("/services/yaml", named_yaml);
    api
}

fn routes_of<K: Resource>(field: &'static str) -> Api {
    let (mut api, style, kind) = (Api::default(), K::STYLE, K::KIND);
    let (all, object) = (format!("{}/yaml", K::ABOUT.routes.0), object_schema::<K>(&mut api));
    let one = format!("{all}/{{{}}}", style.parameter);
    let form = json!({"type": "object", "required": [field], "properties": {field: {"type": "string", "format": "binary"}}});
    let described = |verb, summary, path, status| {
        let mut operation = operation::<K>(verb, summary, path, status, &object);
        operation["requestBody"] = json!({"content": {"multipart/form-data": {"schema": form}}});
        operation
    };
    let create = post(move |app, query, form| upload::<K>(app, query, form, field, Intent::Create));
    api.add(
        "post",
        &all,
        create,
        described(
            "upload",
            format!("Creates the {kind} of one YAML document."),
            &all,
            style.created,
        ),
    );
    let (method, filter, intent): (_, _, fn(_) -> _) = match style.put {
        true => ("put", MethodFilter::PUT, Intent::Put),
        false => ("patch", MethodFilter::PATCH, Intent::Patch),
    };
    let replace = on(filter, move |app, Name(name), query, form| {
        upload::<K>(app, query, form, field, intent(name))
    });
    api.add(
        method,
        &one,
        replace,
        described(
            "replace",
            format!("Replaces the {kind} with one YAML document."),
            &one,
            style.updated,
        ),
    );
    api
}

async fn upload<K: Resource>(
    app: Shared,
    selection: Selection,
    form: Upload,
    field: &str,
    intent: Intent,
) -> Answer<axum::response::Response> {
    let reading = Reading { tenant: selection.tenant::<K>(), ..Reading::default() };
    let documents = parse(&app, vec![form.file(field).await?], reading).await?;
    handlers::write::<K>(app, selection, intent, Input::File(documents)).await
}
