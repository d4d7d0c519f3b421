//! Keeps in touch with the engine, and reconciles whenever the plan or a container changes.

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use selvedge_model::ids::NodeId;
use selvedge_model::workload::{
    EngineKind, EngineStatus, ReleaseState, WorkloadState, WorkloadStatus,
};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, sleep_until};

use super::disk::{Disk, Site};
use super::engine::{Engine, url_from_environment, usual_url};
use super::handle::Restart;
use super::reconciler::Reconciler;
use super::{Desired, View, firewall, names, router_container, storage};

const RECONNECT: Duration = Duration::from_secs(2);
/// Events that follow each other this closely lead to one look at the engine.
const COALESCE: Duration = Duration::from_millis(50);

pub async fn run(
    node: NodeId,
    disk: Disk,
    desired: watch::Receiver<Arc<Desired>>,
    view: watch::Sender<View>,
    restarts: mpsc::Receiver<Restart>,
) {
    let status = router_container::follow_status(&disk, desired.clone(), &view);
    let supervisor =
        Supervisor { node, disk: disk.clone(), view: view.clone(), session: None, url: "".into() };
    tokio::join!(status, supervisor.run(desired, restarts));
}

struct Supervisor {
    node: NodeId,
    disk: Disk,
    view: watch::Sender<View>,
    url: String,
    session: Option<Session>,
}

struct Session {
    reconciler: Reconciler,
    /// Absent once it has ended, until the next look.
    changes: Option<BoxStream<'static, ()>>,
}

impl Supervisor {
    async fn run(
        mut self,
        mut plans: watch::Receiver<Arc<Desired>>,
        mut restarts: mpsc::Receiver<Restart>,
    ) {
        let mut restarting: Option<oneshot::Sender<()>> = None;
        loop {
            let desired = plans.borrow_and_update().clone();
            let outcome = match desired.plan.is_empty() {
                true => self.leave(&plans).await.map(|()| None),
                false => self.reconcile(&desired).await.map(Some),
            };
            let next_look = outcome.unwrap_or_else(|cause| {
                self.report_outage(&desired, &cause);
                Some(Instant::now() + RECONNECT)
            });
            if let Some(asker) = restarting.take().filter(|_| self.session.is_some()) {
                // The asker may have left.
                let _ = asker.send(());
            }
            tokio::select! {
                Some((id, asker)) = restarts.recv() => {
                    let has_begun = self.session.as_mut().is_some_and(|it| it.reconciler.restart(&id));
                    restarting = has_begun.then_some(asker);
                }
                open = plans.changed() => if open.is_err() { return },
                () = or_never(next_look.map(|at| sleep_until(at.into()))) => {}
                () = or_never(self.session.as_mut().map(Session::activity)) => {}
            }
        }
    }

    /// Returns when to look again, if nothing happens first.
    async fn reconcile(&mut self, desired: &Desired) -> Result<Instant, String> {
        let url =
            desired.plan.engine_url.clone().or_else(url_from_environment).unwrap_or_else(|| {
                // A node with both engines stays with the one that has its containers.
                let site = self.disk.site().filter(|_| desired.plan.engine == EngineKind::Any);
                site.map_or_else(|| usual_url(desired.plan.engine), |site| site.engine_url)
            });
        if self.url != url {
            (self.url, self.session) = (url, None);
        }
        let session = match &mut self.session {
            Some(session) => session,
            None => {
                let reconciler = self.connect().await?;
                self.session.insert(Session { reconciler, changes: None })
            }
        };
        session.changes.get_or_insert_with(|| session.reconciler.engine().changes());
        // A container that comes or goes during a look can make that one fail.
        let report = match session.reconciler.pass(desired).await {
            Ok(report) => report,
            Err(_) => {
                sleep(COALESCE * 4).await;
                session.reconciler.pass(desired).await?
            }
        };
        let version = Some(session.reconciler.engine().version.clone());
        let engine = Some(EngineStatus { url: self.url.clone(), version, error: report.problem });
        self.publish(|view| {
            (view.engine, view.statuses, view.network) = (engine, report.statuses, report.network);
            view.serial = desired.serial;
        });
        Ok(report.next_look)
    }

