//! What the routes of workloads share: reading their JSON, and making their changes.

use std::sync::Arc;

use selvedge_model::documents::Documents;
use selvedge_model::fleet::{Change, Kind, WorkloadChange};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::apply::{Report, parse};
use super::{Answer, Refusal, with_context};
use crate::app::App;
use crate::http::extract::Upload;
use crate::state::State;

/// A null counts as absent: Go clients send one for each empty list.
pub fn read<T: DeserializeOwned>(mut body: Value) -> Answer<T> {
    drop_nulls(&mut body);
    serde_path_to_error::deserialize(body)
        .map_err(|error| Refusal::invalid(format!("invalid JSON body: {error}")))
}

/// `current`, with each field that `patch` gives put in place of its own.
pub fn overlaid(current: impl Serialize, mut patch: Value) -> Answer<Value> {
    drop_nulls(&mut patch);
    match (serde_json::json!(current), patch) {
        (Value::Object(mut fields), Value::Object(given)) => {
            fields.extend(given);
            Ok(Value::Object(fields))
        }
        _ => Err(Refusal::invalid("invalid JSON body: expected an object")),
    }
}

/// The one document of an upload, and the file that a refusal will point into.
pub async fn uploaded(
    app: &Arc<App>,
    upload: Upload,
    field: &str,
    kind: Kind,
) -> Answer<(WorkloadChange, Documents)> {
    let documents = parse(app, vec![upload.file(field).await?]).await?;
    Ok((documents.only_workload(kind)?.clone(), documents))
}

/// Makes the change that `decide` picks from the latest state, and returns the state afterwards.
pub async fn write(
    app: &Arc<App>,
    documents: Documents,
    decide: impl FnOnce(&State) -> Answer<WorkloadChange> + Send + 'static,
) -> Answer<Arc<State>> {
    let written = app.write(move |state| {
        let changes = vec![Change::Workload(decide(state)?)];
        let outcome = with_context(|context| documents.change(&state.fleet, changes, context))?;
        let report = Report::adopt(state, outcome);
        state.check_secret_uses().map_err(|error| documents.locate(error))?;
        Ok(report)
    });
    let written = written.await?;
    written.value.log();
    Ok(written.after)
}

/// Passes on a `Put` only if its object is new.
pub fn creating(state: &State, change: WorkloadChange) -> Answer<WorkloadChange> {
    let object = change.object(&state.fleet);
    match WorkloadChange::deleting(&object, &state.fleet) {
        Some(_) => Err(Refusal::conflict(format!("{object} already exists"))),
        None => Ok(change),
    }
}

/// Passes on a `Put` only if it is about the object that the path names.
pub fn replacing(state: &State, name: &str, change: WorkloadChange) -> Answer<WorkloadChange> {
    super::check_same_name(name, Some(&change.object(&state.fleet).name)).map(|()| change)
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
