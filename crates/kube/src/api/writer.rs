//! Writing an object only if the cluster's copy differs.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, Preconditions};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::mirror::as_json;
use super::{Cluster, Failure, Kind, Mirror, Outcome, in_time, meta};

/// Changes with what is wanted, so that a field which is no longer wanted counts as a difference.
const FINGERPRINT: &str = "selvedge.dev/fingerprint";
/// No object has this version, so an apply that names it can create one and change none.
const NO_VERSION: &str = "1";
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Lets a burst of changes share a pass.
const GATHER: Duration = Duration::from_millis(100);

pub struct Writer {
    cluster: Cluster,
    manager: &'static str,
    attempts: Mutex<HashMap<Request, Attempt>>,
}

/// What is asked of which object.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Request {
    verb: &'static str,
    kind: &'static str,
    namespace: String,
    name: String,
    fingerprint: u64,
}

/// Kept for as long as each pass asks for the same.
struct Attempt {
    /// The object's version afterwards.
    outcome: Outcome<String>,
    pause: Duration,
    at: Instant,
    is_wanted: bool,
}

impl Writer {
    pub fn new(cluster: &Cluster, manager: &'static str) -> Self {
        Self { cluster: cluster.clone(), manager, attempts: Mutex::default() }
    }

    /// Makes the object what `wanted` says, by server-side apply.
    pub async fn apply(&self, mirror: &Mirror, wanted: Value) -> Outcome {
        let live = mirror.get(meta(&wanted, "namespace"), meta(&wanted, "name"));
        self.apply_over(mirror, wanted, live).await
    }

    /// The same, for a caller that has judged `live`. It fails if another object has come in its
    /// place, or in that of none.
    pub async fn apply_over(
        &self,
        mirror: &Mirror,
        mut wanted: Value,
        live: Option<Arc<Value>>,
    ) -> Outcome {
        let request = Request::new("apply", mirror.kind, &wanted, &wanted);
        wanted["metadata"]["annotations"][FINGERPRINT] =
            format!("{:016x}", request.fingerprint).into();
        if live.as_ref().is_some_and(|live| agrees(mirror.kind, &wanted, live)) {
            return Ok(());
        }
        let write = self.take_over(mirror.kind, &wanted, live.as_deref());
        self.attempt(request, mirror, live.as_deref(), write).await
    }

    /// Returns whether it had to write.
    pub async fn set_status(&self, mirror: &Mirror, live: &Value, status: Value) -> Outcome<bool> {
        if live["status"] == status {
            return Ok(false);
        }
        let request = Request::new("write the status of", mirror.kind, live, &Value::Null);
        let patch = json_patch(json!([
            {"op": "test", "path": "/metadata/uid", "value": meta(live, "uid")},
            {"op": "add", "path": "/status", "value": status},
        ]))?;
        let (api, params) = (mirror.kind.api(&self.cluster, &request.namespace), self.params());
        let write = in_time(api.patch_status(meta(live, "name"), &params, &patch));
        self.attempt(request, mirror, None, async { write.await.map(as_json) }).await?;
        Ok(true)
    }

    /// Spares a new object of the same name.
    pub async fn delete(&self, mirror: &Mirror, live: &Value) -> Outcome {
        let request = Request::new("delete", mirror.kind, live, &live["metadata"]["uid"]);
        let uid = Preconditions { uid: Some(meta(live, "uid").into()), resource_version: None };
        let params = DeleteParams::default().preconditions(uid);
        let api = mirror.kind.api(&self.cluster, &request.namespace);
        let write = async {
            match in_time(api.delete(meta(live, "name"), &params)).await {
                Err(failure) if failure.code != Some(404) => Err(failure),
                _ => Ok(live.clone()),
            }
        };
        self.attempt(request, mirror, Some(live), write).await
    }

    /// Ends a pass, and waits for a reason to make the next: `wake`, a failed write that is due
    /// again, or `limit`.
    pub async fn rest(&self, wake: &Notify, limit: Duration) {
        let mut limit = limit;
        self.attempts().retain(|_, attempt| {
            if attempt.is_wanted && attempt.outcome.is_err() {
                limit = limit.min(attempt.pause.saturating_sub(attempt.at.elapsed()));
            }
            std::mem::take(&mut attempt.is_wanted)
        });
        let _ = timeout(limit, wake.notified()).await;
        sleep(GATHER).await;
    }

