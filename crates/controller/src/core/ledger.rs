//! The two ways in which a controller's state changes: by its own write, or by another replica's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use selvedge_model::ids::NodeId;
use selvedge_plan::Scope;
use selvedge_store::{Changes, Extent, Store, Write, Writing, next_epoch};
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::task::spawn_blocking;

use super::freshness::Freshness;
use super::history::History;
use super::reconcile::{self, Pass};
use super::state::State;
use super::{Error, audit};

const MAX_WAITING_WRITES: usize = 16_384;

/// Readers take the latest snapshot and never wait. Writers take turns.
pub struct Ledger {
    pub store: Store,
    pub certificate_lifetime: Duration,
    pub history: History,
    /// Absent with SQLite, which no other controller writes to.
    pub freshness: Option<Freshness>,
    current: ArcSwap<State>,
    changed: watch::Sender<()>,
    watcher: Arc<dyn Watcher>,
    queue: Arc<Semaphore>,
    turn: Mutex<()>,
    /// Held from reading or moving the database's position until `current` agrees with it.
    publishing: Mutex<()>,
    /// Nodes may hold plans that this state knows nothing of. The next write raises the epoch.
    needs_epoch: AtomicBool,
}

/// Whoever holds the nodes' polls.
pub trait Watcher: Send + Sync {
    /// The node's plan has changed.
    fn wake(&self, id: &NodeId);
    /// The node is gone, or its key is another.
    fn forget(&self, id: &NodeId);
    fn count_nodes(&self, count: usize);
}

pub struct Written<T> {
    pub value: T,
    pub before: Arc<State>,
    pub after: Arc<State>,
    pub scope: Arc<Scope>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Commit,
    DryRun,
    /// Commits, and checks every certificate even if nothing was edited.
    Refresh,
}

/// A change to a copy of the state. It runs off the async threads, and may take its time.
pub trait Edit<T, E>: FnOnce(&mut State) -> Result<T, E> + Send + 'static {}
impl<T, E, F: FnOnce(&mut State) -> Result<T, E> + Send + 'static> Edit<T, E> for F {}

pub trait Failure: From<Error> + Send + 'static {}
impl<E: From<Error> + Send + 'static> Failure for E {}

impl Ledger {
    pub fn new(
        store: Store,
        state: State,
        watcher: Arc<dyn Watcher>,
        certificate_lifetime: Duration,
    ) -> Self {
        watcher.count_nodes(state.fleet.agents.count());
        Self {
            history: History::default(),
            freshness: store.channel().map(|_| Freshness::default()),
            store,
            certificate_lifetime,
            current: ArcSwap::from_pointee(state),
            changed: watch::Sender::new(()),
            watcher,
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

    /// For a read whose cost grows with the fleet.
    pub async fn read<T: Send + 'static, E: Failure>(
        &self,
        read: impl FnOnce(&State) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        let state = self.state();
        spawn_blocking(move || read(&state)).await.map_err(Error::internal)?
    }

    pub async fn commit<T: Send + 'static>(
        self: &Arc<Self>,
        edit: impl Edit<T, Error>,
    ) -> Result<T, Error> {
        self.write(Mode::Commit, edit).await.map(|written| written.value)
    }

