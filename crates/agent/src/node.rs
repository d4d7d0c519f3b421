//! What runs on this node, brought into line with the newest plan.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use selvedge_gateway::Gateway;
use selvedge_model::ids::NodeId;
use selvedge_model::node_plan::{NodePlan, PlanVersion};
use selvedge_model::router_config::RouterConfig;
use selvedge_model::status::{HeldCertificate, NodeStatus};
use selvedge_router::{Access, Router, Setup};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use crate::Options;
use crate::directory::Directory;
use crate::placement::{Placement, place};
use crate::vitals::{self, Running, Vitals};
use crate::workloads::{Influence, Workloads, attach};

/// How long a dismissed node tries to remove its containers.
const REMOVAL_LIMIT: Duration = Duration::from_secs(60);

pub struct Node<'a> {
    options: &'a Options,
    directory: &'a Directory,
    vitals: &'a Vitals,
    id: NodeId,
    router: Option<Router>,
    gateway: Option<Gateway>,
    workloads: Workloads,
    /// On a node with containers, the plan is applied again whenever their influence changes.
    with_containers: Option<(Arc<NodePlan>, Influence)>,
    /// Gateways and routers that a plan has dropped, finishing their connections.
    leaving: TaskTracker,
    newest: PlanVersion,
    applied: Option<PlanVersion>,
    certificates: Vec<HeldCertificate>,
    /// The newest plan, for as long as it is not both on disk and in force.
    unfinished: Option<Unfinished>,
    /// Why the last plan to arrive was turned away.
    refusal: Option<String>,
    /// Why `unfinished` is.
    failure: Option<String>,
}

struct Unfinished {
    plan: Arc<NodePlan>,
    /// What still has to reach the disk.
    unsaved: Option<Arc<Vec<u8>>>,
}

impl<'a> Node<'a> {
    pub fn new(
        options: &'a Options,
        directory: &'a Directory,
        vitals: &'a Vitals,
        id: NodeId,
    ) -> Self {
        Self {
            options,
            directory,
            vitals,
            workloads: Workloads::new(id.clone(), directory, options),
            with_containers: None,
            id,
            router: None,
            gateway: None,
            leaving: TaskTracker::new(),
            newest: PlanVersion::default(),
            applied: None,
            certificates: Vec::new(),
            unfinished: None,
            refusal: None,
            failure: None,
        }
    }

    /// Runs the plan on disk, if there is a sound one.
    pub async fn resume(&mut self) {
        match self.directory.plan() {
            Ok(Some(plan)) => self.accept(plan, None).await,
            Ok(None) => tracing::info!("waiting for the first plan"),
            Err(error) => self.refuse(error.to_string()),
        }
    }

    pub async fn receive(&mut self, plan: crate::follow::Received) {
        match plan {
            Ok(plan) => {
                let text = serde_json::to_vec(&plan).ok().map(Arc::new);
                self.accept(Arc::unwrap_or_clone(plan), text).await;
            }
            Err(reason) => self.refuse(reason),
        }
    }

    /// Stores and applies the newest plan. Neither waits for the other to succeed: a full disk
    /// must not keep access open that has been withdrawn.
    pub async fn catch_up(&mut self) {
        let Some(Unfinished { plan, mut unsaved }) = self.unfinished.take() else { return };
        let mut failures = Vec::new();
        if let Some(sent) = &unsaved {
            match self.directory.keep_plan(&plan, sent) {
                Ok(()) => unsaved = None,
                Err(error) => failures.push(format!("a restart would lose the plan: {error}")),
            }
        }
        if self.applied != Some(plan.version) {
            match self.apply(&plan).await {
                Ok(()) => {
                    self.applied = Some(plan.version);
                    self.certificates = vitals::certificates(&plan);
                    let revision = plan.version.revision;
                    tracing::info!(agent = %plan.name, revision, "plan applied");
                }
                Err(failure) => failures.push(failure),
            }
        }
        let failure = (!failures.is_empty()).then(|| failures.join("; "));
        if let Some(text) = &failure {
            if failure != self.failure {
                tracing::error!("{text}");
            }
            self.unfinished = Some(Unfinished { plan, unsaved });
        }
        self.failure = failure;
    }

    /// Brings the router into line with containers that have started, moved or stopped.
    pub async fn follow_workloads(&mut self) {
        let Some((plan, influence)) = &self.with_containers else { return };
        if *influence == self.workloads.view().influence(&plan.workloads) {
            return;
        }
        let plan = plan.clone();
        if self.apply(&plan).await.is_err() {
            self.applied = None;
            self.unfinished.get_or_insert(Unfinished { plan, unsaved: None });
            self.catch_up().await;
        }
    }

