//! The rules of the declared state, through the JSON and YAML that users send.
#![cfg(test)]

mod agents;
mod documents;
mod kubernetes;
mod limits;
mod manual;
mod services;
mod tenants;

use selvedge_model::documents::Documents;
use selvedge_model::fleet::{
    Change, Context, Environment, Error, ErrorKind, Fleet, Outcome, Row, RowChange,
};
use selvedge_model::ids::NodeId;
use serde_json::{Value, json};

/// A fleet, and the uuids and clock that a controller would supply.
#[derive(Default)]
struct Controller {
    fleet: Fleet,
    ids: u32,
    seconds: i64,
}

impl Controller {
    fn in_environment(environment: Environment) -> Self {
        Self { fleet: Fleet::new(environment), ..Self::default() }
    }

    /// A hub, and the edges `a` and `b`.
    fn small() -> Self {
        let mut controller = Self::default();
        for name in ["hub", "a", "b"] {
            controller.create(name, json!({})).unwrap();
        }
        controller
    }

    fn run(
        &mut self,
        work: impl FnOnce(&Fleet, Context<'_>) -> Result<Outcome, Error>,
    ) -> Result<Outcome, Error> {
        self.seconds += 1;
        let now = jiff::Timestamp::from_second(self.seconds).unwrap();
        let mut new_id = || {
            self.ids += 1;
            NodeId::from(format!("uuid-{}", self.ids))
        };
        let outcome = work(&self.fleet, Context { now, new_id: &mut new_id })?;
        assert_eq!(replayed(&self.fleet, &outcome.fleet), outcome.fleet);
        self.fleet = outcome.fleet.clone();
        Ok(outcome)
    }

    fn change(&mut self, change: Change) -> Result<Outcome, Error> {
        self.run(|fleet, context| fleet.change(vec![change], context))
    }

    fn apply(&mut self, yaml: &str) -> Result<Outcome, Error> {
        let documents = Documents::parse([("f.yaml", yaml)])?;
        self.run(|fleet, context| documents.apply(fleet, context))
    }

    fn create(&mut self, name: &str, fields: Value) -> Result<Outcome, Error> {
        let base = json!({"name": name, "archId": 1, "host": format!("{name}.example")});
        self.change(Change::CreateAgent(merged(base, fields)))
    }

    fn create_interior(&mut self, name: &str, fields: Value) -> Result<Outcome, Error> {
        self.create(name, merged(interior(name), fields))
    }

    fn patch(&mut self, name: &str, fields: Value) -> Result<Outcome, Error> {
        self.change(Change::PatchAgent(self.uuid(name).into(), merged(json!({}), fields)))
    }

    fn delete(&mut self, name: &str) -> Result<Outcome, Error> {
        self.change(Change::DeleteAgent(name.into()))
    }

    /// A Service on `a`, unless `fields` say otherwise.
    fn publish(&mut self, name: &str, fields: Value) -> Result<Outcome, Error> {
        let base = json!({"name": name, "type": "agent", "resource": "a", "targetPort": 8080});
        self.change(Change::CreateService(merged(base, fields)))
    }

    fn patch_service(&mut self, address: &str, fields: Value) -> Result<Outcome, Error> {
        self.change(Change::PatchService(address.into(), merged(json!({"name": address}), fields)))
    }

    fn uuid(&self, name: &str) -> String {
        self.fleet.find_agent(name).unwrap().uuid.to_string()
    }

    fn agent(&self, name: &str) -> Value {
        json!(self.fleet.agent_view(self.fleet.find_agent(name).unwrap()))
    }

    fn service(&self, address: &str) -> Value {
        json!(self.fleet.service_view(self.fleet.service(address).unwrap()))
    }
}

/// What a replica that held `before` makes of the rows that lead to `after`.
fn replayed(before: &Fleet, after: &Fleet) -> Fleet {
    let (mut deleted, mut rows) = (Vec::new(), Vec::new());
    for RowChange { kind, key, json } in after.rows_changed_since(before) {
        match json {
            Some(json) => rows.push(Row { kind, key, json }),
            None => deleted.push((kind, key)),
        }
    }
    before.with_rows(deleted, rows).unwrap()
}

fn interior(name: &str) -> Value {
    json!({
        "host": format!("{name}.example"),
        "routerMode": "interior",
        "edgeRouterPort": 45671,
        "interRouterPort": 55671,
    })
}

fn merged<T: serde::de::DeserializeOwned>(mut base: Value, fields: Value) -> T {
    base.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    serde_json::from_value(base).unwrap()
}

#[track_caller]
fn assert_error(result: Result<Outcome, Error>, kind: ErrorKind, part: &str) {
    let Err(error) = result else { panic!("accepted, where {part:?} was expected") };
    assert!(error.to_string().contains(part), "{part:?} is not in: {error}");
    assert_eq!(error.kind, kind, "{error}");
}

#[track_caller]
fn assert_invalid(result: Result<Outcome, Error>, part: &str) {
    assert_error(result, ErrorKind::Validation, part);
}

#[track_caller]
fn assert_warns(result: Result<Outcome, Error>, part: &str) {
    let warnings = warnings(&result.unwrap());
    assert!(
        warnings.iter().any(|warning| warning.contains(part)),
        "{part:?} is not in {warnings:#?}"
    );
}

#[track_caller]
fn assert_has(object: &Value, fields: Value) {
    for (key, expected) in fields.as_object().unwrap() {
        assert_eq!(&object[key], expected, "{key} of {object}");
    }
}

fn warnings(outcome: &Outcome) -> Vec<String> {
    outcome.warnings.iter().map(ToString::to_string).collect()
}
