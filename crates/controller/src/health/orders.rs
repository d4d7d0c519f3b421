//! Carries an order to a node, on its poll, and the answer back to whoever asked.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use selvedge_model::api::MAX_ORDERS_PER_NODE;
use selvedge_model::ids::NodeId;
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
const MAX_ORDERS: usize = 1024;

/// A kind of order.
pub trait Task: Clone {
    type Answer: Clone;
    const PLURAL: &str;

    /// How other replicas are told of one.
    fn message(order: Order<Self>) -> Message;
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Order<T> {
    pub id: String,
    node: NodeId,
    #[serde(flatten)]
    pub task: T,
}

/// Every replica holds every open order, since the node may poll on any of them.
pub struct Orders<T: Task> {
    pub(super) presence: Arc<Presence>,
    peers: Arc<Peers>,
    open: Mutex<HashMap<NodeId, Vec<Open<T>>>>,
}

struct Open<T: Task> {
    order: Order<T>,
    until: Instant,
    delivered: Option<Instant>,
    /// On the replica that was asked.
    asker: Option<oneshot::Sender<T::Answer>>,
}

impl<T: Task> Orders<T> {
    pub fn new(presence: Arc<Presence>, peers: Arc<Peers>) -> Self {
        Self { presence, peers, open: Mutex::default() }
    }

    /// Absent if the node did not answer in time.
    pub async fn ask(&self, node: NodeId, task: T) -> Result<Option<T::Answer>, Error> {
        let order = Order { id: uuid::Uuid::new_v4().simple().to_string(), node, task };
        let (asker, answer) = oneshot::channel();
        self.hold_order(order.clone(), Some(asker))?;
        self.peers.tell(T::message(order));
        Ok(timeout(PATIENCE, answer).await.ok().and_then(Result::ok))
    }

    pub fn hold_order(
        &self,
        order: Order<T>,
        asker: Option<oneshot::Sender<T::Answer>>,
    ) -> Result<(), Error> {
        let (now, node) = (Instant::now(), order.node.clone());
        let mut all = self.open.lock();
        all.retain(|_, orders| {
            orders.retain(|open| open.until > now);
            !orders.is_empty()
        });
        let total: usize = all.values().map(Vec::len).sum();
        let orders = all.entry(node.clone()).or_default();
        if total >= MAX_ORDERS || orders.len() >= MAX_ORDERS_PER_NODE {
            return Err(Error::busy(format!(
                "at most {MAX_ORDERS_PER_NODE} {} run at once from one node, and {MAX_ORDERS} in \
                 all; try again in a few seconds",
                T::PLURAL
            )));
        }
        orders.push(Open { order, until: now + PATIENCE, delivered: None, asker });
        drop(all);
        self.presence.wake(&node);
        Ok(())
    }

    /// The orders for a poll that `began` then. Every poll that was waiting gets an order, since the
    /// node may have given up on some of them; no later one does.
    pub fn deliver(&self, node: &NodeId, began: Instant) -> Vec<Order<T>> {
        let (mut all, now) = (self.open.lock(), Instant::now());
        let orders = all.get_mut(node).into_iter().flatten().filter(|open| open.until > now);
        let due = orders.filter_map(|open| {
            (began <= *open.delivered.get_or_insert(now)).then(|| open.order.clone())
        });
        due.collect()
    }

    /// An order for which someone still waits.
    pub fn find(&self, node: &NodeId, id: &str) -> Option<T> {
        let (all, now) = (self.open.lock(), Instant::now());
        let open = all.get(node)?.iter().find(|open| open.order.id == id && open.until > now)?;
        Some(open.order.task.clone())
    }

    /// Closes the order, if it was that node's. Returns whether it was open.
    pub fn settle(&self, node: &NodeId, id: &str, answer: &T::Answer) -> bool {
        let mut all = self.open.lock();
        let Some(orders) = all.get_mut(node) else { return false };
        let open = orders.extract_if(.., |open| open.order.id == id).next();
        let Some(Open { asker, .. }) = open else { return false };
        if let Some(asker) = asker {
            // The asker may have left.
            let _ = asker.send(answer.clone());
        }
        true
    }
}
