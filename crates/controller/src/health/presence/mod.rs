//! What nodes have reported, and which are in touch. None of it is stored or waits for a write.

mod shared;
mod tokens;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use selvedge_model::api::{AgentClaims, DEFAULT_WAIT_SECONDS, StatusChanges};
use selvedge_model::ids::NodeId;
use selvedge_model::status::NodeStatus;
use serde::{Deserialize, Serialize};
pub use shared::Sighting;
pub use tokens::LEEWAY_SECONDS;
use tokens::UsedTokens;
use tokio::sync::{Notify, OwnedMutexGuard};

use crate::core::Error;
use crate::core::ledger::Watcher;
use crate::core::peers::Peers;

/// How long a node counts as online between one poll and the next.
const BETWEEN_POLLS: Duration = Duration::from_secs(5);
/// The same, if it hung up on its poll, as a process does when it dies.
const AFTER_HANGING_UP: Duration = Duration::from_secs(3);
/// A report follows each poll. A node that polls but has missed three is stuck.
const THREE_REPORTS: Duration = Duration::from_secs(3 * DEFAULT_WAIT_SECONDS + 10);
/// From this size on, an edge reports only news, and all else when it is asked.
const LARGE_FLEET: usize = 1000;
const LARGE_FLEET_PATIENCE: Duration = Duration::from_secs(600);
/// An agent holds one. The rest are polls that it gave up on without our hearing of it.
const MAX_POLLS: usize = 16;

pub struct Presence {
    contacts: Mutex<HashMap<NodeId, Arc<Contact>>>,
    nodes: AtomicUsize,
    peers: Arc<Peers>,
}

pub struct Contact {
    id: NodeId,
    peers: Arc<Peers>,
    /// Signalled when the node's plan or key has changed.
    pub wake: Notify,
    writing: Arc<tokio::sync::Mutex<()>>,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    tokens: UsedTokens,
    polls: usize,
    /// Whether a poll has already been cut short to ask for a report.
    asked_for_report: bool,
    last_request: Option<Instant>,
    reported_at: Option<Instant>,
    /// The node's own number for the report that is held.
    report_number: Option<u64>,
    seen: Seen,
    sharing: shared::Sharing,
}

/// A copy of what is known about a node.
#[derive(Clone, Default)]
pub struct Seen {
    pub online: bool,
    /// Whether its last poll ended with the node closing the connection.
    pub hung_up: bool,
    pub last_active: Option<Timestamp>,
    pub status: Option<Arc<NodeStatus>>,
    pub daemon: Option<Arc<DaemonReport>>,
    pub last_report: Option<Timestamp>,
}

/// The part of ioFog's status report that the API gives back.
#[derive(Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DaemonReport {
    pub daemon_status: Option<String>,
    pub daemon_operating_duration: Option<f64>,
    pub ip_address: Option<String>,
    pub ip_address_external: Option<String>,
    pub version: Option<String>,
    pub warning_message: Option<String>,
    pub memory_usage: Option<f64>,
    pub disk_usage: Option<f64>,
    pub cpu_usage: Option<f64>,
    pub memory_violation: Option<bool>,
    pub disk_violation: Option<bool>,
    pub cpu_violation: Option<bool>,
    /// A JSON array, inside a string.
    pub microservice_status: Option<String>,
}

impl Presence {
    pub fn contact(&self, id: &NodeId) -> Arc<Contact> {
        let new = || {
            let (id, peers) = (id.clone(), self.peers.clone());
            let (wake, writing, inner) = Default::default();
            Arc::new(Contact { id, peers, wake, writing, inner })
        };
        self.contacts.lock().entry(id.clone()).or_insert_with(new).clone()
    }

    pub fn seen(&self, id: &NodeId) -> Seen {
        let Some(contact) = self.contacts.lock().get(id).cloned() else { return Seen::default() };
        let inner = contact.inner.lock();
        Seen { online: inner.is_online(Instant::now(), self.patience()), ..inner.seen.clone() }
    }

    /// How many nodes there are, if they are many.
    pub fn large_fleet(&self) -> Option<usize> {
        Some(self.nodes.load(Ordering::Relaxed)).filter(|count| *count >= LARGE_FLEET)
    }

    /// How long a node that polls may go without a report.
    pub fn patience(&self) -> Duration {
        self.large_fleet().map_or(THREE_REPORTS, |_| LARGE_FLEET_PATIENCE)
    }
}

impl Watcher for Presence {
    fn wake(&self, id: &NodeId) {
        if let Some(contact) = self.contacts.lock().get(id) {
            contact.wake.notify_waiters();
        }
    }

    fn forget(&self, id: &NodeId) {
        if let Some(contact) = self.contacts.lock().remove(id) {
            contact.wake.notify_waiters();
        }
    }

