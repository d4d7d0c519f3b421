//! Writes the newest plan to disk on another thread, so that a slow disk delays nothing else.

use std::sync::Arc;

use selvedge_model::node_plan::NodePlan;
use tokio::sync::{Mutex, watch};

use crate::directory::Directory;

/// One write runs at a time, and a plan that is overtaken while it waits is never written.
pub struct PlanStore {
    directory: Directory,
    state: watch::Sender<State>,
    changes: Mutex<watch::Receiver<State>>,
}

#[derive(Default)]
struct State {
    unsaved: Option<Arc<NodePlan>>,
    is_writing: bool,
    /// Why the last write failed.
    error: Option<String>,
}

impl PlanStore {
    pub fn new(directory: Directory) -> Self {
        let (state, changes) = watch::channel(State::default());
        Self { directory, state, changes: changes.into() }
    }

    /// Marks `plan` as the one that belongs on disk. [`PlanStore::write`] sets about it.
    pub fn replace(&self, plan: Arc<NodePlan>) {
        self.state.send_modify(|state| state.unsaved = Some(plan));
    }

    pub fn write(&self) {
        let begins = self.state.send_if_modified(|state| {
            state.unsaved.is_some() && !std::mem::replace(&mut state.is_writing, true)
        });
        if begins {
            let (directory, state) = (self.directory.clone(), self.state.clone());
            tokio::task::spawn_blocking(move || while write_once(&directory, &state) {});
        }
    }

    pub fn is_unsaved(&self) -> bool {
        self.state.borrow().unsaved.is_some()
    }

    pub fn error(&self) -> Option<String> {
        self.state.borrow().error.clone()
    }

    /// Resolves when no write is going, whether or not the last one worked.
    pub async fn idle(&self) {
        let _ = self.state.subscribe().wait_for(|state| !state.is_writing).await;
    }

    /// For one waiter.
    pub async fn changed(&self) {
        let _ = self.changes.lock().await.changed().await;
    }
}

/// Returns whether a newer plan came meanwhile.
fn write_once(directory: &Directory, state: &watch::Sender<State>) -> bool {
    let Some(plan) = state.borrow().unsaved.clone() else { return false };
    let error = directory.keep_plan(&plan).err();
    let error = error.map(|error| format!("a restart would lose the plan: {error}"));
    match &error {
        None => tracing::info!(revision = plan.version.revision, "plan stored"),
        Some(text) if error != state.borrow().error => tracing::error!("{text}"),
        Some(_) => {}
    }
    let mut is_overtaken = false;
    state.send_modify(|state| {
        is_overtaken = state.unsaved.as_ref().is_some_and(|newest| !Arc::ptr_eq(newest, &plan));
        state.unsaved.take_if(|_| !is_overtaken && error.is_none());
        (state.is_writing, state.error) = (is_overtaken, error);
    });
    is_overtaken
}
