//! The running controller's shared parts, and the one path by which its state changes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use selvedge_model::ids::NodeId;
use selvedge_store::Store;
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::auth::users::Sessions;
use crate::http::refusal::Refusal;
use crate::http::tls::Root;
use crate::presence::Presence;
use crate::reconcile::{self, Pass};
use crate::state::State;

const MAX_WAITING_WRITES: usize = 16_384;
/// The longest time between looks at whether a certificate is due.
const RENEWAL_CHECK: Duration = Duration::from_secs(60);

pub type Shared = axum::extract::State<Arc<App>>;

pub struct App {
    pub ledger: Ledger,
    pub presence: Presence,
    pub sessions: Sessions,
    pub public_url: String,
    pub root: Option<Root>,
    pub started: Instant,
    /// Ends the long polls.
    pub stopping: CancellationToken,
}

/// Readers take the latest snapshot and never wait. Writers take turns.
pub struct Ledger {
    pub store: Store,
    current: ArcSwap<State>,
    turn: Mutex<()>,
    queue: Arc<Semaphore>,
    certificate_lifetime: Duration,
}

pub struct Written<T> {
    pub value: T,
    pub before: Arc<State>,
    pub after: Arc<State>,
    /// The nodes whose plan changed.
    pub replanned: Vec<NodeId>,
    /// The nodes whose API key was removed or replaced.
    rekeyed: Vec<NodeId>,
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

impl App {
    pub fn state(&self) -> Arc<State> {
        self.ledger.state()
    }

    /// For a read whose cost grows with the fleet.
    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&App, &State) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let app = self.clone();
        tokio::task::spawn_blocking(move || read(&app, &app.state()))
            .await
            .map_err(Refusal::internal)?
    }

    pub async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        edit: impl Edit<T>,
    ) -> Result<Written<T>, Refusal> {
        self.write_as(Mode::Commit, edit).await
    }

    /// Returns once the change is durable and the nodes that it concerns have been woken.
    pub async fn write_as<T: Send + 'static>(
        self: &Arc<Self>,
        mode: Mode,
        edit: impl Edit<T>,
    ) -> Result<Written<T>, Refusal> {
        let place = self.ledger.queue.clone().try_acquire_owned();
        let place = place.map_err(|_| Refusal::busy("too many changes are waiting; try again"))?;
        let app = self.clone();
        // A task of its own, so that a client that hangs up cannot stop it between the commit
        // and the wake-up.
        let task = tokio::spawn(async move {
            let _place = place;
            let written = app.ledger.write(mode, edit).await?;
            if mode != Mode::DryRun {
                written.rekeyed.iter().for_each(|id| app.presence.forget(id));
                written.replanned.iter().for_each(|id| app.presence.wake(id));
            }
            Ok(written)
        });
        task.await.map_err(Refusal::internal)?
    }

    /// Renews certificates as they reach half life. Never returns.
    pub async fn keep_renewing(self: &Arc<Self>) {
        let lifetime = self.ledger.certificate_lifetime;
        let pause = (lifetime / 16).clamp(Duration::from_millis(100), RENEWAL_CHECK);
        loop {
            tokio::time::sleep(pause).await;
            let is_due = self.state().leaves.iter().any(|(_, leaf)| leaf.is_due(Timestamp::now()));
            if is_due && let Err(error) = self.write_as(Mode::Refresh, |_| Ok(())).await {
                tracing::error!(%error, "cannot renew certificates");
            }
        }
    }
}

impl Ledger {
    pub fn new(store: Store, state: State, certificate_lifetime: Duration) -> Self {
        Self {
            store,
            current: ArcSwap::from_pointee(state),
            turn: Mutex::new(()),
            queue: Arc::new(Semaphore::new(MAX_WAITING_WRITES)),
            certificate_lifetime,
        }
    }

    pub fn state(&self) -> Arc<State> {
        self.current.load_full()
    }

    /// The edit, the certificates that it calls for and the new plans are stored together or not
    /// at all, so nothing is left to fail in the background.
    pub async fn write<T: Send + 'static>(
        &self,
        mode: Mode,
        edit: impl Edit<T>,
    ) -> Result<Written<T>, Refusal> {
        let _turn = self.turn.lock().await;
        let before = self.state();
        let pass = Pass {
            now: Timestamp::now(),
            certificate_lifetime: self.certificate_lifetime,
            refresh: mode == Mode::Refresh,
            following: false,
        };
        let drafted = tokio::task::spawn_blocking(move || {
            let mut after = State::clone(&before);
            after.version.revision += 1;
            let value = edit(&mut after)?;
            let replanned = reconcile::run(&before, &mut after, pass)?;
            let rekeyed = rekeyed(&before, &after);
            let writes = after.take_writes(&before).map_err(Refusal::internal)?;
            if writes.is_empty() || mode == Mode::DryRun {
                after.version = before.version;
            }
            Ok::<_, Refusal>((
                Written { value, before, after: Arc::new(after), replanned, rekeyed },
                writes,
            ))
        });
        let (written, writes) = drafted.await.map_err(Refusal::internal)??;
        if mode == Mode::DryRun {
            return Ok(written);
        }
        if !writes.is_empty() {
            self.store.commit(written.before.version, &writes).await.map_err(|error| {
                tracing::error!(%error, "cannot store a change");
                match error {
                    selvedge_store::Error::Stale => Refusal::busy(
                        "something else has changed the database; restart the controller",
                    ),
                    error => Refusal::busy(format!("the change was not stored: {error}")),
                }
            })?;
        }
        self.current.store(written.after.clone());
        Ok(written)
    }
}

fn rekeyed(before: &State, after: &State) -> Vec<NodeId> {
    let key = |state: &State, id| state.enrolments.get(id).and_then(|node| node.public_key.clone());
    after
        .enrolments
        .changed()
        .filter(|id| key(before, id) != key(after, id))
        .map(NodeId::from)
        .collect()
}
