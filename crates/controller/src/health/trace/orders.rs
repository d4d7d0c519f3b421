//! Carries the order for a probe to a node, on its poll, and the answer back to whoever asked.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use selvedge_model::api::MAX_TRACES_PER_NODE;
use selvedge_model::ids::{Address, NodeId};
use selvedge_model::status::Probe;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use crate::core::Error;
use crate::core::ledger::Watcher;
use crate::core::peers::Peers;
use crate::health::message::Message;
use crate::health::presence::Presence;

/// Longer than a router waits for a backend.
pub const PATIENCE: Duration = Duration::from_secs(18);
const MAX_TRACES: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    id: String,
    node: NodeId,
    address: Address,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub id: String,
    pub node: NodeId,
    pub probe: Probe,
}

/// Every replica holds every open order, since the node may poll on any of them.
pub struct Traces {
    pub(super) presence: Arc<Presence>,
    peers: Arc<Peers>,
    open: Mutex<HashMap<NodeId, Vec<Open>>>,
}

struct Open {
    order: Order,
    until: Instant,
    delivered: Option<Instant>,
    /// On the replica that was asked.
    asker: Option<oneshot::Sender<Probe>>,
}

impl Traces {
    pub fn new(presence: Arc<Presence>, peers: Arc<Peers>) -> Self {
        Self { presence, peers, open: Mutex::default() }
    }

    /// Absent if the node did not answer in time.
    pub async fn ask(&self, node: NodeId, address: Address) -> Result<Option<Probe>, Error> {
        let order = Order { id: uuid::Uuid::new_v4().simple().to_string(), node, address };
        let (asker, answer) = oneshot::channel();
        self.hold_order(order.clone(), Some(asker))?;
        self.peers.tell(Message::Trace(order));
        Ok(timeout(PATIENCE, answer).await.ok().and_then(Result::ok))
    }

    pub fn hold_order(
        &self,
        order: Order,
        asker: Option<oneshot::Sender<Probe>>,
    ) -> Result<(), Error> {
        let (now, node) = (Instant::now(), order.node.clone());
        let mut all = self.open.lock();
        all.retain(|_, orders| {
            orders.retain(|open| open.until > now);
            !orders.is_empty()
        });
        let total: usize = all.values().map(Vec::len).sum();
        let orders = all.entry(node.clone()).or_default();
        if total >= MAX_TRACES || orders.len() >= MAX_TRACES_PER_NODE {
            return Err(Error::busy(format!(
                "at most {MAX_TRACES_PER_NODE} traces run at once from one node, and {MAX_TRACES} \
                 in all; try again in a few seconds"
            )));
        }
        orders.push(Open { order, until: now + PATIENCE, delivered: None, asker });
        drop(all);
        self.presence.wake(&node);
        Ok(())
    }

    /// The header values for a poll that `began` then. Every poll that was waiting gets an order,
    /// since the node may have given up on some of them; no later one does.
    pub fn deliver(&self, node: &NodeId, began: Instant) -> Vec<String> {
        let (mut all, now) = (self.open.lock(), Instant::now());
        let orders = all.get_mut(node).into_iter().flatten().filter(|open| open.until > now);
        let due = orders.filter_map(|open| {
            let Order { id, address, .. } = &open.order;
            (began <= *open.delivered.get_or_insert(now)).then(|| format!("{id} {address}"))
        });
        due.collect()
    }

    /// Closes the order, if it was that node's. Returns whether it was open.
    pub fn settle(&self, answer: &Answer) -> bool {
        let mut all = self.open.lock();
        let Some(orders) = all.get_mut(&answer.node) else { return false };
        let open = orders.extract_if(.., |open| open.order.id == answer.id).next();
        let Some(Open { asker, .. }) = open else { return false };
        if let Some(asker) = asker {
            // The asker may have left.
            let _ = asker.send(answer.probe.clone());
        }
        true
    }
}
