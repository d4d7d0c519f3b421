//! What nodes have reported, and which are in touch. None of it is stored or waits for a write.

mod shared;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use selvedge_model::api::{AgentClaims, DEFAULT_WAIT_SECONDS};
use selvedge_model::ids::NodeId;
use selvedge_model::status::NodeStatus;
use serde::{Deserialize, Serialize};
pub use shared::Sighting;
use tokio::sync::{Notify, OwnedMutexGuard};

use crate::auth::agents::UsedTokens;
use crate::http::refusal::Refusal;
use crate::replica::Peers;

/// How long a node counts as online between one poll and the next.
const BETWEEN_POLLS: Duration = Duration::from_secs(5);
/// The same, if it hung up on its poll, as a process does when it dies.
const AFTER_HANGING_UP: Duration = Duration::from_secs(3);
/// A report follows each poll. A node that polls but has missed three is stuck.
const THREE_REPORTS: Duration = Duration::from_secs(3 * DEFAULT_WAIT_SECONDS + 10);
/// An agent holds one. The rest are polls that it gave up on without our hearing of it.
const MAX_POLLS: usize = 16;

pub struct Presence {
    contacts: Mutex<HashMap<NodeId, Arc<Contact>>>,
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
        lock(&self.contacts).entry(id.clone()).or_insert_with(new).clone()
    }

    pub fn seen(&self, id: &NodeId) -> Seen {
        let Some(contact) = lock(&self.contacts).get(id).cloned() else { return Seen::default() };
        let inner = lock(&contact.inner);
        Seen { online: inner.is_online(Instant::now()), ..inner.seen.clone() }
    }

    pub fn wake(&self, id: &NodeId) {
        if let Some(contact) = lock(&self.contacts).get(id) {
            contact.wake.notify_waiters();
        }
    }

    /// For a node that is gone, or whose key is no longer the one that reported.
    pub fn forget(&self, id: &NodeId) {
        if let Some(contact) = lock(&self.contacts).remove(id) {
            contact.wake.notify_waiters();
        }
    }
}

impl Inner {
    fn is_online(&self, now: Instant) -> bool {
        let patience = if self.seen.hung_up { AFTER_HANGING_UP } else { BETWEEN_POLLS };
        let recent = self.last_request.is_some_and(|time| now < time + patience);
        let is_polling = self.polls > 0 || !self.sharing.polled_on.is_empty();
        let is_stuck = self.reported_at.is_some_and(|time| now >= time + THREE_REPORTS);
        (is_polling || recent) && !is_stuck
    }
}

impl Contact {
    /// Spends the token of a request.
    pub fn admit(&self, claims: &AgentClaims, now: Timestamp) -> Result<(), Refusal> {
        let mut inner = lock(&self.inner);
        inner.tokens.spend(claims, now.as_second())?;
        inner.last_request = Some(Instant::now());
        inner.seen.last_active = Some(now);
        self.share();
        Ok(())
    }

    /// The node is online for as long as the result is held.
    pub fn begin_poll(&self) -> Result<Poll<'_>, Refusal> {
        let mut inner = lock(&self.inner);
        if inner.polls >= MAX_POLLS {
            return Err(Refusal::busy(format!("this node already holds {MAX_POLLS} polls")));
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
        lock(&self.inner).seen.status.is_some()
    }

    /// True once until the next report, so that a node which never reports cannot be made to spin.
    pub fn should_ask_for_report(&self) -> bool {
        let mut inner = lock(&self.inner);
        let is_stale = inner.reported_at.is_none_or(|time| time.elapsed() > THREE_REPORTS / 2);
        is_stale && !std::mem::replace(&mut inner.asked_for_report, true)
    }

    /// Listeners and backends are kept in order of name, to be searched.
    pub fn report(&self, mut status: NodeStatus) {
        if let Some(router) = &mut status.router {
            router.listeners.sort_by(|a, b| a.name.cmp(&b.name));
            router.backends.sort_by(|a, b| a.name.cmp(&b.name));
        }
        let mut inner = lock(&self.inner);
        inner.seen.status = Some(Arc::new(status));
        (inner.reported_at, inner.asked_for_report) = (Some(Instant::now()), false);
        self.note_report(&mut inner);
    }

    pub fn report_daemon(&self, report: DaemonReport) {
        let mut inner = lock(&self.inner);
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
        let mut inner = lock(&self.contact.inner);
        inner.polls -= 1;
        inner.seen.hung_up = !self.is_answered;
        self.contact.share();
        inner.last_request = Some(Instant::now());
    }
}

/// Every update under these locks leaves the data whole, so a poisoned one is still good.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
        assert_eq!([4, 5].map(|seconds| node.is_online(at(seconds))), [true, false]);
        node.seen.hung_up = true;
        assert_eq!([2, 3].map(|seconds| node.is_online(at(seconds))), [true, false]);
        node.polls = 1;
        assert_eq!([76, 85].map(|seconds| node.is_online(at(seconds))), [true, false]);
    }
}
