//! What one replica may tell the others, and what they do about it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::PeerId;
use crate::app::App;
use crate::auth::throttle::Attempt;
use crate::presence::Sighting;
use crate::trace;

/// Replicas of different releases meet during an upgrade, so variants and fields may only be added.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Message {
    Sighting(Sighting),
    FailedLogin(Attempt),
    Trace(trace::Order),
    Traced(Box<trace::Answer>),
}

/// Must not block: the messages behind this one wait for it.
pub fn receive(app: &Arc<App>, from: PeerId, message: Message) {
    match message {
        Message::FailedLogin(attempt) => app.passwords.count_failure(&attempt),
        // Past the limit, the replica that was asked hears nothing, and says so.
        Message::Trace(order) => drop(app.hold_order(order, None)),
        Message::Traced(answer) => drop(app.traces.settle(&answer)),
        Message::Sighting(sighting) => {
            if app.state().fleet.agent(&sighting.node).is_some() {
                app.presence.take_in(from, sighting);
            }
        }
    }
}
