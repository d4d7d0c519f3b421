//! What one replica may tell the others.

use selvedge_model::api::{OperationOrder, OperationReply};
use selvedge_model::ids::NodeId;
use serde::{Deserialize, Serialize};

use crate::core::accounts::throttle::Attempt;
use crate::health::orders::Order;
use crate::health::presence::Sighting;
use crate::health::trace;

/// Replicas of different releases meet during an upgrade, so variants and fields may only be added.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Message {
    Sighting(Sighting),
    FailedLogin(Attempt),
    Trace(Order<trace::Dial>),
    Traced(Box<trace::Answer>),
    Operate(Order<OperationOrder>),
    Operated { node: NodeId, id: String, reply: OperationReply },
}
