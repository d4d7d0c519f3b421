//! The two ways in which a controller's state changes: by its own write, or by another replica's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use selvedge_model::ids::NodeId;
use selvedge_store::{Changes, Extent, Store, Write, Writing, next_epoch};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::spawn_blocking;

use crate::audit;
use crate::http::refusal::Refusal;
use crate::presence::Presence;
use crate::reconcile::{self, Pass};
use crate::state::State;

const MAX_WAITING_WRITES: usize = 16_384;

/// Readers take the latest snapshot and never wait. Writers take turns.
pub struct Ledger {
    pub store: Store,
    pub certificate_lifetime: Duration,
    current: ArcSwap<State>,
    changed: watch::Sender<()>,
    presence: Arc<Presence>,
    queue: Arc<Semaphore>,
    turn: Mutex<()>,
    /// Held from reading or moving the database's position until `current` agrees with it.
    publishing: Mutex<()>,
    /// Nodes may hold plans that this state knows nothing of. The next write raises the epoch.
    needs_epoch: AtomicBool,
}

pub struct Written<T> {
    pub value: T,
    pub before: Arc<State>,
    pub after: Arc<State>,
    /// The nodes whose plan changed.
    pub replanned: Vec<NodeId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Commit,
    DryRun,
    /// Commits, and derives everything afresh even if nothing was edited.
    Refresh,
}

/// A change to a copy of the state. It runs off the async threads, and may take its time.
pub trait Edit<T>: FnOnce(&mut State) -> Result<T, Refusal> + Send + 'static {}
impl<T, F: FnOnce(&mut State) -> Result<T, Refusal> + Send + 'static> Edit<T> for F {}

/// The next state, and whom it concerns.
struct Step {
    after: State,
    replanned: Vec<NodeId>,
    /// The nodes whose API key was removed or replaced.
    rekeyed: Vec<NodeId>,
}

impl Ledger {
    pub fn new(
        store: Store,
        state: State,
        presence: Arc<Presence>,
        certificate_lifetime: Duration,
    ) -> Self {
        Self {
            store,
            certificate_lifetime,
            current: ArcSwap::from_pointee(state),
            changed: watch::Sender::new(()),
            presence,
            queue: Arc::new(Semaphore::new(MAX_WAITING_WRITES)),
            turn: Mutex::new(()),
            publishing: Mutex::new(()),
            needs_epoch: AtomicBool::new(false),
        }
    }

    pub fn state(&self) -> Arc<State> {
        self.current.load_full()
    }