    /// It also brings the vitals up to date.
    pub async fn status(&self) -> NodeStatus {
        let view = self.workloads.view().clone();
        let mut router = match &self.router {
            Some(router) => Some(router.status().await),
            None => view.router,
        };
        if let (Some(status), Some((plan, _))) = (&mut router, &self.with_containers)
            && let Some(planned) = &plan.router
        {
            attach::name_backends(status, planned, &plan.workloads, &view.network);
        }
        let status = NodeStatus {
            applied: self.applied,
            error: self.refusal.clone().or_else(|| self.failure.clone()),
            router: if self.router.is_some() { None } else { router.take() },
            gateway: self.gateway.as_ref().map(Gateway::status),
            engine: view.engine,
            workloads: view.statuses,
            certificates: self.certificates.clone(),
            unsaved: false,
            features: selvedge_model::status::Feature::ALL.into(),
        };
        let plan = self.with_containers.as_ref().map(|(plan, _)| &plan.workloads);
        self.vitals.show(Running {
            router: self.router.clone(),
            gateway: self.gateway.as_ref().map(Gateway::meters),
            container: plan
                .and_then(|it| it.router.as_ref())
                .map(|_| self.workloads.router_status_file()),
            status: status.clone(),
        });
        NodeStatus { router: router.or(status.router), ..status }
    }

    /// Resolves when [`Self::status`] may have changed by itself.
    pub async fn changed(&self) {
        tokio::select! {
            () = self.data_path_changed() => {}
            () = self.workloads.changed() => {}
        }
    }

    /// Stops at once, and takes the node's containers with it.
    pub async fn leave(mut self) {
        drain(self.gateway.take(), self.router.take(), Duration::ZERO).await;
        if tokio::time::timeout(REMOVAL_LIMIT, self.workloads.remove_all()).await.is_err() {
            tracing::warn!("containers labelled dev.selvedge.node={} may be left", self.id);
        }
    }

    async fn data_path_changed(&self) {
        match (&self.router, &self.gateway) {
            (Some(router), Some(gateway)) => tokio::select! {
                () = router.changed() => {}
                () = gateway.changed() => {}
            },
            (Some(router), None) => router.changed().await,
            (None, _) => pending().await,
        }
    }

    /// Containers run on.
    pub async fn stop(self, limit: Duration) {
        self.leaving.close();
        let leaving = tokio::time::timeout(limit, self.leaving.wait());
        // Past the limit, what is left ends with the process.
        let _ = tokio::join!(drain(self.gateway, self.router, limit), leaving);
    }

    async fn accept(&mut self, plan: NodePlan, unsaved: Option<Arc<Vec<u8>>>) {
        if plan.node != self.id {
            return self.refuse(format!("refused a plan meant for the node {}", plan.node));
        }
        if plan.version < self.newest {
            let show = |v: PlanVersion| format!("epoch {}, revision {}", v.epoch, v.revision);
            return self.refuse(format!(
                "refused a plan ({}) older than the one in force ({}); if the controller's \
                 database was put back from a copy, take a backup of it and restore that",
                show(plan.version),
                show(self.newest),
            ));
        }
        self.newest = plan.version;
        self.refusal = None;
        self.unfinished = Some(Unfinished { plan: plan.into(), unsaved });
        self.catch_up().await;
    }

    fn refuse(&mut self, reason: String) {
        tracing::error!("{reason}");
        self.refusal = Some(reason);
    }

    async fn apply(&mut self, plan: &Arc<NodePlan>) -> Result<(), String> {
        let view = self.workloads.view().clone();
        let Placement { inside, container } =
            place(plan, &view, self.options.bind, self.router.is_some());
        self.with_containers =
            (!plan.workloads.is_empty()).then(|| (plan.clone(), view.influence(&plan.workloads)));
        let containers = self.workloads.apply(plan, container.as_ref());
        self.run_inside(plan, inside).await.and(containers)
    }

    async fn run_inside(
        &mut self,
        plan: &NodePlan,
        config: Option<RouterConfig>,
    ) -> Result<(), String> {
        let Some(config) = config else {
            self.leaving.spawn(drain(self.gateway.take(), self.router.take(), Duration::ZERO));
            return Ok(());
        };
        let setup = Setup {
            config,
            credentials: plan.credentials.clone(),
            access: Access::Policy(plan.policy.clone()),
        };
        let failed = |error| format!("the router cannot run the plan: {error}");
        let dialer = if let Some(router) = &self.router {
            router.apply(setup).await.map_err(failed)?;
            router.dialer()
        } else {
            let options =
                selvedge_router::Options { grace: self.options.grace, always_spread: false };
            self.router.insert(Router::start(options, setup).await.map_err(failed)?).dialer()
        };

        match (&plan.gateway, &self.gateway) {
            (Some(plan), Some(gateway)) => gateway.apply(plan),
            (Some(plan), None) => {
                let (bind, threads) = (self.options.bind, self.options.gateway_threads);
                let options = selvedge_gateway::Options { bind, threads, ..Default::default() };
                let gateway = Gateway::start(options, dialer, plan);
                self.gateway = Some(gateway.map_err(|e| format!("cannot start the gateway: {e}"))?);
            }
            (None, Some(_)) => {
                self.leaving.spawn(drain(self.gateway.take(), None, self.options.drain));
            }
            (None, None) => {}
        }
        Ok(())
    }
}

/// The gateway goes first, since its requests still need the router. The two share `limit`.
async fn drain(gateway: Option<Gateway>, router: Option<Router>, limit: Duration) {
    let start = Instant::now();
    router.iter().for_each(Router::stop_listening);
    if let Some(gateway) = gateway {
        gateway.drain(limit).await;
    }
    if let Some(router) = router {
        router.drain(limit.saturating_sub(start.elapsed())).await;
    }
}
