//! The router, the gateway and the shared port inside the agent: started, changed, handed over and
//! stopped together.

use std::convert::Infallible;
use std::future::pending;
use std::path::Path;
use std::time::Duration;

use selvedge_gateway::{Gateway, Visitors};
use selvedge_handover::{Failure, Predecessor, Successor};
use selvedge_model::node_plan::{NodePlan, PlanVersion};
use selvedge_model::router_config::{PortRole, RouterConfig};
use selvedge_router::{Access, Record, Router, Setup, Standby};
use serde::de::IgnoredAny;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Options;
use crate::directory::Directory;
use crate::shared_port::{Passage, SharedPort, Sharers};

/// The least time that requests have, when a plan takes the gateway away. Nobody waits to start.
const GATEWAY_REMOVAL: Duration = Duration::from_secs(10);
/// After a handover, for the last bytes of ended connections to reach the successor.
const LAST_BYTES: Duration = Duration::from_secs(5);
/// After a handover, how often the successor's plan is looked at.
const PLAN_CHECK: Duration = Duration::from_secs(1);

pub struct DataPath {
    pub router: Option<Router>,
    pub gateway: Option<Gateway>,
    shared_port: Option<SharedPort>,
    passage: Passage,
    pub record: Record,
    /// The gateway's, with the version of the plan that it runs on.
    visitors: Option<(Visitors, PlanVersion)>,
    /// Gateways and routers that a plan has dropped, finishing their connections.
    leaving: TaskTracker,
}

impl DataPath {
    pub fn new(passage: Passage) -> Self {
        let (router, gateway, shared_port, record, visitors, leaving) = Default::default();
        Self { router, gateway, shared_port, passage, record, visitors, leaving }
    }

    /// Without a `config`, neither runs inside the agent.
    pub async fn apply(
        &mut self,
        options: &Options,
        plan: &NodePlan,
        config: Option<RouterConfig>,
    ) -> Result<(), String> {
        // Before the gateway or a Service wants it.
        if let Some(old) = self.shared_port.take_if(|it| Some(it.port) != plan.shared_port) {
            old.close(Duration::ZERO).await;
            self.router.iter().for_each(|router| router.show_shared_port(None));
        }
        let Some(config) = config else {
            self.leaving.spawn(drain(self.gateway.take(), self.router.take(), Duration::ZERO));
            return Ok(());
        };
        let setup = setup(plan, config);
        let router = match self.router.clone() {
            Some(router) => router.apply(setup).await.map(|()| router),
            None => Router::start(router_options(options, &self.record), setup).await,
        };
        let router = self.router.insert(router.map_err(cannot_run)?).clone();
        let gateway = self.apply_gateway(options, plan, &router);
        gateway.and(self.apply_shared_port(options, plan, &router))
    }

    /// All that can fail comes before the commit.
    pub async fn take_over(
        &mut self,
        options: &Options,
        inside: Option<(&NodePlan, RouterConfig)>,
        predecessor: Predecessor,
    ) -> Result<(), String> {
        let Some((plan, config)) = inside else {
            let snapshot = predecessor.snapshot::<Option<IgnoredAny>>();
            if snapshot.map_err(|error| error.to_string())?.state.is_some() {
                return Err("the router is just being stopped or moved; try again".into());
            }
            return predecessor.commit().map_err(|error| error.to_string());
        };
        let standby =
            Standby::new(router_options(options, &self.record), setup(plan, config)).await;
        let standby = standby.map_err(cannot_run)?;
        self.apply_gateway(options, plan, standby.router())?;
        self.apply_shared_port(options, plan, standby.router())?;
        self.router = Some(standby.run(Some(predecessor)).await.map_err(|it| it.to_string())?);
        Ok(())
    }

    /// After success, only [`DataPath::finish`] may follow.
    pub async fn hand_over(&self, successor: Successor) -> Result<(), Failure> {
        match &self.router {
            Some(router) => router.hand_over(successor).await,
            None => tokio::task::spawn_blocking(|| successor.commit(&None::<()>, &[], &[]))
                .await
                .map_err(|error| Failure(error.to_string()))?,
        }
    }

    /// Serves the gateway's requests and WebSockets to their ends, or until `stop`.
    pub async fn finish(mut self, stop: &CancellationToken, drain: Duration, data_dir: &Path) {
        if let Some(mut port) = self.shared_port.take() {
            port.stop_accepting().await;
            self.leaving.spawn(port.close(LAST_BYTES));
        }
        self.leaving.close();
        let last_connections = async {
            if let Some(gateway) = &self.gateway {
                tokio::select! {
                    () = gateway.retire() => {}
                    never = self.follow_successor(gateway, data_dir) => match never {},
                }
            }
            self.leaving.wait().await;
        };
        let has_ended = stop.run_until_cancelled(last_connections).await.is_some();
        self.stop(if has_ended { LAST_BYTES } else { drain }).await;
    }