    /// Returns once the change is durable and the nodes that it concerns have been woken.
    pub async fn write<T: Send + 'static, E: Failure>(
        self: &Arc<Self>,
        mode: Mode,
        edit: impl Edit<T, E>,
    ) -> Result<Written<T>, E> {
        let place = self.queue.clone().try_acquire_owned();
        let place = place.map_err(|_| Error::busy("too many changes are waiting; try again"))?;
        let ledger = self.clone();
        // A task of its own, so that a client that hangs up cannot stop it between the commit
        // and the wake-up.
        let task = tokio::spawn(audit::current().behind(async move {
            let _place = place;
            ledger.write_in_turn(mode, edit).await
        }));
        task.await.map_err(Error::internal)?
    }

    /// The edit runs once, on the latest state of all replicas. It, the certificates that it calls
    /// for and the plans' new versions are stored together or not at all, so nothing is left to fail
    /// in the background.
    async fn write_in_turn<T: Send + 'static, E: Failure>(
        &self,
        mode: Mode,
        edit: impl Edit<T, E>,
    ) -> Result<Written<T>, E> {
        let _turn = self.turn.lock().await;
        let mut writing = self.store.write().await.map_err(not_stored)?;
        let (mut written, writes) = match self.draft(&mut writing, mode, edit).await {
            Ok(drafted) => drafted,
            Err(refusal) => {
                writing.abandon().await;
                return Err(refusal);
            }
        };
        let (before, after) = (&written.before, Arc::make_mut(&mut written.after));
        let is_new_epoch = after.version.epoch != before.version.epoch;
        let _publishing = self.publishing.lock().await;
        if mode == Mode::DryRun || (writes.is_empty() && !is_new_epoch) {
            writing.abandon().await;
            after.version = before.version;
            return Ok(written);
        }
        let committed = writing.commit(before.position(), after.version.epoch, &writes).await;
        after.commit_id = committed.map_err(not_stored)?.commit_id;
        audit::log(after);
        if is_new_epoch {
            self.needs_epoch.store(false, Ordering::SeqCst);
        }
        self.publish(written.after.clone(), Some(&written.scope));
        Ok(written)
    }

    /// Takes in what other replicas have written.
    pub async fn follow(&self) -> Result<(), Error> {
        let publishing = self.publishing.lock().await;
        let changes = self.store.changes_since(self.state().position()).await;
        if let Some(changes) = changes.map_err(Error::busy)? {
            self.absorb(changes).await?;
        }
        drop(publishing);
        if self.needs_epoch.load(Ordering::SeqCst) {
            self.write_in_turn(Mode::Refresh, |_| Ok::<_, Error>(())).await?;
        }
        Ok(())
    }

    /// Makes every node fetch its plan again, and accept it, from the next write or `follow` on.
    pub fn ask_for_epoch(&self) {
        self.needs_epoch.store(true, Ordering::SeqCst);
    }

    async fn draft<T: Send + 'static, E: Failure>(
        &self,
        writing: &mut Writing<'_>,
        mode: Mode,
        edit: impl Edit<T, E>,
    ) -> Result<(Written<T>, Vec<Write>), E> {
        let publishing = writing.during(self.publishing.lock()).await;
        let changes = writing.changes_since(self.state().position()).await;
        if let Some(changes) = changes.map_err(not_stored)? {
            writing.during(self.absorb(changes)).await?;
        }
        let before = self.state();
        drop(publishing);

        let needs_epoch = self.needs_epoch.load(Ordering::SeqCst);
        let (now, certificate_lifetime) = (Timestamp::now(), self.certificate_lifetime);
        let pass =
            Pass { now, certificate_lifetime, refresh: mode == Mode::Refresh || needs_epoch };
        let author = audit::current();
        let drafted = spawn_blocking(move || {
            let mut after = State::clone(&before);
            after.version.revision += 1;
            if needs_epoch {
                after.version.epoch = next_epoch(before.version.epoch);
            }
            let value = edit(&mut after)?;
            let scope = reconcile::run(&before, &mut after, pass)?.into();
            audit::record(author, &before, &mut after, Timestamp::now());
            let writes = after.writes_since(&before).map_err(Error::internal)?;
            Ok((Written { value, before, after: after.into(), scope }, writes))
        });
        writing.during(drafted).await.map_err(Error::internal)?
    }

    /// The caller holds `publishing`.
    async fn absorb(&self, changes: Changes) -> Result<(), Error> {
        let (before, extent) = (self.state(), changes.extent);
        let followed = spawn_blocking(move || match extent {
            Extent::Difference => {
                let mut after = State::clone(&before);
                after.absorb(changes)?;
                Ok((Some(reconcile::scope(&before, &after).into()), after))
            }
            _ => {
                State::load(changes, before.fleet.environment().clone()).map(|after| (None, after))
            }
        });
        let (scope, after) = followed.await.map_err(Error::internal)?.map_err(Error::busy)?;
        if extent == Extent::Rewound {
            tracing::error!(
                held = self.state().version.revision,
                found = after.version.revision,
                "the database has lost revisions, as after a failover to a standby that lagged; \
                 repeat the latest changes and revocations"
            );
            self.ask_for_epoch();
        }
        self.publish(after.into(), scope.as_ref());
        Ok(())
    }

    fn publish(&self, after: Arc<State>, scope: Option<&Arc<Scope>>) {
        let before = self.state();
        self.history.record(&before, scope);
        self.current.store(after.clone());
        for change in after.enrolments.changes_since(&before.enrolments) {
            let [old, new] =
                [change.old, change.new].map(|it| it.and_then(|it| it.public_key.as_ref()));
            if old != new {
                self.watcher.forget(&change.key.into());
            }
        }
        if after.version.epoch > before.version.epoch {
            after.fleet.agents.values().for_each(|agent| self.watcher.wake(&agent.uuid));
        // Nodes would refuse the plans of a database that has gone back, until the epoch is raised.
        } else if !self.needs_epoch.load(Ordering::SeqCst) {
            reconcile::replanned(&before, &after).iter().for_each(|id| self.watcher.wake(id));
        }
        self.watcher.count_nodes(after.fleet.agents.count());
        self.changed.send_replace(());
    }
}

fn not_stored(error: selvedge_store::Error) -> Error {
    tracing::error!(%error, "cannot store a change");
    match error {
        selvedge_store::Error::Uncertain(_) => Error::busy(error),
        error => Error::busy(format!("the change was not stored: {error}")),
    }
}
