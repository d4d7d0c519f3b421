//! Which other replicas are running, and what waits to be sent to them.

use std::collections::{HashMap, HashSet, VecDeque};

use parking_lot::{Mutex, MutexGuard};
use selvedge_model::ids::NodeId;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::reconcile::plans_rest_on;

const MAX_WAITING_BYTES: usize = 32 << 20;
/// A replica is gone once it has been silent for so long while this one could be heard.
const SILENCE_MILLISECONDS: u64 = 5_000;

/// One run of one replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PeerId(u64);

pub struct Peers {
    pub id: PeerId,
    /// What plans depend on besides the database.
    pub setup: String,
    pub has_mail: Notify,
    inner: Mutex<Inner>,
}

#[derive(Default)]
pub struct Inner {
    pub roster: Roster,
    /// As JSON.
    pub messages: VecDeque<String>,
    pub waiting_bytes: usize,
    /// Nodes of which there is news. A busy one takes up one place.
    pub sightings: VecDeque<NodeId>,
    pub queued: HashSet<NodeId>,
    /// The number of the last batch. The others take a gap for a loss.
    pub sequence: u64,
    pub wants_everything: bool,
}

/// Time here is this replica's uptime as its own batches come back. Those queue behind the others',
/// so neither a slow database nor a slow reader makes a running replica look silent.
#[derive(Default)]
pub struct Roster {
    peers: HashMap<PeerId, Peer>,
    now: u64,
}

struct Peer {
    sequence: u64,
    heard_at: u64,
    differs: bool,
}

impl Peers {
    pub fn new(namespace: &str) -> Self {
        Self {
            id: PeerId(uuid::Uuid::new_v4().as_u64_pair().1),
            setup: plans_rest_on(namespace),
            has_mail: Notify::new(),
            inner: Mutex::default(),
        }
    }

    pub fn is_alone(&self) -> bool {
        self.lock().roster.peers.is_empty()
    }

    /// Sends to every other replica, in order. A message is lost if the database is unreachable.
    pub fn tell(&self, message: impl Serialize) {
        if self.is_alone() {
            return;
        }
        let Ok(json) = serde_json::to_string(&message) else { return };
        let mut inner = self.lock();
        if inner.waiting_bytes + json.len() > MAX_WAITING_BYTES {
            inner.sequence += 1;
        } else {
            inner.waiting_bytes += json.len();
            inner.messages.push_back(json);
        }
        self.has_mail.notify_one();
    }

    /// Sends whatever is known of the node by the time that its turn comes.
    pub fn share_sighting(&self, node: &NodeId) {
        let mut inner = self.lock();
        if !inner.roster.peers.is_empty() && inner.queued.insert(node.clone()) {
            inner.sightings.push_back(node.clone());
            self.has_mail.notify_one();
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock()
    }
}

impl Roster {
    /// Notes a batch. Returns the number of the one before it, if the sender was known.
    pub fn hear(&mut self, from: PeerId, sequence: u64, differs: bool) -> Option<u64> {
        let peer = Peer { sequence, heard_at: self.now, differs };
        self.peers.insert(from, peer).map(|earlier| earlier.sequence)
    }

    /// Notes one of this replica's own batches. Returns the replicas that have fallen silent.
    pub fn hear_self(&mut self, uptime: u64) -> Vec<PeerId> {
        // A longer gap is an outage, which has silenced the others too.
        let excused = uptime.saturating_sub(self.now).saturating_sub(SILENCE_MILLISECONDS / 4);
        self.now = uptime;
        self.peers.values_mut().for_each(|peer| peer.heard_at += excused);
        let silent = self.peers.iter().filter(|(_, p)| p.heard_at + SILENCE_MILLISECONDS < uptime);
        silent.map(|(id, _)| *id).collect()
    }

    /// Returns whether this was the last replica whose setup differed from this one's.
    pub fn remove(&mut self, id: PeerId) -> bool {
        let differed = self.peers.remove(&id).is_some_and(|peer| peer.differs);
        differed && !self.peers.values().any(|peer| peer.differs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_replica_that_is_silent_while_this_one_is_heard_is_gone() {
        let (mut roster, quiet, busy) = (Roster::default(), PeerId(1), PeerId(2));
        assert_eq!(roster.hear(quiet, 7, true), None);
        assert_eq!(roster.hear(busy, 1, true), None);
        assert_eq!(roster.hear_self(60_000), [], "an outage");
        for second in 1..=3 {
            assert_eq!(roster.hear(busy, second + 1, true), Some(second));
            assert_eq!(roster.hear_self(60_000 + second * 1_000), []);
        }
        assert_eq!(roster.hear_self(64_000), [quiet]);
        assert_eq!((roster.remove(quiet), roster.remove(busy)), (false, true));
    }
}