    async fn connect(&mut self) -> Result<Reconciler, String> {
        let engine = Engine::connect(&self.url, &self.node).await?;
        let site = match self.disk.site() {
            Some(site) if site.node == self.node && site.engine_url == self.url => site,
            earlier => {
                if let Some(earlier) = earlier
                    && let Err(cause) = clear(&earlier, &self.disk).await
                {
                    tracing::warn!("containers may be left at {}: {cause}", earlier.engine_url);
                }
                let id = uuid::Uuid::new_v4().to_string();
                let site = Site { id, node: self.node.clone(), engine_url: self.url.clone() };
                let failed = |error| format!("cannot write to the agent's directory: {error}");
                self.disk.keep_site(&site).map_err(failed)?;
                site
            }
        };
        tracing::info!(url = %self.url, version = %engine.version, "using the container engine");
        Ok(Reconciler::new(engine, self.disk.clone(), site))
    }

    /// Leaves nothing of this node in the engine or on disk, but for volumes that may be wanted again.
    async fn leave(&mut self, plans: &watch::Receiver<Arc<Desired>>) -> Result<(), String> {
        if let Some(session) = self.session.take() {
            session.reconciler.finish().await;
        }
        if let Some(site) = self.disk.site() {
            self.url.clone_from(&site.engine_url);
            self.publish(|view| {
                view.statuses.iter_mut().for_each(|status| status.state = WorkloadState::Deleting);
            });
            let (engine, desired) = (clear(&site, &self.disk).await?, plans.borrow().clone());
            let kept = desired.plan.moved.iter().cloned().collect();
            if desired.is_planned
                && desired.plan.is_empty()
                && site.node == self.node
                && let Err(cause) = storage::prune(&engine, &self.disk, &kept).await
            {
                tracing::warn!("cannot remove the volumes of a deleted workload: {cause}");
            }
        }
        // A newer plan may have put the router's files there already.
        if plans.borrow().plan.is_empty() {
            self.disk.remove().map_err(|error| format!("cannot remove its files: {error}"))?;
        }
        self.view.send_modify(|view| *view = View::default());
        Ok(())
    }

    /// Addresses stay as they were, since containers can outlive their engine.
    fn report_outage(&mut self, desired: &Desired, cause: &str) {
        self.session = None;
        let error = format!(
            "cannot use the container engine at {}: {cause}; start Docker or Podman, or set the \
             agent's containerEngineUrl",
            self.url
        );
        let engine = EngineStatus { url: self.url.clone(), version: None, error: Some(error) };
        self.publish(|view| {
            let wanted = desired.plan.router.iter().chain(&desired.plan.workloads);
            let statuses = wanted.map(|workload| {
                let last = view.statuses.iter().find(|status| status.id == workload.id);
                let last = last.cloned().unwrap_or_default();
                let state = match last.state {
                    WorkloadState::Stopped => WorkloadState::Stopped,
                    _ if last.container_id.is_some() => WorkloadState::Unknown,
                    _ => WorkloadState::Queued,
                };
                let (id, error) = (workload.id.clone(), engine.error.clone());
                let release = (!workload.stopped).then_some(ReleaseState::Pending);
                WorkloadStatus { id, state, error, release, percentage: None, health: None, ..last }
            });
            view.statuses = statuses.collect();
            (view.engine, view.serial) = (Some(engine), desired.serial);
        });
    }

    fn publish(&self, change: impl FnOnce(&mut View)) {
        let error = |view: &View| view.engine.as_ref().and_then(|engine| engine.error.clone());
        self.view.send_if_modified(|view| {
            let before = view.clone();
            change(view);
            if let Some(news) = error(view).filter(|now| Some(now) != error(&before).as_ref()) {
                tracing::warn!("{news}");
            }
            *view != before
        });
    }
}

impl Session {
    async fn activity(&mut self) {
        let changes = &mut self.changes;
        let event = async {
            let Some(stream) = changes else { return pending().await };
            if stream.next().await.is_none() {
                *changes = None;
                // An engine that keeps hanging up must not make this a busy loop.
                return sleep(RECONNECT).await;
            }
            sleep(COALESCE).await;
            while let Some(Some(())) = stream.next().now_or_never() {}
        };
        tokio::select! {
            () = event => {}
            () = self.reconciler.step_finished() => {}
        }
    }
}

async fn clear(site: &Site, disk: &Disk) -> Result<Engine, String> {
    let engine = Engine::connect(&site.engine_url, &site.node).await?;
    storage::clear(&engine, disk).await?;
    // Where nft cannot run, there is no table either.
    let _ = firewall::load(&names::no_rules(&site.node)).await;
    Ok(engine)
}

async fn or_never(event: Option<impl Future<Output = ()>>) {
    match event {
        Some(event) => event.await,
        None => pending().await,
    }
}
