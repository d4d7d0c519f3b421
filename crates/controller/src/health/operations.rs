//! Has a node give a log, run a command or restart a container, and puts that on record.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use selvedge_model::api::{Operation, OperationOrder, OperationReply};
use selvedge_model::error::{Error as Refused, ErrorKind, ObjectRef};
use selvedge_model::status::Feature;

use super::message::Message;
use super::orders::{Order, Orders, PATIENCE, Task};
use super::presence::Presence;
use crate::core::Error;
use crate::core::accounts::subject::Subject;
use crate::core::ledger::{Ledger, Mode};
use crate::core::peers::Peers;
use crate::core::state::State;

/// A user's reads of one log within this time are one entry, since the console reads again and again.
const SAME_READ: Duration = Duration::from_secs(600);

pub struct Operations {
    pub orders: Orders<OperationOrder>,
    /// When each user's read of each log was last recorded.
    reads: Mutex<HashMap<(String, String), Instant>>,
}

impl Task for OperationOrder {
    type Answer = OperationReply;
    const PLURAL: &str = "operations";

    fn message(order: Order<Self>) -> Message {
        Message::Operate(order)
    }
}

impl Operations {
    pub fn new(presence: Arc<Presence>, peers: Arc<Peers>) -> Self {
        Self { orders: Orders::new(presence, peers), reads: Mutex::default() }
    }

    /// Nothing is asked of the node unless it is on record.
    pub async fn run(
        &self,
        ledger: &Arc<Ledger>,
        subject: &Subject,
        order: OperationOrder,
    ) -> Result<OperationReply, Error> {
        let (seen, name) = (self.orders.presence.seen(&subject.node), &subject.node_name);
        let conflict = |message| Error::from(Refused::new(ErrorKind::Conflict, message));
        if !seen.online {
            return Err(conflict(format!("{name} is not in touch; `selvedge problems` says why")));
        } else if !seen.status.as_ref().is_some_and(|it| it.features.contains(&Feature::Operations))
        {
            return Err(conflict(format!(
                "{name} serves no logs, exec or restart; upgrade selvedge there, or try again if it \
                 has only just started"
            )));
        }
        self.record(ledger, &subject.object, &order).await?;
        let silence =
            || Error::busy(format!("{name} did not answer within {} s", PATIENCE.as_secs()));
        self.orders.ask(subject.node.clone(), order).await?.ok_or_else(silence)
    }

    async fn record(
        &self,
        ledger: &Arc<Ledger>,
        object: &ObjectRef,
        OperationOrder { user, operation, .. }: &OperationOrder,
    ) -> Result<(), Error> {
        let read =
            matches!(operation, Operation::Logs(_)).then(|| (user.clone(), object.to_string()));
        self.reads.lock().retain(|_, at| at.elapsed() < SAME_READ);
        if read.as_ref().is_some_and(|read| self.reads.lock().contains_key(read)) {
            return Ok(());
        }
        let deed = (object.clone(), format!("{} requested", operation.describe()));
        let note = move |state: &mut State| Ok::<_, Error>(state.deed.replace(deed));
        ledger.write(Mode::Commit, note).await?;
        self.reads.lock().extend(read.map(|read| (read, Instant::now())));
        Ok(())
    }
}
