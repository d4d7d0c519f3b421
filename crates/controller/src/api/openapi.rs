//! Routes, together with what the OpenAPI document says of them.

use std::sync::Arc;

use axum::Router;
use axum::routing::MethodRouter;
use selvedge_model::api::{ErrorBody, PREFIX};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::Routes;
use super::app::App;
use super::auth::needs::need;
use super::http::keys::LENIENT;

#[derive(Default)]
pub struct Api {
    pub router: Router<Arc<App>>,
    /// Each with its path and method.
    operations: Vec<(String, String, Value)>,
    schemas: Map<String, Value>,
}

/// By who may call them.
#[derive(Default)]
pub struct Groups {
    pub public: Api,
    pub users: Api,
    /// Each of these handlers takes a `Node`, which is the check of its credentials.
    pub agents: Api,
}

impl From<Routes> for Api {
    fn from(routes: Routes) -> Self {
        let (router, document) = routes.split_for_parts();
        let fields = |value: &Value| value.as_object().cloned().unwrap_or_default();
        let document = json!(document);
        let operations = fields(&document["paths"]).into_iter().flat_map(|(path, item)| {
            fields(&item)
                .into_iter()
                .map(move |(method, operation)| (path.clone(), method, operation))
        });
        Self {
            router,
            operations: operations.collect(),
            schemas: fields(&document["components"]["schemas"]),
        }
    }
}

impl<T: Into<Api>> FromIterator<T> for Api {
    fn from_iter<I: IntoIterator<Item = T>>(parts: I) -> Self {
        parts.into_iter().fold(Self::default(), Self::merge)
    }
}

impl Api {
    pub fn merge(mut self, other: impl Into<Api>) -> Self {
        let other = other.into();
        self.operations.extend(other.operations);
        self.schemas.extend(other.schemas);
        Self { router: self.router.merge(other.router), ..self }
    }

    /// For a route that serves many kinds, and so cannot be described by an attribute.
    pub fn add(
        &mut self,
        method: &str,
        path: &str,
        handler: MethodRouter<Arc<App>>,
        operation: Value,
    ) {
        self.router = std::mem::take(&mut self.router).route(path, handler);
        self.operations.push((path.into(), method.into(), operation));
    }

    /// A reference to the schema.
    pub fn schema<T: ToSchema>(&mut self) -> Value {
        let mut used = vec![(T::name().into(), T::schema())];
        T::schemas(&mut used);
        self.schemas.extend(used.into_iter().map(|(name, schema)| (name, json!(schema))));
        json!({"$ref": format!("#/components/schemas/{}", T::name())})
    }

    pub fn lenient(mut self) -> Self {
        self.operations.iter_mut().for_each(|(_, _, operation)| operation[LENIENT] = json!(true));
        self
    }
}

impl Groups {
    pub fn merge(self, other: Self) -> Self {
        let Self { public, users, agents } = other;
        Self {
            public: self.public.merge(public),
            users: self.users.merge(users),
            agents: self.agents.merge(agents),
        }
    }

    pub fn document(&self) -> Value {
        let (mut all, mut paths) = (Api::default(), json!({}));
        let refusal = json!({"description": "A refusal", "content": {"application/json": {"schema": all.schema::<ErrorBody>()}}});
        for (api, scheme) in
            [(&self.public, None), (&self.users, Some("user")), (&self.agents, Some("agent"))]
        {
            all.schemas.extend(api.schemas.clone());
            for (path, method, mut operation) in api.operations.clone() {
                let asked = method.to_uppercase().parse().ok().filter(|_| scheme == Some("user"));
                let need = asked.map(|method| need(&method, &path));
                if need.is_some_and(|it| it.in_tenant) {
                    operation["x-selvedge-in-tenant"] = json!(true);
                }
                if let Some(scheme) = scheme {
                    operation["security"] =
                        json!([{scheme: Vec::from_iter(need.map(|it| it.role))}]);
                }
                operation["responses"]["default"] = refusal.clone();
                paths[format!("{PREFIX}{path}")][method] = operation;
            }
        }
        let bearer = json!({"type": "http", "scheme": "bearer"});
        json!({
            "openapi": "3.1.0",
            "info": {
                "title": "Selvedge controller",
                "description": "ioFog's networking API, with Selvedge's additions.",
                "version": env!("CARGO_PKG_VERSION"),
            },
            "paths": paths,
            "components": {"schemas": all.schemas, "securitySchemes": {"user": bearer, "agent": bearer}},
        })
    }
}
