//! The rules of the declared state, through the JSON and YAML that users send.

#![cfg(test)]

mod agents;
mod documents;
mod kubernetes;
mod limits;
mod manual;
mod owners;
mod services;
mod stored;
mod templates;
mod tenants;
mod workloads;

use selvedge_model::api::ObjectChange;
use selvedge_model::documents::{Documents, Reading};
use selvedge_model::error::{Error, ErrorKind, Warning};
use selvedge_model::fleet::{Context, Draft, Environment, Fleet};
use selvedge_model::ids::NodeId;
use selvedge_model::kind::{Object, from_json};
use selvedge_model::kinds::{Agent, Kind, Service};
use serde_json::{Value, json};

/// A fleet, and the uuids and clock that a controller would supply.
#[derive(Default)]
struct Controller {
    fleet: Fleet,
    ids: u32,
    seconds: i64,
    cascade: bool,
    reading: Reading,
}

#[derive(Debug)]
struct Outcome {
    changes: Vec<ObjectChange>,
    warnings: Vec<Warning>,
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

    fn change<T>(
        &mut self,
        edit: impl FnOnce(&mut Draft<'_>) -> Result<T, Error>,
    ) -> Result<Outcome, Error> {
        self.seconds += 1;
        let now = jiff::Timestamp::from_second(self.seconds).unwrap();
        let mut new_id = || {
            self.ids += 1;
            NodeId::from(format!("uuid-{}", self.ids))
        };
        let context = Context { now, new_id: &mut new_id, cascade: self.cascade };
        let outcome = self.fleet.change(context, |draft| edit(draft).map(drop))?;
        assert_eq!(rows(&replayed(&self.fleet, &outcome.fleet)), rows(&outcome.fleet));
        self.fleet = outcome.fleet;
        Ok(Outcome { changes: outcome.changes, warnings: outcome.warnings })
    }

    fn with_file(
        &mut self,
        yaml: &str,
        edit: fn(&Documents, &mut Draft<'_>) -> Result<(), Error>,
    ) -> Result<Outcome, Error> {
        let documents = Documents::parse([("f.yaml", yaml)], self.reading.clone())?;
        let outcome = self.change(|draft| edit(&documents, draft));
        let outcome = outcome.map_err(|error| documents.locate(error))?;
        let warnings = [documents.notes(), documents.locate_warnings(outcome.warnings)].concat();
        Ok(Outcome { warnings, ..outcome })
    }

    fn apply(&mut self, yaml: &str) -> Result<Outcome, Error> {
        self.with_file(yaml, Documents::apply)
    }

    fn put<K: Object>(&mut self, spec: Value) -> Result<Outcome, Error> {
        self.change(|draft| draft.put::<K>(from_json(spec)?))
    }

    fn remove(&mut self, kind: Kind, name: &str) -> Result<Outcome, Error> {
        self.change(|draft| draft.delete(&kind.named(name)))
    }

    fn create(&mut self, name: &str, fields: Value) -> Result<Outcome, Error> {
        let base = json!({"name": name, "archId": 1, "host": format!("{name}.example")});
        self.change(|draft| draft.create::<Agent>(merged(base, fields)))
    }

    fn create_interior(&mut self, name: &str, fields: Value) -> Result<Outcome, Error> {
        self.create(name, merged(interior(name), fields))
    }

    fn patch(&mut self, name: &str, fields: Value) -> Result<Outcome, Error> {
        self.change(|draft| draft.patch::<Agent>(name, fields))
    }

    fn promote(&mut self, name: &str) -> Result<Outcome, Error> {
        self.change(|draft| draft.promote(name))
    }

    fn delete(&mut self, name: &str) -> Result<Outcome, Error> {
        self.remove(Kind::Agent, name)
    }

    /// A Service on `a`, unless `fields` say otherwise.
    fn publish(&mut self, name: &str, fields: Value) -> Result<Outcome, Error> {
        let base = json!({"name": name, "type": "agent", "resource": "a", "targetPort": 8080});
        self.change(|draft| draft.create::<Service>(merged(base, fields)))
    }

    fn patch_service(&mut self, address: &str, fields: Value) -> Result<Outcome, Error> {
        let patch = merged(json!({"name": address}), fields);
        self.change(|draft| draft.patch::<Service>(address, patch))
    }

    fn uuid(&self, name: &str) -> String {
        self.fleet.agents.find(name).unwrap().uuid.to_string()
    }

    fn agent(&self, name: &str) -> Value {
        let agent = self.fleet.agents.find(name).unwrap();
        let status = json!({"isDefault": self.fleet.is_default_router(&agent.uuid)});
        merged(json!(agent.view(&self.fleet)), status)
    }

    fn service(&self, address: &str) -> Value {
        let service = self.fleet.services.get(address).unwrap();
        merged(json!(service.view(&self.fleet)), json!({"bridgePort": service.bridge_port}))
    }
}

/// All that is stored, one row a line.
fn rows(fleet: &Fleet) -> Vec<String> {
    let writes = fleet.writes_since(&Fleet::default()).unwrap().into_iter();
    writes.map(|row| format!("{} {} {}", row.table, row.key, row.json.unwrap())).collect()
}

/// What a replica that held `before` makes of the rows that lead to `after`.
fn replayed(before: &Fleet, after: &Fleet) -> Fleet {
    let mut replica = before.clone();
    for row in after.writes_since(before).unwrap() {
        replica.load(row.table, &row.key, row.json.as_deref()).unwrap().unwrap();
    }
    replica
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