    /// Fires after each new state, whichever replica wrote it.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn place_in_queue(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let place = self.queue.clone().try_acquire_owned();
        place.map_err(|_| Refusal::busy("too many changes are waiting; try again"))
    }

    /// The edit runs once, on the latest state of all replicas. It, the certificates that it calls
    /// for and the new plans are stored together or not at all, so nothing is left to fail in the
    /// background.
    pub async fn write<T: Send + 'static>(
        &self,
        mode: Mode,
        edit: impl Edit<T>,
    ) -> Result<Written<T>, Refusal> {
        let _turn = self.turn.lock().await;
        let mut writing = self.store.write().await.map_err(not_stored)?;
        let (before, (value, mut step, writes)) = match self.draft(&mut writing, mode, edit).await {
            Ok(drafted) => drafted,
            Err(refusal) => {
                writing.abandon().await;
                return Err(refusal);
            }
        };
        let replanned = step.replanned.clone();
        let epoch = step.after.version.epoch;
        let _publishing = self.publishing.lock().await;
        if mode == Mode::DryRun || (writes.is_empty() && epoch == before.version.epoch) {
            writing.abandon().await;
            step.after.version = before.version;
            // The state has moved on only if the lock was lost meanwhile.
            if mode == Mode::DryRun || !Arc::ptr_eq(&before, &self.state()) {
                return Ok(Written { value, before, after: Arc::new(step.after), replanned });
            }
        } else {
            let committed = writing.commit(before.position(), epoch, &writes).await;
            step.after.commit_id = committed.map_err(not_stored)?.commit_id;
            step.after.audit.log(step.after.version.revision);
            if epoch != before.version.epoch {
                self.needs_epoch.store(false, Ordering::SeqCst);
            }
        }
        Ok(Written { value, before, after: self.publish(step), replanned })
    }

    /// Takes in what other replicas have written.
    pub async fn follow(&self) -> Result<(), Refusal> {
        let publishing = self.publishing.lock().await;
        let changes = self.store.changes_since(self.state().position()).await;
        if let Some(changes) = changes.map_err(Refusal::busy)? {
            self.absorb(changes).await?;
        }
        drop(publishing);
        if self.needs_epoch.load(Ordering::SeqCst) {
            self.write(Mode::Refresh, |_| Ok(())).await?;
        }
        Ok(())
    }

    /// Makes every node fetch its plan again, and accept it, from the next write or `follow` on.
    pub fn ask_for_epoch(&self) {
        self.needs_epoch.store(true, Ordering::SeqCst);
    }

    async fn draft<T: Send + 'static>(
        &self,
        writing: &mut Writing<'_>,
        mode: Mode,
        edit: impl Edit<T>,
    ) -> Result<(Arc<State>, (T, Step, Vec<Write>)), Refusal> {
        let publishing = writing.during(self.publishing.lock()).await;
        let changes = writing.changes_since(self.state().position()).await;
        if let Some(changes) = changes.map_err(not_stored)? {
            writing.during(self.absorb(changes)).await?;
        }
        let before = self.state();
        drop(publishing);

        let needs_epoch = self.needs_epoch.load(Ordering::SeqCst);
        let pass = self.pass(mode == Mode::Refresh || needs_epoch);
        let author = audit::current();
        let drafted = spawn_blocking(move || {
            let mut after = State::clone(&before);
            after.version.revision += 1;
            if needs_epoch {
                after.version.epoch = next_epoch(before.version.epoch);
            }
            let value = edit(&mut after)?;
            let replanned = reconcile::run(&before, &mut after, pass)?;
            let rekeyed = rekeyed(&before, &after, after.enrolments.changed());
            let mut writes = after.take_writes(&before).map_err(Refusal::internal)?;
            audit::record(author, &before, &mut after, pass.now, &mut writes)?;
            Ok((before, (value, Step { after, replanned, rekeyed }, writes)))
        });
        writing.during(drafted).await.map_err(Refusal::internal)?
    }

    /// The caller holds `publishing`.
    async fn absorb(&self, changes: Changes) -> Result<(), Refusal> {
        let (before, extent) = (self.state(), changes.extent);
        let pass = Pass { following: true, ..self.pass(extent != Extent::Difference) };
        let step = spawn_blocking(move || followed(&before, changes, pass));
        let mut step = step.await.map_err(Refusal::internal)??;
        match extent {
            Extent::Difference => {}
            Extent::Whole => step.replanned = every_node(&step.after),
            Extent::Rewound => {
                tracing::error!(
                    held = self.state().version.revision,
                    found = step.after.version.revision,
                    "the database has lost revisions, as after a failover to a standby that \
                     lagged; repeat the latest changes and revocations"
                );
                // They would refuse these plans as too old, so they are woken by the new epoch.
                step.replanned.clear();
                self.ask_for_epoch();
            }
        }
        self.publish(step);
        Ok(())
    }

    fn pass(&self, refresh: bool) -> Pass {
        let certificate_lifetime = self.certificate_lifetime;
        Pass { now: Timestamp::now(), certificate_lifetime, refresh, following: false }
    }

    fn publish(&self, Step { after, mut replanned, rekeyed }: Step) -> Arc<State> {
        let after = Arc::new(after);
        let before = self.current.swap(after.clone());
        if after.version.epoch > before.version.epoch {
            replanned = every_node(&after);
        }
        rekeyed.iter().for_each(|id| self.presence.forget(id));
        replanned.iter().for_each(|id| self.presence.wake(id));
        if after.position() != before.position() {
            self.changed.send_replace(());
        }
        after
    }
}

/// Plans are derived just as the writer derived them. All else is as it was stored.
fn followed(before: &State, changes: Changes, pass: Pass) -> Result<Step, Refusal> {
    let (base, mut after, rekeyed) = if changes.extent == Extent::Difference {
        let mut after = before.clone();
        after.absorb(changes).map_err(Refusal::busy)?;
        let rekeyed = rekeyed(before, &after, after.enrolments.changed());
        (before.clone(), after, rekeyed)
    } else {
        let after = State::load(changes, before.fleet.environment().clone());
        let after = after.map_err(Refusal::busy)?;
        let rekeyed = rekeyed(before, &after, before.enrolments.iter().map(|(id, _)| id));
        (after.clone(), after, rekeyed)
    };
    let mut derived = after.clone();
    reconcile::run(&base, &mut derived, pass)?;
    after.plans = derived.plans;
    let replanned = after.stamps.changed().map(NodeId::from).collect();
    after.settle();
    Ok(Step { after, replanned, rekeyed })
}

fn not_stored(error: selvedge_store::Error) -> Refusal {
    tracing::error!(%error, "cannot store a change");
    match error {
        selvedge_store::Error::Uncertain(_) => Refusal::busy(error),
        error => Refusal::busy(format!("the change was not stored: {error}")),
    }
}

fn every_node(state: &State) -> Vec<NodeId> {
    state.fleet.agents().map(|agent| agent.uuid.clone()).collect()
}

fn rekeyed<'a>(before: &State, after: &State, among: impl Iterator<Item = &'a str>) -> Vec<NodeId> {
    let key = |state: &State, id| state.enrolments.get(id).and_then(|node| node.public_key.clone());
    among.filter(|id| key(before, id) != key(after, id)).map(NodeId::from).collect()
}
