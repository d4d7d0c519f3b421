//! What runs on this node, brought into line with the newest plan.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use selvedge_gateway::Gateway;
use selvedge_handover::{Failure, Predecessor, Successor};
use selvedge_model::ids::NodeId;
use selvedge_model::node_plan::{NodePlan, PlanVersion};
use selvedge_model::status::{Feature, HeldCertificate, NodeStatus};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::Options;
use crate::client::Client;
use crate::data_path::DataPath;
use crate::directory::Directory;
use crate::follow::Received;
use crate::operations::Operations;
use crate::placement::{Placement, place};
use crate::plan_store::PlanStore;
use crate::transport::Http;
use crate::vitals::{self, Running, Vitals};
use crate::workloads::{Influence, View, Workloads, attach};

/// How long a dismissed node tries to remove its containers.
const REMOVAL_LIMIT: Duration = Duration::from_secs(60);
/// A write that ends this soon is in the same report as its plan, which saves a second report.
const BRIEF_WRITE: Duration = Duration::from_millis(100);
/// How long a handover or a stop waits for a write of the plan to end.
const WRITE_LIMIT: Duration = Duration::from_secs(20);

pub struct Node<'a> {
    options: &'a Options,
    directory: &'a Directory,
    vitals: &'a Vitals,
    id: NodeId,
    http: Http,
    data_path: DataPath,
    workloads: Workloads,
    /// On a node with containers, the plan is applied again whenever their influence changes.
    with_containers: Option<(Arc<NodePlan>, Influence)>,
    /// Where the agent takes operations' streams, and what the router was last told of that.
    port: watch::Sender<Option<SocketAddr>>,
    served_port: Option<SocketAddr>,
    store: PlanStore,
    newest: Option<Arc<NodePlan>>,
    /// The newest plan has yet to be put in force.
    is_pending: bool,
    applied: Option<PlanVersion>,
    certificates: Vec<HeldCertificate>,
    /// Why the last plan to arrive was turned away.
    refusal: Option<String>,
    /// Why the newest plan is not in force.
    failure: Option<String>,
    handover_error: Option<String>,
}

/// What a successor is told before the pause. A later release reads this: add only fields that
/// have a default, or raise the handover's format.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    plan: Option<Arc<NodePlan>>,
    is_unsaved: bool,
    has_router: bool,
    /// Without it, the router would drop its containers' connections until the engine had answered.
    view: View,
}

impl<'a> Node<'a> {
    pub fn new(
        options: &'a Options,
        directory: &'a Directory,
        vitals: &'a Vitals,
        id: NodeId,
        client: &Client,
    ) -> Self {
        Self {
            options,
            directory,
            vitals,
            workloads: Workloads::new(id.clone(), directory, options),
            with_containers: None,
            port: watch::Sender::default(),
            served_port: None,
            id,
            http: client.http().clone(),
            data_path: DataPath::new(client.passage()),
            store: PlanStore::new(directory.clone()),
            newest: None,
            is_pending: false,
            applied: None,
            certificates: Vec::new(),
            refusal: None,
            failure: None,
            handover_error: None,
        }
    }

    pub fn record(&self) -> selvedge_router::Record {
        self.data_path.record.clone()
    }

