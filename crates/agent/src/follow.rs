//! Staying in touch with the controller: plans come down, and status goes up.
//!
//! A node keeps one connection, since each costs the controller memory. Its regular report goes
//! between two polls, and only news that cannot wait opens another for a moment.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use selvedge_model::status::NodeStatus;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::backoff::Backoff;
use crate::client::{Client, Poll};
use crate::held::HeldPlan;
pub use crate::held::Received;
use crate::node::Node;

/// How often a plan that failed is tried again.
const RETRY: Duration = Duration::from_secs(15);
/// How often the version and uptime go along with a report.
const DAEMON_REPORT: Duration = Duration::from_secs(60);
/// Changes that follow each other this closely go into one report.
const COALESCE: Duration = Duration::from_millis(50);
/// The longest that a report can delay the next poll, and so a plan.
const BETWEEN_POLLS: Duration = Duration::from_secs(2);
/// How much longer if it is on its way, in a large fleet. A second connection from each node would
/// slow a slow controller further.
const WHILE_IN_A_CROWD: Duration = Duration::from_secs(15);
/// For this long after a plan, someone may be waiting for what comes of it.
const ROLLOUT: Duration = Duration::from_secs(5);

/// What runs the plans. The load tool has its own, which opens no ports.
pub trait Follower {
    fn receive(&mut self, plan: Received) -> impl Future<Output = ()>;
    /// Tries again whatever failed.
    fn catch_up(&mut self) -> impl Future<Output = ()>;
    /// Resolves when the status may have changed by itself.
    fn changed(&self) -> impl Future<Output = ()>;
    /// Called after [`Self::changed`].
    fn follow_workloads(&mut self) -> impl Future<Output = ()>;
    fn status(&self) -> impl Future<Output = NodeStatus>;
}

impl Follower for Node<'_> {
    async fn receive(&mut self, plan: Received) {
        Node::receive(self, plan).await;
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

/// How the poll takes turns with the reports.
#[derive(Default)]
struct Turns {
    report_wanted: Notify,
    is_reporting: AtomicBool,
    reported: Notify,
}

/// Returns only when the controller dismisses the node, with the reason.
pub async fn follow(client: &Client, node: &mut impl Follower) -> &'static str {
    let (plans, plan_updates) = watch::channel(Err(String::new()));
    let (status, status_updates) = watch::channel(NodeStatus::default());
    let turns = Turns::default();
    tokio::select! {
        reason = fetch_plans(client, plans, &turns) => reason,
        never = tend(client, node, plan_updates, status, &turns) => match never {},
        never = send_reports(client, status_updates, &turns) => match never {},
    }
}

async fn fetch_plans(
    client: &Client,
    plans: watch::Sender<Received>,
    turns: &Turns,
) -> &'static str {
    let mut backoff = Backoff::default();
    let mut held = HeldPlan::default();
    loop {
        let outcome = client.poll(held.version, held.takes_delta()).await;
        if let Ok(Poll::Quiet) = outcome {
            backoff.succeeded();
            sleep(COALESCE).await;
            continue;
        }
        let outcome = outcome.and_then(|poll| match poll {
            Poll::Changed(sent) => held.update(&sent).map_err(|_| client.strange_answer()),
            Poll::Unchanged | Poll::Quiet => Ok(None),
        });
        match outcome {
            Ok(plan) => {
                backoff.succeeded();
                let mut reported = pin!(turns.reported.notified());
                match plan {
                    Some(plan) => drop(plans.send_replace(plan)),
                    None => turns.report_wanted.notify_one(),
                }
                let (waited, ()) =
                    tokio::join!(timeout(BETWEEN_POLLS, &mut reported), sleep(COALESCE));
                let is_reporting = turns.is_reporting.load(Ordering::Relaxed);
                if waited.is_err() && is_reporting && !client.spread().is_zero() {
                    let _ = timeout(WHILE_IN_A_CROWD, reported).await;
                }
            }
            Err(fault) => match fault.dismissal() {
                Some(reason) => return reason,
                None => backoff.failed(fault).await,
            },
        }
    }
}

async fn tend(
    client: &Client,
    node: &mut impl Follower,
    mut plans: watch::Receiver<Received>,
    status: watch::Sender<NodeStatus>,
    turns: &Turns,
) -> Infallible {
    let mut retry = tokio::time::interval_at(Instant::now() + RETRY, RETRY);
    retry.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut rollout_ends = Instant::now() + ROLLOUT;
    let mut news_due = Some(Instant::now());
    loop {
        let worth_sending: fn(&NodeStatus, &NodeStatus) -> bool = tokio::select! {
            Ok(()) = plans.changed() => {
                let sent = plans.borrow_and_update().clone();
                node.receive(sent).await;
                rollout_ends = Instant::now() + ROLLOUT;
                |_, _| true
            }
            () = node.changed() => {
                node.follow_workloads().await;
                let now = Instant::now();
                let spread = if now < rollout_ends { Duration::ZERO } else { client.spread() };
                news_due.get_or_insert_with(|| now + COALESCE + spread.mul_f64(fastrand::f64()));
                continue;
            }
            () = sleep_until(news_due.unwrap_or(rollout_ends)), if news_due.is_some() => {
                news_due = None;
                NodeStatus::ne
            }
            () = turns.report_wanted.notified() => |_, _| true,
            _ = retry.tick() => {
                node.catch_up().await;
                |old, new| (old.applied, &old.error) != (new.applied, &new.error)
            }
        };
        let now = node.status().await;
        if worth_sending(&status.borrow(), &now) {
            status.send_replace(now);
            news_due = None;
        }
    }
}

async fn send_reports(
    client: &Client,
    mut status: watch::Receiver<NodeStatus>,
    turns: &Turns,
) -> Infallible {
    let mut backoff = Backoff::default();
    let start = Instant::now();
    let (mut daemon_due, mut last) = (start, None);
    while status.changed().await.is_ok() {
        let latest = status.borrow_and_update().clone();
        turns.is_reporting.store(true, Ordering::Relaxed);
        let mut outcome = client.report(latest, &mut last).await;
        if outcome.is_ok() && Instant::now() >= daemon_due {
            outcome = client.report_daemon(start.elapsed()).await;
            daemon_due = Instant::now() + DAEMON_REPORT;
        }
        turns.is_reporting.store(false, Ordering::Relaxed);
        turns.reported.notify_waiters();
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
