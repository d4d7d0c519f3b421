//! The node's containers, kept in line with its plan through the Docker API.
//!
//! `decide`, `container`, `names` and `attach` are pure. `supervisor` drives them on a thread of its
//! own, so an engine or a disk that hangs delays no plan. It starts with the node's first container.

pub mod attach;
mod container;
mod decide;
mod disk;
mod engine;
mod firewall;
mod handle;
mod health;
mod names;
mod reconciler;
mod releases;
mod router_container;
mod run;
mod storage;
mod streams;
mod subnet;
mod supervisor;
mod volumes;

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use selvedge_model::api::MAX_ORDERS_PER_NODE;
use selvedge_model::ids::NodeId;
use selvedge_model::node_plan::NodePlan;
use selvedge_model::status::RouterStatus;
use selvedge_model::workload::{
    EngineStatus, ReleaseState, WorkloadPlan, WorkloadState, WorkloadStatus,
};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;

use crate::Options;
use crate::directory::Directory;
use crate::placement::InContainer;
use disk::Disk;
pub use handle::Containers;
use handle::Restart;
pub use streams::{Container, Input};

/// Dropping it leaves the containers running, for the next agent to adopt.
pub struct Workloads {
    node: NodeId,
    bind: Option<IpAddr>,
    controllers: Vec<String>,
    disk: Disk,
    desired: watch::Sender<Arc<Desired>>,
    /// The last that was sent, or is on its way.
    latest: Arc<Desired>,
    view: watch::Sender<View>,
    changes: tokio::sync::Mutex<watch::Receiver<View>>,
    thread: Option<(Handle, DropGuard)>,
    restarts: mpsc::Sender<Restart>,
    /// Until the supervisor starts, and takes it.
    restart_queue: Option<mpsc::Receiver<Restart>>,
}

#[derive(Debug, Default, PartialEq)]
struct Desired {
    /// Grows with each change to the rest.
    serial: u64,
    node_name: String,
    has_router: bool,
    /// False once the node is dismissed, which says nothing of its microservices.
    is_planned: bool,
    peers: subnet::Peers,
    bind: Option<IpAddr>,
    /// With credentials turned into files.
    plan: WorkloadPlan,
}

/// What was last seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct View {
    /// That of what was desired then.
    #[serde(skip)]
    pub serial: u64,
    pub engine: Option<EngineStatus>,
    pub statuses: Vec<WorkloadStatus>,
    pub network: Network,
    /// Present for as long as a router lives in its container, whether or not the engine answers.
    pub router: Option<RouterStatus>,
}

/// The part of a [`View`] on which the router's place and config depend.
#[derive(Debug, PartialEq, Eq)]
pub struct Influence {
    network: Network,
    router_is_alive: bool,
    router_is_held_up: bool,
}

/// The node's bridge network, as far as its router needs to know.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub bridge: Option<Bridge>,
    /// Of the running containers, by workload.
    pub addresses: BTreeMap<String, Ipv4Addr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bridge {
    pub gateway: Ipv4Addr,
    /// The interface's index.
    pub interface: u32,
}

impl Workloads {
    pub fn new(node: NodeId, directory: &Directory, options: &Options) -> Self {
        let joined = directory.identity().ok().flatten().map(|identity| identity.controller);
        let (restarts, restart_queue) = mpsc::channel(MAX_ORDERS_PER_NODE);
        let (view, changes) = watch::channel(View::default());
        Self {
            node,
            bind: options.bind,
            controllers: joined
                .into_iter()
                .chain(directory.controllers())
                .chain(options.controllers.clone())
                .collect(),
            disk: Disk::new(directory.path()),
            desired: watch::Sender::default(),
            latest: Arc::default(),
            view,
            changes: changes.into(),
            thread: None,
            restarts,
            restart_queue: Some(restart_queue),
        }
    }

