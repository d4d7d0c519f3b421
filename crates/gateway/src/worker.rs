//! The gateway's threads. Each runs a runtime of its own, and keeps a connection for life.

use std::io;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc as blocking};
use std::thread;

use tokio::runtime::{Builder, Handle, LocalOptions};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;

use crate::access::{Sessions, Watchlist};
use crate::gateway::Shared;
use crate::limits;
use crate::meters::Counts;
use crate::proxy::Pool;
use crate::server::{self, Accepted, Idle};

enum Job {
    Serve(Accepted),
    /// Answered with whether there was an idle client to close.
    Evict(oneshot::Sender<bool>),
}

pub struct Workers {
    threads: Vec<(Handle, mpsc::Sender<Job>)>,
    pub counts: Vec<Arc<Counts>>,
    turn: AtomicUsize,
}

/// What the connections of one thread share.
pub struct Worker {
    pub shared: Arc<Shared>,
    pub pool: Pool,
    pub idle: Rc<Idle>,
    pub sessions: Sessions,
    pub watchlist: Rc<Watchlist>,
    pub counts: Arc<Counts>,
    /// This thread's own token, since waiting on one takes its lock.
    pub draining: CancellationToken,
}

impl Workers {
    pub fn start(shared: &Arc<Shared>) -> io::Result<Self> {
        let count = shared.options.threads.or_else(|| thread::available_parallelism().ok());
        let counts = 0..count.map_or(1, NonZeroUsize::get);
        let counts: Vec<Arc<Counts>> = counts.map(|_| Arc::default()).collect();
        let threads = (counts.iter().enumerate())
            .map(|(index, own)| spawn(index, shared.clone(), own.clone(), counts.len()))
            .collect::<io::Result<_>>()?;
        Ok(Self { threads, counts, turn: AtomicUsize::new(0) })
    }

    /// Where listeners run.
    pub fn runtime(&self) -> &Handle {
        &self.threads[0].0
    }

    /// Workers take connections in turn, which spreads them more evenly than racing to accept.
    pub async fn assign(&self, connection: Accepted) {
        let turn = self.turn.fetch_add(1, Ordering::Relaxed) % self.threads.len();
        // A worker is gone only when the gateway has stopped.
        let _ = self.threads[turn].1.send(Job::Serve(connection)).await;
    }

    /// Closes one idle client, if there is any. The worker whose turn is next is asked first.
    pub async fn evict(&self) -> bool {
        let turn = self.turn.load(Ordering::Relaxed) % self.threads.len();
        for (_, worker) in self.threads[turn..].iter().chain(&self.threads[..turn]) {
            let (reply, evicted) = oneshot::channel();
            if worker.send(Job::Evict(reply)).await.is_ok() && evicted.await == Ok(true) {
                return true;
            }
        }
        false
    }
}

fn spawn(
    index: usize,
    shared: Arc<Shared>,
    counts: Arc<Counts>,
    threads: usize,
) -> io::Result<(Handle, mpsc::Sender<Job>)> {
    let (sender, inbox) = mpsc::channel(limits::WORKER_INBOX);
    let (report, started) = blocking::sync_channel(1);
    thread::Builder::new().name(format!("gateway-{index}")).spawn(move || {
        match Builder::new_current_thread().enable_all().build_local(LocalOptions::default()) {
            Ok(runtime) => {
                let _ = report.send(Ok(runtime.handle().clone()));
                runtime.block_on(run(shared, counts, threads, inbox));
            }
            Err(error) => drop(report.send(Err(error))),
        }
    })?;
    Ok((started.recv().map_err(io::Error::other)??, sender))
}

async fn run(
    shared: Arc<Shared>,
    counts: Arc<Counts>,
    threads: usize,
    mut inbox: mpsc::Receiver<Job>,
) {
    let draining = shared.draining.child_token();
    let pool = Pool::new(&shared, threads);
    let worker = Rc::new(Worker {
        shared,
        pool,
        idle: Rc::default(),
        sessions: Sessions::default(),
        watchlist: Rc::default(),
        counts,
        draining,
    });
    let serve = async {
        while let Some(job) = inbox.recv().await {
            match job {
                Job::Serve(client) => {
                    worker.pool.repay();
                    spawn_local(server::serve(worker.clone(), client));
                }
                Job::Evict(reply) => {
                    let _ = reply.send(worker.idle.evict_oldest());
                }
            }
        }
    };
    tokio::select! {
        () = serve => {}
        () = worker.pool.sweep() => {}
        () = worker.watchlist.enforce(&worker.shared) => {}
        () = worker.shared.stopped.cancelled() => {}
    }
}
