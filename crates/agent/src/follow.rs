//! Staying in touch with the controller: plans come down, and status goes up.
//!
//! The three loops share only their latest values, so a slow report never delays a plan.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use selvedge_model::node_plan::PlanVersion;
use selvedge_model::status::NodeStatus;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::client::{Client, Poll};
use crate::held::HeldPlan;
use crate::node::Node;

/// How often counters and round trips are reported, and a plan that failed is tried again.
const REFRESH: Duration = Duration::from_secs(15);
/// How often the version and uptime go along with a report.
const DAEMON_REPORT: Duration = Duration::from_secs(60);
/// Changes that follow each other this closely go into one report.
const COALESCE: Duration = Duration::from_millis(50);

/// What runs the plans. The load tool has its own, which opens no ports.
pub trait Follower {
    fn newest_version(&self) -> PlanVersion;
    /// Takes a plan as it was sent.
    fn receive(&mut self, sent: Arc<Vec<u8>>) -> impl Future<Output = ()>;
    /// Tries again whatever failed.
    fn catch_up(&mut self) -> impl Future<Output = ()>;
    /// Resolves when the status may have changed by itself.
    fn changed(&self) -> impl Future<Output = ()>;
    /// Called after [`Self::changed`].
    fn follow_workloads(&mut self) -> impl Future<Output = ()>;
    fn status(&self) -> impl Future<Output = NodeStatus>;
}

impl Follower for Node<'_> {
    fn newest_version(&self) -> PlanVersion {
        Node::newest_version(self)
    }

    async fn receive(&mut self, sent: Arc<Vec<u8>>) {
        Node::receive(self, sent).await;
    }

    async fn catch_up(&mut self) {
        Node::catch_up(self).await;
    }

    async fn changed(&self) {
        Node::changed(self).await;
    }

    async fn follow_workloads(&mut self) {
        Node::follow_workloads(self).await;
    }

    async fn status(&self) -> NodeStatus {
        Node::status(self).await
    }
}

/// Returns only when the controller dismisses the node, with the reason.
pub async fn follow(client: &Client, node: &mut impl Follower) -> &'static str {
    let (plans, plan_updates) = watch::channel(Arc::default());
    let (status, status_updates) = watch::channel(NodeStatus::default());
    let report_wanted = Notify::new();
    let known = node.newest_version();
    tokio::select! {
        reason = fetch_plans(client, known, plans, &report_wanted) => reason,
        never = tend(node, plan_updates, status, &report_wanted) => match never {},
        never = send_reports(client, status_updates) => match never {},
    }
}

async fn fetch_plans(
    client: &Client,
    known: PlanVersion,
    plans: watch::Sender<Arc<Vec<u8>>>,
    report_wanted: &Notify,
) -> &'static str {
    let mut backoff = Backoff::default();
    let mut held = HeldPlan::new(known);
    loop {
        let outcome = client.poll(held.version(), held.takes_delta()).await.and_then(|poll| {
            match poll {
                Poll::Changed(sent) => {
                    if let Some(plan) = held.update(sent).map_err(|_| client.strange_answer())? {
                        plans.send_replace(plan);
                    }
                }
                Poll::Unchanged { report_wanted: true } => report_wanted.notify_one(),
                Poll::Unchanged { report_wanted: false } => {}
            }
            Ok(())
        });
        match outcome {
            Ok(()) => {
                backoff.succeeded();
                tokio::time::sleep(COALESCE).await;
            }
            Err(fault) => match fault.dismissal() {
                Some(reason) => return reason,
                None => {
                    report_wanted.notify_one();
                    backoff.failed(fault).await;
                }
            },
        }
    }
}

async fn tend(
    node: &mut impl Follower,
    mut plans: watch::Receiver<Arc<Vec<u8>>>,
    status: watch::Sender<NodeStatus>,
    report_wanted: &Notify,
) -> Infallible {
    let mut refresh = tokio::time::interval(REFRESH);
    refresh.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let mut even_if_unchanged = false;
        tokio::select! {
            Ok(()) = plans.changed() => {
                let sent = plans.borrow_and_update().clone();
                node.receive(sent).await;
            }
            () = node.changed() => {
                node.follow_workloads().await;
                tokio::time::sleep(COALESCE).await;
            }
            () = report_wanted.notified() => even_if_unchanged = true,
            _ = refresh.tick() => node.catch_up().await,
        }
        let now = node.status().await;
        if even_if_unchanged || *status.borrow() != now {
            status.send_replace(now);
        }
    }
}

async fn send_reports(client: &Client, mut status: watch::Receiver<NodeStatus>) -> Infallible {
    let mut backoff = Backoff::default();
    let start = Instant::now();
    let mut daemon_due = start;
    while status.changed().await.is_ok() {
        let latest = status.borrow_and_update().clone();
        let mut outcome = client.report(&latest).await;
        if outcome.is_ok() && Instant::now() >= daemon_due {
            outcome = client.report_daemon(start.elapsed()).await;
            daemon_due = Instant::now() + DAEMON_REPORT;
        }
        match outcome {
            Ok(()) => backoff = Backoff::default(),
            Err(fault) => {
                // The controller may have restarted, and it keeps no reports.
                daemon_due = start;
                status.mark_changed();
                // The poll meets the same outages, and is the one that logs them.
                if fault.is_about_the_request() {
                    backoff.failed(format!("cannot report status: {fault}")).await;
                } else {
                    backoff.pause().await;
                }
            }
        }
    }
    std::future::pending().await
}