    /// Starts to put `plan` in force. With `for_container`, the router's container is to run on
    /// that config, which is on disk, with the policy, when the result resolves. Dropping the
    /// result stops nothing.
    pub fn apply(
        &mut self,
        plan: &NodePlan,
        for_container: Option<&InContainer>,
    ) -> impl Future<Output = Result<(), String>> + use<> {
        let mut workloads = plan.workloads.clone();
        for workload in workloads.workloads.iter_mut().chain(&mut workloads.router) {
            router_container::resolve_credentials(workload, plan);
        }
        workloads.router = workloads.router.zip(for_container).map(|(mut workload, placed)| {
            workload.ports.extend(&placed.exposed);
            router_container::complete(workload, &placed.config, plan, &self.disk)
        });
        let writing = self.want(Desired {
            serial: 0,
            node_name: plan.name.clone(),
            has_router: plan.router.is_some(),
            is_planned: true,
            peers: subnet::Peers::of(plan, &self.controllers),
            bind: self.bind.filter(|ip| !ip.is_unspecified()),
            plan: workloads,
        });
        async move {
            let failed = |error| format!("cannot start the thread for containers: {error}");
            let Some(writing) = writing.map_err(failed)? else { return Ok(()) };
            let written = writing.await.map_err(io::Error::other).flatten();
            written.map_err(|error| {
                format!("cannot write the files of the router's container: {error}")
            })
        }
    }

    pub fn containers(&self) -> Containers {
        let (desired, view) = (self.desired.subscribe(), self.view.subscribe());
        Containers { node: self.node.clone(), desired, view, restarts: self.restarts.clone() }
    }

    pub fn router_status_file(&self) -> std::path::PathBuf {
        self.disk.status_directory().join(router_container::STATUS_FILE)
    }

    /// Starts from what an earlier process last saw.
    pub fn inherit(&self, view: View) {
        self.view.send_replace(view);
    }

    pub fn view(&self) -> watch::Ref<'_, View> {
        self.view.borrow()
    }

    /// What was seen under an earlier plan says nothing of the releases in this one.
    pub fn statuses(&self) -> Vec<WorkloadStatus> {
        let view = self.view();
        let mut statuses = view.statuses.clone();
        if view.serial != self.latest.serial {
            statuses.iter_mut().for_each(|it| it.release = Some(ReleaseState::Pending));
        }
        statuses
    }

    /// Resolves when the view has changed. For one waiter.
    pub async fn changed(&self) {
        // The sender is a field of this same value, so the channel cannot close.
        let _ = self.changes.lock().await.changed().await;
    }

    /// Removes every container of this node, and its network, for as long as that takes.
    pub async fn remove_all(&mut self) {
        if let Ok(Some(wanted)) = self.want(Desired::default()) {
            // An earlier plan's files may be on their way.
            let _ = wanted.await;
        }
        while self.disk.exists() {
            self.changed().await;
        }
    }

    /// Writes the router's files and tells the supervisor, in one step on the supervisor's thread:
    /// in between, it would take the files for leftovers.
    fn want(&mut self, mut desired: Desired) -> io::Result<Option<JoinHandle<io::Result<()>>>> {
        desired.serial = self.latest.serial;
        desired.serial += u64::from(desired != *self.latest);
        self.latest = desired.into();
        let desired = self.latest.clone();
        let (thread, _) = match &self.thread {
            Some(thread) => thread,
            None if desired.plan.is_empty() && !self.disk.exists() => return Ok(None),
            None => self.thread.insert(selvedge_router::runtime::start("workloads")?),
        };
        let (node, disk) = (self.node.clone(), self.disk.clone());
        let (wanted, view) = (self.desired.clone(), self.view.clone());
        let restarts = self.restart_queue.take();
        Ok(Some(thread.spawn(async move {
            let written = desired.plan.router.as_ref().map_or(Ok(()), |router| {
                disk.create_status_directory()?;
                disk.write_volumes(router)
            });
            if wanted.borrow().serial < desired.serial {
                wanted.send_replace(desired);
            }
            if let Some(restarts) = restarts {
                tokio::spawn(supervisor::run(node, disk, wanted.subscribe(), view, restarts));
            }
            written
        })))
    }
}

impl View {
    pub fn influence(&self, plan: &WorkloadPlan) -> Influence {
        Influence {
            network: self.network.clone(),
            router_is_alive: self.router.is_some(),
            router_is_held_up: plan.router.as_ref().is_some_and(|r| self.is_held_up(&r.id)),
        }
    }

    /// Whether the workload is held up by more than the few seconds that a start takes.
    pub fn is_held_up(&self, id: &str) -> bool {
        self.statuses.iter().filter(|status| status.id == id).any(|status| match status.state {
            WorkloadState::Running => false,
            // Looking for an image that the node has already counts as pulling, at 0 percent.
            WorkloadState::Pulling if status.percentage > Some(0) => true,
            _ => status.error.is_some(),
        })
    }
}
