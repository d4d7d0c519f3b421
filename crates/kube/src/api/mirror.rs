//! A copy of some objects of one kind, which a watch keeps current.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use kube::Api;
use kube::api::DynamicObject;
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{Cluster, Failure, Kind, WATCH_SECONDS, meta};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
const LONGEST_LAG: Duration = Duration::from_secs(5);

/// By namespace and name.
type Objects = BTreeMap<(String, String), Arc<Value>>;

pub enum Selector<'a> {
    All,
    Name(&'a str),
}

pub struct Mirror {
    pub kind: &'static Kind,
    state: watch::Receiver<State>,
    /// The version of the last write that the watch should report.
    written: AtomicU64,
    _watch: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    /// Absent until the first list, and while the watch is broken.
    snapshot: Option<Snapshot>,
    version: u64,
}

#[derive(Clone)]
pub struct Snapshot {
    /// False if the API server has no such kind, as when its CRD is missing.
    pub is_served: bool,
    objects: Arc<Objects>,
}

impl Mirror {
    /// `wake` is notified of every change.
    pub fn start(
        cluster: &Cluster,
        kind: &'static Kind,
        namespace: &str,
        selector: Selector<'_>,
        wake: &Arc<Notify>,
    ) -> Self {
        let config = match selector {
            Selector::All => watcher::Config::default(),
            Selector::Name(name) => {
                watcher::Config::default().fields(&format!("metadata.name={name}"))
            }
        };
        let config = config.timeout(WATCH_SECONDS);
        let (sender, state) = watch::channel(State::default());
        let api = kind.api(cluster, namespace);
        let follower = Follower { kind, api, config, state: sender, wake: wake.clone() };
        let _watch = AbortOnDropHandle::new(tokio::spawn(follower.run()));
        Self { kind, state, written: AtomicU64::new(0), _watch }
    }

    /// Absent while nothing can be said of the objects.
    pub fn snapshot(&self) -> Option<Snapshot> {
        self.state.borrow().snapshot.clone()
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<Value>> {
        self.state.borrow().snapshot.as_ref()?.get(namespace, name).cloned()
    }

    pub(super) fn expect(&self, written: &Value) {
        self.written.fetch_max(version_of(written), Ordering::Relaxed);
    }

    /// Waits to see the last pass's writes, which the next would otherwise repeat.
    pub async fn catch_up(&self) {
        let (written, mut state) = (self.written.swap(0, Ordering::Relaxed), self.state.clone());
        let _ = timeout(LONGEST_LAG, state.wait_for(|state| state.version >= written)).await;
    }
}

impl Snapshot {
    pub fn get(&self, namespace: &str, name: &str) -> Option<&Arc<Value>> {
        self.objects.get(&(namespace.into(), name.into()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Value> {
        self.objects.values().map(Arc::as_ref)
    }
}

struct Follower {
    kind: &'static Kind,
    api: Api<DynamicObject>,
    config: watcher::Config,
    state: watch::Sender<State>,
    wake: Arc<Notify>,
}

impl Follower {
    /// Every fault leads to a fresh list, so nothing depends on what a watch can resume from.
    async fn run(self) {
        let (mut pause, mut last) = (FIRST_PAUSE, None);
        loop {
            let failure = self.follow().await;
            let missing = Snapshot { is_served: false, objects: Arc::default() };
            let is_missing = failure.code == Some(404);
            let old = self
                .state
                .send_replace(State { snapshot: is_missing.then_some(missing), version: 0 });
            if old.snapshot.is_some_and(|snapshot| snapshot.is_served) {
                (pause, last) = (FIRST_PAUSE, None);
            }
            if last.as_ref() != Some(&failure) {
                let kind = self.kind.name;
                match failure.code {
                    Some(404) => tracing::warn!(kind, "the cluster has no CRD for this kind"),
                    Some(410) => tracing::debug!(kind, "the watch has expired"),
                    _ => tracing::warn!(kind, error = %failure, "cannot watch; trying again"),
                }
                self.wake.notify_one();
            }
            last = Some(failure);
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn follow(&self) -> Failure {
        let mut events = pin!(watcher(self.api.clone(), self.config.clone()));
        let mut listed = Objects::new();
        loop {
            match events.next().await {
                Some(Ok(Event::Init)) => listed.clear(),
                Some(Ok(Event::InitApply(object))) => listed.extend([entry(object)]),
                Some(Ok(Event::InitDone)) => self.replace(std::mem::take(&mut listed)),
                Some(Ok(Event::Apply(object))) => self.change(object, true),
                Some(Ok(Event::Delete(object))) => self.change(object, false),
                Some(Err(error)) => return failure(error),
                None => return Failure { message: "the watch ended".into(), code: None },
            }
        }
    }

    fn replace(&self, objects: Objects) {
        let version = objects.values().map(|object| version_of(object)).max().unwrap_or(0);
        let snapshot = Some(Snapshot { is_served: true, objects: Arc::new(objects) });
        self.state.send_replace(State { snapshot, version });
        self.wake.notify_one();
    }

    fn change(&self, object: DynamicObject, exists: bool) {
        let (key, object) = entry(object);
        self.state.send_modify(|state| {
            state.version = state.version.max(version_of(&object));
            let Some(snapshot) = &mut state.snapshot else { return };
            let objects = Arc::make_mut(&mut snapshot.objects);
            if exists {
                objects.insert(key, object)
            } else {
                objects.remove(&key)
            };
        });
        self.wake.notify_one();
    }
}

fn entry(object: DynamicObject) -> ((String, String), Arc<Value>) {
    let object = as_json(object);
    ((meta(&object, "namespace").into(), meta(&object, "name").into()), Arc::new(object))
}

/// Without what nothing here reads, and without the type, which the items of a list may lack.
pub(super) fn as_json(mut object: DynamicObject) -> Value {
    (object.metadata.managed_fields, object.types) = (None, None);
    json!(object)
}

fn version_of(object: &Value) -> u64 {
    meta(object, "resourceVersion").parse().unwrap_or(0)
}

fn failure(error: watcher::Error) -> Failure {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => error.into(),
        watcher::Error::WatchError(status) => kube::Error::Api(status).into(),
        other => Failure { message: other.to_string(), code: None },
    }
}
