//! How operations find a workload's container, and have it restarted.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use selvedge_model::ids::NodeId;
use selvedge_model::workload::{ReleaseState, WorkloadStatus};
use tokio::sync::{mpsc, oneshot, watch};

use super::decide::Found;
use super::engine::Engine;
use super::streams::Container;
use super::{Desired, View};

/// A workload's id, and whom to tell once the view shows that it is restarting.
pub type Restart = (String, oneshot::Sender<()>);

/// It reaches only the containers that carry this node's label.
#[derive(Clone)]
pub struct Containers {
    pub(super) node: NodeId,
    pub(super) desired: watch::Receiver<Arc<Desired>>,
    pub(super) view: watch::Receiver<View>,
    pub(super) restarts: mpsc::Sender<Restart>,
}

impl Containers {
    /// `APPLICATION/NAME`.
    pub fn name(&self, id: &str) -> Result<String, String> {
        let plan = &self.desired.borrow().plan;
        let found = plan.workloads.iter().chain(&plan.router).find(|it| it.id == id);
        let found = found.ok_or(
            "no such container is planned; a router inside the agent logs to the agent's log",
        )?;
        Ok(format!("{}/{}", found.application, found.name))
    }

    /// An address of the node that its router can dial, wherever that runs.
    pub fn address_for_router(&self) -> IpAddr {
        let is_bridged =
            self.desired.borrow().plan.router.as_ref().is_some_and(|it| !it.host_network);
        let bridge = self.view.borrow().network.bridge.filter(|_| is_bridged);
        bridge.map_or(Ipv4Addr::LOCALHOST, |bridge| bridge.gateway).into()
    }

    /// The container that the status shows, whether or not it runs.
    pub async fn present(&self, id: &str) -> Result<Container, String> {
        self.choose(id, |_, is_shown| is_shown)
            .await?
            .ok_or_else(|| self.why("it has no container", id))
    }

    pub async fn running(&self, id: &str) -> Result<Container, String> {
        let found = self.choose(id, |it, is_shown| is_shown && it.running).await?;
        found.ok_or_else(|| self.why("its container is not running", id))
    }

    pub async fn previous(&self, id: &str) -> Result<Container, String> {
        let none = "it has no previous container; one is kept after a rollback, and for a minute after an update";
        self.choose(id, |_, is_shown| !is_shown).await?.ok_or_else(|| none.into())
    }

    /// Returns once the restart has begun.
    pub async fn restart(&self, id: &str) -> Result<(), String> {
        if self.desired.borrow().plan.workloads.iter().any(|it| it.id == id && it.stopped) {
            return Err("it is stopped; start it, or activate its application".into());
        }
        let (sender, begun) = oneshot::channel();
        self.restarts.try_send((id.into(), sender)).map_err(|_| "too many restarts are waiting")?;
        begun.await.map_err(|_| self.why("it cannot be restarted", id))
    }

    /// Waits until its release is ready, or has failed.
    pub async fn outcome(&self, id: &str) -> Result<(), String> {
        let release = |view: &View| view.statuses.iter().find(|it| it.id == id)?.release;
        let mut view = self.view.clone();
        let settled = view.wait_for(|view| release(view) != Some(ReleaseState::Pending)).await;
        match settled.ok().and_then(|view| release(&view)) {
            Some(ReleaseState::Ready) => Ok(()),
            Some(_) => Err(self.why("it did not become ready", id)),
            None => Err("it was stopped or removed meanwhile".into()),
        }
    }

    /// Of its containers that `is_wanted` takes, the last to have started.
    async fn choose(
        &self,
        id: &str,
        is_wanted: impl Fn(&Found, bool) -> bool,
    ) -> Result<Option<Container>, String> {
        let url = self.view.borrow().engine.as_ref().map(|engine| engine.url.clone());
        let Some(url) = url else { return Ok(None) };
        let failed = |cause| format!("the container engine at {url} cannot be used: {cause}");
        let engine = Engine::connect(&url, &self.node).await.map_err(failed)?;
        let all = engine.containers().await.map_err(failed)?.remove(id).unwrap_or_default();
        let shown = self.status(id).and_then(|status| status.container_id);
        let wanted = all.into_iter().filter(|it| is_wanted(it, shown.as_ref() == Some(&it.id)));
        Ok(wanted.max_by_key(|it| it.start_time).map(|found| Container::new(&engine, found.id)))
    }

    fn status(&self, id: &str) -> Option<WorkloadStatus> {
        self.view.borrow().statuses.iter().find(|status| status.id == id).cloned()
    }

    fn why(&self, what: &str, id: &str) -> String {
        let cause = self.status(id).and_then(|status| status.error);
        cause.map_or_else(|| what.into(), |cause| format!("{what}: {cause}"))
    }
}