    pub async fn stop(&mut self, limit: Duration) {
        // Polls would hold it up, and the WebSockets around them the gateway.
        self.shared_port = None;
        self.leaving.close();
        // Past the limit, what is left ends with the process.
        let leaving = timeout(limit, self.leaving.wait());
        let _ = tokio::join!(drain(self.gateway.take(), self.router.take(), limit), leaving);
    }

    pub async fn changed(&self) {
        match (&self.router, &self.gateway) {
            (Some(router), Some(gateway)) => tokio::select! {
                () = router.changed() => {}
                () = gateway.changed() => {}
            },
            (Some(router), None) => router.changed().await,
            (None, _) => pending().await,
        }
    }

    /// A retired gateway gets no plans, yet must close what a later one withdraws. So it reads those
    /// that the successor stores. Without a readable one, no signed-in user stays.
    async fn follow_successor(&self, gateway: &Gateway, data_dir: &Path) -> Infallible {
        let Some((visitors, held)) = &self.visitors else { return pending().await };
        let mut seen = None;
        loop {
            tokio::time::sleep(PLAN_CHECK).await;
            let path = data_dir.to_owned();
            let look = tokio::task::spawn_blocking(move || Directory::changed_plan(&path, seen));
            let Ok(Some((modified, plan))) = look.await else { continue };
            seen = Some(modified);
            match plan {
                Some(plan) if plan.version < *held => {}
                Some(NodePlan { gateway: Some(plan), policy, .. }) => {
                    visitors.follow(policy);
                    gateway.configure(&plan);
                }
                _ => visitors.follow(Default::default()),
            }
        }
    }

    fn apply_shared_port(
        &mut self,
        options: &Options,
        plan: &NodePlan,
        router: &Router,
    ) -> Result<(), String> {
        let mut listeners = plan.router.iter().flat_map(|config| config.listeners.values());
        let links = listeners.find(|listener| listener.role == PortRole::Edge);
        let sharers = || Sharers {
            router: router.clone(),
            profile: links.and_then(|it| it.ssl_profile.clone()).unwrap_or_default(),
            gateway: self.gateway.as_ref().map(Gateway::door),
            controller: self.passage.clone(),
        };
        match (&self.shared_port, plan.shared_port) {
            (Some(port), _) => port.set_sharers(sharers()),
            (None, Some(wanted)) => {
                let opened = SharedPort::open(options.bind, wanted, sharers());
                self.shared_port =
                    Some(opened.map_err(|e| format!("cannot open the shared port: {e}"))?);
            }
            (None, None) => {}
        }
        let carried = self.shared_port.as_ref().map(SharedPort::carried);
        self.gateway.iter().for_each(|gateway| gateway.carry_to(carried.clone()));
        Ok(())
    }

    fn apply_gateway(
        &mut self,
        options: &Options,
        plan: &NodePlan,
        router: &Router,
    ) -> Result<(), String> {
        let visitors = match self.visitors.take() {
            Some((visitors, _)) => visitors,
            None => Visitors::recorded_in(self.record.clone()),
        };
        visitors.follow(plan.policy.clone());
        self.visitors = Some((visitors.clone(), plan.version));
        match (&plan.gateway, &self.gateway) {
            (Some(plan), Some(gateway)) => gateway.apply(plan),
            (Some(plan), None) => {
                let (bind, threads) = (options.bind, options.gateway_threads);
                let options =
                    selvedge_gateway::Options { bind, threads, visitors, ..Default::default() };
                let gateway = Gateway::start(options, router.dialer(), plan);
                self.gateway = Some(gateway.map_err(|e| format!("cannot start the gateway: {e}"))?);
            }
            (None, Some(_)) => {
                let limit = options.drain.max(GATEWAY_REMOVAL);
                self.leaving.spawn(drain(self.gateway.take(), None, limit));
            }
            (None, None) => {}
        }
        Ok(())
    }
}

fn setup(plan: &NodePlan, config: RouterConfig) -> Setup {
    let access = Access::Policy(plan.policy.clone());
    Setup { config, credentials: plan.credentials.clone(), access }
}

fn router_options(options: &Options, record: &Record) -> selvedge_router::Options {
    selvedge_router::Options { grace: options.grace, record: record.clone(), ..Default::default() }
}

fn cannot_run(error: selvedge_router::Error) -> String {
    format!("the router cannot run the plan: {error}")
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