    fn count_nodes(&self, count: usize) {
        self.nodes.store(count, Ordering::Relaxed);
    }
}

impl Inner {
    fn is_online(&self, now: Instant, for_a_report: Duration) -> bool {
        let patience = if self.seen.hung_up { AFTER_HANGING_UP } else { BETWEEN_POLLS };
        let recent = self.last_request.is_some_and(|time| now < time + patience);
        let is_polling = self.polls > 0 || !self.sharing.polled_on.is_empty();
        let is_stuck = self.reported_at.is_some_and(|time| now >= time + for_a_report);
        (is_polling || recent) && !is_stuck
    }
}

impl Contact {
    /// Spends the token of a request. Returns whether it was new.
    pub fn admit(&self, claims: &AgentClaims, now: Timestamp) -> Result<bool, Error> {
        let mut inner = self.inner.lock();
        if !inner.tokens.spend(claims, now.as_second())? {
            return Ok(false);
        }
        inner.last_request = Some(Instant::now());
        inner.seen.last_active = Some(now);
        self.share();
        Ok(true)
    }

    /// The node is online for as long as the result is held.
    pub fn begin_poll(&self) -> Result<Poll<'_>, Error> {
        let mut inner = self.inner.lock();
        if inner.polls >= MAX_POLLS {
            return Err(Error::busy(format!("this node already holds {MAX_POLLS} polls")));
        }
        inner.polls += 1;
        inner.seen.hung_up = false;
        self.share();
        Ok(Poll { contact: self, is_answered: false })
    }

    /// One node has one write waiting at most, so that it cannot crowd out the operator's.
    pub async fn turn_to_write(&self) -> OwnedMutexGuard<()> {
        self.writing.clone().lock_owned().await
    }

    pub fn has_reported(&self) -> bool {
        self.inner.lock().seen.status.is_some()
    }

    /// True once until the next report, so that a node which never reports cannot be made to spin.
    pub fn should_ask_for_report(&self, patience: Duration) -> bool {
        let mut inner = self.inner.lock();
        let is_stale = inner.reported_at.is_none_or(|time| time.elapsed() > patience / 2);
        is_stale && !std::mem::replace(&mut inner.asked_for_report, true)
    }

    /// Listeners and backends are kept in order of name, to be searched.
    pub fn report(&self, mut status: NodeStatus, number: Option<u64>) {
        if let Some(router) = &mut status.router {
            router.listeners.sort_by(|a, b| a.name.cmp(&b.name));
            router.backends.sort_by(|a, b| a.name.cmp(&b.name));
        }
        self.keep(&mut self.inner.lock(), status, number);
    }

    /// Returns false unless the report before this one is held.
    pub fn report_changes(&self, changes: StatusChanges, number: u64) -> bool {
        let mut inner = self.inner.lock();
        let follows = inner.report_number == Some(number.wrapping_sub(1));
        let Some(old) = inner.seen.status.take_if(|_| follows) else { return false };
        self.keep(&mut inner, changes.applied_to(Arc::unwrap_or_clone(old)), Some(number));
        true
    }

    fn keep(&self, inner: &mut Inner, status: NodeStatus, number: Option<u64>) {
        (inner.seen.status, inner.report_number) = (Some(Arc::new(status)), number);
        (inner.reported_at, inner.asked_for_report) = (Some(Instant::now()), false);
        self.note_report(inner);
    }

    pub fn report_daemon(&self, report: DaemonReport) {
        let mut inner = self.inner.lock();
        inner.seen.daemon = Some(Arc::new(report));
        self.note_report(&mut inner);
    }
}

pub struct Poll<'a> {
    contact: &'a Contact,
    is_answered: bool,
}

impl Poll<'_> {
    pub fn answered(mut self) {
        self.is_answered = true;
    }
}

impl Drop for Poll<'_> {
    fn drop(&mut self) {
        let mut inner = self.contact.inner.lock();
        inner.polls -= 1;
        inner.seen.hung_up = !self.is_answered;
        self.contact.share();
        inner.last_request = Some(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_offline_soon_after_hanging_up_and_when_three_reports_are_missed() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut node =
            Inner { last_request: Some(start), reported_at: Some(start), ..Inner::default() };
        assert_eq!([4, 5].map(|seconds| node.is_online(at(seconds), THREE_REPORTS)), [true, false]);
        node.seen.hung_up = true;
        assert_eq!([2, 3].map(|seconds| node.is_online(at(seconds), THREE_REPORTS)), [true, false]);
        node.polls = 1;
        assert_eq!(
            [76, 85].map(|seconds| node.is_online(at(seconds), THREE_REPORTS)),
            [true, false]
        );
    }
}