    pub fn operations<'b>(&self, client: &'b Client) -> Operations<'b>
    where
        'a: 'b,
    {
        Operations::new(self.options, client, self.workloads.containers(), self.port.clone())
    }

    /// Runs the plan on disk, if there is a sound one.
    pub async fn resume(&mut self) {
        match self.directory.plan() {
            Ok(Some(plan)) => self.accept(plan.into(), false).await,
            Ok(None) => tracing::info!("waiting for the first plan"),
            Err(error) => self.refuse(error.to_string()),
        }
    }

    /// Carries on from `predecessor`, which after an error goes on serving.
    pub async fn take_over(
        &mut self,
        offer: Offer,
        predecessor: Predecessor,
    ) -> Result<(), String> {
        let Offer { plan, is_unsaved, has_router, view } = offer;
        let inside = plan.as_deref().and_then(|plan| {
            Some((plan, place(plan, &view, self.options.bind, has_router).inside?))
        });
        self.data_path.take_over(self.options, inside, predecessor).await?;
        self.workloads.inherit(view);
        if let Some(plan) = plan {
            self.accept(plan, is_unsaved).await;
        }
        Ok(())
    }

    /// Returns whether `successor` has taken over. If so, only [`Node::retire`] may follow.
    pub async fn hand_over(&mut self, successor: Result<Successor, Failure>) -> bool {
        let outcome = async { self.data_path.hand_over(self.offer(successor?).await?).await };
        let Err(failure) = outcome.await else { return true };
        tracing::error!("{failure}");
        self.handover_error = Some(failure.to_string());
        // The handover may have cut in while a plan was being applied.
        self.catch_up().await;
        false
    }

    /// What is left to do for a node that has handed over. Containers run on.
    pub fn retire(self) -> DataPath {
        self.data_path
    }

    pub async fn receive(&mut self, plan: Received) {
        match plan {
            Ok(plan) => self.accept(plan, true).await,
            Err(reason) => self.refuse(reason),
        }
    }

    /// Applies the newest plan, and then starts to store it. Neither needs the other to succeed:
    /// a full disk must not keep access open that has been withdrawn.
    pub async fn catch_up(&mut self) {
        if let Some(plan) = self.newest.clone().filter(|_| self.is_pending) {
            let failure = self.apply(&plan).await.err();
            match &failure {
                None => {
                    (self.applied, self.is_pending) = (Some(plan.version), false);
                    self.certificates = vitals::certificates(&plan);
                    let revision = plan.version.revision;
                    tracing::info!(agent = %plan.name, revision, "plan applied");
                }
                Some(text) if failure != self.failure => tracing::error!("{text}"),
                Some(_) => {}
            }
            self.failure = failure;
        }
        self.store.write();
    }

    /// Brings the router into line with containers that have started, moved or stopped, and with the
    /// port for operations.
    pub async fn follow_workloads(&mut self) {
        let is_outdated = self.with_containers.as_ref().is_some_and(|(plan, influence)| {
            *influence != self.workloads.view().influence(&plan.workloads)
        });
        let port = *self.port.borrow();
        let has_moved = std::mem::replace(&mut self.served_port, port) != port;
        let Some(plan) = self.newest.clone().filter(|_| is_outdated || has_moved) else { return };
        // In case this is cancelled, or fails.
        let was_pending = std::mem::replace(&mut self.is_pending, true);
        if self.apply(&plan).await.is_ok() {
            self.is_pending = was_pending;
        } else {
            self.applied = None;
            self.catch_up().await;
        }
    }

    /// It also brings the vitals up to date.
    pub async fn status(&self) -> NodeStatus {
        let DataPath { router: inside, gateway, .. } = &self.data_path;
        let view = self.workloads.view().clone();
        let mut router = match inside {
            Some(router) => Some(router.status().await),
            None => view.router,
        };
        if let (Some(status), Some((plan, _))) = (&mut router, &self.with_containers)
            && let Some(planned) = &plan.router
        {
            attach::name_backends(status, planned, &plan.workloads, &view.network);
        }
        router.iter_mut().for_each(|it| it.backends.retain(|one| one.address.agent().is_none()));
        let failures = self.store.error().into_iter().chain(self.failure.clone());
        let status = NodeStatus {
            applied: self.applied,
            error: self.refusal.clone().or_else(|| failures.reduce(|a, b| format!("{a}; {b}"))),
            unsaved: self.store.is_unsaved(),
            handover_error: self.handover_error.clone(),
            way: self.http.way().map(|found| found.way.to_string()),
            router: if inside.is_some() { None } else { router.take() },
            gateway: gateway.as_ref().map(Gateway::status),
            engine: view.engine,
            workloads: self.workloads.statuses(),
            certificates: self.certificates.clone(),
            features: Feature::ALL.into(),
        };
        let plan = self.with_containers.as_ref().map(|(plan, _)| &plan.workloads);
        self.vitals.show(Running {
            router: inside.clone(),
            gateway: gateway.as_ref().map(Gateway::meters),
            container: plan
                .and_then(|it| it.router.as_ref())
                .map(|_| self.workloads.router_status_file()),
            status: status.clone(),
        });
        NodeStatus { router: router.or(status.router), ..status }
    }

    /// Resolves when [`Self::status`] may have changed by itself.
    pub async fn changed(&self) {
        let mut port = self.port.subscribe();
        tokio::select! {
            _ = port.wait_for(|port| *port != self.served_port) => {}
            () = self.data_path.changed() => {}
            () = self.workloads.changed() => {}
            () = self.store.changed() => {}
        }
    }

    /// Stops at once, and takes the node's containers with it. No plan is written afterwards.
    pub async fn leave(mut self) {
        self.data_path.stop(Duration::ZERO).await;
        if timeout(REMOVAL_LIMIT, self.workloads.remove_all()).await.is_err() {
            tracing::warn!("containers labelled dev.selvedge.node={} may be left", self.id);
        }
        self.writes_ended().await;
    }

    /// Containers run on. The node serves until its plan is on disk, so that a slow disk does not
    /// lengthen the gap of a restart.
    pub async fn stop(mut self, limit: Duration) {
        self.store.write();
        if timeout(WRITE_LIMIT, self.writes_ended()).await.is_err() {
            tracing::warn!("the disk does not answer, so the newest plan may not be stored");
        }
        self.data_path.stop(limit).await;
    }

    async fn writes_ended(&self) {
        tokio::join!(self.store.idle(), self.directory.idle());
    }

    async fn offer(&self, successor: Successor) -> Result<Successor, Failure> {
        // A late write of this process could replace a newer plan of its successor's.
        let stuck = |_| Failure("the disk has not finished writing the plan; try again".into());
        timeout(WRITE_LIMIT, self.writes_ended()).await.map_err(stuck)?;
        let lock = self.directory.duplicate_lock().map_err(|error| Failure(error.to_string()))?;
        let offer = Offer {
            plan: self.newest.clone(),
            is_unsaved: self.store.is_unsaved(),
            has_router: self.data_path.router.is_some(),
            view: self.workloads.view().clone(),
        };
        successor.offer(&offer, lock.into_iter().collect()).await
    }

    async fn accept(&mut self, plan: Arc<NodePlan>, is_unsaved: bool) {
        if plan.node != self.id {
            return self.refuse(format!("refused a plan meant for the node {}", plan.node));
        }
        let newest = self.newest.as_ref().map(|plan| plan.version).unwrap_or_default();
        if plan.version < newest {
            let show = |v: PlanVersion| format!("epoch {}, revision {}", v.epoch, v.revision);
            return self.refuse(format!(
                "refused a plan ({}) older than the one in force ({}); if the controller's \
                 database was put back from a copy, take a backup of it and restore that",
                show(plan.version),
                show(newest),
            ));
        }
        self.refusal = None;
        self.http.connector.follow(&plan);
        // Each start fetches the plan whole. At the same version it differs only if the one on
        // disk was stored by a release that passed over some of it.
        if self.newest.as_ref() != Some(&plan) {
            if is_unsaved {
                self.store.replace(plan.clone());
            }
            (self.newest, self.is_pending) = (Some(plan), true);
        }
        self.catch_up().await;
        let _ = timeout(BRIEF_WRITE, self.store.idle()).await;
    }

    fn refuse(&mut self, reason: String) {
        tracing::error!("{reason}");
        self.refusal = Some(reason);
    }

    async fn apply(&mut self, plan: &Arc<NodePlan>) -> Result<(), String> {
        let view = self.workloads.view().clone();
        let Placement { inside, container } =
            place(plan, &view, self.options.bind, self.data_path.router.is_some())
                .serving_agent(&self.id, self.served_port);
        self.with_containers =
            (!plan.workloads.is_empty()).then(|| (plan.clone(), view.influence(&plan.workloads)));
        // The router goes first, as the containers' part may write files.
        let applied = self.data_path.apply(self.options, plan, inside).await;
        let mut writing = Box::pin(self.workloads.apply(plan, container.as_ref()));
        let written = match (container, &self.data_path.router) {
            // The files are how this plan reaches the router.
            (Some(_), None) => timeout(WRITE_LIMIT, writing).await.unwrap_or_else(|_| {
                Err("the disk has not finished writing the files of the router's container".into())
            }),
            // A stand-in has the plan already, and the next one must not wait for the disk.
            _ => timeout(BRIEF_WRITE, &mut writing).await.unwrap_or_else(|_| {
                tokio::spawn(writing.inspect_err(|error| tracing::error!("{error}")));
                Ok(())
            }),
        };
        applied.and(written)
    }
}
