//! What replicas tell each other of nodes, so that each can answer for the whole fleet.

use std::sync::Arc;
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use selvedge_model::ids::NodeId;
use selvedge_model::status::NodeStatus;
use serde::{Deserialize, Serialize};

use super::{BETWEEN_POLLS, Contact, DaemonReport, Inner, Presence};
use crate::core::peers::{PeerId, Peers};

/// One replica's knowledge of one node.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sighting {
    pub node: NodeId,
    /// Whether the node holds a poll on that replica.
    polling: bool,
    #[serde(default)]
    hung_up: bool,
    last_active: Option<Timestamp>,
    /// Absent if they have been sent before.
    reports: Option<Reports>,
}

#[derive(Serialize, Deserialize)]
struct Reports {
    at: Timestamp,
    status: Option<Arc<NodeStatus>>,
    daemon: Option<Arc<DaemonReport>>,
}

#[derive(Default)]
pub(super) struct Sharing {
    /// The other replicas on which the node holds a poll.
    pub polled_on: Vec<PeerId>,
    has_unsent_reports: bool,
}

impl Presence {
    pub fn new(peers: Arc<Peers>) -> Self {
        Self { contacts: Default::default(), nodes: Default::default(), peers }
    }

    pub fn sighting(&self, node: NodeId) -> Option<Sighting> {
        let contact = self.contacts.lock().get(&node)?.clone();
        let mut inner = contact.inner.lock();
        let is_due = std::mem::take(&mut inner.sharing.has_unsent_reports);
        let seen = &inner.seen;
        let reports = seen.last_report.filter(|_| is_due).map(|at| Reports {
            at,
            status: seen.status.clone(),
            daemon: seen.daemon.clone(),
        });
        Some(Sighting {
            node,
            polling: inner.polls > 0,
            hung_up: seen.hung_up,
            last_active: seen.last_active,
            reports,
        })
    }

    pub fn take_in(&self, from: PeerId, sighting: Sighting) {
        let contact = self.contact(&sighting.node);
        let mut inner = contact.inner.lock();
        let was_polling = inner.sharing.polled_on.contains(&from);
        if sighting.polling && !was_polling {
            inner.sharing.polled_on.push(from);
        } else if was_polling && !sighting.polling {
            inner.sharing.polled_on.retain(|peer| *peer != from);
            inner.last_request = Some(Instant::now());
        }
        let is_recent = |time| Timestamp::now().duration_since(time).unsigned_abs() < BETWEEN_POLLS;
        if sighting.last_active > inner.seen.last_active
            && sighting.last_active.is_some_and(is_recent)
        {
            inner.last_request = Some(Instant::now());
            inner.seen.hung_up = sighting.hung_up;
        }
        let Inner { seen, reported_at, report_number, .. } = &mut *inner;
        seen.last_active = seen.last_active.max(sighting.last_active);
        if let Some(reports) = sighting.reports.filter(|new| Some(new.at) > seen.last_report) {
            seen.last_report = Some(reports.at);
            if reports.status.is_some() {
                (*reported_at, *report_number) = (Some(Instant::now()), None);
            }
            seen.status = reports.status.or(seen.status.take());
            seen.daemon = reports.daemon.or(seen.daemon.take());
        }
    }

    pub fn share_everything(&self) {
        for contact in self.all() {
            contact.inner.lock().sharing.has_unsent_reports = true;
            contact.share();
        }
    }

    pub fn forget_peer(&self, gone: PeerId) {
        for contact in self.all() {
            contact.inner.lock().sharing.polled_on.retain(|peer| *peer != gone);
        }
    }

    fn all(&self) -> Vec<Arc<Contact>> {
        self.contacts.lock().values().cloned().collect()
    }
}

impl Contact {
    pub(super) fn share(&self) {
        self.peers.share_sighting(&self.id);
    }

    /// Dates a new report, and has it sent to the other replicas.
    pub(super) fn note_report(&self, inner: &mut Inner) {
        // The later report wins, even if another replica with a faster clock dated the one before.
        let next = inner.seen.last_report.map(|last| last + SignedDuration::from_nanos(1));
        inner.seen.last_report = next.max(Some(Timestamp::now()));
        inner.sharing.has_unsent_reports = true;
        self.share();
    }
}