    /// A failed write is repeated after a growing pause. One that left the object as it is now, as
    /// a mutating webhook may, is not repeated.
    async fn attempt(
        &self,
        request: Request,
        mirror: &Mirror,
        live: Option<&Value>,
        write: impl Future<Output = Outcome<Value>>,
    ) -> Outcome {
        let (mut pause, mut known) = (FIRST_PAUSE, None);
        if let Some(last) = self.attempts().get_mut(&request) {
            last.is_wanted = true;
            match &last.outcome {
                Ok(version) if live.is_some_and(|l| meta(l, "resourceVersion") == version) => {
                    return Ok(());
                }
                Ok(_) => {}
                Err(failure) if last.at.elapsed() < last.pause => return Err(failure.clone()),
                Err(failure) => {
                    (pause, known) = ((last.pause * 2).min(LONGEST_PAUSE), Some(failure.clone()));
                }
            }
        }
        let Request { verb, kind, namespace, name, .. } = &request;
        let outcome = match write.await {
            Ok(written) => {
                tracing::debug!(verb, kind, namespace, name, "written");
                mirror.expect(&written);
                Ok(meta(&written, "resourceVersion").to_owned())
            }
            Err(Failure { message, code }) => {
                let message = format!("cannot {verb} {kind} {name}: {message}");
                let failure = Failure { message, code };
                if known.as_ref() != Some(&failure) {
                    tracing::warn!(namespace, error = %failure, "a write failed; trying again");
                }
                Err(failure)
            }
        };
        let attempt =
            Attempt { outcome: outcome.clone(), pause, at: Instant::now(), is_wanted: true };
        self.attempts().insert(request, attempt);
        outcome.map(drop)
    }

    /// Applies, and replaces the exclusive parts if another's additions survive or stand in the way.
    async fn take_over(&self, kind: &Kind, wanted: &Value, live: Option<&Value>) -> Outcome<Value> {
        let (api, name) =
            (kind.api(&self.cluster, meta(wanted, "namespace")), meta(wanted, "name"));
        let mut guarded = wanted.clone();
        match live {
            Some(live) => guarded["metadata"]["uid"] = meta(live, "uid").into(),
            None => guarded["metadata"]["resourceVersion"] = NO_VERSION.into(),
        }
        let (forced, whole) = (self.params().force(), Patch::Apply(&guarded));
        let apply = || in_time(api.patch(name, &forced, &whole));
        let applied = apply().await.map(as_json);
        let is_obstructed = match &applied {
            Ok(applied) => !agrees(kind, wanted, applied),
            // A node port that the merge repeats is answered with 500.
            Err(failure) => live.is_some() && matches!(failure.code, Some(422 | 500)),
        };
        if !is_obstructed || kind.exclusive.is_empty() {
            return applied;
        }
        let replace =
            |path: &&str| json!({"op": "add", "path": path, "value": wanted.pointer(path)});
        let uid = applied.as_ref().ok().or(live).map(|object| meta(object, "uid"));
        let same = json!({"op": "test", "path": "/metadata/uid", "value": uid});
        let patch =
            json_patch([same].into_iter().chain(kind.exclusive.iter().map(replace)).collect())?;
        let replaced: Outcome<DynamicObject> =
            in_time(api.patch(name, &self.params(), &patch)).await;
        match (applied, replaced) {
            (Ok(_), replaced) => replaced.map(as_json),
            (Err(_), Ok(_)) => apply().await.map(as_json),
            (Err(failure), Err(_)) => Err(failure),
        }
    }

    fn params(&self) -> PatchParams {
        PatchParams::apply(self.manager)
    }

    fn attempts(&self) -> MutexGuard<'_, HashMap<Request, Attempt>> {
        self.attempts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Request {
    fn new(verb: &'static str, kind: &Kind, object: &Value, content: &Value) -> Self {
        let mut hasher = DefaultHasher::new();
        content.hash(&mut hasher);
        Self {
            verb,
            kind: kind.name,
            namespace: meta(object, "namespace").into(),
            name: meta(object, "name").into(),
            fingerprint: hasher.finish(),
        }
    }
}

fn json_patch<'a>(operations: Value) -> Outcome<Patch<&'a Value>> {
    let patch = serde_json::from_value(operations).map_err(kube::Error::SerdeError)?;
    Ok(Patch::Json(patch))
}

fn agrees(kind: &Kind, wanted: &Value, live: &Value) -> bool {
    let mut fields = wanted.as_object().into_iter().flatten();
    let is_type = |field: &str| field == "apiVersion" || field == "kind";
    let is_untouched = |path: &&str| {
        // The API server fills in defaults, such as a node port, in the entries of a list.
        wanted.pointer(path).is_some_and(Value::is_array)
            || wanted.pointer(path) == live.pointer(path)
    };
    fields.all(|(field, value)| is_type(field) || covers(&live[field], value))
        && kind.exclusive.iter().all(is_untouched)
}

/// Whether `live` has all that `wanted` has, and no further entry in any list.
fn covers(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Object(fields)) => fields.iter().all(|(key, value)| covers(&live[key], value)),
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(l, w)| covers(l, w))
        }
        _ => live == wanted,
    }
}
